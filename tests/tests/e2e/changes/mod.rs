//! What the catalogue in tests/deploy/edits cannot show: code that gets past the check, time, kills and counts of calls.

mod backfills;
mod club;
mod consumers;
mod costs;
mod older_features;
mod unchecked;

use foldbook::{
    audit::{Health, Verifier},
    operate::{DeployAdmin, Finding},
};
use foldbook_core::App;
use foldbook_tests::{Instance, Stack};

/// What `compare` finds of this code.
pub async fn findings(stack: &Stack, app: App) -> Vec<String> {
    let comparison = DeployAdmin::of(&stack.another_with(app).await.store).compare().await.unwrap();
    comparison.findings.iter().map(|Finding { kind, what, .. }| format!("{kind:?}: {what}")).collect()
}

async fn problems(instance: &Instance) -> Vec<String> {
    let found = Verifier::of(&instance.store).verify(None, std::io::sink()).await.unwrap();
    found.problems.iter().map(|problem| format!("{} {}", problem.stream, problem.kind)).collect()
}

async fn concerns(instance: &Instance) -> Vec<&'static str> {
    let status = Health::of(&instance.store).status(usize::MAX).await.unwrap();
    status.attention.iter().map(|concern| concern.kind).collect()
}

//! `foldbook compare` with a store, and how its findings are shown.

use super::report::Common;
use crate::{Connection, doctor::next_parameters};
use anyhow::{Result, ensure};
use foldbook::{
    Platform,
    operate::{Comparison, DeployAdmin, Finding, FindingKind, parameter_refusals},
};
use foldbook_core::App;

pub(super) async fn run(app: App, common: &Common) -> Result<()> {
    common.target.refuse_a_tenant("a deploy")?;
    let connection = common.target.open_for_any_app(app).await?;
    let comparison = match &common.target.stack {
        Some(stack) => with_stack(&connection, stack).await?,
        None => DeployAdmin::of(&connection.store).compare().await?,
    };
    common.report(&comparison, lines(&comparison).chain([summary(&comparison)]))?;
    ensure!(!comparison.refused, "a deploy of this build would be refused");
    Ok(())
}

/// With the parameters that a plain `sam deploy` from this folder would give the stack.
async fn with_stack(connection: &Connection, stack: &str) -> Result<Comparison> {
    let (deployed, next) = next_parameters(&connection.config, stack).await?;
    let mut resources = connection.resources.clone();
    resources.tenant_claim = next.get("TenantClaim").filter(|claim| !claim.is_empty()).cloned();
    resources.confirmed = next.get("Confirm").cloned().unwrap_or_default();
    let of_parameters = parameter_refusals(&deployed, &next, &resources);
    let store = connection.store.beside(Platform::new(&connection.config, resources))?;
    Ok(DeployAdmin::of(&store).compare().await?.and(of_parameters))
}

pub(crate) fn lines(comparison: &Comparison) -> impl Iterator<Item = String> {
    comparison.findings.iter().flat_map(|Finding { kind, what, fix, .. }| {
        let label = match kind {
            FindingKind::Refused => "refused",
            FindingKind::Warning => "warning",
            FindingKind::Handled => "handled",
        };
        std::iter::once(format!("{label}: {what}")).chain(fix.iter().map(|fix| format!("    fix: {fix}")))
    })
}

fn summary(&Comparison { refused, running, rollback, streams, .. }: &Comparison) -> String {
    let outcome = match (refused, running, rollback) {
        (true, ..) => return "The deploy would stop before any function changes.".into(),
        (_, true, _) => "This is the build that runs there.",
        (.., true) => "This build has run there before, so the deploy is a rollback, and goes through.",
        _ => "The deploy goes through. Stored states are folded again, unless their aggregate sets STATE_VERSION.",
    };
    format!("{outcome} Streams in the sample: {streams}. `verify` compares every stream.")
}

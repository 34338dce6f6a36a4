//! Running the steps of an effect or a message. Those have no answer to a refusal, and are tried again as a whole.

use crate::{
    aws::{Aws, side_by_side},
    commands::Wait,
    failure::Result,
    progress::{EarlierTries, SentStep},
};
use foldbook_core::{
    Refusal,
    erased::{NamedStep, StepPlan},
};
use futures::{FutureExt, future::BoxFuture};

/// It gives the step's refusal, if there is one.
type RunStep<'a> = dyn Fn(&'a NamedStep) -> BoxFuture<'a, Result<Option<Refusal>>> + Sync + 'a;

/// Runs the steps in order up to the first refusal, and then each branch likewise, whatever becomes of the others.
/// A failure goes before a wait, and that before a refusal.
pub(crate) async fn run_plan<'a>(
    aws: &Aws,
    plan: &'a StepPlan,
    event: u64,
    EarlierTries { sent, last_wait }: EarlierTries<'_>,
    run: &RunStep<'a>,
) -> Result<Option<Refusal>> {
    if let Some(refusal) = run_in_order(&plan.steps, event, sent, run).await? {
        return Ok(Some(refusal));
    }
    let mut sent_by_branch = vec![Vec::new(); plan.branches.len()];
    let branches = plan.branches.iter().zip(&mut sent_by_branch);
    let running = branches.map(|(branch, sent)| run_in_order(&branch.steps, event, sent, run).boxed());
    let outcomes = side_by_side(running.collect()).await;
    sent_by_branch.into_iter().flatten().for_each(|step| step.add_to(sent));
    let mut waits = Vec::new();
    let mut refusal = None;
    for outcome in outcomes {
        match outcome {
            Ok(own) => refusal = refusal.or(own),
            Err(failure) => waits.push(Wait::in_failure(&failure).cloned().ok_or(failure)?),
        }
    }
    Wait::of_all(waits, last_wait, aws.now()).map_or(Ok(refusal), |wait| Err(wait.into()))
}

async fn run_in_order<'a>(
    steps: &'a [NamedStep],
    event: u64,
    sent: &mut Vec<SentStep>,
    run: &RunStep<'a>,
) -> Result<Option<Refusal>> {
    for step in steps {
        if let Some(refusal) = run(step).await? {
            return Ok(Some(refusal));
        }
        if let Some(order) = step.order() {
            SentStep::accepted(event, step.name.clone(), order.stream.clone()).add_to(sent);
        }
    }
    Ok(None)
}

/// Setting a timer is refused if its command has a personal value of a subject that has been forgotten.
pub(crate) fn refusal_in(timer_set: Result<()>) -> Result<Option<Refusal>> {
    timer_set.map(|()| None).or_else(|failure| failure.refusal().cloned().map(Some).ok_or(failure))
}

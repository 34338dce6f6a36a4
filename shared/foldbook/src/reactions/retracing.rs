//! Finding what a saga's steps have made. Its pure code gives their streams and keys again, so this needs no index,
//! and it sends nothing.

use super::{
    reaction::{Reaction, step_identity},
    timer::{SetBy, Timer},
    timers::identity_of_a_single,
};
use crate::{
    commands::{Commands, StepOutcome},
    failure::{Failure, Result},
    log::Commit,
};
use foldbook_core::{StreamId, erased::Action};
use std::collections::VecDeque;

/// A command that a saga sends, now or by a timer.
pub(crate) struct RetracedStep {
    pub name: String,
    pub stream: StreamId,
    /// None if it has not been sent.
    pub commit: Option<Commit>,
}

impl Reaction<'_> {
    /// Its steps in order, as their answers have led: each list up to its first command that has not been sent, and
    /// its timers that have fired.
    pub async fn retrace(&self, cause: &Commit, commands: &Commands) -> Result<Vec<RetracedStep>> {
        let mut found = Vec::new();
        let mut lists = VecDeque::from([self.start()]);
        'lists: while let Some(left) = lists.pop_front() {
            for step in &left.plan.steps {
                let Some(order) = step.order() else { continue };
                let is_timer = matches!(step.action, Action::SetTimer(..));
                let identity = if is_timer {
                    let key = Timer::key(&cause.stream, self.saga.stored_name, &step.name);
                    let set_by = SetBy { time: cause.time, version: self.version, refusals: left.refused.len() };
                    identity_of_a_single(&key, &hex::encode(cause.id), set_by).to_vec()
                } else {
                    step_identity(self.saga, cause, self.version, &left.refused, &step.name).to_vec()
                };
                let identity = Vec::from_iter(identity.iter().map(Vec::as_slice));
                let commit = commands.commit_of_step(&order.stream, &identity).await?;
                let outcome = commit.as_ref().map(StepOutcome::in_commit).transpose()?;
                if !is_timer || commit.is_some() {
                    found.push(RetracedStep { name: step.name.clone(), stream: order.stream.clone(), commit });
                }
                match outcome {
                    _ if is_timer => continue,
                    Some(StepOutcome::Accepted) => continue,
                    Some(StepOutcome::Refused(refusal)) => {
                        lists.extend(self.after_refusal(&left, &step.name, &refusal).map_err(Failure::inner)?);
                    }
                    Some(StepOutcome::RefusedForNow(_)) | None => {}
                }
                continue 'lists;
            }
            lists.extend(left.branches());
        }
        Ok(found)
    }
}

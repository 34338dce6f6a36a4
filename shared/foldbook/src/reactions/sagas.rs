//! Running a saga's steps, each once.

use super::{
    refusals::Refusals,
    timers::{Scheduled, SetBy, Timers},
};
use crate::{
    commands::{Commands, Step, StepSender, Trace},
    failure::{Failure, Result},
    handles::Handles,
    log::Commit,
    progress::Registry,
};
use foldbook_core::{
    Version,
    erased::{self, Action, Folded, Occurrence, SagaDef},
};
use std::{any::Any, collections::VecDeque, sync::Arc};

/// How many refusals in a row a saga may answer with further steps.
const MAX_COMPENSATIONS: usize = 8;

/// A saga's steps for one event, with what it needs if one is refused.
pub(crate) struct Reaction<'a> {
    saga: &'a SagaDef,
    version: Version,
    steps: Vec<erased::NamedStep>,
    event: Arc<dyn Any + Send + Sync>,
    state: Box<dyn Folded>,
}

impl<'a> Reaction<'a> {
    /// None if the saga has nothing to do for this event.
    pub fn to(
        saga: &'a SagaDef,
        registry: &Registry,
        at: Occurrence<'_>,
        event: &Arc<dyn Any + Send + Sync>,
        state: &dyn Folded,
    ) -> Result<Option<Self>, String> {
        let steps = (saga.react)(&**event, state.state())?;
        if steps.is_empty() || !registry.should_act(saga.name, saga.since, at.time)? {
            return Ok(None);
        }
        Ok(Some(Self { saga, version: at.version, steps, event: event.clone(), state: state.duplicate() }))
    }
}

pub(crate) struct Sagas {
    commands: Arc<Commands>,
    timers: Timers,
    refusals: Refusals,
}

impl Sagas {
    pub fn new(handles: &Handles) -> Self {
        Self { commands: handles.commands.clone(), timers: Timers::new(handles), refusals: Refusals::new(handles) }
    }

    /// Runs the steps in order. When one is refused, the saga's answer to that replaces those that are left.
    pub async fn react(&self, cause: &Commit, trace: &Trace, reaction: Reaction<'_>) -> Result<()> {
        let Reaction { saga, version, steps, event, state } = reaction;
        let sender = StepSender::Saga(saga.name);
        let mut steps = VecDeque::from(steps);
        let mut refused: Vec<String> = Vec::new();
        while let Some(erased::NamedStep { name, action }) = steps.pop_front() {
            let set_by = SetBy { time: cause.time, version, refusals: refused.len() };
            let order = match action {
                Action::Send(order) => order,
                Action::SetTimer(due, order) => {
                    self.timers
                        .set(saga.name, &name, cause, set_by, Some(Scheduled { due, order, trace: trace.clone() }))
                        .await?;
                    continue;
                }
                Action::CancelTimer => {
                    self.timers.set(saga.name, &name, cause, set_by, None).await?;
                    continue;
                }
            };
            // The refusals that led here are part of the identity, so a compensation may reuse a step's name.
            let by = sender.to_string();
            let path = refused.join("\0");
            let identity =
                [&cause.id[..], &version.get().to_be_bytes(), by.as_bytes(), path.as_bytes(), name.as_bytes()];
            let step = Step { sender, identity: &identity, order: &order, trace: trace.clone() };
            let Some(refusal) = self.commands.run_step(&step).await? else { continue };
            if refused.len() == MAX_COMPENSATIONS {
                return Err(
                    Failure::fault(format!("over {MAX_COMPENSATIONS} steps in a row were refused")).because(refusal)
                );
            }
            match (saga.refused)(&name, &refusal, &*event, state.state()).map_err(Failure::inner)? {
                Some(answer) => steps = answer.into(),
                None => return self.refusals.keep(&step, &name, &cause.stream, cause.time, refusal).await,
            }
            refused.push(name);
        }
        Ok(())
    }
}

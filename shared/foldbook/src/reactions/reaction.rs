//! A saga's steps for one event, as its pure code gives them. Nothing here makes a call.

use super::timer::BranchEvent;
use crate::{
    commands::StepSender,
    log::Commit,
    progress::{FollowerId, Registry, SentStep},
};
use foldbook_core::{
    Refusal, StreamId, Version,
    erased::{Action, Branch, Folded, Occurrence, SagaDef, StepPlan, StepsLeft, TimerTime},
};
use std::{any::Any, sync::Arc};

/// A saga's steps for one event, with what it needs if one is refused.
pub(crate) struct Reaction<'a> {
    pub(super) saga: &'a SagaDef,
    pub(super) version: Version,
    plan: StepPlan,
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
        let plan = (saga.react)(&**event, state.state())?;
        if plan.is_empty() || !registry.should_act(&FollowerId::saga(saga), saga.since, at.time) {
            return Ok(None);
        }
        Ok(Some(Self { saga, version: at.version, plan, event: event.clone(), state: state.duplicate() }))
    }

    pub(super) fn start(&self) -> StepsLeft {
        self.plan.clone().into()
    }

    pub(super) fn after_refusal(
        &self,
        left: &StepsLeft,
        step: &str,
        refusal: &Refusal,
    ) -> Result<Option<StepsLeft>, String> {
        self.saga.after_refusal(left, step, refusal, &*self.event, self.state.state())
    }

    /// Fails unless it has each step that earlier tries have sent for its event.
    pub fn require_sent(&self, sent: &[SentStep]) -> Result<(), String> {
        self.require_sent_in(self.start(), sent)
    }

    fn require_sent_in(&self, mut left: StepsLeft, sent: &[SentStep]) -> Result<(), String> {
        for refusals in left.refused.len().. {
            let own = || sent.iter().filter(|step| step.event == self.version.get() && step.after_refusals == refusals);
            own().try_for_each(|step| step.require_among(&left.plan))?;
            let Some((name, refusal)) = own().find_map(|step| Some((&step.name, step.refusal.as_ref()?))) else {
                break;
            };
            let unanswered = StepsLeft { plan: StepPlan::default(), ..left.clone() };
            left = self.after_refusal(&left, name, refusal)?.unwrap_or(unanswered);
        }
        Ok(())
    }

    /// Fails unless it can go on with a branch where earlier code has left off.
    pub fn require_branch(&self, name: &str, waiting: &BranchEvent) -> Result<(), String> {
        self.branch(name, waiting).map(drop)
    }

    pub(super) fn branch(&self, name: &str, waiting: &BranchEvent) -> Result<StepsLeft, String> {
        let gone = || format!("this code has no branch {name:?} for version {}", self.version);
        let mut left = self.start();
        for (step, refusal) in &waiting.led_by {
            left = self.after_refusal(&left, step, refusal)?.ok_or_else(gone)?;
        }
        let branch = left.branches().find(|branch| branch.branch.as_deref() == Some(name)).ok_or_else(gone)?;
        self.require_sent_in(branch.clone(), &waiting.sent).map(|()| branch)
    }

    pub fn branches(&self) -> &[Branch] {
        &self.plan.branches
    }

    /// The name and the stream of each command that it sends.
    pub fn sends(&self) -> impl Iterator<Item = (&str, &StreamId)> {
        self.plan.all().filter_map(|step| match &step.action {
            Action::Send(order) => Some((step.name.as_str(), &order.stream)),
            Action::SetTimer(..) | Action::CancelTimer => None,
        })
    }

    /// The name and the time of each timer that it sets.
    pub fn timers(&self) -> impl Iterator<Item = (&str, &TimerTime)> {
        self.plan.all().filter_map(|step| match &step.action {
            Action::SetTimer(time, _) => Some((step.name.as_str(), time)),
            Action::Send(_) | Action::CancelTimer => None,
        })
    }
}

/// The names of the `refused` steps that led here are a part of it, so a compensation may reuse a step's name.
pub(crate) fn step_identity(
    saga: &SagaDef,
    cause: &Commit,
    version: Version,
    refused: &[(String, Refusal)],
    name: &str,
) -> [Vec<u8>; 5] {
    let sender = StepSender::Saga(saga.stored_name).to_string();
    let refused = Vec::from_iter(refused.iter().map(|(step, _)| step.as_str())).join("\0");
    [cause.id.into(), version.get().to_be_bytes().into(), sender.into(), refused.into(), name.into()]
}

//! A step: a command or decision that a saga, timer, effect or inbox handler sends. Its sender may run
//! any number of times, so each step has a key, and takes effect or is refused exactly once.

use super::{
    decide::Unrecorded, execute::Commands, replay::recorded_refusal, request::Request, trace::Trace, wait::Wait,
};
use crate::{
    encoding::derived_id,
    failure::{Failure, Result},
    log::Commit,
};
use foldbook_core::{
    Caller, Refusal, Scheduled, StreamId,
    erased::{Addressed, NO_CHANGE, Order},
};
use std::fmt;

/// Who sends a step. The commit's actor is `system:` and this.
#[derive(Clone, Copy)]
pub(crate) enum StepSender<'a> {
    Saga(&'a str),
    /// A timer of this saga or effect.
    Timer(&'a str),
    Effect(&'a str),
    /// The handler of a message from this source.
    Inbox(&'a str),
    /// One of the app's own schedules.
    Schedule(&'a str),
}

impl fmt::Display for StepSender<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Saga(saga) => write!(f, "saga:{saga}"),
            Self::Timer(saga) => write!(f, "timer:{saga}"),
            Self::Effect(effect) => write!(f, "effect:{effect}"),
            Self::Inbox(source) => write!(f, "inbox:{source}"),
            Self::Schedule(name) => write!(f, "schedule:{name}"),
        }
    }
}

impl StepSender<'_> {
    /// Whether a commit by this actor was caused by another commit. The others' causes lie outside the store.
    pub fn follows_a_commit(actor: &str) -> bool {
        [Self::Saga(""), Self::Timer(""), Self::Effect("")]
            .iter()
            .any(|sender| actor.starts_with(sender.caller().actor()))
    }

    pub fn caller(self) -> Caller {
        Caller::system(&self.to_string())
    }
}

pub(crate) struct Step<'a> {
    pub sender: StepSender<'a>,
    /// What tells this step from every other, and is the same on each repeat. Its key is derived
    /// from these parts and stored permanently, so a sender must never change them.
    pub identity: &'a [&'a [u8]],
    pub order: &'a Order,
    pub trace: Trace,
    pub scheduled: Option<Scheduled>,
    /// What its sender's last try has waited for.
    pub last_wait: Option<&'a Wait>,
}

pub(crate) enum StepOutcome {
    Accepted,
    Refused(Refusal),
    /// By a stream that has no commit, to a message. The step's key is still unused.
    RefusedForNow(Refusal),
}

impl StepOutcome {
    pub fn in_commit(commit: &Commit) -> Result<Self> {
        Ok(recorded_refusal(commit)?.filter(|refusal| refusal.code != NO_CHANGE).map_or(Self::Accepted, Self::Refused))
    }
}

impl Commands {
    /// Whether the step with this identity is known to have reached the stream. It folds nothing.
    pub async fn has_run(&self, stream: &StreamId, identity: &[&[u8]]) -> Result<bool> {
        self.snapshots.has_key(stream, &Request::step_key(&derived_id(identity))).await
    }

    /// The commit that the step with this identity has made, if it has run.
    pub async fn commit_of_step(&self, stream: &StreamId, identity: &[&[u8]]) -> Result<Option<Commit>> {
        let _turn = self.streams.take_turns([stream.clone()].into()).await?;
        let fold = self.streams.current(stream).await?;
        let commit = self.snapshots.commit_with_key(stream, &fold, &Request::step_key(&derived_id(identity))).await;
        self.streams.cache.keep(stream, fold);
        commit
    }

    /// What has become of the step with this identity, if it has run.
    pub async fn recorded_outcome(&self, stream: &StreamId, identity: &[&[u8]]) -> Result<Option<StepOutcome>> {
        self.commit_of_step(stream, identity).await?.as_ref().map(StepOutcome::in_commit).transpose()
    }

    /// Runs a step. Its refusal is an answer, and the same on every repeat. "Not yet" is a failure with a [`Wait`].
    pub async fn run_step(&self, step: &Step<'_>) -> Result<Option<Refusal>> {
        Ok(match self.step_outcome(step).await? {
            StepOutcome::Accepted => None,
            StepOutcome::Refused(refusal) | StepOutcome::RefusedForNow(refusal) => Some(refusal),
        })
    }

    /// The same for an inbox handler's step, whose refusal may not be final.
    pub async fn step_outcome(&self, step: &Step<'_>) -> Result<StepOutcome> {
        let Order { stream, internal, command } = step.order;
        let command = self.aggregates.of(stream)?.decode(*internal, command).map_err(Failure::inner)?;
        let key = derived_id(step.identity);
        let request = Request {
            waited: Wait::so_far(step.last_wait, &key, self.aws.now()),
            scheduled: step.scheduled.clone(),
            is_from_the_inbox: matches!(step.sender, StepSender::Inbox(_)),
            ..Request::for_step(step.sender.caller(), &key, step.trace.clone())
        };
        let Err(failure) = self.run(&[Addressed { stream: stream.clone(), command }], &request).await else {
            return Ok(StepOutcome::Accepted);
        };
        let Some(refusal) = failure.refusal() else { return Err(failure) };
        // As a repeat would read it.
        let stored = Refusal::new(&refusal.code, &refusal.detail);
        if refusal.code == NO_CHANGE {
            Ok(StepOutcome::Accepted)
        } else if !failure.is_because::<Unrecorded>() {
            Ok(StepOutcome::Refused(stored))
        } else if request.waited < refusal.patience() {
            Err(Wait::not_yet(refusal, &key, request.waited, self.aws.now()).into())
        } else {
            Ok(StepOutcome::RefusedForNow(stored))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sender_has_its_actor_and_those_of_an_event_follow_a_commit() {
        for (sender, actor, follows) in [
            (StepSender::Saga("pay"), "system:saga:pay", true),
            (StepSender::Timer("pay"), "system:timer:pay", true),
            (StepSender::Effect("mail"), "system:effect:mail", true),
            (StepSender::Inbox("bank"), "system:inbox:bank", false),
            (StepSender::Schedule("nightly"), "system:schedule:nightly", false),
        ] {
            assert_eq!((sender.caller().actor(), StepSender::follows_a_commit(actor)), (actor, follows));
        }
        assert!(!StepSender::follows_a_commit("jwt:system:saga:pay"));
    }
}

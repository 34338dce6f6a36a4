//! Running a saga's steps, each once.
//!
//! A step outside the branches that fails or has to wait holds the saga up on its stream. A branch is *set aside*
//! instead: it becomes a timer of its saga, which goes on. The saga's position passes an event only when each of its
//! branches has ended or is set aside, so whoever runs a later event's branch of that name finds the timer, and waits behind it.

use super::{
    reaction::{Reaction, step_identity},
    refusals::Refusals,
    timer::{BranchEvent, OwnerKind, SetBy, Timer, TimerOwner},
    timers::Timers,
};
use crate::{
    aws::{Aws, Key, all_of},
    commands::{Commands, Step, StepOutcome, StepSender, Trace, Wait},
    failure::{Failure, Result},
    handles::Handles,
    log::{Commit, Log},
    progress::{ConsumerId, EarlierTries, PositionRecords, Registry, SentStep, Stepped},
    streams::{Evolved, Past, Streams, evolve, failed_at},
};
use foldbook_core::{
    Refusal, StreamId, Version,
    erased::{Action, SagaDef, StepsLeft},
};
use futures::FutureExt;
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

/// A branch that takes longer, as when its stream is throttled, is set aside.
const BRANCH_TURN: Duration = Duration::from_secs(5);

/// A reaction, and the commit that it is to.
#[derive(Clone, Copy)]
struct Reacting<'a> {
    reaction: &'a Reaction<'a>,
    cause: &'a Commit,
    trace: &'a Trace,
}

impl Reacting<'_> {
    fn owner<'a>(&'a self, left: &'a StepsLeft) -> TimerOwner<'a> {
        let Self { reaction, cause, trace } = *self;
        let set_by = SetBy { time: cause.time, version: reaction.version, refusals: left.refused.len() };
        let branch = left.branch.as_deref();
        TimerOwner {
            kind: OwnerKind::Saga,
            name: reaction.saga.stored_name,
            stream: &cause.stream,
            set_by,
            branch,
            trace,
        }
    }

    fn identity(&self, left: &StepsLeft, step: &str) -> [Vec<u8>; 5] {
        step_identity(self.reaction.saga, self.cause, self.reaction.version, &left.refused, step)
    }
}

pub(crate) struct Sagas {
    aws: Arc<Aws>,
    log: Log,
    streams: Arc<Streams>,
    commands: Arc<Commands>,
    positions: PositionRecords,
    timers: Timers,
    refusals: Refusals,
}

impl Sagas {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            streams: handles.streams.clone(),
            commands: handles.commands.clone(),
            positions: handles.positions.clone(),
            timers: Timers::new(handles),
            refusals: Refusals::new(handles),
        }
    }

    /// Runs the steps in order, and then the branches side by side.
    pub async fn react(
        &self,
        cause: &Commit,
        trace: &Trace,
        reaction: &Reaction<'_>,
        tries: EarlierTries<'_>,
    ) -> Result<()> {
        reaction.require_sent(tries.sent).map_err(Failure::fault)?;
        let reacting = Reacting { reaction, cause, trace };
        let Some(done) = self.run(reacting, reaction.start(), tries).await? else { return Ok(()) };
        all_of(done.branches().map(|branch| self.start_branch(reacting, branch).boxed()).collect()).await.map(drop)
    }

    /// When a step is refused, the saga's answer to that replaces those that are left. Gives the steps that have run
    /// to their end, unless a refusal got no answer.
    async fn run(
        &self,
        reacting: Reacting<'_>,
        mut left: StepsLeft,
        mut tries: EarlierTries<'_>,
    ) -> Result<Option<StepsLeft>> {
        let mut next = 0;
        while let Some(named) = left.plan.steps.get(next) {
            next += 1;
            let Action::Send(order) = &named.action else {
                self.timers.set(&reacting.owner(&left), named).await?;
                continue;
            };
            let Reacting { reaction, cause, trace } = reacting;
            let identity = reacting.identity(&left, &named.name);
            let step = Step {
                sender: StepSender::Saga(reaction.saga.stored_name),
                identity: &identity.each_ref().map(Vec::as_slice),
                order,
                trace: trace.clone(),
                scheduled: None,
                last_wait: tries.last_wait,
            };
            let Some(refusal) = self.send(&step, &named.name, reacting.owner(&left).set_by, &mut tries).await? else {
                continue;
            };
            match reaction.after_refusal(&left, &named.name, &refusal).map_err(Failure::inner)? {
                Some(answer) => (left, next) = (answer, 0),
                None => {
                    return self
                        .refusals
                        .keep(&step, &named.name, &cause.stream, cause.time, refusal)
                        .await
                        .map(|()| None);
                }
            }
        }
        Ok(Some(left))
    }

    async fn send(
        &self,
        step: &Step<'_>,
        name: &str,
        of: SetBy,
        tries: &mut EarlierTries<'_>,
    ) -> Result<Option<Refusal>> {
        let refusal = self.commands.run_step(step).await?;
        let sent = SentStep::accepted(of.version.get(), name.into(), step.order.stream.clone());
        SentStep { after_refusals: of.refusals, refusal: refusal.clone(), ..sent }.add_to(tries.sent);
        Ok(refusal)
    }

    /// What this code's saga does for one stored event, with that event's commit. None if that is nothing.
    pub async fn reaction_at<'s>(
        &self,
        saga: &'s SagaDef,
        stream: &StreamId,
        version: Version,
    ) -> Result<Option<(Commit, Reaction<'s>)>> {
        let before = Past::Version(Version::new(version.get().saturating_sub(1)));
        let mut state = self.streams.state_at(stream, before).await?.folded;
        let Some(commit) = self.log.commit_holding(stream, version).await? else { return Ok(None) };
        let mut reaction = None;
        evolve(
            &mut *state,
            commit.occurrences().filter(|at| at.version == version),
            |Evolved { at, event, state }| {
                reaction =
                    Reaction::to(saga, &Registry::default(), at, &Arc::from(event), state).map_err(failed_at(at))?;
                Ok(())
            },
        )?;
        Ok(reaction.map(|reaction| (commit, reaction)))
    }
}

/// Branches.
impl Sagas {
    /// Fails only if the branch can neither end nor be set aside.
    async fn start_branch(&self, reacting: Reacting<'_>, left: StepsLeft) -> Result<()> {
        let owner = &reacting.owner(&left);
        let key = &Timer::key_of_branch(owner.stream, owner.name, owner.branch.unwrap_or_default());
        let stored = self.timers.get(key).await?.record;
        if stored.as_ref().is_some_and(|timer| timer.has_taken_over(owner.set_by)) {
            return Ok(());
        }
        let mut event = BranchEvent::new(owner.set_by, left.refused.clone(), self.aws.now());
        let mut failure = None;
        if !stored.is_some_and(|timer| timer.waits_before(owner.set_by)) {
            let tries = EarlierTries { sent: &mut event.sent, last_wait: None };
            match timeout(BRANCH_TURN, self.run(reacting, left.clone(), tries)).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(cause)) => failure = Some(cause),
                Err(_) => {}
            }
        }
        event.set_aside = self.aws.now();
        self.timers.set_aside(key, owner, &event, failure.as_ref()).await
    }

    /// Tries a branch that was set aside, for one event. `event` gets the further steps that it sends.
    pub async fn resume_branch(
        &self,
        saga: &SagaDef,
        key: &Key<Timer>,
        stream: &StreamId,
        event: &mut BranchEvent,
        last_wait: Option<&Wait>,
    ) -> Result<()> {
        let SetBy { time, version, .. } = event.set_by;
        let found = self.reaction_at(saga, stream, version).await?.filter(|(cause, _)| cause.time == time);
        let (cause, reaction) =
            &found.ok_or_else(|| Failure::fault(format!("this code has no step for version {version}")))?;
        let left = reaction.branch(Timer::name_in(key), event).map_err(Failure::fault)?;
        let reacting = Reacting { reaction, cause, trace: &Trace::after(cause) };
        self.run(reacting, left, EarlierTries { sent: &mut event.sent, last_wait }).await?;
        // A restore may lose these steps. The saga must then go back to their event.
        let noting = self.positions.update(stream, |positions| {
            positions.note_steps(&ConsumerId::Saga(saga.stored_name.into()), Stepped::new(cause, self.aws.now(), None));
            true
        });
        noting.await.map(drop)
    }
}

/// After a restore.
impl Sagas {
    /// What a reaction has made of one timer, by the answers that its steps have had. It sends nothing.
    pub async fn timer_after(&self, cause: &Commit, reaction: &Reaction<'_>, timer: &str) -> Result<Option<Timer>> {
        let reacting = Reacting { reaction, cause, trace: &Trace::after(cause) };
        let mut last = None;
        let mut lists = vec![reaction.start()];
        'lists: while let Some(left) = lists.pop() {
            for named in &left.plan.steps {
                let Action::Send(order) = &named.action else {
                    if named.name == timer {
                        last = Some(self.timers.timer(&reacting.owner(&left), &named.action).await?);
                    }
                    continue;
                };
                let identity = reacting.identity(&left, &named.name);
                match self.commands.recorded_outcome(&order.stream, &identity.each_ref().map(Vec::as_slice)).await? {
                    Some(StepOutcome::Accepted) => continue,
                    Some(StepOutcome::Refused(refusal)) => {
                        lists.extend(reaction.after_refusal(&left, &named.name, &refusal).map_err(Failure::inner)?);
                    }
                    // The saga has yet to come here, and does the rest itself.
                    _ => {}
                }
                continue 'lists;
            }
            lists.extend(left.branches());
        }
        Ok(last)
    }
}

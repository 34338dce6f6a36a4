//! Firing the timers that are due, and going on with the branches that are set aside.

use super::{
    round::{Only, Thoroughness},
    streams::Relay,
};
use crate::{
    aws::{Aws, Deadline, Key, Revised},
    commands::Wait,
    failure::{Failure, Result},
    handles::Handles,
    progress::{ConsumerId, FollowerId, PositionRecords, Positions, Registrar},
    reactions::{BranchEvent, Sagas, Timer, Timers, Unfired},
    work::{Alarm, Backlog, Concern, ConcernKind, DueWork, Fix, Lane, Survey},
};
use foldbook_core::{StreamId, Timestamp, Version, erased::Domain};
use futures::future::BoxFuture;
use std::{sync::Arc, time::Duration};

const STUCK_TIMER: ConcernKind = ConcernKind { name: "stuck-timer", alarm: Some(Alarm::TimersOverdue) };

/// For one schedule's missed occurrences, or one branch's events. What is left is still due at the next tick.
const CATCHING_UP_FOR: Duration = Duration::from_secs(20);

pub(crate) struct TimerRunner {
    aws: Arc<Aws>,
    positions: PositionRecords,
    domain: Arc<Domain>,
    registrar: Arc<Registrar>,
    timers: Timers,
    sagas: Sagas,
    relay: Relay,
    due: DueWork<Self>,
}

impl TimerRunner {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            positions: handles.positions.clone(),
            domain: handles.domain.clone(),
            registrar: handles.registrar.clone(),
            timers: Timers::new(handles),
            sagas: Sagas::new(handles),
            relay: Relay::new(handles),
            due: DueWork::new(&handles.aws, handles.per_tenant(Self::new)),
        }
    }

    /// Tries a stream's failing timers now, and gives those that still fail.
    pub async fn retry_failing(&self, stream: &StreamId, deadline: Deadline) -> Result<Vec<(Key<Timer>, Timer)>> {
        let failing = self.failing_on(stream).await?;
        if failing.is_empty() {
            return Ok(failing);
        }
        for (key, _) in failing {
            self.timers.retry_now(&key).await?;
            self.fire(key, deadline).await?;
        }
        self.failing_on(stream).await
    }

    async fn failing_on(&self, stream: &StreamId) -> Result<Vec<(Key<Timer>, Timer)>> {
        let mut timers = self.timers.pending_on(stream).await?;
        timers.retain(|(_, timer)| timer.pending.as_ref().is_some_and(|pending| pending.retry.has_failed()));
        Ok(timers)
    }

    /// Lets a timer's saga act on its stream's last events, which may end the timer. No event ends a branch.
    pub async fn bring_up_to_date(&self, timer: &Timer, deadline: Deadline) -> Result<()> {
        if timer.branch_events().is_empty() { self.catch_up_its_saga(timer, None, deadline).await } else { Ok(()) }
    }

    /// Says whether the timer was still due. The index that names it lags behind the table.
    pub async fn fire(&self, key: Key<Timer>, deadline: Deadline) -> Result<bool> {
        // A timer fires only if it was due before the stream's head was read. Catching up may replace it with one
        // that falls due later, and that one may have been cancelled since.
        let before_the_head = self.aws.now();
        let deadline = deadline.within(CATCHING_UP_FOR);
        let mut was_due = false;
        while let Some(timer) = self.timers.get(&key).await?.record.filter(|timer| timer.is_due(before_the_head)) {
            was_due = true;
            let may_have_more = match timer.branch_events().first() {
                Some(event) => Box::pin(self.resume(&key, &timer, event.clone(), deadline)).await?,
                None => Box::pin(self.send(&key, &timer, before_the_head, deadline)).await?,
            };
            if !may_have_more || deadline.has_passed() {
                break;
            }
        }
        Ok(was_due)
    }

    /// Says whether a further occurrence is due.
    async fn send(&self, key: &Key<Timer>, timer: &Timer, due_by: Timestamp, deadline: Deadline) -> Result<bool> {
        // The event that cancels it may be committed and not yet relayed, as after an outage.
        let caught_up = self.catch_up_its_saga(timer, None, deadline).await;
        let Revised { record: Some(mut timer), revision } = self.timers.get(key).await? else { return Ok(false) };
        if !timer.is_due(due_by) {
            return Ok(false);
        }
        let outcome = match caught_up.and_then(|()| timer.skip_the_missed(self.aws.now())) {
            Ok(()) => self.timers.send(key, &timer).await,
            Err(failure) => Err(failure),
        };
        Ok(self.timers.note_try(key, Revised { record: timer, revision }, outcome).await?.is_due(due_by))
    }

    /// Tries a branch for its first event, and says whether the next may be due.
    async fn resume(
        &self,
        key: &Key<Timer>,
        timer: &Timer,
        mut event: BranchEvent,
        deadline: Deadline,
    ) -> Result<bool> {
        // After a restore the saga may have to run this branch for earlier events again, and may set those aside.
        let before = Version::new(event.set_by.version.get().saturating_sub(1));
        let mut outcome = self.catch_up_its_saga(timer, Some(before), deadline).await;
        let is_first = |timer: &Timer| timer.branch_events().first().is_some_and(|first| first.set_by == event.set_by);
        let Some(timer) = &self.timers.get(key).await?.record.filter(is_first) else { return Ok(true) };
        if outcome.is_ok() {
            outcome = self.run_branch(key, timer, &mut event).await;
        }
        outcome.as_ref().err().inspect(|failure| self.timers.log_failure(key, failure));
        let note = |mut timer: Timer| {
            match &outcome {
                Ok(()) => timer.keep_events(|other| other.set_by != event.set_by, self.aws.now()),
                Err(failure) => timer.put_off_event(&event, failure, self.aws.now()),
            }
            timer
        };
        self.timers.change(key, |stored| Ok(stored.cloned().map(note))).await?;
        Ok(outcome.is_ok())
    }

    async fn run_branch(&self, key: &Key<Timer>, timer: &Timer, event: &mut BranchEvent) -> Result<()> {
        self.registrar.align_with_code().await?;
        let saga = self.domain.saga(&timer.owner, &timer.stream);
        let saga = saga.filter(|saga| self.registrar.code().followers.contains_key(&FollowerId::saga(saga)));
        let saga = saga.ok_or_else(|| Failure::fault(format!("this code does not run the saga {}", timer.owner)))?;
        let last_wait = timer.pending.as_ref().and_then(|pending| pending.retry.last_wait());
        self.sagas.resume_branch(saga, key, &timer.stream, event, last_wait).await
    }

    /// Fails unless the saga that has set a timer gets to `version`, or with none to its stream's head.
    async fn catch_up_its_saga(&self, timer: &Timer, version: Option<Version>, deadline: Deadline) -> Result<()> {
        let Timer { stream, owner, kind, .. } = timer;
        let id = ConsumerId::Saga(owner.clone());
        let has_reached = |positions: &Positions, version| positions.done_through(&id) >= version;
        match version {
            _ if !kind.is_saga() => return Ok(()),
            Some(version) if has_reached(&self.positions.get(stream).await?, version) => return Ok(()),
            _ => {}
        }
        let head =
            self.relay.catch_up_to_head(stream, Only::One(&id), Thoroughness::Usual, Lane::Any, deadline).await?;
        let positions = self.positions.get(stream).await?;
        if has_reached(&positions, version.unwrap_or(head)) {
            return Ok(());
        }
        let wait = positions.parked.get(&id).and_then(|parked| parked.retry.waiting());
        Err(match wait.filter(|wait: &&Wait| self.aws.now() < wait.until) {
            Some(wait) => wait.behind("its saga").into(),
            None => Failure::unavailable(format!("the saga {owner} is behind on {stream}")),
        })
    }
}

impl Backlog for TimerRunner {
    fn name(&self) -> &'static str {
        "timers"
    }

    fn try_due(&self, deadline: Deadline) -> BoxFuture<'_, Result<usize>> {
        Box::pin(self.due.try_all(
            Timer::QUEUES,
            deadline,
            move |owner, key| async move { owner.fire(key, deadline).await },
        ))
    }

    fn survey(&self, limit: usize) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(async move {
            let now = self.aws.now();
            let mut timers = self.timers.unfired(now, limit).await?;
            timers.retain(|timer| timer.pending.due <= now || timer.pending.retry.has_failed());
            Ok(Survey::new(timers.iter().filter_map(|timer| concern(timer, now)).collect(), Vec::new(), timers))
        })
    }
}

fn concern(Unfired { tenant, stream, name, pending }: &Unfired, now: Timestamp) -> Option<Concern> {
    let stuck = |what, fix: Fix<'_>| STUCK_TIMER.concern(tenant, pending.due, what, fix);
    match pending.retry.error() {
        Some(error) => Some(stuck(
            format!("{name} fails on {stream}: {error}"),
            Fix::InTenant(&["parked", "retry"], &[stream.as_str()]),
        )),
        None => pending.retry.is_overdue(now).then(|| stuck(format!("{name} has not fired on {stream}"), Fix::DOCTOR)),
    }
}

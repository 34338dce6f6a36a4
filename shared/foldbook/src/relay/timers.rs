//! Firing the timers that are due.

use super::{
    round::{Only, Thoroughness},
    streams::Relay,
};
use crate::{
    aws::{Aws, Deadline, Key, Revised},
    commands::Commands,
    failure::{Failure, Result},
    handles::Handles,
    progress::{ConsumerId, PositionRecords},
    reactions::{Refusals, Timer, Timers, Unfired},
    streams::Aggregates,
    work::{Alarm, Backlog, Concern, ConcernKind, DueWork, Fix, Lane, Survey},
};
use foldbook_core::{StreamId, Timestamp};
use futures::future::BoxFuture;
use std::sync::Arc;

const STUCK_TIMER: ConcernKind = ConcernKind { name: "stuck-timer", alarm: Some(Alarm::TimersOverdue) };

pub(crate) struct TimerRunner {
    aws: Arc<Aws>,
    positions: PositionRecords,
    commands: Arc<Commands>,
    aggregates: Aggregates,
    timers: Timers,
    refusals: Refusals,
    relay: Relay,
    due: DueWork<Self>,
}

impl TimerRunner {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            positions: handles.positions.clone(),
            commands: handles.commands.clone(),
            aggregates: handles.aggregates.clone(),
            timers: Timers::new(handles),
            refusals: Refusals::new(handles),
            relay: Relay::new(handles),
            due: DueWork::new(&handles.aws, handles.per_tenant(Self::new)),
        }
    }

    /// Tries a stream's failing timers now, and gives those that still fail.
    pub async fn retry_failing(&self, stream: &StreamId, deadline: Deadline) -> Result<Vec<(Key<Timer>, Timer)>> {
        let failing = self.timers.failing_on(stream).await?;
        if failing.is_empty() {
            return Ok(failing);
        }
        for (key, _) in failing {
            self.timers.retry_now(&key).await?;
            self.fire(key, deadline).await?;
        }
        self.timers.failing_on(stream).await
    }

    /// Says whether the timer was still due. The index that names it lags behind the table.
    pub(super) async fn fire(&self, key: Key<Timer>, deadline: Deadline) -> Result<bool> {
        let Some(timer) = self.timers.get(&key).await?.record else { return Ok(false) };
        // A timer fires only if it was due before the stream's head was read. Catching up may replace it with one
        // that falls due later, and that one may have been cancelled since.
        let before_the_head = self.aws.now();
        if !timer.is_due(before_the_head) {
            return Ok(false);
        }
        // The event that cancels it may be committed and not yet relayed, as after an outage.
        let mut outcome = self.catch_up_its_saga(&timer, deadline).await;
        let Revised { record: Some(timer), revision } = self.timers.get(&key).await? else { return Ok(false) };
        if !timer.is_due(before_the_head) {
            return Ok(true);
        }
        if outcome.is_ok() {
            outcome = timer.fire(&key, &self.commands, &self.aggregates, &self.refusals).await;
        }
        self.timers.note_try(&key, Revised { record: timer, revision }, outcome, self.aws.now()).await?;
        Ok(true)
    }

    async fn catch_up_its_saga(&self, Timer { stream, saga, .. }: &Timer, deadline: Deadline) -> Result<()> {
        let id = ConsumerId::Saga(saga.clone());
        let head =
            self.relay.catch_up_to_head(stream, Only::One(&id), Thoroughness::Usual, Lane::Any, deadline).await?;
        if self.positions.get(stream).await?.of(&id).version < head {
            return Err(Failure::unavailable(format!("the saga {saga} is behind on {stream}")));
        }
        Ok(())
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
            let timers = self.timers.unfired(now, limit).await?;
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

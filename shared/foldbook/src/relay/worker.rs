//! What a worker does with a message from the work queue.

use super::{
    round::{Only, Thoroughness},
    streams::Relay,
    timers::TimerRunner,
};
use crate::{
    aws::{Aws, Deadline, Intent, Key, side_by_side},
    failure::{Failure, Result},
    handles::Handles,
    live::Watches,
    log::{Pace, TenantStream},
    progress::{ConsumerId, Partly, Position, PositionRecords, Positions, Registrar},
    reactions::Timer,
    streams::Snapshots,
    tenants::PerTenant,
    work::{Lane, WorkMessage, WorkQueue},
};
use foldbook_core::{StreamId, Timestamp};
use futures::FutureExt;
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// After this long a worker saves its progress and queues the rest, so that others get their turn.
const TURN: Duration = Duration::from_secs(30);
/// Before a consumer that could not get on is tried again.
const PAUSE: Duration = Duration::from_secs(5);
/// A timer's message comes up to a second early. One that is earlier than this is left to a later message.
const EARLIEST: Duration = Duration::from_secs(3);

pub(crate) struct Worker {
    aws: Arc<Aws>,
    registrar: Arc<Registrar>,
    positions: PositionRecords,
    snapshots: Snapshots,
    relay: Relay,
    timers: TimerRunner,
    watches: Watches,
    queue: WorkQueue,
    tenants: PerTenant<Self>,
}

impl Worker {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            registrar: handles.registrar.clone(),
            positions: handles.positions.clone(),
            snapshots: handles.snapshots.clone(),
            relay: Relay::new(handles),
            timers: TimerRunner::new(handles),
            watches: Watches::new(handles),
            queue: WorkQueue::new(&handles.aws),
            tenants: handles.per_tenant(Self::new),
        }
    }

    /// Takes any tenants' messages. None ever has to come again: what is left undone still waits in the tables,
    /// where maintenance finds it, or is queued anew.
    pub async fn handle_all(&self, messages: Vec<WorkMessage>, deadline: Deadline) {
        let work = messages.into_iter().map(|message| async move {
            let Err(error) = deadline.allow(self.handle(message.clone(), deadline)).await else { return };
            tracing::warn!(%error, "a worker left its work for another try");
            if let WorkMessage::Live { tenant, work, tries } = message {
                self.queue.retry_live(tenant, work, tries + 1).await;
            }
        });
        side_by_side(work.map(FutureExt::boxed).collect()).await;
    }

    async fn handle(&self, message: WorkMessage, deadline: Deadline) -> Result<()> {
        let Some(owner) = self.tenants.open(message.tenant()).await? else { return Ok(()) };
        let has_side_effects = match &message {
            WorkMessage::CatchUp { consumer, .. } => ConsumerId::from(consumer.clone()).has_side_effects(),
            WorkMessage::Timer { .. } => true,
            WorkMessage::Snapshot { .. } | WorkMessage::Live { .. } => false,
        };
        if has_side_effects && owner.aws.is_paused(Intent::Act).await? {
            return Ok(());
        }
        match message {
            WorkMessage::CatchUp { stream, consumer } => owner.catch_up(stream, consumer.into(), deadline).await,
            WorkMessage::Timer { stream, name, due } => owner.fire(Key::new(&stream.stream, name), due, deadline).await,
            WorkMessage::Snapshot { stream } => {
                Box::pin(owner.snapshots.take(&stream.stream, &Pace::unlimited())).await.map(drop)
            }
            WorkMessage::Live { work, tries, .. } => Box::pin(owner.watches.handle(work, tries)).await,
        }
    }

    async fn catch_up(&self, name: TenantStream, consumer: ConsumerId, deadline: Deadline) -> Result<()> {
        let stream = &name.stream;
        let Some(claim) = self.claim(stream, &consumer, deadline).await? else { return Ok(()) };
        // A view's candidate must never be behind the generation that is served. Each of an effect's has its own worker.
        let of_a_view = consumer.generation().filter(|of| !self.registrar.code().is_effect(&of.view));
        let only = of_a_view.map_or(Only::One(&consumer), |generation| Only::View(&generation.view));
        let turn = deadline.within(TURN);
        let outcome = self.relay.catch_up_to_head(stream, only, Thoroughness::Usual, Lane::Worker, turn).await;

        let may_pass = outcome.as_ref().is_err_and(Failure::is_transient);
        let Some(delay) = self.release(stream, &consumer, claim, may_pass).await? else { return outcome.map(drop) };
        if let Err(error) = outcome {
            tracing::warn!(tenant = %name.tenant, %stream, %consumer, %error, "a worker will try again");
        }
        self.queue.send(&WorkMessage::CatchUp { stream: name, consumer: consumer.into() }, delay).await;
        Ok(())
    }

    /// None if another worker has the consumer, or it no longer waits.
    async fn claim(&self, stream: &StreamId, consumer: &ConsumerId, deadline: Deadline) -> Result<Option<HeldClaim>> {
        let until = self.aws.now() + deadline.hard.saturating_duration_since(Instant::now());
        let mut is_ours = false;
        let claiming = self.positions.update(stream, |positions| {
            is_ours = positions.claim(consumer, self.aws.now(), until);
            is_ours
        });
        let from = progress(&claiming.await?, consumer);
        Ok(is_ours.then_some(HeldClaim { until, from }))
    }

    /// Ends a claim, and gives the delay after which to call the next worker, if one is needed. Commits that came
    /// meanwhile have called none. `may_pass` says that this turn ended in a transient failure.
    async fn release(
        &self,
        stream: &StreamId,
        consumer: &ConsumerId,
        claim: HeldClaim,
        may_pass: bool,
    ) -> Result<Option<Duration>> {
        let mut delay = None;
        let releasing = self.positions.update(stream, |positions| {
            delay = None;
            if !positions.release(consumer, claim.until) {
                return false;
            }
            if progress(positions, consumer) != claim.from {
                delay = Some(Duration::ZERO);
            } else if may_pass {
                delay = Some(PAUSE);
            }
            if delay.is_some() {
                positions.hand_off(consumer, self.aws.now());
            }
            true
        });
        releasing.await?;
        Ok(delay)
    }

    async fn fire(&self, timer: Key<Timer>, due: Timestamp, deadline: Deadline) -> Result<()> {
        if due.since(self.aws.now()) > EARLIEST || self.registrar.read().await?.pauses_side_effects() {
            return Ok(());
        }
        sleep(due.since(self.aws.now()) + Duration::from_millis(1)).await;
        self.timers.fire(timer, deadline).await.map(drop)
    }
}

/// This worker's claim on a consumer.
struct HeldClaim {
    until: Timestamp,
    /// Where the consumer stood when it was claimed.
    from: (Position, Option<Partly>),
}

fn progress(positions: &Positions, consumer: &ConsumerId) -> (Position, Option<Partly>) {
    (positions.of(consumer), positions.partly(consumer))
}

//! The tick, which takes up whatever has come due.

use super::failed_batches::FailedBatches;
use crate::{
    aws::{Aws, Deadline},
    consumers::{Refusals, Timers},
    failure::Result,
    inbox::{InboxStatus, Reception},
    progress::{OVERDUE_AFTER, PositionRecords},
    relay::{Firing, Jobs, Relays},
    tenants::PerTenant,
};
use foldbook_core::Timestamp;
use futures::future::join5;
use serde::Serialize;
use std::sync::Arc;

/// Backlogs are counted up to here.
pub(crate) const COUNT_LIMIT: usize = 1000;

/// Whether a tick moves jobs on. With no jobs queue it runs them itself, which can take its whole time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithJobs {
    Yes,
    No,
}

/// What one tick dealt with.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tick {
    /// Timers that were due.
    pub timers: usize,
    /// Streams whose parked work was due.
    pub parked: usize,
    /// Messages that were due.
    pub inbox: usize,
    /// Failed batches that were replayed.
    pub failed_batches: usize,
    /// Jobs that were under way.
    pub jobs: usize,
    /// What it reported as the metric `TimersOverdue`.
    #[serde(skip)]
    pub timers_overdue: usize,
}

/// Its queues are those of the whole stack, so a tick costs the same however many tenants are idle.
pub(crate) struct Maintenance {
    pub aws: Arc<Aws>,
    pub positions: PositionRecords,
    pub timers: Timers,
    pub firing: Firing,
    pub firings: PerTenant<Firing>,
    pub refusals: Refusals,
    pub relays: Relays,
    pub jobs: Jobs,
    pub reception: Reception,
    pub failed_batches: FailedBatches,
}

impl Maintenance {
    /// Each part runs whatever becomes of the others. The first failure is reported at the end.
    pub async fn tick(&self, with_jobs: WithJobs, deadline: Deadline) -> Result<Tick> {
        let registry = self.jobs.start_needed().await?;
        if registry.format.is_asked() {
            self.jobs.registrar.raise_format_if_asked().await?;
        }
        let due =
            if registry.importing { Ok(Tick::default()) } else { Box::pin(self.take_up_due_work(deadline)).await };
        let driven = if with_jobs == WithJobs::Yes { self.jobs.drive_all(&registry, deadline).await } else { Ok(()) };
        let overdue = self.measure_backlogs().await;
        let tick = due?;
        driven?;
        Ok(Tick { jobs: registry.jobs.len(), timers_overdue: overdue?, ..tick })
    }

    /// Side by side, so that effects which hang on many streams cannot starve the rest.
    async fn take_up_due_work(&self, deadline: Deadline) -> Result<Tick> {
        let (parked, inbox, failed_batches, timers, announced) = join5(
            self.relays.retry_due(deadline),
            self.reception.retry_due(deadline),
            self.failed_batches.replay(deadline),
            self.firing.fire_due(&self.firings, deadline),
            self.timers.announce_those_near(),
        )
        .await;
        announced?;
        Ok(Tick { parked: parked?, inbox: inbox?, failed_batches: failed_batches?, timers: timers?, ..Tick::default() })
    }

    /// Sets the metrics that the alarms watch, and gives the number of overdue timers.
    async fn measure_backlogs(&self) -> Result<usize> {
        let (metrics, now) = (&self.aws.metrics, self.aws.now());
        metrics.level("ParkedWork", self.positions.parked(now, COUNT_LIMIT).await?.len() as u64);
        metrics.level("InboxParked", self.reception.inbox.shelf.count(InboxStatus::Parked, COUNT_LIMIT).await? as u64);
        let refused = self.refusals.count(COUNT_LIMIT).await?
            + self.reception.inbox.shelf.count_refused_steps(COUNT_LIMIT).await?;
        metrics.level("RefusedSteps", refused.min(COUNT_LIMIT) as u64);
        let late = Timestamp::from_millis(now.millis().saturating_sub(OVERDUE_AFTER.as_millis() as u64));
        let overdue = self.timers.count_unfired(late, COUNT_LIMIT).await?;
        metrics.level("TimersOverdue", overdue as u64);
        Ok(overdue)
    }
}

//! The tick, which takes up whatever has come due.

use super::{attention::Attention, failed_batches::FailedBatches};
use crate::{
    aws::{Aws, Deadline},
    failure::Result,
    inbox::Reception,
    reactions::Timers,
    relay::{Firing, Jobs, Relays},
    tenants::PerTenant,
};
use futures::future::join5;
use serde::Serialize;
use std::sync::Arc;

/// A tick reads each entry that it counts, and an alarm needs only one.
const COUNT_LIMIT: usize = 100;
/// Each is set at every tick, since an alarm takes a missing `ParkedWork` for maintenance that has stopped.
const BACKLOG_METRICS: [&str; 4] = ["ParkedWork", "RefusedSteps", "InboxParked", "TimersOverdue"];

/// How often a process ticks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cadence {
    /// A tick calls workers for the timers that fall due before the next. It also moves jobs on, and with no jobs
    /// queue runs them itself, which can take its whole time.
    EveryMinute,
    /// A tick does neither. The next is soon enough for any timer, and no job may hold it up.
    EverySecond,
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
    /// What it reported as needing attention.
    #[serde(skip)]
    pub concerns: usize,
}

/// Its queues are those of the whole stack, so a tick costs the same however many tenants are idle.
pub(crate) struct Maintenance {
    pub aws: Arc<Aws>,
    pub attention: Attention,
    pub timers: Timers,
    pub firing: Firing,
    pub firings: PerTenant<Firing>,
    pub relays: Relays,
    pub jobs: Jobs,
    pub reception: Reception,
    pub failed_batches: FailedBatches,
}

impl Maintenance {
    /// Each part runs whatever becomes of the others. The first failure is reported at the end.
    pub async fn tick(&self, cadence: Cadence, deadline: Deadline) -> Result<Tick> {
        let registry = self.jobs.start_needed().await?;
        if registry.format.is_asked() {
            self.jobs.registrar.raise_format_if_asked().await?;
        }
        let due = if registry.importing {
            Ok(Tick::default())
        } else {
            Box::pin(self.take_up_due_work(cadence, deadline)).await
        };
        let driven =
            if cadence == Cadence::EveryMinute { self.jobs.drive_all(&registry, deadline).await } else { Ok(()) };
        let concerns = self.measure_backlogs().await;
        let tick = due?;
        driven?;
        Ok(Tick { jobs: registry.jobs.len(), concerns: concerns?, ..tick })
    }

    /// Side by side, so that effects which hang on many streams cannot starve the rest.
    async fn take_up_due_work(&self, cadence: Cadence, deadline: Deadline) -> Result<Tick> {
        let (parked, inbox, failed_batches, timers, announced) = join5(
            self.relays.retry_due(deadline),
            self.reception.retry_due(deadline),
            self.failed_batches.replay(deadline),
            self.firing.fire_due(&self.firings, deadline),
            async { if cadence == Cadence::EveryMinute { self.timers.announce_those_near().await } else { Ok(()) } },
        )
        .await;
        announced?;
        Ok(Tick { parked: parked?, inbox: inbox?, failed_batches: failed_batches?, timers: timers?, ..Tick::default() })
    }

    /// Sets the metrics that the alarms watch, and gives their sum.
    async fn measure_backlogs(&self) -> Result<usize> {
        let backlogs = self.attention.backlogs(COUNT_LIMIT).await?;
        let concerns = backlogs.concerns();
        for metric in BACKLOG_METRICS {
            let counted = concerns.iter().filter(|concern| concern.kind.metric() == Some(metric));
            self.aws.metrics.level(metric, counted.count() as u64);
        }
        self.reception.dismiss_ignored(&backlogs.messages).await?;
        Ok(concerns.len())
    }
}

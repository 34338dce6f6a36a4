//! When the store next has work to do, for the local stacks whose clock can be moved.

use crate::{
    aws::{Aws, Queue, Record, Records},
    error::Error,
    failure::Result,
    inbox::{InboxStatus, Received},
    progress::{PARKED, Positions, WaitState},
    reactions::Timer,
    schedules::TenantSchedule,
    store::Store,
    work::Retry,
};
use foldbook_core::Timestamp;
use std::sync::Arc;

/// Work that has failed this often is tried every 15 minutes, which over a year would be too many stops.
const FAILURES_FOLLOWED: u32 = 14;
/// Of each queue.
const READ: usize = 1000;

pub struct Upcoming {
    aws: Arc<Aws>,
    records: Records,
}

impl Upcoming {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self { aws: handles.aws.clone(), records: handles.records.clone() }
    }

    /// The first time after now at which a timer, a schedule, a wait or a recent failure falls due, or else `end`.
    pub async fn next_stop(&self, mut end: Timestamp) -> Result<Timestamp, Error> {
        for queue in Timer::QUEUES {
            end = self.first_in(*queue, end, |timer: Timer| Vec::from_iter(timer.pending.map(|own| own.retry))).await?;
        }
        for queue in [InboxStatus::Pending, InboxStatus::Parked].into_iter().filter_map(InboxStatus::queue) {
            end = self.first_in(queue, end, |message: Received| vec![message.retry]).await?;
        }
        end = self.first_in(TenantSchedule::QUEUE, end, |own: TenantSchedule| vec![own.retry]).await?;
        let of_each = |positions: Positions| positions.parked.into_values().map(|parked| parked.retry).collect();
        for queue in Positions::QUEUES {
            end = self.first_in(*queue, end, of_each).await?;
        }
        Ok(end)
    }

    /// Whether a worker has been called for a consumer, or is at one.
    pub async fn has_busy_workers(&self) -> Result<bool, Error> {
        let now = self.aws.now();
        for key in self.records.waiting::<Positions>(PARKED, READ).await? {
            let positions = self.records.get(&key).await?.unwrap_or_default();
            if positions
                .parked
                .values()
                .any(|parked| matches!(parked.state(now), WaitState::Queued | WaitState::Claimed))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn first_in<T: Record>(
        &self,
        queue: Queue,
        mut end: Timestamp,
        retries: fn(T) -> Vec<Retry>,
    ) -> Result<Timestamp> {
        let now = self.aws.now();
        for due in self.records.due_with_times::<T>(queue, end, READ).await? {
            if due.at >= end {
                break;
            }
            let retries = self.records.get(&due.key).await?.map(retries).unwrap_or_default();
            let followed = retries.iter().filter(|retry| retry.attempts() < FAILURES_FOLLOWED);
            end = followed.filter_map(Retry::next_try).filter(|time| *time > now).fold(end, Timestamp::min);
        }
        Ok(end)
    }
}

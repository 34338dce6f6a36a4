//! Step 4 of catching up: saving what a pass has done, beside whatever other workers have saved.

use super::round::{Only, Pass, Waiting};
use crate::{
    aws::{Aws, Limit, Revised},
    encoding::raw_json,
    failure::{Failure, Result},
    log::Commit,
    progress::{ConsumerId, InlineState, Position, PositionRecords, Positions, Stop},
    streams::{Fold, Snapshots, shape},
    work::{Lane, QUICK, Summons, WorkQueue},
};
use foldbook_core::{StreamId, Version};
use futures::future::join_all;
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, timeout};

/// What the positions' body and the stream's name may take of a write unit's 1,024 bytes.
const ONE_UNIT: usize = 970;

pub(super) struct Saver {
    pub aws: Arc<Aws>,
    pub positions: PositionRecords,
    pub snapshots: Snapshots,
}

/// A snapshot that has just been written. Its position says when the next is due.
struct Taken {
    id: ConsumerId,
    at: Position,
}

/// How many times `every` events a stream has at this version; none if snapshots are off.
fn periods(version: Version, every: u64) -> Option<u64> {
    version.get().checked_div(every)
}

impl Saver {
    pub async fn save(&self, pass: &mut Pass<'_>, fold: Option<&Fold>) -> Result<()> {
        let snapshot = if pass.is_done() { self.snapshot_if_due(pass).await } else { None };
        // A shared view saves its position with its rows, so our copy is stale. And a consumer that
        // this pass leaves behind may have been unparked meanwhile, by a worker with an earlier target.
        let seen_is_stale = !pass.waiting.is_empty()
            || pass
                .consumers
                .iter()
                .any(|consumer| consumer.stop.is_some() || consumer.saves_its_own_position(pass.stream));
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        loop {
            if seen_is_stale || !tries.is_first() {
                pass.seen = self.positions.get_revised(pass.stream).await?;
            }
            let Merged { positions: mut new, handed } = merged(pass, snapshot.as_ref(), &self.aws);
            if new.consumers == pass.seen.record.consumers && new.parked == pass.seen.record.parked {
                return Ok(());
            }
            new.consumers.retain(|id, _| !pass.round.registry.has_removed(id));
            if let Some(fold) = fold {
                self.keep_state_if_it_fits(pass.stream, &mut new, fold)?;
            }
            if let Some(revision) = self.positions.swap(pass.stream, &new, pass.seen.revision).await? {
                pass.seen = Revised { record: new, revision };
                join_all(handed.into_iter().map(|consumer| self.summon_a_worker(pass.stream, consumer))).await;
                return Ok(());
            }
            tries.again().await?;
        }
    }

    async fn summon_a_worker(&self, stream: &StreamId, consumer: ConsumerId) {
        let summons = Summons::CatchUp { stream: self.snapshots.log.name_of(stream), consumer };
        WorkQueue { aws: self.aws.clone() }.send(&summons, Duration::ZERO).await;
    }

    fn keep_state_if_it_fits(&self, stream: &StreamId, positions: &mut Positions, fold: &Fold) -> Result<()> {
        if positions.state.as_ref().is_some_and(|stored| stored.at.version > fold.head.version) {
            return Ok(());
        }
        positions.state = None;
        let Some(json) = fold.state.json().ok().filter(|json| json.len() < ONE_UNIT) else { return Ok(()) };
        let shape = shape(self.snapshots.aggregates.of(stream)?);
        positions.state = Some(InlineState { shape, at: fold.head.into(), json: raw_json(json)? });
        if self.positions.size(stream, positions)? + self.aws.tenant.scoped(stream).len() > ONE_UNIT {
            positions.state = None;
        }
        Ok(())
    }

    /// Whether one of these commits ends a snapshot period. That needs no read to tell.
    pub fn crosses_a_snapshot_interval(&self, stream: &StreamId, commits: &[Commit]) -> bool {
        let Ok(aggregate) = self.snapshots.aggregates.of(stream) else { return false };
        commits.iter().any(|commit| {
            let before = Version::new(commit.version.get().saturating_sub(1));
            periods(commit.last(), aggregate.snapshot_every) > periods(before, aggregate.snapshot_every)
        })
    }

    /// A snapshot only saves time, so failing to take one is no reason to stop.
    async fn snapshot_if_due(&self, pass: &Pass<'_>) -> Option<Taken> {
        let aggregate = self.snapshots.aggregates.of(pass.stream).ok().filter(|_| pass.round.only == Only::All)?;
        let (id, every) = (ConsumerId::Snapshot { shape: shape(aggregate) }, aggregate.snapshot_every);
        if periods(pass.target.version, every) <= periods(pass.seen.record.of(&id).version, every) {
            return None;
        }
        // It gets a quarter of the time left, since the positions are still to be written.
        let share = pass.round.deadline.hard.saturating_duration_since(Instant::now()) / 4;
        let share = if pass.round.lane == Lane::Quick { share.min(QUICK) } else { share };
        let taking = timeout(share, Box::pin(self.snapshots.take(pass.stream, pass.round.pace)));
        match taking.await.unwrap_or_else(|_| Err(Failure::out_of_time())) {
            Ok(head) => Some(Taken { id, at: head.into() }),
            Err(error) => {
                tracing::warn!(tenant = %self.aws.tenant, stream = %pass.stream, %error, "the snapshot is left for the next batch");
                None
            }
        }
    }
}

struct Merged {
    positions: Positions,
    /// The consumers for which no worker has been called yet.
    handed: Vec<ConsumerId>,
}

/// The stored positions with this pass's progress, failures and hand-offs added.
///
/// The stream records up to the target are about to be acknowledged. So a consumer that is short of
/// the target must stay parked until it gets there: nothing else would bring it back to a quiet stream.
fn merged(pass: &Pass<'_>, snapshot: Option<&Taken>, aws: &Aws) -> Merged {
    let (mut new, mut handed, target, now) = (pass.seen.record.clone(), Vec::new(), pass.target.version, aws.now());
    for consumer in &pass.consumers {
        new.advance(&consumer.id, consumer.at);
        let stored = new.of(&consumer.id).version;
        let another_worker_got_through = stored >= target && stored > consumer.at.version;
        let earlier = new.parked.get(&consumer.id);
        let is_due = earlier.is_none_or(|parked| parked.retry_at <= now);
        let is_news = is_due || pass.round.lane == Lane::Worker || earlier.is_some_and(|parked| !parked.has_failed());
        match &consumer.stop {
            _ if another_worker_got_through => continue,
            Some(Stop::Failed(error)) if is_news => {
                tracing::error!(tenant = %aws.tenant, stream = %pass.stream, consumer = consumer.id.to_string(), %error, "parked");
                new.park(&consumer.id, error, now);
            }
            Some(Stop::Handed) if is_due => {
                new.hand_off(&consumer.id, now);
                handed.push(consumer.id.clone());
            }
            Some(Stop::Failed(_) | Stop::Handed) => {}
            Some(Stop::Later(_) | Stop::Restart) | None => continue,
        }
        new.keep_parked_until(&consumer.id, target);
    }
    for consumer in &pass.consumers {
        consumer.partly.inspect(|partly| new.advance_partly(&consumer.id, *partly));
    }
    for Waiting { id, was } in pass.waiting.iter().filter(|waiting| pass.seen.record.of(&waiting.id).version < target) {
        match new.parked.contains_key(id) {
            true => {}
            false if was.has_failed() => new.park(id, &was.error, now),
            false => {
                new.hand_off(id, now);
                handed.push(id.clone());
            }
        }
        new.keep_parked_until(id, target);
    }
    if let Some(taken) = snapshot {
        new.consumers.retain(|id, _| *id == taken.id || !matches!(id, ConsumerId::Snapshot { .. }));
        new.advance(&taken.id, taken.at);
    }
    Merged { positions: new, handed }
}

//! Reading and writing streams' positions.

use super::{
    parked::Parked,
    positions::{PARKED, Positions},
};
use crate::{
    aws::{Key, PlannedWrite, Queue, Records, Revised, Revision, all_of},
    failure::Result,
    log::TenantStream,
};
use foldbook_core::{StreamId, Timestamp};
use futures::FutureExt;

/// Work that merely waits for a worker shares the queue, and mostly comes first. This many streams are looked through.
const WAITING_READ: usize = 10_000;
const READ_AT_ONCE: usize = 100;

#[derive(Clone)]
pub(crate) struct PositionRecords {
    records: Records,
}

/// A stream on which some consumer is parked.
pub(crate) struct ParkedStream {
    pub name: TenantStream,
    pub positions: Positions,
}

fn key(stream: &StreamId) -> Key<Positions> {
    Key::new(stream, "positions")
}

impl Key<Positions> {
    /// Of a key that was found in a queue.
    pub fn stream(&self) -> Result<TenantStream> {
        Ok(TenantStream { stream: self.owner().parse()?, tenant: self.tenant() })
    }
}

impl PositionRecords {
    pub fn new(records: &Records) -> Self {
        Self { records: records.clone() }
    }

    pub async fn get(&self, stream: &StreamId) -> Result<Positions> {
        Ok(self.get_revised(stream).await?.record)
    }

    pub async fn get_revised(&self, stream: &StreamId) -> Result<Revised<Positions>> {
        Ok(self.records.get_revised(&key(stream)).await?.or_default())
    }

    pub async fn swap(&self, stream: &StreamId, positions: &Positions, seen: Revision) -> Result<Option<Revision>> {
        self.records.swap(&key(stream), positions, seen).await
    }

    pub fn plan_swap(&self, stream: &StreamId, positions: &Positions, seen: Revision) -> Result<PlannedWrite> {
        self.records.plan_swap(&key(stream), positions, seen)
    }

    /// Changes a stream's positions, and gives them as they end. `change` may run several times, and
    /// says whether there is anything to write.
    pub async fn update(&self, stream: &StreamId, mut change: impl FnMut(&mut Positions) -> bool) -> Result<Positions> {
        let changed = |old: Option<&Positions>| {
            let mut new = old.cloned().unwrap_or_default();
            Ok(change(&mut new).then_some(new))
        };
        Ok(self.records.update(&key(stream), changed).await?.unwrap_or_default())
    }

    pub async fn delete_unchanged(&self, stream: &StreamId, seen: Revision) -> Result<()> {
        self.records.delete_unchanged(&key(stream), seen).await
    }

    /// The bytes of the record's body.
    pub fn size(&self, stream: &StreamId, positions: &Positions) -> Result<usize> {
        Ok(self.records.raw(&key(stream), positions)?.body.len())
    }

    /// The consumers that are stuck, on up to `limit` streams, by name. One that only waits for a worker is not.
    pub async fn parked(&self, now: Timestamp, limit: usize) -> Result<Vec<ParkedStream>> {
        self.parked_where(&[PARKED], limit, |parked| parked.is_stuck(now)).await
    }

    /// The same for those that were told "not yet" or have asked for a delay.
    pub async fn waiting(&self, limit: usize) -> Result<Vec<ParkedStream>> {
        self.parked_where(Positions::QUEUES, limit, |parked| parked.retry.last_wait().is_some()).await
    }

    /// Both kinds, the stuck first.
    pub async fn held_up(&self, now: Timestamp, limit: usize) -> Result<Vec<ParkedStream>> {
        self.parked_where(Positions::QUEUES, limit, |parked| parked.is_stuck(now) || parked.retry.last_wait().is_some())
            .await
    }

    async fn parked_where(
        &self,
        queues: &[Queue],
        limit: usize,
        is_wanted: impl Fn(&Parked) -> bool + Sync,
    ) -> Result<Vec<ParkedStream>> {
        let mut all = Vec::new();
        for queue in queues {
            all.extend(self.records.waiting::<Positions>(*queue, limit.max(WAITING_READ)).await?);
        }
        let mut found = Vec::new();
        for keys in all.chunks(READ_AT_ONCE) {
            if found.len() >= limit {
                break;
            }
            let reads = keys.iter().map(|key| self.wanted(key, &is_wanted).boxed());
            found.extend(all_of(reads.collect()).await?.into_iter().flatten());
        }
        found.truncate(limit);
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }

    async fn wanted(&self, key: &Key<Positions>, is_wanted: impl Fn(&Parked) -> bool) -> Result<Option<ParkedStream>> {
        let mut positions = self.records.get(key).await?.unwrap_or_default();
        let name = key.stream()?;
        positions.parked.retain(|_, parked| is_wanted(parked));
        Ok((!positions.parked.is_empty()).then_some(ParkedStream { name, positions }))
    }
}

//! Reading and writing streams' positions.

use super::positions::{PARKED, Positions};
use crate::{
    aws::{Key, PlannedWrite, Records, Revised, Revision, all_of},
    failure::Result,
    log::TenantStream,
};
use foldbook_core::{StreamId, Timestamp};
use futures::FutureExt;

#[derive(Clone)]
pub(crate) struct PositionRecords {
    pub records: Records,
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

    /// The bytes of the record's body.
    pub fn size(&self, stream: &StreamId, positions: &Positions) -> Result<usize> {
        Ok(self.records.raw(&key(stream), positions)?.body.len())
    }

    /// Up to `limit` streams with a parked consumer whose next try is due by `now`.
    pub async fn due(&self, now: Timestamp, limit: usize) -> Result<Vec<Key<Positions>>> {
        self.records.due(PARKED, now, limit).await
    }

    /// The consumers that are stuck, on up to `limit` streams, by name. One that only waits for a worker is not.
    pub async fn parked(&self, now: Timestamp, limit: usize) -> Result<Vec<ParkedStream>> {
        let mut reads = Vec::new();
        for key in self.records.waiting::<Positions>(PARKED, limit).await? {
            let read = async move {
                Ok(ParkedStream { positions: self.records.get(&key).await?.unwrap_or_default(), name: key.stream()? })
            };
            reads.push(read.boxed());
        }
        let mut found = all_of(reads).await?;
        found.iter_mut().for_each(|stream| stream.positions.parked.retain(|_, parked| parked.is_stuck(now)));
        found.retain(|parked| !parked.positions.parked.is_empty());
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }
}

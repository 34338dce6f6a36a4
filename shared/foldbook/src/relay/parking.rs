//! Trying parked work again. `save.rs` is what parks a consumer, and `Positions::park` sets its next try.

use super::{
    round::{Only, Thoroughness},
    streams::Relay,
};
use crate::{
    aws::{Aws, Deadline},
    failure::Result,
    progress::{ConsumerId, PositionRecords, Positions},
    work::Lane,
};
use foldbook_core::{StreamId, Timestamp, Version};
use std::sync::Arc;

pub(crate) struct Parking {
    pub aws: Arc<Aws>,
    pub relay: Arc<Relay>,
    pub positions: PositionRecords,
}

impl Parking {
    /// Catches a stream up to its head. If this code cannot read the stream at all, the whole of it is parked.
    pub async fn retry(
        &self,
        stream: &StreamId,
        thoroughness: Thoroughness,
        lane: Lane,
        deadline: Deadline,
    ) -> Result<()> {
        let started = self.aws.now();
        let before = self.positions.get(stream).await?;
        let head = match self.relay.catch_up_to_head(stream, Only::All, thoroughness, lane, deadline).await {
            Err(failure) if failure.is_transient() => return Err(failure),
            head => head,
        };
        let registry = self.relay.registrar.read().await?;
        let tidied = self.positions.update(stream, |positions| {
            let parked = positions.parked.clone();
            match &head {
                Ok(head) => {
                    positions.parked.remove(&ConsumerId::WholeStream);
                    unpark_those_waiting_for_lost_commits(positions, &before, *head);
                }
                Err(failure) => positions.park(&ConsumerId::WholeStream, failure, started),
            }
            positions.parked.retain(|id, _| !registry.has_retired(id));
            put_off_the_untried(positions, started);
            positions.parked != parked
        });
        tidied.await.map(drop)
    }
}

/// A consumer at the head may still be parked until a later version. If that version was known
/// `before` the head was read, a restore has lost it, and the consumer has nothing to wait for. A
/// view stays parked, since it needs a rebuild then.
fn unpark_those_waiting_for_lost_commits(positions: &mut Positions, before: &Positions, head: Version) {
    let waits_in_vain = |id: &&ConsumerId| {
        id.can_rewind() && positions.of(id).version == head && before.parked_until(id) == positions.parked_until(id)
    };
    let unparked: Vec<ConsumerId> = positions.parked.keys().filter(waits_in_vain).cloned().collect();
    positions.parked.retain(|id, _| !unparked.contains(id));
}

/// What is still due was not tried, such as a saga that this code lacks or a worker has. Left as it is, it would
/// stay at the front of the queue and keep other streams from their turn.
fn put_off_the_untried(positions: &mut Positions, now: Timestamp) {
    for (id, parked) in positions.parked.clone() {
        if parked.retry_at > now {
            continue;
        }
        match parked.has_failed() && !parked.is_claimed(now) {
            true => positions.park(&id, &parked.error, now),
            false => positions.hand_off(&id, now),
        }
    }
}

//! Trying parked work again. `save.rs` is what parks a consumer, and `Positions::park` sets its next try.

use super::{
    positioning::DIVERGED_VIEW,
    round::{Only, Thoroughness},
    streams::Relay,
    waiting::{PassOutcome, Transition, transition},
};
use crate::{
    aws::{Aws, Deadline, Key},
    failure::Result,
    handles::Handles,
    progress::{ConsumerId, PARKED, ParkedStream, PositionRecords, Positions, Registrar},
    work::{Alarm, Backlog, Concern, ConcernKind, DueWork, Fix, Lane, Survey},
};
use foldbook_core::{StreamId, Timestamp, Version};
use futures::future::BoxFuture;
use std::sync::Arc;

const PARKED_WORK: ConcernKind = ConcernKind { name: "parked-work", alarm: Some(Alarm::ParkedWork) };

pub(crate) struct Parking {
    aws: Arc<Aws>,
    registrar: Arc<Registrar>,
    positions: PositionRecords,
    relay: Relay,
    due: DueWork<Self>,
}

impl Parking {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            registrar: handles.registrar.clone(),
            positions: handles.positions.clone(),
            relay: Relay::new(handles),
            due: DueWork::new(&handles.aws, handles.per_tenant(Self::new)),
        }
    }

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
        let registry = self.registrar.read().await?;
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

/// What is still due was not tried, such as a saga that this code lacks or a worker has.
fn put_off_the_untried(positions: &mut Positions, now: Timestamp) {
    for (id, parked) in positions.parked.clone().into_iter().filter(|(_, parked)| parked.retry.is_due(now)) {
        match transition(Some(parked.state(now)), PassOutcome::Untried) {
            Transition::Park => positions.park(&id, &parked.cause(), now),
            Transition::HandOff => positions.hand_off(&id, now),
            Transition::Stay => {}
        }
    }
}

impl Backlog for Parking {
    fn name(&self) -> &'static str {
        "parked"
    }

    fn try_due(&self, deadline: Deadline) -> BoxFuture<'_, Result<usize>> {
        let attempt = move |owner: Self, key: Key<Positions>| async move {
            owner.retry(&key.stream()?.stream, Thoroughness::Usual, Lane::Quick, deadline).await.map(|()| true)
        };
        Box::pin(self.due.try_all(&[PARKED], deadline, attempt))
    }

    fn survey(&self, limit: usize) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(async move {
            let streams = self.positions.parked(self.aws.now(), limit).await?;
            Ok(Survey::new(streams.iter().flat_map(concerns).collect(), Vec::new(), streams))
        })
    }
}

fn concerns(ParkedStream { name, positions }: &ParkedStream) -> impl Iterator<Item = Concern> {
    positions.parked.iter().map(|(consumer, parked)| {
        let what = format!("{consumer} is parked on {}: {}", name.stream, parked.cause());
        let concern = |fix: Fix<'_>| PARKED_WORK.concern(&name.tenant, parked.since, what, fix);
        match consumer.generation() {
            Some(generation) if parked.cause() == DIVERGED_VIEW => {
                concern(Fix::InStack(&["rebuild", &generation.view]))
            }
            _ => concern(Fix::InTenant(&["parked", "retry"], &[name.stream.as_str()])),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{log::Head, progress::GenerationId};

    fn parked_at_version_2(consumer: &ConsumerId, until: u64) -> Positions {
        let mut positions = Positions::default();
        positions.advance(consumer, Head { version: Version::new(2), ..Head::default() }.into());
        positions.park(consumer, &"down", Timestamp::default());
        positions.keep_parked_until(consumer, Version::new(until));
        positions
    }

    #[test]
    fn a_consumer_at_the_head_is_unparked_only_if_it_waits_for_commits_that_were_lost() {
        let view = GenerationId::new("total", 1).into();
        for (consumer, until_before, head, stays) in [
            (&ConsumerId::Outbox, 5, 2, false),
            // A later commit came after the head was read.
            (&ConsumerId::Outbox, 4, 2, true),
            (&ConsumerId::Outbox, 5, 3, true),
            (&view, 5, 2, true),
        ] {
            let mut positions = parked_at_version_2(consumer, 5);
            let before = parked_at_version_2(consumer, until_before);
            unpark_those_waiting_for_lost_commits(&mut positions, &before, Version::new(head));
            assert_eq!(positions.parked.contains_key(consumer), stays, "{consumer} {until_before} {head}");
        }
    }

    #[test]
    fn what_was_not_tried_is_no_longer_due_and_keeps_its_error() {
        let now = Timestamp::from_millis(3_600_000);
        let mut positions = parked_at_version_2(&ConsumerId::Outbox, 5);
        positions.hand_off(&ConsumerId::Effect("mail".into()), Timestamp::default());
        put_off_the_untried(&mut positions, now);
        let after = positions.parked.values().map(|parked| (parked.retry.is_due(now), parked.retry.error()));
        assert_eq!(Vec::from_iter(after), [(false, None), (false, Some("down"))]);
    }
}

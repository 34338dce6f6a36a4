//! Trying parked work again. `save.rs` is what parks a consumer, and `Positions::park` sets its next try.

use super::{
    round::{Only, Thoroughness},
    streams::Relay,
    waiting::{PassOutcome, Transition, transition},
};
use crate::{
    aws::{Aws, Deadline, Key},
    failure::Result,
    handles::Handles,
    progress::{ConsumerId, ParkedStream, PositionRecords, Positions, Registrar},
    work::{Alarm, Backlog, Concern, ConcernKind, DueWork, Fix, Lane, Survey},
};
use foldbook_core::{StreamId, Timestamp};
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
        let head = match self.relay.catch_up_to_head(stream, Only::All, thoroughness, lane, deadline).await {
            Err(failure) if failure.is_transient() => return Err(failure),
            head => head,
        };
        let registry = self.registrar.read().await?;
        let tidied = self.positions.update(stream, |positions| {
            let parked = positions.parked.clone();
            match &head {
                Ok(_) => drop(positions.parked.remove(&ConsumerId::WholeStream)),
                Err(failure) => positions.park(&ConsumerId::WholeStream, failure, started),
            }
            positions.parked.retain(|id, _| !registry.has_retired(id));
            put_off_the_untried(positions, started);
            positions.parked != parked
        });
        tidied.await.map(drop)
    }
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
        Box::pin(self.due.try_all(Positions::QUEUES, deadline, attempt))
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
        PARKED_WORK.concern(
            &name.tenant,
            parked.since,
            what,
            Fix::InTenant(&["parked", "retry"], &[name.stream.as_str()]),
        )
    })
}

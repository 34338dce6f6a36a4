//! Working out a stream's past messages again, to list them or to send them a second time.

use super::messages::{Messages, OutgoingMessage};
use crate::{
    failure::Result,
    handles::Handles,
    log::{Commit, Log},
    progress::{ConsumerId, PositionRecords, Registrar, Registry},
    streams::{Aggregates, Evolved, evolve, failed_at},
};
use foldbook_core::{
    StreamId, Timestamp, Version,
    erased::{Domain, Folded},
};
use futures::{TryStreamExt, stream::BoxStream};
use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc};

pub(crate) struct PastMessage {
    pub message: OutgoingMessage,
    /// Whether the outbox has passed it.
    pub sent: bool,
}

pub(crate) struct OutboxHistory {
    domain: Arc<Domain>,
    log: Log,
    aggregates: Aggregates,
    positions: PositionRecords,
    registrar: Arc<Registrar>,
    messages: Messages,
}

impl OutboxHistory {
    pub fn new(handles: &Handles) -> Self {
        Self {
            domain: handles.domain.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            positions: handles.positions.clone(),
            registrar: handles.registrar.clone(),
            messages: Messages::new(handles),
        }
    }

    /// The messages of a stream's events in `times`, in order.
    pub async fn of<'a>(&'a self, stream: &'a StreamId, times: RangeInclusive<Timestamp>) -> Result<PastMessages<'a>> {
        Ok(PastMessages {
            messages: &self.messages,
            times,
            registry: self.registrar.read().await?,
            passed: self.positions.get(stream).await?.of(&ConsumerId::Outbox).version,
            state: self.aggregates.of(stream)?.initial(),
            commits: self.log.read_all(stream).commits(),
            found: VecDeque::new(),
        })
    }

    pub fn has_a_publisher(&self, stream: &StreamId) -> bool {
        self.domain.publishers.iter().any(|publisher| publisher.source == stream.aggregate())
    }
}

pub(crate) struct PastMessages<'a> {
    messages: &'a Messages,
    times: RangeInclusive<Timestamp>,
    registry: Registry,
    /// The outbox's position.
    passed: Version,
    state: Box<dyn Folded>,
    commits: BoxStream<'a, Result<Commit>>,
    found: VecDeque<PastMessage>,
}

impl PastMessages<'_> {
    pub async fn next(&mut self) -> Result<Option<PastMessage>> {
        while self.found.is_empty()
            && let Some(commit) = self.commits.try_next().await?.filter(|commit| commit.time <= *self.times.end())
        {
            self.fold(&commit)?;
        }
        Ok(self.found.pop_front())
    }

    fn fold(&mut self, commit: &Commit) -> Result<()> {
        evolve(&mut *self.state, commit.occurrences(), |Evolved { at, event, state }| {
            if !self.times.contains(&at.time) {
                return Ok(());
            }
            let sent = at.version <= self.passed;
            let messages = self.messages.of_event(|_| true, &self.registry, commit, at, &*event, state);
            self.found
                .extend(messages.map_err(failed_at(at))?.into_iter().map(|message| PastMessage { message, sent }));
            Ok(())
        })
    }
}

//! Listing, retrying and skipping parked work.

use super::signed::Signed;
use crate::{
    aws::{Aws, Deadline, Key},
    error::Error,
    handles::Handles,
    log::Log,
    progress::{ConsumerId, Parked, ParkedStream, PositionRecords, Positions, Signature},
    reactions::Timer,
    relay::{Parking, Skip, Skipping, Thoroughness, TimerRunner},
    store::Store,
    work::Lane,
};
use foldbook_core::{StreamId, Tenant, Timestamp, Version};
use serde::Serialize;
use std::sync::Arc;
use tokio::time::Instant;

/// One consumer that is parked on one stream.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ParkedWork {
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub stream: StreamId,
    pub consumer: String,
    #[serde(flatten)]
    pub parked: ParkedAt,
}

/// Where and why a consumer is parked.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ParkedAt {
    /// The first version that it has not handled.
    pub version: Version,
    /// It stays parked until it has handled this version.
    pub until: Version,
    pub error: String,
    pub attempts: u32,
    pub since: Timestamp,
    pub retry_at: Timestamp,
}

/// A commit that an operator had a consumer pass over.
#[derive(Clone, Debug, Serialize)]
pub struct Skipped {
    pub stream: StreamId,
    pub consumer: String,
    /// The commit's first and last versions.
    pub version: Version,
    pub last: Version,
    /// What the consumer failed with.
    pub error: String,
    #[serde(flatten)]
    pub signature: Signed,
}

impl ParkedAt {
    fn of(parked: &Parked) -> Self {
        Self {
            version: parked.version,
            until: parked.until,
            error: parked.cause().into(),
            attempts: parked.retry.attempts(),
            since: parked.since,
            retry_at: parked.retry.next_try().unwrap_or_default(),
        }
    }
}

impl Skipped {
    fn of(Skip { stream, consumer, version, last, error, signature }: Skip) -> Self {
        Self { stream, consumer: consumer.to_string(), version, last, error, signature: Signed::of(signature) }
    }
}

/// A failing timer or branch, as the consumer `timer:NAME` at the event that set it.
fn timer_work(key: &Key<Timer>, timer: Timer) -> Option<ParkedWork> {
    let version = timer.set_by.version;
    let pending = timer.pending?;
    let parked = ParkedAt {
        version,
        until: version,
        error: pending.retry.error()?.into(),
        attempts: pending.retry.attempts(),
        since: pending.due,
        retry_at: pending.retry.next_try()?,
    };
    Some(ParkedWork {
        tenant: key.tenant(),
        stream: timer.stream,
        consumer: format!("timer:{}", key.sort_key()),
        parked,
    })
}

/// By the consumers' names.
pub(crate) fn work_in(ParkedStream { name, positions }: ParkedStream) -> Vec<ParkedWork> {
    let mut work = Vec::new();
    for (consumer, parked) in positions.parked {
        work.push(ParkedWork {
            tenant: name.tenant.clone(),
            stream: name.stream.clone(),
            consumer: consumer.to_string(),
            parked: ParkedAt::of(&parked),
        });
    }
    work.sort_by(|a, b| a.consumer.cmp(&b.consumer));
    work
}

/// `foldbook parked`.
pub struct ParkedAdmin {
    aws: Arc<Aws>,
    log: Log,
    positions: PositionRecords,
    parking: Parking,
    skipping: Skipping,
    timers: TimerRunner,
}

impl ParkedAdmin {
    pub fn of(store: &Store) -> Self {
        Self::new(store.handles())
    }

    pub(crate) fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            positions: handles.positions.clone(),
            parking: Parking::new(handles),
            skipping: Skipping::new(handles),
            timers: TimerRunner::new(handles),
        }
    }

    /// The parked work of up to `limit` streams. It comes from an index, which may lag by a moment.
    pub async fn parked(&self, limit: usize) -> Result<Vec<ParkedWork>, Error> {
        Ok(self.positions.parked(self.aws.now(), limit).await?.into_iter().flat_map(work_in).collect())
    }

    /// The parked work of one stream, strongly consistent.
    pub async fn parked_on(&self, stream: &StreamId) -> Result<Vec<ParkedWork>, Error> {
        let mut positions = self.positions.get(stream).await?;
        positions.parked.retain(|_, parked| parked.is_stuck(self.aws.now()));
        if positions.parked.is_empty() {
            self.log.require(stream).await?;
        }
        Ok(work_in(ParkedStream { name: self.log.name_of(stream), positions }))
    }

    /// Tries a stream's parked or waiting consumers and failing timers now, in this process, and gives those that still fail.
    pub async fn retry_parked(&self, stream: &StreamId, deadline: Instant) -> Result<Vec<ParkedWork>, Error> {
        // Retrying a mistyped name would park it.
        self.parked_on(stream).await?;
        let cut_pauses = |positions: &mut Positions| {
            let before = positions.parked.clone();
            positions.parked.values_mut().for_each(|parked| parked.retry.cut_its_pause(self.aws.now()));
            positions.parked != before
        };
        self.positions.update(stream, cut_pauses).await?;
        let deadline = Deadline::at(deadline);
        deadline.finish(Box::pin(self.parking.retry(stream, Thoroughness::Thorough, Lane::Any, deadline))).await?;
        let timers = deadline.finish(Box::pin(self.timers.retry_failing(stream, deadline))).await?;
        let mut left = self.parked_on(stream).await?;
        left.extend(timers.into_iter().filter_map(|(key, timer)| timer_work(&key, timer)));
        Ok(left)
    }

    /// Moves a consumer past the commit at `version`, on which it must be parked.
    pub async fn skip(
        &self,
        stream: &StreamId,
        consumer: &str,
        version: Version,
        by: &str,
        why: &str,
    ) -> Result<Skipped, Error> {
        let consumer = ConsumerId::from(consumer.to_owned());
        let signature = Signature::new(by, why, self.aws.now())?;
        Ok(Skipped::of(self.skipping.skip(stream, &consumer, version, &signature).await?))
    }

    /// Every skip made on a stream, by version.
    pub async fn skips(&self, stream: &StreamId) -> Result<Vec<Skipped>, Error> {
        Ok(self.skipping.of_stream(stream).await?.into_iter().map(Skipped::of).collect())
    }
}

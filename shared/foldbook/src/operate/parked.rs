//! Listing, retrying and skipping parked work.

use super::{operator::Operator, signed::Signed};
use crate::{
    aws::Deadline,
    error::Error,
    progress::{ConsumerId, Parked, ParkedStream, Signature},
    relay::{Skip, Thoroughness},
    work::Lane,
};
use foldbook_core::{StreamId, Tenant, Timestamp, Version};
use serde::Serialize;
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
    fn of(Parked { version, until, error, attempts, since, retry_at, .. }: Parked) -> Self {
        Self { version, until, error, attempts, since, retry_at }
    }
}

impl Skipped {
    fn of(Skip { stream, consumer, version, last, error, signature }: Skip) -> Self {
        Self { stream, consumer: consumer.to_string(), version, last, error, signature: Signed::of(signature) }
    }
}

/// By the consumers' names.
pub(super) fn work_in(ParkedStream { name, positions }: ParkedStream) -> Vec<ParkedWork> {
    let mut work = Vec::new();
    for (consumer, parked) in positions.parked {
        work.push(ParkedWork {
            tenant: name.tenant.clone(),
            stream: name.stream.clone(),
            consumer: consumer.to_string(),
            parked: ParkedAt::of(parked),
        });
    }
    work.sort_by(|a, b| a.consumer.cmp(&b.consumer));
    work
}

impl Operator<'_> {
    /// The parked work of up to `limit` streams. It comes from an index, which may lag by a moment.
    pub async fn parked(self, limit: usize) -> Result<Vec<ParkedWork>, Error> {
        Ok(self.modules.positions.parked(self.now(), limit).await?.into_iter().flat_map(work_in).collect())
    }

    /// The parked work of one stream, strongly consistent.
    pub async fn parked_on(self, stream: &StreamId) -> Result<Vec<ParkedWork>, Error> {
        let mut positions = self.modules.positions.get(stream).await?;
        positions.parked.retain(|_, parked| parked.is_stuck(self.now()));
        if positions.parked.is_empty() {
            self.modules.log.require(stream).await?;
        }
        Ok(work_in(ParkedStream { name: self.modules.log.name_of(stream), positions }))
    }

    /// Tries a stream's parked consumers now, in this process, and gives those that still fail.
    pub async fn retry_parked(self, stream: &StreamId, deadline: Instant) -> Result<Vec<ParkedWork>, Error> {
        // Retrying a mistyped name would park it.
        self.parked_on(stream).await?;
        let deadline = Deadline::at(deadline);
        deadline
            .finish(Box::pin(self.modules.parking.retry(stream, Thoroughness::Thorough, Lane::Any, deadline)))
            .await?;
        self.parked_on(stream).await
    }

    /// Moves a consumer past the commit at `version`, on which it must be parked.
    pub async fn skip(
        self,
        stream: &StreamId,
        consumer: &str,
        version: Version,
        by: &str,
        why: &str,
    ) -> Result<Skipped, Error> {
        let (consumer, signature) = (ConsumerId::from(consumer.to_owned()), Signature::new(by, why, self.now())?);
        Ok(Skipped::of(self.modules.skipping().skip(stream, &consumer, version, &signature).await?))
    }

    /// Every skip made on a stream, by version.
    pub async fn skips(self, stream: &StreamId) -> Result<Vec<Skipped>, Error> {
        Ok(self.modules.skipping().of_stream(stream).await?.into_iter().map(Skipped::of).collect())
    }
}

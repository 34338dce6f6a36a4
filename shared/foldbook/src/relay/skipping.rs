//! Moving a parked consumer past a commit at an operator's word, and keeping a record of that.

use crate::{
    aws::{Aws, Export, Key, Limit, Record, RecordKind, Records, Revision, Span, Table},
    encoding::sortable,
    failure::{Failure, Result},
    handles::Handles,
    log::Log,
    progress::{ConsumerId, Position, PositionRecords, Registrar, Signature},
};
use foldbook_core::{StreamId, Version, erased::quoted};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A commit that a consumer has passed over.
#[derive(Serialize, Deserialize)]
pub(crate) struct Skip {
    pub stream: StreamId,
    pub consumer: ConsumerId,
    /// The commit's first and last versions.
    pub version: Version,
    pub last: Version,
    /// What the consumer failed with.
    pub error: String,
    #[serde(flatten)]
    pub signature: Signature,
}

impl Record for Skip {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "skip", export: Export::Always };
}

pub(crate) struct Skipping {
    aws: Arc<Aws>,
    records: Records,
    log: Log,
    positions: PositionRecords,
    registrar: Arc<Registrar>,
}

impl Skipping {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            records: handles.records.clone(),
            log: handles.log.clone(),
            positions: handles.positions.clone(),
            registrar: handles.registrar.clone(),
        }
    }

    /// Moves a consumer past the commit at `version`, on which it must be parked. Naming the version
    /// keeps a repeat of the request from skipping the next failure unseen.
    pub async fn skip(
        &self,
        stream: &StreamId,
        consumer: &ConsumerId,
        version: Version,
        signature: &Signature,
    ) -> Result<Skip> {
        self.check_may_skip(consumer)?;
        self.registrar.require_migrated().await?;
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        loop {
            if let Some(skip) = self.try_skip(stream, consumer, version, signature).await? {
                return Ok(skip);
            }
            tries.again().await?;
        }
    }

    /// Gives none if another writer changed the stream's positions meanwhile.
    async fn try_skip(
        &self,
        stream: &StreamId,
        consumer: &ConsumerId,
        version: Version,
        signature: &Signature,
    ) -> Result<Option<Skip>> {
        let seen = self.positions.get_revised(stream).await?;
        let mut positions = seen.record;
        let Some(parked) = positions.parked.get(consumer).cloned() else {
            return Err(Failure::not_found(format!("{} is not parked on {stream}", quoted(&consumer.to_string()))));
        };
        if parked.version != version {
            let at = parked.version;
            return Err(Failure::invalid(format!("{consumer} is parked on {stream} at version {at}, not {version}")));
        }
        let commit = self.log.commit_holding(stream, version).await?;
        let commit = commit.ok_or_else(|| Failure::not_found(format!("{stream} has no version {version}")))?;
        positions.parked.entry(consumer.clone()).and_modify(|parked| parked.retry.cut_its_pause(self.aws.now()));
        positions.advance(consumer, Position::after(&commit));
        positions.stepped.entry(consumer.clone()).and_modify(|stepped| stepped.floor = commit.last());
        // What follows the commit must not depend on this process living on, so maintenance takes it up.
        if self.log.commit_holding(stream, commit.last().next()).await?.is_some() {
            positions.park(consumer, &"waiting to go on after a skip", self.aws.now());
        }
        let skip = Skip {
            stream: stream.clone(),
            consumer: consumer.clone(),
            version,
            last: commit.last(),
            error: parked.cause().into(),
            signature: signature.clone(),
        };
        // Versions recur after a restore; commit ids do not.
        let key = Key::new(stream, format!("{}#{consumer}#{}", sortable(version.get()), hex::encode(commit.id)));
        let writes = vec![
            self.positions.plan_swap(stream, &positions, seen.revision)?,
            self.records.plan_swap(&key, &skip, Revision::ABSENT)?,
        ];
        Ok(self.aws.write(writes).await.held()?.then_some(skip))
    }

    /// Every skip made on a stream, by version.
    pub async fn of_stream(&self, stream: &StreamId) -> Result<Vec<Skip>> {
        let all = self.records.list(&Key::<Skip>::new(stream, ""), Span::All, usize::MAX).await?;
        all.iter().map(|raw| raw.read()).collect()
    }

    fn check_may_skip(&self, consumer: &ConsumerId) -> Result<()> {
        const VIEW: &str =
            "a view that missed an event would be wrong from then on; mend its code and retry, or rebuild it";
        const FEED: &str = "the feed must hold every event";
        let why_not = match consumer {
            ConsumerId::Generation(_) => VIEW,
            ConsumerId::Feed { .. } => FEED,
            ConsumerId::WholeStream => "the stream itself does not read; deploy code that reads it",
            // An operator may well type a view's or the feed's bare name.
            ConsumerId::Unknown(name) if self.registrar.code().latest(name).is_some() => VIEW,
            ConsumerId::Unknown(name) if name == "feed" => FEED,
            ConsumerId::Unknown(_) | ConsumerId::Snapshot { .. } => {
                "only `outbox`, `publisher:TYPE`, `saga:NAME` and `effect:NAME` can"
            }
            ConsumerId::Outbox | ConsumerId::Publisher(_) | ConsumerId::Saga(_) | ConsumerId::Effect(_) => {
                return Ok(());
            }
        };
        Err(Failure::invalid(format!("{} cannot skip: {why_not}", quoted(&consumer.to_string()))))
    }
}

//! Noting which event types have really been stored, each with a stream that shows it.
//!
//! The registry has the types, since the relay reads that anyway. The streams are their tenants' data, and lie apart.

use crate::{
    aws::{Export, Key, Queue, Record, RecordKind, Records, Table, Waiting},
    encoding::sortable,
    failure::Result,
    handles::Handles,
    log::{Commit, TenantStream},
    progress::{EventType, Registrar, Registry},
};
use foldbook_core::{Timestamp, Version, erased::REFUSED};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

const QUEUE: Queue = Queue("witness");

/// Its key says all: the stream, and the version of a commit.
#[derive(Serialize, Deserialize)]
struct WitnessRecord {}

impl Record for WitnessRecord {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "witness", export: Export::Never };

    /// It waits for nothing, and is in the queue only to be listed.
    fn waiting(&self) -> Option<Waiting> {
        Some(Waiting { queue: QUEUE, until: Timestamp::default() })
    }
}

/// The first commit in which the relay has met some event type.
pub(crate) struct Witness {
    pub stream: TenantStream,
    pub version: Version,
}

pub(crate) struct Witnesses {
    records: Records,
    registrar: Arc<Registrar>,
}

impl Witnesses {
    pub fn new(handles: &Handles) -> Self {
        Self { records: handles.records.clone(), registrar: handles.registrar.clone() }
    }

    /// It makes no call unless one of these commits has a type that the registry lacks.
    pub(super) async fn note_new_types(&self, commits: &[&Commit], registry: &Registry) -> Result<()> {
        let mut new = BTreeMap::new();
        for commit in commits {
            let aggregate = commit.stream.aggregate();
            for event in commit.events.iter().filter(|event| event.kind != REFUSED) {
                let stored = EventType { kind: event.kind.clone(), schema: event.schema };
                if !registry.stored.get(aggregate).is_some_and(|known| known.contains(&stored)) {
                    new.entry((aggregate, stored)).or_insert(commit);
                }
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        for commit in new.values() {
            self.records.put(&Key::new(&commit.stream, sortable(commit.version.get())), &WitnessRecord {}).await?;
        }
        let note = |registry: &mut Registry| {
            for (aggregate, stored) in new.keys() {
                registry.stored.entry(aggregate.to_string()).or_default().insert(stored.clone());
            }
            Ok(())
        };
        self.registrar.amend(note).await.map(drop)
    }

    pub async fn list(&self, limit: usize) -> Result<Vec<Witness>> {
        let witness = |key: Key<WitnessRecord>| {
            let stream = TenantStream { stream: key.owner().parse()?, tenant: key.tenant() };
            Ok(Witness { stream, version: Version::new(key.sort_key().parse().unwrap_or_default()) })
        };
        self.records.waiting(QUEUE, limit).await?.into_iter().map(witness).collect()
    }
}

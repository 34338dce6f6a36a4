//! A function's word that the probe has reached it through its trigger.

use super::request::{Build, Run};
use crate::{
    aws::{Aws, Export, Key, Record, RecordKind, Records, Span, Table},
    encoding::sortable,
    failure::Result,
    handles::Handles,
    inbox::PROBE_TYPE,
};
use foldbook_core::erased::Domain;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc};

/// How many killed runs one run clears up after.
pub(super) const REMOVED_AT_ONCE: usize = 1000;

/// What a trigger reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Way {
    Stream,
    WorkQueue,
    JobsQueue,
    InboxQueue,
}

/// A probe on its way.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Signal {
    pub run: Run,
    /// None for the topic, whose subscribers owe no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub way: Option<Way>,
}

impl Signal {
    pub fn id(self) -> String {
        format!("probe-{}", self.run.0)
    }

    pub fn cloud_event(self) -> String {
        let source = "urn:foldbook:doctor";
        json!({"specversion": "1.0", "id": self.id(), "source": source, "type": PROBE_TYPE, "data": self}).to_string()
    }

    pub fn in_message(body: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct CloudEvent {
            r#type: String,
            data: Signal,
        }
        let event: CloudEvent = body.contains(PROBE_TYPE).then(|| serde_json::from_str(body).ok())??;
        (event.r#type == PROBE_TYPE).then_some(event.data)
    }
}

/// The code that the probe has reached on each way. The record exists only while its run lasts, so a signal that
/// comes late, or that a stranger has made up, stores nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Listening(BTreeMap<Way, Build>);

impl Record for Listening {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "probe", export: Export::Never };
}

fn key(run: Run) -> Key<Listening> {
    Key::unowned(sortable(run.0))
}

pub(crate) struct ProbeArrivals {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    records: Records,
}

impl ProbeArrivals {
    pub fn new(handles: &Handles) -> Self {
        let handles = &handles.whole_stack();
        Self { aws: handles.aws.clone(), domain: handles.domain.clone(), records: handles.records.clone() }
    }

    pub async fn listen(&self, run: Run) -> Result<()> {
        self.records.put(&key(run), &Listening::default()).await
    }

    /// A failure is only logged: the doctor misses the word, and no batch must come again for a probe's sake.
    pub async fn note(&self, Signal { run, way }: Signal) {
        let Some(way) = way else { return };
        let add = |old: Option<&Listening>| {
            let Some(Listening(mut ways)) = old.filter(|old| !old.0.contains_key(&way)).cloned() else {
                return Ok(None);
            };
            ways.insert(way, Build::of(&self.domain, &self.aws.resources));
            Ok(Some(Listening(ways)))
        };
        if let Err(error) = self.records.update(&key(run), add).await {
            tracing::warn!(%error, ?way, "a probe arrived, and that could not be recorded");
        }
    }

    pub async fn heard(&self, run: Run) -> Result<BTreeMap<Way, Build>> {
        Ok(self.records.get(&key(run)).await?.unwrap_or_default().0)
    }

    /// Removes the record of this run, and those of runs up to `abandoned`.
    pub async fn stop_listening(&self, run: Run, abandoned: Run) -> Result<()> {
        for old in self.records.list(&key(abandoned), Span::Down, REMOVED_AT_ONCE).await? {
            self.records.delete(&old.key::<Listening>()).await?;
        }
        self.records.delete(&key(run)).await
    }
}

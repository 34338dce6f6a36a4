//! What the doctor asks of a function, and what it gets back.

use crate::{aws::Resources, migrate::NEWEST_FORMAT};
use foldbook_core::erased::Domain;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// No trigger puts this at the top of a payload, so only a caller of `lambda:InvokeFunction` can send a probe.
const FIELD: &str = "foldbook_probe";

/// Names one run of the doctor. It is the time of its start, in milliseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run(pub(crate) u64);

/// One thing that a function needs, or must be denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attempt {
    Read,
    Append,
    Conflict,
    Transaction,
    Consume,
    Receive,
    Archive,
    KeepBatch,
    ReplayBatch,
    WriteView,
    ReadView,
    MakeKey,
    OpenKey,
    WriteBucket,
    ReadBucket,
    Publish,
    CallWorker,
    CallJob,
    DenyAppend,
    DenyChange,
    DenyDelete,
    Delete,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeRequest {
    pub run: Run,
    pub attempts: Vec<Attempt>,
    /// From an earlier [`Attempt::MakeKey`].
    pub wrapped_key: Option<String>,
}

impl ProbeRequest {
    /// Code that knows no probes takes it for an empty batch, or for a bad request.
    pub fn payload(&self) -> Value {
        json!({FIELD: self, "Records": []})
    }

    pub(crate) fn in_payload(payload: &Value) -> Option<serde_json::Result<Self>> {
        payload.get(FIELD).map(Self::deserialize)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeAnswer {
    pub build: Build,
    pub outcomes: Vec<Outcome>,
    pub wrapped_key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub attempt: Attempt,
    pub milliseconds: u64,
    pub error: Option<String>,
}

/// What a process runs, and on which resources, as phrases such as `view account-summary, version 2`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build(pub BTreeSet<String>);

impl Build {
    pub(crate) fn of(domain: &Domain, resources: &Resources) -> Self {
        let Resources { events_table, state_table, views_table, keys_table, topic_arn, bucket, kms_key, .. } =
            resources;
        let mut parts = BTreeSet::from([
            format!("Foldbook {}, up to format {NEWEST_FORMAT}", env!("CARGO_PKG_VERSION")),
            format!("app {}", domain.name),
            format!("{} feed partitions", resources.feed_partitions),
            format!("topic {topic_arn}"),
            format!("bucket {bucket}"),
            format!("key {kms_key}"),
        ]);
        parts.extend([events_table, state_table, views_table, keys_table].map(|table| format!("table {table}")));
        parts.extend(domain.aggregates.iter().map(|aggregate| format!("aggregate {}", aggregate.name)));
        parts.extend(domain.views.iter().map(|view| format!("view {}, version {}", view.name, view.version)));
        parts.extend(domain.publishers.iter().map(|publisher| format!("publisher {}", publisher.kind)));
        parts.extend(domain.sagas.iter().map(|saga| format!("saga {}", saga.name)));
        parts.extend(domain.effects.iter().map(|effect| format!("effect {}", effect.name)));
        parts.extend(domain.inboxes.iter().map(|handler| format!("inbox handler {}", handler.kind)));
        Self(parts)
    }
}

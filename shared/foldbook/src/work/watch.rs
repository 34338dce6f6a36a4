//! A watch: one socket's wish to hear when what it has read changes. It travels on the work queue, and `live` keeps it.

use crate::encoding::{derived_id, short_hash};
use foldbook_core::{StreamId, Tenant, Timestamp};
use serde::{Deserialize, Serialize};

/// What a worker is called for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LiveWork {
    /// To keep the watches of one read.
    Start(Vec<Watch>),
    /// To look at the watches of channels that have changed. `from` is where in a channel of many to go on.
    Changed { channels: Vec<String>, from: String },
    /// To look at these alone, as when their time is up.
    Look(Vec<WatchId>),
    /// To delete the positions of a stream that was watched and has never begun.
    Unmark(StreamId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WatchId {
    pub channel: String,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Watch {
    /// API Gateway's id of the connection.
    pub socket: String,
    /// The path that was read, and the version in its answer.
    pub path: String,
    pub version: u64,
    pub until: Timestamp,
    pub observed: Observation,
    /// False if `observed` is of a row that the answer has only looked up.
    pub is_main: bool,
    /// Whether a worker has begun to send its notice.
    pub is_ending: bool,
}

/// One thing that an answer was made of, as it was then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Observation {
    pub of: WatchTarget,
    pub seen: Extent,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WatchTarget {
    Stream(StreamId),
    /// A row that only this stream changes.
    OwnRow {
        view: String,
        key: String,
        stream: StreamId,
    },
    /// A shared row or one with parts. Any stream may change it.
    JointRow {
        view: String,
        key: String,
    },
}

impl WatchTarget {
    /// The name under which the relay reports a change to it, and under which its watches are stored.
    pub fn channel(&self) -> String {
        match self {
            Self::Stream(stream) | Self::OwnRow { stream, .. } => stream.to_string(),
            Self::JointRow { view, key } => derived_id(&[view.as_bytes(), key.as_bytes()]),
        }
    }

    /// A joint row's name in the registry, which all tenants share. No view has such a name.
    pub fn mark(&self, tenant: &Tenant) -> String {
        format!("#{:08x}", short_hash(&tenant.scoped(self.channel())))
    }
}

/// How far a stream or a row has come. It only grows, so a greater one is a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub version: u64,
    /// The sum of the versions of a row's parts.
    pub parts: u64,
}

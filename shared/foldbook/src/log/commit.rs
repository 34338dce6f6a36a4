//! A commit: all events of one command on one stream.

use super::name::TenantStream;
use crate::failure::{Failure, Result};
use foldbook_core::{
    StreamId, Tenant, Timestamp, Version,
    erased::{Occurrence, StoredEvent},
};
use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

pub(crate) const FORMAT: u64 = 1;

pub(crate) type Hash = [u8; 32];
pub(crate) type CommitId = [u8; 16];

/// One commit. Its JSON form is a line of an archive or an export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub format: u64,
    #[serde(default, skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub stream: StreamId,
    /// The version of its first event.
    pub version: Version,
    #[serde(with = "hex::serde")]
    pub id: CommitId,
    pub time: Timestamp,
    pub actor: String,
    /// Absent when the commit starts a conversation: its own id then serves.
    pub correlation: Option<String>,
    pub causation: Option<String>,
    pub traceparent: Option<String>,
    /// The hash does not cover it, so that a release which does not know it still finds the hash valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
    pub hops: u64,
    pub keys: Vec<String>,
    /// Of the keyed request, with its personal values left out.
    pub fingerprint: Option<String>,
    /// Of the whole request, sealed like the personal values that it could confirm.
    pub sealed_fingerprint: Option<String>,
    /// For a batch that has a key, and a batch or decision that writes several streams: a list of [`Outlined`] as JSON.
    pub batch: Option<String>,
    pub events: Vec<StoredEvent>,
    /// It is history from elsewhere, for which nothing is published and no saga or effect runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// The hash of the commit before; zeros for the first.
    #[serde(with = "hex::serde")]
    pub previous: Hash,
    #[serde(with = "hex::serde")]
    pub hash: Hash,
    /// When it was imported into this table. The hash does not cover it.
    #[serde(skip)]
    pub imported: Option<Timestamp>,
}

/// The end of a commit, as the place from which a stream goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub version: Version,
    pub time: Timestamp,
    #[serde(with = "hex::serde")]
    pub hash: Hash,
}

/// What one command of a batch did, or a decision did to one stream. In JSON it is a list of its fields.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Outlined {
    /// Its stream's version after it.
    pub version: Version,
    pub events: u64,
    /// Only in the commit of a decision's home, for its other streams.
    #[serde(default)]
    pub stream: Option<StreamId>,
}

impl Outlined {
    pub fn new(version: Version, events: usize) -> Self {
        Self { version, events: events as u64, stream: None }
    }

    pub fn unnamed(&self) -> Self {
        Self { stream: None, ..*self }
    }
}

impl Serialize for Outlined {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.stream {
            Some(stream) => (self.version, self.events, stream).serialize(serializer),
            None => (self.version, self.events).serialize(serializer),
        }
    }
}

impl Commit {
    pub fn name(&self) -> TenantStream {
        TenantStream::new(&self.tenant, &self.stream)
    }

    /// What each command of its request did, also those on other streams.
    pub fn outline(&self) -> Result<Vec<Outlined>> {
        let Some(outline) = &self.batch else {
            return Ok(vec![Outlined::new(self.last(), self.events.len())]);
        };
        serde_json::from_str(outline).map_err(|error| Failure::inner(error).at(&self.stream, self.version))
    }

    /// Whether `next` starts at the version after this one's last.
    pub fn adjoins(&self, next: &Self) -> bool {
        self.last().next() == next.version
    }

    /// When it came into this table, by a command or by an import.
    pub fn arrived(&self) -> Timestamp {
        self.imported.unwrap_or(self.time)
    }

    /// The version of its last event.
    pub fn last(&self) -> Version {
        Version::new(self.version.get().saturating_add(self.events.len() as u64).saturating_sub(1))
    }

    pub fn head(&self) -> Head {
        Head { version: self.last(), time: self.time, hash: self.hash }
    }

    pub fn correlation_id(&self) -> String {
        self.correlation.clone().unwrap_or_else(|| hex::encode(self.id))
    }

    pub fn occurrences(&self) -> impl Iterator<Item = Occurrence<'_>> {
        self.events.iter().enumerate().map(|(index, event)| Occurrence {
            tenant: &self.tenant,
            stream: &self.stream,
            version: Version::new(self.version.get().saturating_add(index as u64)),
            time: self.time,
            actor: &self.actor,
            event,
        })
    }

    /// Its event at this version, if it has one.
    pub fn occurrence(&self, version: Version) -> Option<Occurrence<'_>> {
        let event = self.events.get(usize::try_from(version.get().checked_sub(self.version.get())?).ok()?)?;
        Some(Occurrence {
            tenant: &self.tenant,
            stream: &self.stream,
            version,
            time: self.time,
            actor: &self.actor,
            event,
        })
    }

    /// What `hash` must be. docs/stored-format.md specifies the encoding.
    pub fn computed_hash(&self) -> Hash {
        let mut hasher = Sha256::new();
        self.encode(&mut |part| {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        });
        hasher.finalize().into()
    }

    /// At least the size of its item, less the attribute names.
    pub fn size(&self) -> usize {
        let mut size = self.tracestate.as_ref().map_or(0, String::len);
        self.encode(&mut |part| size += part.len() + 1);
        size
    }

    fn encode(&self, part: &mut dyn FnMut(&[u8])) {
        for number in [self.format, self.version.get(), self.time.millis(), self.hops] {
            part(&number.to_be_bytes());
        }
        for bytes in [self.tenant.scoped(&self.stream).as_bytes(), &self.id, &self.previous, self.actor.as_bytes()] {
            part(bytes);
        }
        self.optional().iter().for_each(|(_, text)| part(text.as_deref().unwrap_or_default().as_bytes()));
        part(&(self.keys.len() as u64).to_be_bytes());
        self.keys.iter().for_each(|key| part(key.as_bytes()));
        for event in &self.events {
            part(event.kind.as_bytes());
            part(&u64::from(event.schema).to_be_bytes());
            part(event.data.as_bytes());
        }
        if self.adopted {
            part(b"adopted");
        }
    }

    /// The texts that a commit may lack, each with the name of its attribute.
    pub(super) fn optional(&self) -> [(&'static str, &Option<String>); 6] {
        [
            ("c", &self.correlation),
            ("u", &self.causation),
            ("r", &self.traceparent),
            ("g", &self.fingerprint),
            ("x", &self.sealed_fingerprint),
            ("b", &self.batch),
        ]
    }
}

#[cfg(test)]
impl Commit {
    /// A sound commit of `events` events that follows `head` by a second.
    pub fn after(head: Head, events: usize) -> Self {
        let mut commit = Self {
            format: FORMAT,
            tenant: Tenant::default(),
            stream: "account-1".parse().unwrap(),
            version: head.version.next(),
            id: [7; 16],
            time: head.time + std::time::Duration::from_secs(1),
            actor: "system:test".into(),
            correlation: None,
            causation: None,
            traceparent: None,
            tracestate: None,
            hops: 0,
            keys: Vec::new(),
            fingerprint: None,
            sealed_fingerprint: None,
            batch: None,
            events: vec![StoredEvent { kind: "Added".into(), schema: 1, data: "{}".into() }; events],
            previous: head.hash,
            hash: [0; 32],
            adopted: false,
            imported: None,
        };
        commit.hash = commit.computed_hash();
        commit
    }
}

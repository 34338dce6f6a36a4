//! A commit as docs/stored-format.md describes it. It shares no code with the library, so the tests
//! that read, forge and damage commits also hold the library to that page.

use crate::Item;
use aws_sdk_dynamodb::{primitives::Blob, types::AttributeValue};
use foldbook_core::{
    StreamId, Tenant, Timestamp, Version,
    erased::{Occurrence, StoredEvent},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Where a stream ends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Head {
    pub version: Version,
    pub time: Timestamp,
    pub hash: [u8; 32],
}

/// In JSON it is the `commit` of an export's line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub format: u64,
    #[serde(default, skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub stream: StreamId,
    pub version: Version,
    #[serde(with = "hex::serde")]
    pub id: [u8; 16],
    pub time: Timestamp,
    pub actor: String,
    pub correlation: Option<String>,
    pub causation: Option<String>,
    pub traceparent: Option<String>,
    pub hops: u64,
    pub keys: Vec<String>,
    pub fingerprint: Option<String>,
    pub sealed_fingerprint: Option<String>,
    pub batch: Option<String>,
    pub events: Vec<StoredEvent>,
    #[serde(with = "hex::serde")]
    pub previous: [u8; 32],
    #[serde(with = "hex::serde")]
    pub hash: [u8; 32],
}

fn number(value: &AttributeValue) -> u64 {
    value.as_n().unwrap().parse().unwrap()
}

fn text(value: &AttributeValue) -> String {
    value.as_s().unwrap().clone()
}

fn bytes<const N: usize>(value: &AttributeValue) -> [u8; N] {
    value.as_b().unwrap().as_ref().try_into().unwrap()
}

fn event(value: &AttributeValue) -> StoredEvent {
    let parts = value.as_l().unwrap();
    StoredEvent { kind: text(&parts[0]), schema: number(&parts[1]) as u32, data: text(&parts[2]) }
}

impl Commit {
    pub fn from_item(item: &Item) -> Self {
        let optional = |name: &str| item.get(name).map(text);
        let name = text(&item["s"]);
        let (tenant, stream) = name.split_once('/').unwrap_or(("default", &name));
        Self {
            format: number(&item["f"]),
            tenant: tenant.parse().unwrap(),
            stream: stream.parse().unwrap(),
            version: Version::new(number(&item["v"])),
            id: bytes(&item["i"]),
            time: Timestamp::from_millis(number(&item["t"])),
            actor: text(&item["a"]),
            correlation: optional("c"),
            causation: optional("u"),
            traceparent: optional("r"),
            hops: item.get("h").map_or(0, number),
            keys: item.get("k").into_iter().flat_map(|keys| keys.as_l().unwrap()).map(text).collect(),
            fingerprint: optional("g"),
            sealed_fingerprint: optional("x"),
            batch: optional("b"),
            events: item["e"].as_l().unwrap().iter().map(event).collect(),
            previous: bytes(&item["p"]),
            hash: bytes(&item["z"]),
        }
    }

    fn name(&self) -> String {
        if self.tenant.is_default() { self.stream.to_string() } else { format!("{}/{}", self.tenant, self.stream) }
    }

    pub fn item(&self) -> Item {
        use AttributeValue::{B, L, S};
        let number = |number: u64| AttributeValue::N(number.to_string());
        let event = |it: &StoredEvent| L(vec![S(it.kind.clone()), number(it.schema.into()), S(it.data.clone())]);
        let mut attributes = vec![
            ("s", S(self.name())),
            ("v", number(self.version.get())),
            ("f", number(self.format)),
            ("i", B(Blob::new(self.id))),
            ("t", number(self.time.millis())),
            ("a", S(self.actor.clone())),
            ("e", L(self.events.iter().map(event).collect())),
            ("p", B(Blob::new(self.previous))),
            ("z", B(Blob::new(self.hash))),
        ];
        attributes.extend(self.optional().into_iter().filter_map(|(name, text)| Some((name, S(text?.into())))));
        attributes.extend((self.hops > 0).then(|| ("h", number(self.hops))));
        attributes.extend((!self.keys.is_empty()).then(|| ("k", L(self.keys.iter().cloned().map(S).collect()))));
        attributes.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    fn optional(&self) -> [(&'static str, Option<&str>); 6] {
        [
            ("c", self.correlation.as_deref()),
            ("u", self.causation.as_deref()),
            ("r", self.traceparent.as_deref()),
            ("g", self.fingerprint.as_deref()),
            ("x", self.sealed_fingerprint.as_deref()),
            ("b", self.batch.as_deref()),
        ]
    }

    pub fn computed_hash(&self) -> [u8; 32] {
        let mut parts: Vec<Vec<u8>> = Vec::new();
        parts.extend([self.format, self.version.get(), self.time.millis(), self.hops].map(|n| n.to_be_bytes().into()));
        parts.extend([self.name().into(), self.id.into(), self.previous.into(), self.actor.as_str().into()]);
        parts.extend(self.optional().map(|(_, text)| text.unwrap_or_default().into()));
        parts.push((self.keys.len() as u64).to_be_bytes().into());
        parts.extend(self.keys.iter().map(|key| key.as_str().into()));
        for StoredEvent { kind, schema, data } in &self.events {
            parts.extend([kind.as_str().into(), u64::from(*schema).to_be_bytes().into(), data.as_str().into()]);
        }
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        hasher.finalize().into()
    }

    pub fn last(&self) -> Version {
        Version::new(self.version.get() + self.events.len() as u64 - 1)
    }

    pub fn head(&self) -> Head {
        Head { version: self.last(), time: self.time, hash: self.hash }
    }

    pub fn occurrences(&self) -> impl Iterator<Item = Occurrence<'_>> {
        let at = |(version, event)| Occurrence {
            tenant: &self.tenant,
            stream: &self.stream,
            version: Version::new(version),
            time: self.time,
            actor: &self.actor,
            event,
        };
        (self.version.get()..).zip(&self.events).map(at)
    }
}

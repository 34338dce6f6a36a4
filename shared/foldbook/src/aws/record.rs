//! A record: an item of the state or keys table, with a key, a JSON body and a revision.
//!
//! To add a kind of record, implement [`Record`] in the one module that reads and writes it.

use super::{handle::Aws, items::ItemKey};
use crate::failure::{Failure, Result};
use foldbook_core::{Tenant, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use std::{fmt::Display, marker::PhantomData};

pub(crate) trait Record: Serialize + DeserializeOwned + Send + Sync {
    const KIND: RecordKind;
    /// Whether its owner is a stream, and it lies with that stream's commits even if those are common to all tenants.
    const GOES_WITH_ITS_STREAM: bool = false;

    /// What the record waits for. It then stands in the sparse index `due`, so that finding it needs no Scan.
    fn waiting(&self) -> Option<Waiting> {
        None
    }

    /// Whether an item of its table is a record of this type.
    fn is_type_of(raw: &Raw) -> bool {
        raw.prefix() == Self::KIND.prefix
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RecordKind {
    pub table: Table,
    /// The partition key is this alone, or this, `#` and an owner such as a stream, led by its tenant.
    pub prefix: &'static str,
    pub export: Export,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    State,
    Keys,
}

/// Whether an export holds a kind of record. `copy/carried.rs` lists those that it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Export {
    /// It can be worked out from the commits, or means something only in this store.
    Never,
    Always,
    /// Only when the operator asks for the keys.
    WithKeys,
}

/// A list of waiting records, ordered by time.
#[derive(Clone, Copy)]
pub(crate) struct Queue(pub &'static str);

/// One index partition takes 1,000 writes a second, so each queue is spread over several.
pub(super) const QUEUE_SHARDS: u8 = 4;

impl Queue {
    pub(super) fn shard(self, number: u8) -> String {
        format!("{}#{number}", self.0)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Waiting {
    pub queue: Queue,
    pub until: Timestamp,
}

/// The key of a record of type `T`. It is of whichever tenant uses it, unless it was found in a table.
pub(crate) struct Key<T> {
    owner: Option<String>,
    sort_key: String,
    found_in: Option<Tenant>,
    of: PhantomData<T>,
}

impl<T: Record> Key<T> {
    pub fn new(owner: impl Display, sort_key: impl Into<String>) -> Self {
        Self { owner: Some(owner.to_string()), ..Self::unowned(sort_key) }
    }

    /// For a kind whose records all lie in one partition, and are of the whole stack.
    pub fn unowned(sort_key: impl Into<String>) -> Self {
        Self { owner: None, sort_key: sort_key.into(), found_in: None, of: PhantomData }
    }

    pub(super) fn from_item(ItemKey { pk, sk }: ItemKey) -> Self {
        let owner = pk.split_once('#').map(|(_, owner)| Tenant::split(owner).1.into());
        Self { owner, found_in: Some(tenant_in(&pk)), ..Self::unowned(sk) }
    }

    /// The key as it is stored for the tenant of `aws`.
    pub(super) fn item(&self, aws: &Aws) -> ItemKey {
        let Some(owner) = &self.owner else { return ItemKey::new(T::KIND.prefix, &self.sort_key) };
        let tenant = match (&self.found_in, owner.split_once('-')) {
            (Some(tenant), _) => tenant.clone(),
            (None, Some((aggregate, _))) if T::GOES_WITH_ITS_STREAM => aws.owner_of_streams(aggregate),
            (None, _) => aws.tenant.clone(),
        };
        ItemKey::new(format!("{}#{}", T::KIND.prefix, tenant.scoped(owner)), &self.sort_key)
    }

    /// Of a key that was found in a table.
    pub fn tenant(&self) -> Tenant {
        self.found_in.clone().unwrap_or_default()
    }

    pub fn owner(&self) -> &str {
        self.owner.as_deref().unwrap_or_default()
    }

    pub fn sort_key(&self) -> &str {
        &self.sort_key
    }
}

/// Whose a partition of the state or keys table is.
pub(super) fn tenant_in(pk: &str) -> Tenant {
    Tenant::split(pk.split_once('#').unwrap_or_default().1).0
}

/// Names one write of a record. It is random, so that a repeat of a write can recognise itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Revision(pub(super) Option<u64>);

impl Revision {
    /// That of a record which does not exist.
    pub const ABSENT: Self = Self(None);
}

/// A record as it was read, with the revision on which to write it back.
#[derive(Clone)]
pub(crate) struct Revised<T> {
    pub record: T,
    pub revision: Revision,
}

impl<T> Revised<Option<T>> {
    pub const ABSENT: Self = Self { record: None, revision: Revision::ABSENT };
}

impl<T: Default> Revised<Option<T>> {
    pub fn or_default(self) -> Revised<T> {
        Revised { record: self.record.unwrap_or_default(), revision: self.revision }
    }
}

/// A record as the table, and an export, holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Raw {
    pub pk: String,
    pub sk: String,
    #[serde(rename = "b")]
    pub body: String,
    #[serde(rename = "r")]
    pub(super) revision: u64,
    #[serde(rename = "q", default, skip_serializing_if = "Option::is_none")]
    pub(super) queue: Option<String>,
    #[serde(rename = "d", default, skip_serializing_if = "Option::is_none")]
    pub(super) due: Option<u64>,
}

impl Raw {
    pub(super) fn new(ItemKey { pk, sk }: ItemKey, body: String, waiting: Option<Waiting>, revision: u64) -> Self {
        let queue = waiting.map(|waiting| waiting.queue.shard(Sha256::digest(&pk)[0] % QUEUE_SHARDS));
        Self { pk, sk, body, revision, queue, due: waiting.map(|waiting| waiting.until.millis()) }
    }

    /// What a migration makes of this record. It waits as this one does.
    pub fn replaced(&self, ItemKey { pk, sk }: ItemKey, body: String) -> Self {
        Self { pk, sk, body, ..self.clone() }
    }

    /// The same record in another queue, or in none.
    pub fn requeued(self, waiting: Option<Waiting>) -> Self {
        Self::new(ItemKey::new(self.pk, self.sk), self.body, waiting, self.revision)
    }

    pub fn is_in(&self, Queue(name): Queue) -> bool {
        self.queue.as_ref().and_then(|shard| shard.split('#').next()) == Some(name)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let unread = |error| Failure::inner(format!("the record {} {} does not read: {error}", self.pk, self.sk));
        serde_json::from_str(&self.body).map_err(unread)
    }

    pub fn revised<T: DeserializeOwned>(&self) -> Result<Revised<Option<T>>> {
        Ok(Revised { record: Some(self.read()?), revision: self.revision() })
    }

    pub fn revision(&self) -> Revision {
        Revision(Some(self.revision))
    }

    pub fn key<T: Record>(&self) -> Key<T> {
        Key::from_item(ItemKey::new(&self.pk, &self.sk))
    }

    pub fn tenant(&self) -> Tenant {
        tenant_in(&self.pk)
    }

    pub fn prefix(&self) -> &str {
        self.pk.split('#').next().unwrap_or_default()
    }
}

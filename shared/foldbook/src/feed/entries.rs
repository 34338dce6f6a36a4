//! The feed's records. Each partition is a list of entries, and each entry points to runs of events.

use crate::{
    aws::{Export, Key, PlannedWrite, Record, RecordKind, Records, Revision, Span, Table},
    encoding::sortable,
    failure::Result,
    handles::Handles,
    log::Head,
    migrate::OlderFeedEntry,
    progress::{ConsumerId, Position},
    tenants::Leases,
};
use foldbook_core::{StreamId, Timestamp, Version};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::sync::Arc;

/// Consecutive events of one stream.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "(StreamId, Version, Position)")]
pub(super) struct Pointer {
    pub stream: StreamId,
    pub first: Version,
    /// The stream's position after them. An event at these versions with a later time was made after a restore.
    pub end: Position,
}

impl Pointer {
    pub fn last(&self) -> Version {
        self.end.version
    }

    pub fn events(&self) -> u64 {
        self.last().get() + 1 - self.first.get()
    }

    /// Whether its stream's position includes it. One from before a restore may have its versions, but is older.
    pub fn shows_in(&self, stored: Position) -> bool {
        self.end == stored || (stored.version > self.last() && stored.time() >= self.end.time())
    }
}

impl From<Pointer> for (StreamId, Version, Position) {
    fn from(pointer: Pointer) -> Self {
        (pointer.stream, pointer.first, pointer.end)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredEntry")]
pub(super) struct FeedEntry {
    /// The feed position of its first event, which is the record's sort key.
    #[serde(skip)]
    pub first: u64,
    #[serde(rename = "p")]
    pub pointers: Vec<Pointer>,
    /// The earlier entries that were not known to be reflected in their streams' positions.
    #[serde(rename = "u")]
    pub unsettled: Vec<u64>,
    /// When it was put.
    #[serde(rename = "t")]
    pub millis: u64,
    /// In an entry with no pointers, which a recovery has put where it cut the feed: the last of the positions that it
    /// takes up. The lost history may have given any of them.
    #[serde(rename = "j", skip_serializing_if = "Option::is_none")]
    pub jump_to: Option<u64>,
    /// Whether it is known from the start that its own streams' positions reflect it.
    #[serde(skip)]
    pub is_settled: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredEntry {
    Older(OlderFeedEntry),
    Newest { p: Vec<Pointer>, u: Vec<u64>, t: u64, j: Option<u64> },
}

impl From<StoredEntry> for FeedEntry {
    fn from(stored: StoredEntry) -> Self {
        match stored {
            StoredEntry::Newest { p, u, t, j } => {
                Self { pointers: p, unsettled: u, millis: t, jump_to: j, ..Self::default() }
            }
            StoredEntry::Older(older) => {
                let pointer = |stream, first, version, time| Pointer {
                    stream,
                    first,
                    end: Head { version, time, ..Head::default() }.into(),
                };
                Self { pointers: older.pointers(pointer), is_settled: true, ..Self::default() }
            }
        }
    }
}

impl Record for FeedEntry {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "feed", export: Export::Never };
}

impl FeedEntry {
    pub fn jump(after: u64, to: u64, now: Timestamp) -> Self {
        Self { first: after + 1, jump_to: Some(to), millis: now.millis(), ..Self::default() }
    }

    /// The entries that streams' positions may trail while this one is the tail, oldest first.
    pub fn trailed(&self) -> impl Iterator<Item = u64> {
        self.unsettled.iter().copied().chain((!self.is_settled).then_some(self.first))
    }

    /// The feed position of its last event.
    pub fn last(&self) -> u64 {
        self.jump_to.unwrap_or_else(|| self.first + self.pointers.iter().map(Pointer::events).sum::<u64>() - 1)
    }
}

#[derive(Clone)]
pub(crate) struct FeedLog {
    records: Records,
    leases: Arc<Leases>,
    partitions: u32,
}

impl FeedLog {
    pub fn new(handles: &Handles) -> Self {
        Self {
            records: handles.records.clone(),
            leases: handles.leases.clone(),
            partitions: handles.aws.resources.feed_partitions,
        }
    }

    /// Zero if the feed is switched off.
    pub fn partitions(&self) -> u32 {
        self.partitions
    }

    pub(super) fn consumer(&self) -> ConsumerId {
        ConsumerId::Feed { partitions: self.partitions }
    }

    pub(super) fn partition_of(&self, stream: &StreamId) -> u32 {
        let hash = Sha256::digest(stream.as_str());
        u32::from(u16::from_be_bytes([hash[0], hash[1]])) % self.partitions.max(1)
    }

    fn key(&self, partition: u32, position: u64) -> Key<FeedEntry> {
        Key::new(format!("{}#{partition}", self.partitions), sortable(position))
    }

    /// The last position in a partition.
    pub(super) async fn end(&self, partition: u32) -> Result<u64> {
        Ok(self.last_entry_up_to(partition, u64::MAX).await?.map_or(0, |entry| entry.last()))
    }

    /// The feed that has this many partitions.
    pub(super) fn with(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// A partition that is still empty starts after this. A restore may have lost its tenant, and so all trace of it.
    pub(super) fn floor(&self) -> u64 {
        self.leases.feed_floor()
    }

    pub(super) async fn entry_at(&self, partition: u32, first: u64) -> Result<Option<FeedEntry>> {
        Ok(self.records.get(&self.key(partition, first)).await?.map(|entry| FeedEntry { first, ..entry }))
    }

    /// The last entry that starts at `position` or before.
    pub(super) async fn last_entry_up_to(&self, partition: u32, position: u64) -> Result<Option<FeedEntry>> {
        Ok(self.entries_down_from(partition, position, 1).await?.pop())
    }

    /// Up to `limit` entries that start at `position` or before, the last first.
    pub(super) async fn entries_down_from(
        &self,
        partition: u32,
        position: u64,
        limit: usize,
    ) -> Result<Vec<FeedEntry>> {
        self.list(&self.key(partition, position), Span::Down, limit).await
    }

    /// Up to `limit` entries that start at `from`, at `to` or between them.
    pub(super) async fn entries(&self, partition: u32, from: u64, to: u64, limit: usize) -> Result<Vec<FeedEntry>> {
        self.list(&self.key(partition, from), Span::UpTo(&sortable(to)), limit).await
    }

    async fn list(&self, from: &Key<FeedEntry>, span: Span<'_>, limit: usize) -> Result<Vec<FeedEntry>> {
        let records = self.records.list(from, span, limit).await?;
        records.iter().map(|raw| Ok(FeedEntry { first: raw.sk.parse().unwrap_or_default(), ..raw.read()? })).collect()
    }

    /// A put that holds only if no entry starts at the same position.
    pub(super) fn plan_append(&self, partition: u32, entry: &FeedEntry) -> Result<PlannedWrite> {
        self.records.plan_swap(&self.key(partition, entry.first), entry, Revision::ABSENT)
    }

    pub(super) async fn overwrite(&self, partition: u32, entry: &FeedEntry) -> Result<()> {
        self.records.put(&self.key(partition, entry.first), entry).await
    }

    pub(super) async fn delete(&self, partition: u32, entry: &FeedEntry) -> Result<()> {
        self.records.delete(&self.key(partition, entry.first)).await
    }
}

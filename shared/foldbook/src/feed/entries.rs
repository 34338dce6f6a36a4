//! The feed's records. Each partition is a list of entries, and each entry points to runs of events.

use crate::{
    aws::{Export, Key, PlannedWrite, Record, RecordKind, Records, Revision, Span, Table},
    encoding::sortable,
    failure::Result,
    progress::{ConsumerId, Position},
};
use foldbook_core::{StreamId, Timestamp, Version};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Consecutive events of one stream.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredPointer", into = "StoredPointer")]
pub(super) struct Pointer {
    pub stream: StreamId,
    pub first: Version,
    pub last: Version,
    /// The time of the last. An event at these versions that is later was made after a restore.
    pub time: Timestamp,
    /// The stream's position after them. A pointer of format 1 has none.
    pub end: Option<Position>,
}

impl Pointer {
    /// Whether its stream's position includes it. One from before a restore may have its versions, but is older.
    pub fn shows_in(&self, stored: Position) -> bool {
        self.end == Some(stored) || (stored.version > self.last && stored.time() >= self.time)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPointer {
    Alone(StreamId, Version, Position),
    Transacted(StreamId, Version, Version, Timestamp),
}

impl Pointer {
    pub fn events(&self) -> u64 {
        self.last.get() + 1 - self.first.get()
    }
}

impl From<Pointer> for StoredPointer {
    fn from(Pointer { stream, first, last, time, end }: Pointer) -> Self {
        match end {
            Some(end) => Self::Alone(stream, first, end),
            None => Self::Transacted(stream, first, last, time),
        }
    }
}

impl From<StoredPointer> for Pointer {
    fn from(stored: StoredPointer) -> Self {
        match stored {
            StoredPointer::Alone(stream, first, end) => {
                Self { stream, first, last: end.version, time: end.time(), end: Some(end) }
            }
            StoredPointer::Transacted(stream, first, last, time) => Self { stream, first, last, time, end: None },
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredEntry", into = "StoredEntry")]
pub(super) struct Entry {
    /// The feed position of its first event, which is the record's sort key.
    pub first: u64,
    pub pointers: Vec<Pointer>,
    /// None at format 1, where it is always written in one transaction with its streams' positions.
    pub alone: Option<Alone>,
}

/// What lets an entry, and those after it, be put without a transaction.
#[derive(Clone, PartialEq)]
pub(super) struct Alone {
    /// The earlier entries that were not known to be reflected in their streams' positions.
    pub unsettled: Vec<u64>,
    /// When it was put.
    pub millis: u64,
    /// When the first such entry followed one of format 1, for as long as that is recent.
    pub switched: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredEntry {
    Transacted(Vec<Pointer>),
    Alone {
        p: Vec<Pointer>,
        u: Vec<u64>,
        t: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        s: Option<u64>,
    },
}

impl From<Entry> for StoredEntry {
    fn from(Entry { pointers, alone, .. }: Entry) -> Self {
        match alone {
            Some(Alone { unsettled, millis, switched }) => {
                Self::Alone { p: pointers, u: unsettled, t: millis, s: switched }
            }
            None => Self::Transacted(pointers),
        }
    }
}

impl From<StoredEntry> for Entry {
    fn from(stored: StoredEntry) -> Self {
        match stored {
            StoredEntry::Transacted(pointers) => Self { first: 0, pointers, alone: None },
            StoredEntry::Alone { p, u, t, s } => {
                Self { first: 0, pointers: p, alone: Some(Alone { unsettled: u, millis: t, switched: s }) }
            }
        }
    }
}

impl Record for Entry {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "feed", export: Export::Never };
}

impl Entry {
    /// The feed position of its last event.
    pub fn last(&self) -> u64 {
        self.first + self.pointers.iter().map(Pointer::events).sum::<u64>() - 1
    }
}

#[derive(Clone)]
pub(crate) struct FeedLog {
    pub records: Records,
    /// Zero if the feed is switched off.
    pub partitions: u32,
}

impl FeedLog {
    pub(super) fn consumer(&self) -> ConsumerId {
        ConsumerId::Feed { partitions: self.partitions }
    }

    pub(super) fn partition_of(&self, stream: &StreamId) -> u32 {
        let hash = Sha256::digest(stream.as_str());
        u32::from(u16::from_be_bytes([hash[0], hash[1]])) % self.partitions.max(1)
    }

    fn key(&self, partition: u32, position: u64) -> Key<Entry> {
        Key::new(format!("{}#{partition}", self.partitions), sortable(position))
    }

    /// The last position in a partition.
    pub(super) async fn end(&self, partition: u32) -> Result<u64> {
        Ok(self.last_entry_up_to(partition, u64::MAX).await?.map_or(0, |entry| entry.last()))
    }

    /// The last position in a stream's partition.
    pub async fn end_for(&self, stream: &StreamId) -> Result<u64> {
        self.end(self.partition_of(stream)).await
    }

    pub(super) async fn entry_at(&self, partition: u32, first: u64) -> Result<Option<Entry>> {
        Ok(self.records.get(&self.key(partition, first)).await?.map(|entry| Entry { first, ..entry }))
    }

    /// The last entry that starts at `position` or before.
    pub(super) async fn last_entry_up_to(&self, partition: u32, position: u64) -> Result<Option<Entry>> {
        Ok(self.list(&self.key(partition, position), Span::Down, 1).await?.pop())
    }

    /// Up to `limit` entries that start at `from`, at `to` or between them.
    pub(super) async fn entries(&self, partition: u32, from: u64, to: u64, limit: usize) -> Result<Vec<Entry>> {
        self.list(&self.key(partition, from), Span::UpTo(&sortable(to)), limit).await
    }

    async fn list(&self, from: &Key<Entry>, span: Span<'_>, limit: usize) -> Result<Vec<Entry>> {
        let records = self.records.list(from, span, limit).await?;
        records.iter().map(|raw| Ok(Entry { first: raw.sk.parse().unwrap_or_default(), ..raw.read()? })).collect()
    }

    /// A put that holds only if no entry starts at the same position.
    pub(super) fn plan_append(&self, partition: u32, entry: &Entry) -> Result<PlannedWrite> {
        self.records.plan_swap(&self.key(partition, entry.first), entry, Revision::ABSENT)
    }

    /// Deletes a partition's entries after a position, the last first.
    pub(super) async fn cut(&self, partition: u32, end: u64) -> Result<()> {
        while let Some(entry) = self.last_entry_up_to(partition, u64::MAX).await?.filter(|entry| entry.first > end) {
            self.records.delete(&self.key(partition, entry.first)).await?;
        }
        Ok(())
    }
}

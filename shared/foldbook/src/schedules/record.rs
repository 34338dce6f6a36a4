//! How far one of the app's schedules has come in one tenant. Nothing here makes a call.

use crate::{
    aws::{Export, Key, Queue, Record, RecordKind, Table, Waiting},
    failure::Result,
    progress::KnownSchedule,
    reactions::Repeats,
    work::Retry,
};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TenantSchedule {
    /// The first occurrence that has not been sent to the end.
    pub due: Timestamp,
    pub repeats: Repeats,
    /// Set while that occurrence is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached: Option<ListPlace>,
    #[serde(flatten)]
    pub retry: Retry,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListPlace {
    /// `view/listing`. A cursor is of no use in another.
    pub(super) listing: String,
    pub(super) cursor: String,
    /// How many rows lie before it.
    pub rows: u64,
}

impl Record for TenantSchedule {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "schedule", export: Export::Always };

    fn waiting(&self) -> Option<Waiting> {
        Some(Waiting { queue: Self::QUEUE, until: self.retry.next_try()? })
    }
}

impl TenantSchedule {
    pub const QUEUE: Queue = Queue("schedule");

    pub fn key(name: &str) -> Key<Self> {
        Key::new(name, "schedule")
    }

    pub fn new(KnownSchedule { schedule, next }: &KnownSchedule) -> Self {
        Self { due: *next, repeats: Repeats::new(schedule, *next), reached: None, retry: Retry::at(*next) }
    }

    /// Whether an occurrence has come or been fired, and is not done.
    pub fn is_owed(&self, now: Timestamp) -> bool {
        self.due <= now || self.reached.is_some() || self.retry.is_due(now) || self.retry.has_failed()
    }

    /// Under a new rule, from its first occurrence. One that is owed is still sent.
    pub(super) fn under(&self, new: &KnownSchedule, now: Timestamp) -> Self {
        let fresh = Self::new(new);
        if self.is_owed(now) { Self { repeats: fresh.repeats, ..self.clone() } } else { fresh }
    }

    pub(super) fn move_to(&mut self, due: Timestamp) {
        self.due = due;
        self.reached = None;
        self.retry = Retry::at(due);
    }

    /// Leaves out the occurrences up to `time`, or what is left of them.
    pub fn skip_through(&mut self, time: Timestamp) -> Result<()> {
        self.repeats.start_anew(time)?;
        self.move_to(self.repeats.first);
        Ok(())
    }

    /// As it was before what it has sent at `horizon` or later, if it has. Keys keep that from counting twice.
    pub fn unsent_if_since(mut self, horizon: Timestamp) -> Result<Option<Self>> {
        Ok(self.repeats.first_in_doubt(horizon)?.map(|due| {
            self.move_to(due.min(self.due));
            self
        }))
    }
}

//! How far one of the app's schedules has come in one tenant. Nothing here makes a call.

use super::rule_log::{RuleChange, ends_of};
use crate::{
    aws::{Aws, Export, Key, Queue, Record, RecordKind, Table, Waiting},
    encoding::earlier_by,
    failure::Result,
    progress::KnownSchedule,
    reactions::Repeats,
    work::{OVERDUE_AFTER, Retry},
};
use foldbook_core::{Schedule, Scheduled, Timestamp};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TenantSchedule {
    /// It is random, and stays with a copy. So an import can tell this record from one that a store has begun by itself.
    pub id: u32,
    /// The first occurrence that has not been sent to the end.
    pub due: Timestamp,
    pub repeats: Repeats,
    /// Set while that occurrence is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached: Option<ListPlace>,
    /// When it was last given a rule.
    pub(super) ruled_at: Timestamp,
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

/// How far a restore has taken the store back.
#[derive(Clone, Copy)]
pub(crate) struct GoneBack {
    /// Work that was done at this time or later may be lost.
    pub horizon: Timestamp,
    /// Up to when the events are whole.
    pub events_to: Timestamp,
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

    pub fn new(KnownSchedule { schedule, as_of, next, .. }: &KnownSchedule, aws: &Aws) -> Self {
        Self {
            id: u32::from_le_bytes(aws.random()),
            due: *next,
            repeats: Repeats::new(schedule, *next),
            reached: None,
            ruled_at: *as_of,
            retry: Retry::at(*next),
        }
    }

    /// Whether an occurrence has come or been fired, and is not done.
    pub fn is_owed(&self, now: Timestamp) -> bool {
        self.due <= now || self.reached.is_some() || self.retry.is_due(now) || self.retry.has_failed()
    }

    /// Under a rule from `now` on. The occurrences that are owed are still sent, and one that an operator has taken early
    /// does not come again.
    pub(super) fn under(&self, rule: &Schedule, now: Timestamp) -> Result<Self> {
        if self.repeats.schedule == *rule {
            return Ok(Self { ruled_at: now, ..self.clone() });
        }
        let first = rule.next_after(self.repeats.taken_early(now).unwrap_or(now))?;
        let mut changed = Self {
            // The old rule stays even if it owes nothing, since a restore may lose what it has sent.
            repeats: self.repeats.changed_to(&Repeats::new(rule, first), now, Timestamp::default()),
            ruled_at: now,
            ..self.clone()
        };
        if !self.is_owed(now) {
            changed.move_to(first);
        }
        Ok(changed)
    }

    /// As it was before what a restore may have lost, with each rule for its time. Keys keep an occurrence from counting twice.
    pub(super) fn rewound(mut self, changes: &[RuleChange], GoneBack { horizon, events_to }: GoneBack) -> Result<Self> {
        let (known_to, begun) = (self.ruled_at, self.repeats.next_after(Timestamp::default())?);
        if let Some(due) = self.repeats.first_in_doubt(horizon)? {
            self.move_to(due.min(self.due));
        }
        for (RuleChange { schedule, at }, end) in changes.iter().zip(ends_of(changes)) {
            let (is_missed, may_be_undone) = (known_to < *at, events_to < *at);
            match (schedule.as_ref(), end) {
                (Some(rule), _) if is_missed => self = self.under(rule, *at)?,
                (rule, Some(end)) if is_missed || may_be_undone => self.give(*at, end, rule)?,
                // The record of that time has gone with a removal of the schedule.
                (rule, Some(end)) if horizon < end && end < begun => self.give(horizon.max(*at), end, rule)?,
                _ => {}
            }
        }
        Ok(self)
    }

    /// Puts the occurrences of another rule, or none, in place of those in a past time, and owes them.
    fn give(&mut self, after: Timestamp, through: Timestamp, rule: Option<&Schedule>) -> Result<()> {
        self.repeats.replace(after, through, rule)?;
        if after < self.due {
            self.move_to(self.repeats.next_after(after)?);
        }
        Ok(())
    }

    /// The occurrence to work on. One that is under way is finished, even if it would be skipped by now.
    pub fn occurrence(&self, now: Timestamp) -> Result<Scheduled> {
        self.repeats.occurrence(self.due, if self.reached.is_some() { self.due } else { now })
    }

    /// Whether an operator should hear of it. A run that keeps going is late once the next occurrence is.
    pub(super) fn is_stuck(&self, now: Timestamp) -> bool {
        let is_overtaken = self.repeats.next_after(self.due).is_ok_and(|next| now.since(next) > OVERDUE_AFTER);
        self.retry.has_failed() || self.retry.is_overdue(now) || is_overtaken
    }

    pub(super) fn move_to(&mut self, due: Timestamp) {
        self.due = due;
        self.repeats.trim(due);
        self.reached = None;
        self.retry = Retry::at(due);
    }

    /// Leaves out the occurrences up to `time`, or what is left of them.
    pub fn skip_through(&mut self, time: Timestamp) -> Result<()> {
        let next = self.repeats.skip(earlier_by(self.due, Duration::from_millis(1)), time)?;
        self.move_to(next);
        Ok(())
    }
}

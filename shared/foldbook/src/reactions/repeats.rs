//! How a stored schedule moves from one occurrence to the next. Each occurrence has its own key, so none counts twice.

use crate::{encoding::earlier_by, failure::Result};
use foldbook_core::{Schedule, Scheduled, Timestamp};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repeats {
    pub schedule: Schedule,
    /// Its first occurrence under this rule.
    pub first: Timestamp,
    /// The last occurrence that has been worked on, and when.
    last: Option<(Timestamp, Timestamp)>,
    /// The longest that work has come after its occurrence, in seconds.
    lag: u64,
}

impl Repeats {
    pub fn new(schedule: &Schedule, first: Timestamp) -> Self {
        Self { schedule: schedule.clone(), first, last: None, lag: 0 }
    }

    /// What to send at `now`, if `due` is the first occurrence that has not been sent.
    pub fn occurrence(&self, due: Timestamp, now: Timestamp) -> Result<Scheduled> {
        Ok(self.schedule.occurrence(due, now)?)
    }

    pub fn note_work(&mut self, occurrence: Timestamp, now: Timestamp) {
        self.last = Some((occurrence, now));
        self.lag = self.lag.max(now.since(occurrence).as_secs() + 1);
    }

    /// An occurrence that was owed when the rule changed lies before `first`.
    pub fn next_after(&self, occurrence: Timestamp) -> Result<Timestamp> {
        Ok(self.schedule.next_after(occurrence)?.max(self.first))
    }

    /// The occurrence that an operator has had sent or skipped early, until its time has come.
    pub fn taken_early(&self, now: Timestamp) -> Option<Timestamp> {
        self.last.map(|(occurrence, _)| occurrence).filter(|occurrence| now < *occurrence)
    }

    /// The first occurrence that can have been worked on at `horizon` or later, if any was. A restore may have lost it.
    pub fn first_in_doubt(&self, horizon: Timestamp) -> Result<Option<Timestamp>> {
        let Some((last, _)) = self.last.filter(|(_, at)| *at >= horizon) else { return Ok(None) };
        Ok(Some(self.next_after(earlier_by(horizon, Duration::from_secs(self.lag)))?.min(last)))
    }

    /// After an operator has skipped an occurrence. No restore may bring that back.
    pub fn start_anew(&mut self, skipped: Timestamp) -> Result<()> {
        self.first = self.next_after(skipped)?;
        self.last = Some((skipped, Timestamp::default()));
        Ok(())
    }
}

//! How a stored schedule moves from one occurrence to the next. Each occurrence has its own key, so none counts twice.

use crate::{encoding::earlier_by, failure::Result};
use foldbook_core::{Schedule, Scheduled, Timestamp};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const FORMER_KEPT: usize = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repeats {
    pub schedule: Schedule,
    /// Its first occurrence under this rule.
    pub first: Timestamp,
    /// The rules of earlier times whose occurrences are owed, or may be after a restore. The oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<FormerRule>,
    /// The last occurrence that has been worked on, and when.
    last: Option<(Timestamp, Timestamp)>,
    /// The last occurrence that an operator has had left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skipped: Option<Timestamp>,
    /// The longest that work has come after its occurrence, in seconds.
    lag: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct FormerRule {
    schedule: Schedule,
    first: Timestamp,
    until: Timestamp,
}

impl Repeats {
    pub fn new(schedule: &Schedule, first: Timestamp) -> Self {
        Self { schedule: schedule.clone(), first, former: Vec::new(), last: None, skipped: None, lag: 0 }
    }

    /// This with the rule of `new` from `time` on. The occurrences from `due` until then are still owed.
    pub fn changed_to(&self, new: &Self, time: Timestamp, due: Timestamp) -> Self {
        let mut former = self.former.clone();
        former.push(FormerRule { schedule: self.schedule.clone(), first: self.first, until: time });
        former.retain(|rule| rule.first.max(due) <= rule.until);
        Self { schedule: new.schedule.clone(), first: new.first, former, ..*self }
    }

    /// Forgets the oldest rules past a limit, but none that owes `due` or a later occurrence.
    pub fn trim(&mut self, due: Timestamp) {
        let done = self.former.partition_point(|rule| rule.until < due);
        self.former.drain(..done.saturating_sub(FORMER_KEPT));
    }

    /// Gives the time after `after`, up to `through`, to another rule or to none.
    pub fn replace(&mut self, after: Timestamp, through: Timestamp, rule: Option<&Schedule>) -> Result<()> {
        let mut all = std::mem::take(&mut self.former);
        all.push(FormerRule { schedule: self.schedule.clone(), first: self.first, until: through });
        self.first = self.first.max(self.schedule.next_after(through)?);
        self.former.extend(all.iter().map(|old| FormerRule { until: old.until.min(after), ..old.clone() }));
        if let Some(rule) = rule {
            self.former.push(FormerRule { schedule: rule.clone(), first: rule.next_after(after)?, until: through });
        }
        for old in all.into_iter().filter(|old| through < old.until) {
            self.former.push(FormerRule { first: old.first.max(old.schedule.next_after(through)?), ..old });
        }
        self.former.retain(|rule| rule.first <= rule.until);
        Ok(())
    }

    /// What to send at `now`, if `due` is the first occurrence that has not been sent.
    pub fn occurrence(&self, due: Timestamp, now: Timestamp) -> Result<Scheduled> {
        Ok(match self.former.iter().find(|rule| due <= rule.until) {
            Some(rule) => rule.schedule.occurrence(due, now.min(rule.until))?,
            None => self.schedule.occurrence(due, now)?,
        })
    }

    pub fn note_work(&mut self, occurrence: Timestamp, now: Timestamp) {
        self.last = Some((occurrence, now));
        self.lag = self.lag.max(now.since(occurrence).as_secs() + 1);
    }

    pub fn next_after(&self, time: Timestamp) -> Result<Timestamp> {
        for rule in self.former.iter().filter(|rule| time < rule.until) {
            let next = rule.schedule.next_after(time)?.max(rule.first);
            if next <= rule.until {
                return Ok(next);
            }
        }
        Ok(self.schedule.next_after(time)?.max(self.first))
    }

    pub fn last_occurrence(&self) -> Option<Timestamp> {
        self.last.map(|(occurrence, _)| occurrence).max(self.skipped)
    }

    /// The occurrence that an operator has had sent or skipped early, until its time has come.
    pub fn taken_early(&self, now: Timestamp) -> Option<Timestamp> {
        self.last_occurrence().filter(|occurrence| now < *occurrence)
    }

    /// No occurrence up to this time has been worked on at `horizon` or later.
    pub fn safe_through(&self, horizon: Timestamp) -> Timestamp {
        earlier_by(horizon, Duration::from_secs(self.lag))
    }

    /// The first occurrence that can have been worked on at `horizon` or later, if any was. A restore may have lost it.
    pub fn first_in_doubt(&self, horizon: Timestamp) -> Result<Option<Timestamp>> {
        let Some((last, _)) = self.last.filter(|(_, at)| *at >= horizon) else { return Ok(None) };
        let next = self.next_after(self.safe_through(horizon))?;
        Ok(Some(if self.skipped < Some(last) { next.min(last) } else { next }))
    }

    /// Leaves out the occurrences after `after`, up to `through`, so that a restore of the events does not bring them back. Gives the next.
    pub fn skip(&mut self, after: Timestamp, through: Timestamp) -> Result<Timestamp> {
        self.replace(after, through, None)?;
        self.skipped = Some(through);
        self.next_after(through)
    }
}

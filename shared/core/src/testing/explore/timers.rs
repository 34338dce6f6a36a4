//! Timers and schedules that are set, as `reactions/timer.rs` of the store keeps them.

use super::moves::WorkId;
use crate::{
    Invalid, Schedule, Scheduled, Timestamp, Version,
    erased::{Action, NamedStep, Order, TimerTime},
};
use std::collections::{BTreeMap, BTreeSet};

/// How often a schedule comes round in one run. Further occurrences stay owed, as in an outage.
pub(super) const MAX_OCCURRENCES: usize = 100;

/// The step that has last set or cancelled a timer. The greater wins, so a late branch undoes no later event.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SetBy {
    pub time: Timestamp,
    pub version: Version,
    /// How many of that event's steps had been refused.
    pub refusals: usize,
}

/// What a step says of a timer.
pub(super) struct Setting {
    pub time: TimerTime,
    /// None for one of the app's schedules.
    pub order: Option<Order>,
    /// As in `timer:holds`.
    pub actor: String,
    /// The saga's branch that sets it.
    pub branch: Option<String>,
    /// The timers that have led to this one.
    pub chain: usize,
    /// Whether it is a timer that the test has said may be set again for ever.
    pub is_endless: bool,
}

pub(super) struct Pending {
    pub setting: Setting,
    pub due: Timestamp,
    /// Earlier rules whose occurrences are owed, each up to its time. The oldest first.
    former: Vec<(Schedule, Timestamp)>,
}

impl Pending {
    /// Whether work can be at rest while it is set.
    fn recurs(&self) -> bool {
        self.setting.is_endless || matches!(self.setting.time, TimerTime::Every(_))
    }

    /// What a schedule sends at `now`.
    pub fn occurrence(&self, now: Timestamp) -> Result<Option<Scheduled>, Invalid> {
        let TimerTime::Every(schedule) = &self.setting.time else { return Ok(None) };
        let former = self.former.iter().find(|(_, until)| self.due <= *until);
        former
            .map_or_else(
                || schedule.occurrence(self.due, now),
                |(rule, until)| rule.occurrence(self.due, now.min(*until)),
            )
            .map(Some)
    }

    fn next_after(&self, schedule: &Schedule, mut time: Timestamp) -> Result<Timestamp, Invalid> {
        for (rule, until) in &self.former {
            let next = rule.next_after(time)?;
            if next <= *until {
                return Ok(next);
            }
            time = time.max(*until);
        }
        schedule.next_after(time)
    }
}

#[derive(Default)]
struct Timer {
    set_by: Option<SetBy>,
    /// The branch that has last set it, unless it has been cancelled since.
    set_in: Option<String>,
    pending: Option<Pending>,
    /// Its last occurrence that has been picked up. None counts twice, even if the schedule is set again.
    last_occurrence: Timestamp,
    fired: usize,
}

#[derive(Default)]
pub(super) struct Timers {
    by_id: BTreeMap<WorkId, Timer>,
    /// The pending ones by their time: those that fire once, and the others.
    pub single: BTreeSet<(Timestamp, WorkId)>,
    pub recurring: BTreeSet<(Timestamp, WorkId)>,
    /// The most that any one has fired.
    pub most_fired: usize,
}

impl Timers {
    /// Unless it has come round as often as one may.
    pub fn pending(&self, id: &WorkId) -> Option<&Pending> {
        let timer = self.by_id.get(id)?;
        timer.pending.as_ref().filter(|pending| !pending.recurs() || timer.fired < MAX_OCCURRENCES)
    }

    /// Whether any step has set or cancelled it.
    pub fn knows(&self, id: &WorkId) -> bool {
        self.by_id.contains_key(id)
    }

    /// Whether another branch of the same event has set it. Only their answers to refusals can do that unseen.
    pub fn is_set_by_a_sibling(&self, id: &WorkId, set_by: SetBy, branch: &str) -> bool {
        self.by_id.get(id).is_some_and(|timer| {
            timer.set_by.is_some_and(|old| old.version == set_by.version)
                && timer.set_in.as_ref().is_some_and(|other| other != branch)
        })
    }

    /// Sets a timer, or with no `setting` cancels it. Says whether this is its latest word.
    pub fn set(&mut self, id: &WorkId, set_by: SetBy, setting: Option<Setting>) -> Result<bool, Invalid> {
        if self.by_id.get(id).is_some_and(|timer| timer.set_by >= Some(set_by)) {
            return Ok(false);
        }
        self.change(id, |timer| {
            timer.set_by = Some(set_by);
            timer.set_in = setting.as_ref().and_then(|setting| setting.branch.clone());
            let old = timer.pending.take();
            timer.pending =
                setting.map(|setting| pending(setting, set_by.time, timer.last_occurrence, old)).transpose()?;
            Ok(true)
        })
    }

    /// Ends a timer that has been picked up, or moves a schedule past the `occurrence`.
    pub fn note_fired(&mut self, id: &WorkId, occurrence: Option<&Scheduled>) -> Result<(), Invalid> {
        let fired = self.change(id, |timer| {
            timer.fired += 1;
            if let Some((mut pending, occurrence)) = timer.pending.take().zip(occurrence)
                && let TimerTime::Every(schedule) = &pending.setting.time
            {
                timer.last_occurrence = occurrence.time;
                pending.due = pending.next_after(schedule, occurrence.time)?;
                timer.pending = Some(pending);
            }
            Ok::<_, Invalid>(timer.fired)
        })?;
        self.most_fired = self.most_fired.max(fired);
        Ok(())
    }

    /// Keeps the lists by time right.
    fn change<T>(&mut self, id: &WorkId, change: impl FnOnce(&mut Timer) -> T) -> T {
        if let Some(old) = self.pending(id) {
            let place = (old.due, id.clone());
            self.single.remove(&place);
            self.recurring.remove(&place);
        }
        let outcome = change(self.by_id.entry(id.clone()).or_default());
        if let Some((due, recurs)) = self.pending(id).map(|new| (new.due, new.recurs())) {
            if recurs { &mut self.recurring } else { &mut self.single }.insert((due, id.clone()));
        }
        outcome
    }
}

/// What a timer does when it fires.
pub(super) fn timer_step(id: &WorkId, order: Order) -> NamedStep {
    NamedStep { name: id.timer.clone().unwrap_or_default(), action: Action::Send(order) }
}

/// A schedule that is set again at `time` keeps the occurrences which it still owes.
fn pending(setting: Setting, time: Timestamp, last: Timestamp, old: Option<Pending>) -> Result<Pending, Invalid> {
    let schedule = match &setting.time {
        TimerTime::At(due) => return Ok(Pending { due: *due, setting, former: Vec::new() }),
        TimerTime::Every(schedule) => schedule,
    };
    match old {
        Some(Pending { setting: Setting { time: TimerTime::Every(rule), .. }, due, mut former }) if due <= time => {
            former.retain(|(_, until)| due <= *until);
            former.extend((rule != *schedule).then_some((rule, time)));
            Ok(Pending { setting, due, former })
        }
        _ => Ok(Pending { due: schedule.next_after(time.max(last))?, setting, former: Vec::new() }),
    }
}

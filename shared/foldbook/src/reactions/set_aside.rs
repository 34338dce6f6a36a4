//! A timer that stands for a branch which is set aside: the events that wait for it, in order. Nothing here makes a call.

use super::timer::{BranchEvent, Pending, SetBy, Timer, TimerWork};
use crate::{
    failure::{Failure, Result},
    work::Retry,
};
use foldbook_core::Timestamp;

/// For one branch of one stream. They share a record.
const MAX_BRANCH_EVENTS: usize = 200;

impl Timer {
    pub fn branch_events(&self) -> &[BranchEvent] {
        if let Some(Pending { work: TimerWork::Branch { events }, .. }) = &self.pending { events } else { &[] }
    }

    /// Whether the saga need not run the branch for this event.
    pub(super) fn has_taken_over(&self, event: SetBy) -> bool {
        self.cancelled >= Some(event) || self.branch_events().iter().any(|waiting| waiting.set_by == event)
    }

    pub(super) fn waits_before(&self, event: SetBy) -> bool {
        self.branch_events().first().is_some_and(|first| first.set_by < event)
    }

    pub(super) fn add_event(&mut self, event: &BranchEvent, now: Timestamp) -> Result<()> {
        let mut events = self.branch_events().to_vec();
        if events.len() >= MAX_BRANCH_EVENTS {
            return Err(Failure::fault(format!("{MAX_BRANCH_EVENTS} events wait for one branch, which is the limit")));
        }
        events.insert(events.partition_point(|other| other.set_by < event.set_by), event.clone());
        self.set_by = self.set_by.max(event.set_by);
        self.set_events(events, now);
        Ok(())
    }

    pub fn keep_events(&mut self, keep: impl Fn(&BranchEvent) -> bool, now: Timestamp) {
        self.set_events(self.branch_events().iter().filter(|event| keep(event)).cloned().collect(), now);
    }

    /// An operator's cancellation. Of a branch it ends only the first event's run.
    pub fn cancel(&mut self, now: Timestamp) {
        match self.branch_events().first().map(|event| event.set_by) {
            Some(first) => {
                self.cancelled = self.cancelled.max(Some(first));
                self.keep_events(|event| event.set_by != first, now);
            }
            None => self.pending = None,
        }
    }

    /// Drops the events that were set aside at `horizon` or later. A recovery moves their saga back to before them.
    pub fn drop_events_since(&mut self, horizon: Timestamp, now: Timestamp) {
        self.keep_events(|event| event.set_aside < horizon, now);
    }

    /// The tries so far count only while the same event is first.
    fn set_events(&mut self, events: Vec<BranchEvent>, now: Timestamp) {
        let first = events.first().map(|event| event.set_by);
        let is_same = first == self.branch_events().first().map(|event| event.set_by);
        let retry = self.pending.take().filter(|_| is_same).map_or(Retry::at(now), |pending| pending.retry);
        self.pending = first.map(|first| Pending { due: first.time, work: TimerWork::Branch { events }, retry });
    }

    /// Notes a try that has not ended the run for `event`, if that is the first.
    pub fn put_off_event(&mut self, event: &BranchEvent, failure: &Failure, now: Timestamp) {
        if let Some(Pending { work: TimerWork::Branch { events }, retry, .. }) = &mut self.pending
            && let Some(first) = events.first_mut().filter(|first| first.set_by == event.set_by)
        {
            event.sent.iter().cloned().for_each(|step| step.add_to(&mut first.sent));
            retry.put_off(failure, now);
        }
    }
}

//! When a piece of work is tried next, and what became of its tries so far.

use crate::{
    commands::Wait,
    failure::{Failure, brief},
};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Work that has waited this long past its time is stuck, and not merely slow.
pub(crate) const OVERDUE_AFTER: Duration = Duration::from_secs(5 * 60);

/// A record holds this with `#[serde(flatten)]`. The default has no next try.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Retry {
    /// The tries that have ended.
    attempts: u32,
    retry_at: Option<Timestamp>,
    /// Why the last try did not succeed. Settled inbox messages are never rewritten, and may call it `reason`.
    #[serde(alias = "reason")]
    error: Option<String>,
    /// What it has last waited for. A failure since then does not start that time anew.
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<Box<Wait>>,
}

/// How long failed work waits: 2 seconds, doubling up to 15 minutes.
pub(crate) fn backoff(attempts: u32) -> Duration {
    Duration::from_secs(1 << attempts.clamp(1, 10)).min(Retry::LONGEST_PAUSE)
}

impl Retry {
    /// Between two tries, whether they fail or are told "not yet".
    pub const LONGEST_PAUSE: Duration = Wait::LONGEST_PAUSE;

    /// Of work that has not been tried yet.
    pub fn at(time: Timestamp) -> Self {
        Self { retry_at: Some(time), ..Self::default() }
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    pub fn next_try(&self) -> Option<Timestamp> {
        self.retry_at
    }

    pub fn error(&self) -> Option<&str> {
        self.error.as_deref().filter(|_| self.attempts > 0)
    }

    pub fn has_failed(&self) -> bool {
        self.error().is_some()
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.retry_at.is_some_and(|time| time <= now)
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.retry_at.is_some_and(|time| now.since(time) > OVERDUE_AFTER)
    }

    /// Counts a failed try, and puts the next one off.
    pub fn fail(&mut self, error: &impl ToString, now: Timestamp) {
        let wait = self.wait.take();
        self.give_up(error);
        self.wait = wait;
        self.retry_at = Some(now + backoff(self.attempts));
    }

    /// The same for a try that may merely have to wait.
    pub fn put_off(&mut self, failure: &Failure, now: Timestamp) {
        let Some(wait) = Wait::in_failure(failure) else { return self.fail(failure, now) };
        let error = wait.is_overlong.then(|| wait.reason.clone());
        *self = Self {
            attempts: error.is_some().into(),
            retry_at: Some(wait.until),
            error,
            wait: Some(wait.clone().into()),
        };
    }

    pub fn last_wait(&self) -> Option<&Wait> {
        self.wait.as_deref()
    }

    /// What it waits for, unless it has failed.
    pub fn waiting(&self) -> Option<&Wait> {
        self.last_wait().filter(|_| !self.has_failed())
    }

    /// Why it is not done, if it has been tried.
    pub fn reason(&self) -> Option<&str> {
        self.error().or(self.last_wait().map(|wait| wait.reason.as_str()))
    }

    /// Counts a try that a repeat would not improve on, such as a refusal.
    pub fn give_up(&mut self, error: &impl ToString) {
        *self =
            Self { attempts: self.attempts.saturating_add(1), retry_at: None, error: Some(brief(error)), wait: None };
    }

    pub fn succeed(&mut self) {
        *self = Self { attempts: self.attempts.saturating_add(1), ..Self::default() };
    }

    /// Moves the next try, or with no time cancels it. It counts no try.
    pub fn reschedule(&mut self, time: Option<Timestamp>) {
        self.retry_at = time;
    }

    /// Has the next try of work that waits come now.
    pub fn cut_its_pause(&mut self, now: Timestamp) {
        if let Some(wait) = self.wait.as_mut().filter(|wait| now < wait.until) {
            wait.until = now;
            self.retry_at = Some(now);
        }
    }

    /// Ends its tries and its wait.
    pub fn stop(&mut self) {
        self.retry_at = None;
        self.wait = None;
    }

    /// Replaces the last try's error, or erases it.
    pub fn set_error(&mut self, error: Option<&str>) {
        self.error = error.as_ref().map(brief);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_wait_twice_as_long_each_time_up_to_15_minutes() {
        let start = Timestamp::default();
        let mut retry = Retry::at(start);
        assert!(retry.is_due(start) && !retry.has_failed());
        let mut waits = Vec::new();
        for _ in 0..11 {
            retry.fail(&"down", start);
            waits.push(retry.next_try().unwrap().since(start).as_secs());
        }
        assert_eq!(waits, [2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900]);
        assert_eq!((retry.attempts(), retry.error(), retry.is_due(start)), (11, Some("down"), false));
    }

    #[test]
    fn work_that_has_ended_is_never_due_or_overdue() {
        let late = Timestamp::default() + OVERDUE_AFTER * 2;
        let waiting = Retry::at(Timestamp::default());
        let mut refused = waiting.clone();
        refused.give_up(&"no");
        let mut done = refused.clone();
        done.succeed();
        let seen =
            [waiting, refused, done].map(|retry| (retry.is_due(late), retry.is_overdue(late), retry.has_failed()));
        assert_eq!(seen, [(true, true, false), (false, false, true), (false, false, false)]);
    }
}

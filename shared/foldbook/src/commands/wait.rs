//! Work that is not ready, and has not failed: a step that was told "not yet", or an effect that asks for a delay.
//!
//! It ends its try with a [`Failure`] that holds a [`Wait`]. `Retry::put_off` stores that, and raises no alarm.

use crate::{
    encoding::earlier_by,
    failure::{Failure, brief},
};
use foldbook_core::{Refusal, Timestamp, TryAgain};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, time::Duration};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// A try comes this late when it waits for a tick. What is more than that was an outage or a pause, in which whatever
/// it waits for may have stood still too, so that time does not count.
const USUAL_DELAY: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Wait {
    pub reason: String,
    /// The next try.
    pub until: Timestamp,
    /// When each step or call began to wait, by its key.
    since: BTreeMap<String, Timestamp>,
    /// Whether it has gone on for so long that an operator should hear of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_overlong: bool,
}

impl Wait {
    /// Between two tries of a step.
    pub const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);

    /// How long the step or call with this key has waited, if `last` is how the try before ended.
    pub fn so_far(last: Option<&Self>, key: &str, now: Timestamp) -> Duration {
        let waited = |last: &Self| Some(now.min(last.until + USUAL_DELAY).since(*last.since.get(key)?));
        last.and_then(waited).unwrap_or_default()
    }

    /// The pause is a quarter of the time so far, so a step is at most that much later than it could be.
    pub fn not_yet(refusal: &Refusal, key: &str, waited: Duration, now: Timestamp) -> Self {
        let pause = (waited / 4).clamp(SHORTEST_PAUSE, Self::LONGEST_PAUSE);
        let until = now + pause.min(refusal.patience().saturating_sub(waited));
        Self::new(&format!("not yet: {refusal}"), key, waited, now, until)
    }

    pub fn asked_for(asked: TryAgain, key: &str, waited: Duration, now: Timestamp) -> Self {
        let is_overlong = waited >= TryAgain::LONGEST;
        let reason = if is_overlong { format!("after 24 hours, {asked}") } else { asked.to_string() };
        Self { is_overlong, ..Self::new(&reason, key, waited, now, now + asked.delay) }
    }

    /// For work that goes on when this has.
    pub fn behind(&self, what: &str) -> Self {
        Self { reason: brief(&format!("{what} waits: {}", self.reason)), since: BTreeMap::new(), ..self.clone() }
    }

    fn new(reason: &String, key: &str, waited: Duration, now: Timestamp, until: Timestamp) -> Self {
        let since = [(key.into(), earlier_by(now, waited))].into();
        Self { reason: brief(reason), until, since, is_overlong: false }
    }

    /// One wait for branches that are tried together. A step whose time is up stays in it, or it would start anew.
    pub fn of_all(waits: Vec<Self>, last: Option<&Self>, now: Timestamp) -> Option<Self> {
        let keys = last.iter().flat_map(|last| last.since.keys());
        let mut since =
            BTreeMap::from_iter(keys.map(|key| (key.clone(), earlier_by(now, Self::so_far(last, key, now)))));
        since.extend(waits.iter().flat_map(|wait| wait.since.clone()));
        waits.into_iter().min_by_key(|wait| wait.until).map(|first| Self { since, ..first })
    }

    pub fn in_failure(failure: &Failure) -> Option<&Self> {
        failure.source_as()
    }
}

impl From<Wait> for Failure {
    fn from(wait: Wait) -> Self {
        Self::inner(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn start() -> Timestamp {
        Timestamp::default() + HOUR * 1000
    }

    /// Tries a step until its hour is up. Gives how many tries that took, and how long.
    fn until_refused(late_by: impl Fn(u32) -> Duration) -> (u32, Duration) {
        let refusal = Refusal::new("early", "no").not_yet(HOUR);
        let mut last = None;
        let mut now = start();
        let mut tries = 1;
        while let waited = Wait::so_far(last.as_ref(), "step", now)
            && waited < HOUR
        {
            now = last.insert(Wait::not_yet(&refusal, "step", waited, now)).until + late_by(tries);
            tries += 1;
        }
        (tries, now.since(start()))
    }

    #[test]
    fn a_step_is_refused_at_its_stated_time_after_few_tries() {
        assert_eq!(until_refused(|_| Duration::ZERO), (33, HOUR));
        assert!(until_refused(|_| Duration::from_secs(60)).1 <= HOUR + Duration::from_secs(60));
    }

    #[test]
    fn an_outage_does_not_use_up_its_time() {
        let (_, took) = until_refused(|tries| if tries == 3 { HOUR * 24 } else { Duration::ZERO });
        assert_eq!(took, HOUR * 25 - USUAL_DELAY);
    }

    #[test]
    fn each_step_has_its_own_time_and_keeps_it_among_branches() {
        let refusal = Refusal::new("early", "no").not_yet(HOUR);
        let first = Wait::not_yet(&refusal, "a", HOUR / 2, start());
        assert_eq!(Wait::so_far(Some(&first), "b", start()), Duration::ZERO);
        let both = Wait::of_all(vec![Wait::not_yet(&refusal, "b", Duration::ZERO, start())], Some(&first), start());
        assert_eq!(Wait::so_far(both.as_ref(), "a", start()), HOUR / 2);
    }
}

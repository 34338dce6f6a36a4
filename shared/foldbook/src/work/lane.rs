//! Keeping slow work from quick work. A shard's next batch waits for the relay's answer, so the relay
//! hands what may be slow to workers.

use std::time::Duration;

/// How long one consumer may keep the quick lane waiting.
pub(crate) const QUICK: Duration = Duration::from_secs(1);

/// Which work a process does itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// That of the relay and of maintenance's retries. It makes no effect's call, and takes on no long catch-up.
    Quick,
    /// It has claimed one consumer that was handed off.
    Worker,
    /// Sagas, and all else that no worker has claimed: a timer, a job or an operator.
    Any,
}

//! What `min_version` asks for, and the wait for what cannot be made current in memory.

use crate::{error::Error, failure::Failure};
use foldbook_core::{StreamId, Version};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// The pause between looks at a view that is behind doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// An answer must have this stream's events up to this version.
pub(super) struct MinVersion {
    pub stream: StreamId,
    pub wanted: Version,
    /// Whether the query is for one row, which may be folded in memory. A list may not.
    pub is_of_one_row: bool,
    /// Whether the query's key is of that stream.
    pub is_own: bool,
}

/// One query's time to wait for its views. Without `min_version` it has none.
pub(super) struct Patience {
    give_up: Option<Instant>,
    pause: Duration,
}

impl Patience {
    pub fn of(min_version: Option<&MinVersion>) -> Self {
        Self { give_up: min_version.map(|_| Instant::now() + LONGEST_WAIT), pause: FIRST_PAUSE }
    }

    /// Pauses for another look, or gives the failure back if there is to be none.
    pub async fn wait_out(&mut self, failure: Failure) -> Result<(), Failure> {
        let has_time = self.give_up.is_some_and(|end| Instant::now() < end);
        if !has_time || !matches!(failure.for_caller(), Error::ViewNotReady(_)) {
            return Err(failure);
        }
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

//! Reading the feed's entries of format 1, which are never rewritten.

use foldbook_core::{StreamId, Timestamp, Version};
use serde::Deserialize;

/// It was written in one transaction with its streams' positions, so they all reflect it.
#[derive(Deserialize)]
pub(crate) struct OlderFeedEntry(Vec<(StreamId, Version, Version, Timestamp)>);

impl OlderFeedEntry {
    /// Gives `pointer` each stream with its first and last versions, and the time of the last.
    pub fn pointers<P>(self, pointer: impl Fn(StreamId, Version, Version, Timestamp) -> P) -> Vec<P> {
        self.0.into_iter().map(|(stream, first, last, time)| pointer(stream, first, last, time)).collect()
    }
}

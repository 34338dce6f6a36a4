//! What takes a store from one format to the next.

use crate::{
    aws::{Queue, Raw},
    failure::Result,
};
use serde_json::Value;
use std::time::Duration;

/// Lambda allows no longer timeout.
pub(super) const LONGEST_INVOCATION: Duration = Duration::from_secs(15 * 60);

/// Any part of it can be killed and run again.
pub(super) struct Migration {
    /// The format that it leads to.
    pub to: u32,
    /// Changes the registry, in the write that raises the format.
    pub start: fn(&mut Value),
    /// What replaces a record of the state table, if anything does. It may have another key. Once older code is gone,
    /// a Scan brings it every record, also those that today's code has written. An import calls it too.
    pub convert: fn(&Raw) -> Result<Option<Raw>>,
    /// Queues that today's code no longer reads, and whose records cannot wait for that Scan. Each tick converts them
    /// until then. `convert` must take them out of these queues, since the Scan starts only once those are drained.
    pub urgent: &'static [Queue],
    /// Changes the registry as soon as older code is gone.
    pub after_older_code: fn(&mut Value),
}

//! What takes a store from one format to the next.

use crate::{
    aws::{Queue, Raw},
    failure::Result,
};
use serde_json::Value;

/// Any part of it can be killed and run again.
pub(super) struct Migration {
    /// The format that it leads to.
    pub to: u32,
    /// Changes the registry, in the write that raises the format.
    pub start: fn(&mut Value),
    /// The queues of the state table whose records go through `convert`, until older code can add no more.
    pub queues: &'static [Queue],
    /// What replaces a record of the state table, if anything does. It may have another key. An import calls this too.
    pub convert: fn(&Raw) -> Result<Option<Raw>>,
    /// Changes the registry once older code is gone, in the write that ends the migration.
    pub finish: fn(&mut Value),
}

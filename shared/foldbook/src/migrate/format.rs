//! The store's format, as the registry records it.

use super::list::NEWEST_FORMAT;
use crate::failure::{Failure, Result};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Format {
    pub(super) level: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) migrating: Option<Migrating>,
}

/// The format has been raised, and its migration has yet to finish.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Migrating {
    pub from: u32,
    /// By then every invocation of older code has ended.
    pub until: Timestamp,
    /// That time has passed, and only the Scan of the state table is left.
    #[serde(default)]
    pub is_scanning: bool,
}

/// A store's format, as a report shows it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StoreFormat {
    /// The store's own.
    pub level: u32,
    /// The one that this code writes.
    pub newest: u32,
    /// The earliest time at which a migration that is under way can finish.
    pub migrating_until: Option<Timestamp>,
}

impl StoreFormat {
    /// Whether the store is older than this code, so that all but commands and reads wait.
    pub fn awaits_migration(self) -> bool {
        self.level < self.newest
    }
}

/// Format 1 records none.
impl Default for Format {
    fn default() -> Self {
        Self { level: 1, migrating: None }
    }
}

impl Format {
    pub const NEWEST: Self = Self { level: NEWEST_FORMAT, migrating: None };

    pub fn awaits_migration(self) -> bool {
        self.level < NEWEST_FORMAT
    }

    pub fn require_newest(self) -> Result<()> {
        if self.awaits_migration() {
            return Err(Failure::unavailable(format!(
                "the store has format {}, and waits to be migrated to {NEWEST_FORMAT}: that follows once this release \
                 of Foldbook is deployed, or locally when its `dev` starts",
                self.level
            )));
        }
        Ok(())
    }

    pub fn report(self) -> StoreFormat {
        let migrating_until = self.migrating.map(|migrating| migrating.until);
        StoreFormat { level: self.level, newest: NEWEST_FORMAT, migrating_until }
    }
}

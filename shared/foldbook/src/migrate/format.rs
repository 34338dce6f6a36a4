//! The store's format, as the registry records it.

use super::list::NEWEST_FORMAT;
use crate::failure::{Failure, Result};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Each tick moves a migration on.
const STALLED_AFTER: Duration = Duration::from_secs(5 * 60);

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
    /// Once that time has passed, only a Scan of the state table is left. This is when it last moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scanned: Option<Timestamp>,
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
    /// Whether that migration should have moved, and has not for five minutes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stalled: bool,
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

    pub fn is_migrating(self) -> bool {
        self.migrating.is_some()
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

    /// Before a pause or a removal, of which older code would know nothing.
    pub fn require_older_code_gone(self, now: Timestamp) -> Result<()> {
        self.require_newest()?;
        let until = self.migrating.map(|migrating| migrating.until).filter(|until| now < *until);
        until.map_or(Ok(()), |until| {
            Err(Failure::unavailable(format!("the earlier release's code may run until {until}")))
        })
    }

    /// Before a Scan that must find every record. A migration moves records, so the Scan could miss one.
    pub fn require_at_rest(self) -> Result<Self> {
        if self.migrating.is_some() { Err(records_move()) } else { Ok(self) }
    }

    /// After that Scan.
    pub fn require_still(self, before: Self) -> Result<()> {
        if self == before { Ok(()) } else { Err(records_move()) }
    }

    pub fn report(self, now: Timestamp) -> StoreFormat {
        let last_moved = self.migrating.map(|migrating| migrating.scanned.unwrap_or(migrating.until));
        StoreFormat {
            level: self.level,
            newest: NEWEST_FORMAT,
            migrating_until: self.migrating.map(|migrating| migrating.until),
            is_stalled: last_moved.is_some_and(|last| now.since(last) > STALLED_AFTER),
        }
    }
}

fn records_move() -> Failure {
    Failure::unavailable(
        "a migration moves the store's records: run this again once `foldbook status` shows that it has ended",
    )
}

//! The store's format: which releases can work on it, and which features it has.
//!
//! Format 1 is the first release's. Format 2 adds tenants, and whatever else that release would misread.

use crate::failure::{Failure, Result};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub(crate) const NEWEST_FORMAT: u32 = 2;
/// An ask that no maintenance has met lapses, so that a later deploy cannot raise the format unawares.
const ASK_LASTS: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Format {
    pub level: u32,
    /// Until then, invocations of older code that began before the raise may still be running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opens: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    asked: Option<Asked>,
}

/// An operator only asks. Maintenance raises the format, which shows that the deployed code knows it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Asked {
    at: Timestamp,
    wait_seconds: u64,
}

impl Default for Format {
    fn default() -> Self {
        Self { level: 1, opens: None, asked: None }
    }
}

impl Format {
    pub const OF_A_NEW_STORE: Self = Self { level: NEWEST_FORMAT, opens: None, asked: None };

    pub(super) fn is_unrecorded(&self) -> bool {
        *self == Self::default()
    }

    /// `wait` is how long an invocation of older code may go on.
    pub fn ask(&mut self, now: Timestamp, wait: Duration) {
        if self.level < NEWEST_FORMAT {
            self.asked = Some(Asked { at: now, wait_seconds: wait.as_secs() });
        }
    }

    pub fn withdraw_ask(&mut self) {
        self.asked = None;
    }

    pub fn is_asked(&self) -> bool {
        self.asked.is_some()
    }

    pub(super) fn raise_if_asked(&mut self, now: Timestamp) {
        if let Some(asked) = self.asked.take().filter(|asked| now.since(asked.at) <= ASK_LASTS) {
            *self = Self { opens: Some(now + Duration::from_secs(asked.wait_seconds)), ..Self::OF_A_NEW_STORE };
        }
    }

    /// Whether the newest format's features may be used.
    pub fn is_open(&self, now: Timestamp) -> bool {
        self.level == NEWEST_FORMAT && self.opens.is_none_or(|opens| opens <= now)
    }

    pub fn require(&self, feature: &str, now: Timestamp) -> Result<()> {
        let needs = format!("{feature} needs format {NEWEST_FORMAT} of the store");
        match self.opens {
            _ if self.is_open(now) => Ok(()),
            Some(opens) => Err(Failure::unavailable(format!("{needs}, which opens at {opens}"))),
            None => Err(Failure::unavailable(format!("{needs}: an operator must run `foldbook raise-format`"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ask_is_met_only_while_it_is_fresh() {
        let minute = |minute: u64| Timestamp::from_millis(minute * 60_000);
        for (met_at, level) in [(5, 2), (6, 1)] {
            let mut format = Format::default();
            format.ask(minute(0), Duration::from_secs(60));
            format.raise_if_asked(minute(met_at));
            assert_eq!((format.level, format.is_asked(), format.is_open(minute(met_at))), (level, false, false));
            assert_eq!(format.is_open(minute(met_at + 1)), level == 2);
        }
    }
}

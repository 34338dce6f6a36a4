//! One difference between a build and a store.

use super::followers::FollowerId;
use serde::Serialize;
use std::fmt;

/// What becomes of a difference. One that is harmless is not listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    /// It would do harm.
    Refused,
    /// It does not stop the deploy, and is worth a look.
    Warning,
    /// The store deals with it.
    Handled,
}

/// A difference between a build and a store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// What becomes of it.
    pub kind: FindingKind,
    /// For people.
    pub what: String,
    /// The edit that makes it right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    #[serde(skip)]
    pub(crate) stops: Option<StoppedPart>,
}

/// What code must not run that has got past the check, since it would be wrong in silence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StoppedPart {
    /// All of it, because of a setting. An earlier build is no excuse for that.
    Everything,
    Aggregate(String),
    Follower(FollowerId),
}

impl Finding {
    pub(crate) fn refused(what: String, fix: impl Into<String>) -> Self {
        Self { kind: FindingKind::Refused, what, fix: Some(fix.into()), stops: None }
    }

    pub(crate) fn warning(what: String, fix: impl Into<String>) -> Self {
        Self { kind: FindingKind::Warning, ..Self::refused(what, fix) }
    }

    pub(crate) fn handled(what: String) -> Self {
        Self { kind: FindingKind::Handled, what, fix: None, stops: None }
    }

    /// For a change of a setting that is harmful unless it is meant.
    pub(crate) fn unconfirmed(what: String, change: &str) -> Self {
        let fix = format!("undo that, or if it is meant, add {change} to the parameter Confirm (for `dev`, --confirm)");
        Self::refused(what, fix).stopping(StoppedPart::Everything)
    }

    pub(super) fn stopping(self, part: StoppedPart) -> Self {
        Self { stops: Some(part), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        self.fix.iter().try_for_each(|fix| write!(f, ": {fix}"))
    }
}

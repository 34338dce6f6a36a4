//! Names of streams and places in them.

use crate::Aggregate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Input that cannot be used. The text names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) String);

/// A stream's name, such as `account-42`: an aggregate's name, a hyphen and an id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct StreamId(String);

impl StreamId {
    /// The stream of `A` with this id: 1 to 100 of `A-Z a-z 0-9 . _ : -`.
    pub fn of<A: Aggregate>(id: &str) -> Result<Self, Invalid> {
        Self::new(A::NAME, id)
    }

    /// Like [`StreamId::of`], for an aggregate known by name.
    pub fn new(aggregate: &str, id: &str) -> Result<Self, Invalid> {
        check(aggregate, id)?;
        Ok(Self(format!("{aggregate}-{id}")))
    }

    /// The part before the first hyphen: `account`.
    pub fn aggregate(&self) -> &str {
        self.0.split_once('-').map_or("", |parts| parts.0)
    }

    /// The part after the first hyphen: `42`.
    pub fn id(&self) -> &str {
        self.0.split_once('-').map_or("", |parts| parts.1)
    }

    /// The whole name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Clients resolve `.` and `..` in a path before they send it, so no URL would reach such a stream.
    #[doc(hidden)]
    pub fn check_new(&self) -> Result<(), String> {
        if [".", ".."].contains(&self.id()) {
            return Err(format!("a new stream may not have the id {:?}, which no URL reaches", self.id()));
        }
        Ok(())
    }
}

fn check(aggregate: &str, id: &str) -> Result<(), Invalid> {
    if aggregate.contains('/') {
        return Err(Invalid(format!("{} is not an aggregate's name: a tenant is named apart", quoted(aggregate))));
    }
    if !is_name(aggregate, '_') {
        return Err(Invalid(format!("{} is not an aggregate's name", quoted(aggregate))));
    }
    let allowed = |c: u8| c.is_ascii_alphanumeric() || b"._:-".contains(&c);
    if !(1..=100).contains(&id.len()) || !id.bytes().all(allowed) {
        return Err(Invalid(format!("the id {} must be 1 to 100 of A-Z a-z 0-9 . _ : -", quoted(id))));
    }
    Ok(())
}

impl FromStr for StreamId {
    type Err = Invalid;
    fn from_str(name: &str) -> Result<Self, Invalid> {
        name.to_owned().try_into()
    }
}

impl TryFrom<String> for StreamId {
    type Error = Invalid;
    fn try_from(name: String) -> Result<Self, Invalid> {
        let unnamed = || Invalid(format!("{} is not a stream's name, such as account-42", quoted(&name)));
        let (aggregate, id) = name.split_once('-').ok_or_else(unnamed)?;
        check(aggregate, id)?;
        Ok(Self(name))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An event's place in its stream, from 1. An empty stream is at [`Version::ZERO`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Version(u64);

impl Version {
    /// The version of a stream with no events.
    pub const ZERO: Self = Self(0);

    /// The version with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The version after this one.
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether `name` is 1 to 40 lower-case letters, digits and `joiner`s.
pub fn is_name(name: &str, joiner: char) -> bool {
    (1..=40).contains(&name.len()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9') || c == joiner)
}

/// A user's text, cut short and escaped so that it is safe in a message.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(120).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

//! Values that only one stream may hold.

use crate::{
    Refusal,
    stream::{is_name, quoted},
};
use std::{collections::BTreeSet, fmt};

/// Of a [`Unique`] value, and of its scope.
const MAX_UNIQUE_BYTES: usize = 1000;

/// What an event does to a value that only one stream may hold. [`Claim::take`] is for a person's
/// value, such as an email address, of which only a keyed hash is stored. [`Unique`] is for any other.
#[derive(Clone)]
pub struct Claim(pub(crate) Claimed);

/// A [`Claim`] as the store reads it.
#[derive(Clone)]
pub enum Claimed {
    /// From [`Claim::take`] or [`Claim::release`].
    Personal(Taken),
    /// From a [`Unique`].
    Unique(UniqueChange),
}

/// A change to the one personal value that a stream holds under a name.
#[derive(Clone)]
pub struct Taken {
    /// The kind of value.
    pub name: &'static str,
    /// None releases what the stream holds under that name.
    pub take: Option<Take>,
}

/// The personal value that a claim takes.
#[derive(Clone)]
pub struct Take {
    /// Only its keyed hash is stored.
    pub value: String,
    /// The answer if another stream holds it.
    pub otherwise: Refusal,
    /// Its other spellings under an earlier rule, if there was one.
    pub former: Option<BTreeSet<String>>,
}

/// A stream takes or releases a [`Unique`] value.
#[derive(Clone)]
pub struct UniqueChange {
    /// The value.
    pub value: Unique,
    /// To take it, the answer if another stream holds it. None releases it.
    pub take_or: Option<Refusal>,
}

impl Claim {
    /// Takes `value` under `name`, in place of any value the stream held under that name. If another
    /// stream holds it, the command is refused with `otherwise`. Values are compared exactly, so
    /// fold their case first where it does not matter.
    pub fn take(name: &'static str, value: impl Into<String>, otherwise: Refusal) -> Self {
        Self(Claimed::Personal(Taken { name, take: Some(Take { value: value.into(), otherwise, former: None }) }))
    }

    /// For a domain that has changed how it spells the values of [`Claim::take`] under this name: up to eight
    /// spellings that this value may have had before. Whoever took one of them back then still holds the value.
    /// Once you use this for a name, use it for every value under that name.
    #[must_use]
    pub fn formerly(mut self, spellings: impl IntoIterator<Item = String>) -> Self {
        if let Claimed::Personal(Taken { take: Some(take), .. }) = &mut self.0 {
            take.former = Some(spellings.into_iter().filter(|spelling| *spelling != take.value).collect());
        }
        self
    }

    /// Releases the value that the stream took under `name` with [`Claim::take`]. Forgetting the stream does so too.
    pub fn release(name: &'static str) -> Self {
        Self(Claimed::Personal(Taken { name, take: None }))
    }
}

/// A value that is not about a person, such as a SKU. A stream can hold any number under one name.
///
/// It is unique among all streams of the app, of whatever aggregate, unless [`Unique::within`] narrows
/// that. It is compared exactly, stored in the clear, and kept when its stream is forgotten.
///
/// ```
/// # use foldbook_core::{Refusal, Unique};
/// let claim = Unique::new("sku", "MUG-1").within("shop-7").take(Refusal::new("sku-taken", "MUG-1 is in use"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[must_use]
pub struct Unique {
    /// What kind of value it is, from `a-z 0-9 -`.
    pub name: String,
    /// Its scope, of up to 1,000 bytes. Empty for the whole app.
    pub within: String,
    /// The value, of up to 1,000 bytes.
    pub value: String,
}

impl Unique {
    /// A value whose scope is the whole app.
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        Self { name: name.into(), within: String::new(), value: value.into() }
    }

    /// The same value in a scope of its own, such as one shop.
    pub fn within(self, scope: impl Into<String>) -> Self {
        Self { within: scope.into(), ..self }
    }

    /// Takes it. If another stream holds it, the command is refused with `otherwise`.
    pub fn take(self, otherwise: Refusal) -> Claim {
        Claim(Claimed::Unique(UniqueChange { value: self, take_or: Some(otherwise) }))
    }

    /// Releases it, if the stream holds it.
    pub fn release(self) -> Claim {
        Claim(Claimed::Unique(UniqueChange { value: self, take_or: None }))
    }

    #[doc(hidden)]
    pub fn check_name(&self) -> Result<(), String> {
        if !is_name(&self.name, '-') {
            return Err(format!("a unique value's name is 1 to 40 of a-z 0-9 -, not {}", quoted(&self.name)));
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn check_size(&self) -> Result<(), String> {
        if self.value.len().max(self.within.len()) > MAX_UNIQUE_BYTES {
            return Err(format!("a {}, or its scope, is over the limit of {MAX_UNIQUE_BYTES} bytes", self.name));
        }
        Ok(())
    }
}

impl fmt::Display for Unique {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.name.escape_debug(), quoted(&self.value))?;
        if self.within.is_empty() { Ok(()) } else { write!(f, " within {}", quoted(&self.within)) }
    }
}

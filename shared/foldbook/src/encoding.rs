//! Small forms that stored data shares: JSON text, derived ids and numbers that sort as text.

use crate::failure::{Failure, Result};
use foldbook_core::{
    Invalid, Timestamp,
    erased::{self, time_bound},
};
use serde::Serialize;
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};
use std::{collections::BTreeMap, time::Duration};

/// The fields of a stored record that a later release has added. With `#[serde(flatten)]`, they
/// survive when this code rewrites the record, as it does during a deploy or after a rollback.
pub(crate) type UnknownFields = BTreeMap<String, Value>;

pub(crate) fn json_text(value: &impl Serialize) -> Result<String> {
    erased::text(value).map_err(Failure::inner)
}

pub(crate) fn raw_json(text: String) -> Result<Box<RawValue>> {
    RawValue::from_string(text).map_err(|error| Failure::fault("stored text is not JSON").because(error))
}

/// A short, stable id made from parts.
pub(crate) fn derived_id(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..16])
}

/// For telling a few texts apart, where room is short.
pub(crate) fn short_hash(text: &str) -> u32 {
    let hash = Sha256::digest(text);
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}

/// One end of a range of time, from a query string. There, an offset's `+` that was not escaped arrives as a space.
pub(crate) fn time_in_a_url(text: &str) -> Result<Timestamp, Invalid> {
    let mended = text.rsplit_once(' ').and_then(|(time, offset)| time_bound(&format!("{time}+{offset}")).ok());
    time_bound(text).or_else(|error| mended.ok_or(error))
}

/// A number as a sort key.
pub(crate) fn sortable(number: u64) -> String {
    format!("{number:020}")
}

/// It stops at 1970.
pub(crate) fn earlier_by(time: Timestamp, span: Duration) -> Timestamp {
    Timestamp::default() + time.since(Timestamp::default() + span)
}

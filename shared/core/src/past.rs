//! Events on their way into a store, from another one or from a file.

use crate::{Timestamp, Version};
use serde_json::Value;

/// An event as its source has it, for a [transformation](crate::App::transformation). No upcaster has run on it.
///
/// A personal value stands in `data` as `{"$clear": [SUBJECT, VALUE]}`, or as `{"$forgotten": true}`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PastEvent {
    /// Such as `account-42`. Another name moves the event.
    pub stream: String,
    /// Its place in the source's stream. The new store numbers events itself.
    pub version: Version,
    /// When it happened.
    pub time: Timestamp,
    /// Who caused it.
    pub actor: String,
    /// Its type: the name of the enum's variant.
    pub kind: String,
    /// The version of that type's shape, if the source says.
    pub schema: Option<u32>,
    /// The variant's fields.
    pub data: Value,
}

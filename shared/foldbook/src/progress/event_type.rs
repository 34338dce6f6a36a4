//! An event's type and schema version.

use serde::{Deserialize, Serialize};

/// As text, `Paid@2`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct EventType {
    pub kind: String,
    pub schema: u32,
}

impl From<EventType> for String {
    fn from(EventType { kind, schema }: EventType) -> Self {
        format!("{kind}@{schema}")
    }
}

impl TryFrom<String> for EventType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.rsplit_once('@').and_then(|(kind, schema)| Some((kind.into(), schema.parse().ok()?)));
        parts.map(|(kind, schema)| Self { kind, schema }).ok_or(text)
    }
}

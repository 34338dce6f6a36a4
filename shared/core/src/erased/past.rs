//! Events from elsewhere with their data as text, and the app's transformations of them.

use super::{StoredEvent, guarded};
use crate::{PastEvent, Timestamp, Version, json::Original};

/// An event with its data as text, and otherwise like [`PastEvent`].
#[derive(Clone, Debug)]
pub struct RawEvent {
    pub stream: String,
    pub version: Option<Version>,
    pub time: Timestamp,
    pub actor: String,
    pub kind: String,
    pub schema: Option<u32>,
    pub data: String,
}

impl RawEvent {
    pub fn stored(self, schema: u32) -> StoredEvent {
        StoredEvent { kind: self.kind, schema, data: self.data }
    }
}

#[derive(Clone, Copy)]
pub struct Transformation {
    pub name: &'static str,
    pub(crate) change: fn(PastEvent) -> Vec<PastEvent>,
}

impl Transformation {
    pub fn apply(self, raw: RawEvent) -> Result<Vec<RawEvent>, String> {
        let RawEvent { stream, version, time, actor, kind, schema, data } = raw;
        let original = Original::read(&data)?;
        let version = version.unwrap_or_default();
        let data = original.value.clone();
        let event = PastEvent { stream, version, time, actor, kind, schema, data };
        let as_text = |PastEvent { stream, time, actor, kind, schema, data, .. }| {
            Ok(RawEvent { stream, version: None, time, actor, kind, schema, data: original.write(&data)? })
        };
        guarded(|| (self.change)(event).into_iter().map(as_text).collect())
    }
}

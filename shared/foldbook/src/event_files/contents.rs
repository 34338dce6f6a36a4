//! The lines of an event file.

use crate::{
    encoding::raw_json,
    failure::{Failure, Result},
    streams::Event,
    vault::withheld,
};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use foldbook_core::{StreamId, Tenant, Timestamp, Version};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::io::{BufRead, BufReader, Write};

/// A file ends at this size. It is held in memory, and must reach S3 within one attempt's time.
const FULL_BYTES: usize = 2 << 20;

/// Every field is in every line, so that a reader which guesses columns from some lines finds them all.
#[derive(Serialize)]
struct EventLine<'a> {
    tenant: &'a Tenant,
    aggregate: &'a str,
    stream: &'a StreamId,
    version: Version,
    #[serde(rename = "type")]
    kind: &'a str,
    schema: u32,
    time: Timestamp,
    data: Box<RawValue>,
    actor: &'a str,
    commit_id: &'a str,
    correlation_id: &'a str,
    causation_id: Option<&'a str>,
    position: Option<u64>,
}

/// The fields that say which event a line is.
#[derive(Deserialize)]
pub(super) struct FiledEvent {
    pub stream: StreamId,
    pub version: Version,
    pub commit_id: String,
    pub position: u64,
}

/// The last event in a file; none if that is damaged.
pub(super) fn last_event(file: &[u8]) -> Option<FiledEvent> {
    let last = BufReader::new(GzDecoder::new(file)).lines().try_fold(String::new(), |_, line| line).ok()?;
    serde_json::from_str(&last).ok()
}

/// A file that is being filled.
pub(super) struct UnsavedFile {
    pub first: u64,
    pub events: u64,
    packed: GzEncoder<Vec<u8>>,
}

impl UnsavedFile {
    pub fn starting_at(first: u64) -> Self {
        Self { first, events: 0, packed: GzEncoder::new(Vec::new(), Compression::default()) }
    }

    pub fn add(&mut self, event: &Event, schema: u32) -> Result<()> {
        let line = EventLine {
            tenant: &event.tenant,
            aggregate: event.stream.aggregate(),
            stream: &event.stream,
            version: event.version,
            kind: &event.kind,
            schema,
            time: event.time,
            data: raw_json(withheld(event.data.get())?)?,
            actor: &event.actor,
            commit_id: &event.commit_id,
            correlation_id: &event.correlation_id,
            causation_id: event.causation_id.as_deref(),
            position: event.position,
        };
        // In JSON a line break can only be white space, which data that an event holds raw may have.
        let text = serde_json::to_string(&line).map_err(Failure::inner)?.replace(['\n', '\r'], " ") + "\n";
        self.events += 1;
        self.packed.write_all(text.as_bytes()).map_err(Failure::inner)
    }

    pub fn is_full(&self) -> bool {
        self.packed.get_ref().len() >= FULL_BYTES
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.packed.finish().map_err(Failure::inner)
    }
}

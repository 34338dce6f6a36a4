//! What some events of one stream change in a view, gathered by row. Nothing here makes a call.

use super::rows::{RowItems, StoredRow, line_key, piece_key, row_key};
use crate::{
    aws::ItemKey,
    failure::{Failure, Result},
    progress::GenerationId,
};
use foldbook_core::{
    StreamId, Version,
    erased::{Change, EncodedRow, RowChange, ViewDef},
};
use std::collections::BTreeMap;

/// A view's generation, as one stream feeds it.
#[derive(Clone, Copy)]
pub(super) struct WriteTarget<'a> {
    pub view: &'a ViewDef,
    pub generation: &'a GenerationId,
    pub stream: &'a StreamId,
}

impl WriteTarget<'_> {
    /// With no `row`, tombstones.
    pub fn items(self, key: &str, version: u64, row: Option<EncodedRow>) -> Result<RowItems> {
        RowItems::new(self.view, self.generation, key, version, row).map_err(Failure::inner)
    }

    /// Whether the stream's changes to rows must go in a transaction with its position.
    pub fn writes_shared_rows(self) -> bool {
        self.view.shared && self.view.source == self.stream.aggregate()
    }

    /// The item that the stream changes for a shared row: its share of the row, if there are shares.
    pub fn shared_item(self, key: &str) -> ItemKey {
        match self.view.shares() {
            Some(shares) => piece_key(self.generation, key, &format!("{:02}", shares.share_of(self.stream))),
            None => row_key(self.generation, key),
        }
    }
}

#[derive(Default)]
pub(super) struct Changes {
    /// By the row's key as routes have it.
    pub rows: BTreeMap<String, RowEdits>,
    /// The stream's parts of rows, by the same keys.
    pub parts: BTreeMap<String, RowEdits>,
    pub lines: Vec<StoredRow>,
    /// For a shared view, the sum of the events' digests.
    pub digest: u32,
}

/// One row's changes, oldest first.
#[derive(Default)]
pub(super) struct RowEdits(Vec<Edit>);

struct Edit {
    version: Version,
    change: Change,
}

impl Changes {
    /// Adds what the event at `version` does to one row.
    pub fn add(
        &mut self,
        WriteTarget { view, generation, stream }: WriteTarget<'_>,
        version: Version,
        row: RowChange,
    ) -> Result<()> {
        let failed = |cause: String| Failure::inner(cause).at(stream, version);
        let key = view.key_changed(stream, &row).map_err(failed)?;
        let Change::Line(line) = row.change else {
            let edited = if row.is_of_a_part { &mut self.parts } else { &mut self.rows };
            edited.entry(key).or_default().0.push(Edit { version, change: row.change });
            return Ok(());
        };
        // The index counts within the event, so that it is the same however commits are batched.
        let index = self.lines.iter().rev().take_while(|earlier| earlier.version == version.get()).count();
        let item = line_key(generation, &key, version, index);
        let line = line.and_then(|line| StoredRow::new(item, &key, version.get(), Some(line.json)));
        self.lines.push(line.map_err(failed)?);
        Ok(())
    }
}

impl RowEdits {
    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// The version of the last event that changes the row.
    pub fn last_version(&self) -> Option<u64> {
        Some(self.0.last()?.version.get())
    }

    /// Drops what a later put or removal makes void, and says whether there is one. If there is, the
    /// stored row plays no part in the result.
    pub fn start_at_last_reset(&mut self) -> bool {
        let reset = self.0.iter().rposition(|edit| !matches!(edit.change, Change::Update(_)));
        self.0.drain(..reset.unwrap_or(0));
        reset.is_some()
    }

    /// Drops what a stored row at this version already reflects.
    pub fn start_after(&mut self, version: u64) {
        self.0.retain(|edit| edit.version.get() > version);
    }

    /// The row that these changes make of the JSON of the `old` one; none if they remove it.
    pub fn apply(self, old: Option<String>) -> Result<Option<EncodedRow>> {
        let mut row = old.map(|json| EncodedRow { json, places: Vec::new() });
        for Edit { version, change } in self.0 {
            let changed = change.apply(row.as_ref().map(|row| row.json.as_str()));
            row = changed.map_err(|cause| Failure::inner(format!("version {version}: {cause}")))?;
        }
        Ok(row)
    }
}

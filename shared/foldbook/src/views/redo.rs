//! Working out one stream's rows again, in place.

use super::{
    changes::WriteTarget,
    expected::{Items, add_event, by_key},
    rows::StoredRow,
    table::{PutIf, RowsTable},
};
use crate::{
    aws::{Aws, Limit, all_of},
    failure::{Failure, Result},
    handles::Handles,
    log::{Head, Log},
    progress::{ConsumerId, GenerationId, PositionRecords, Positions},
    streams::{Aggregates, evolve},
};
use foldbook_core::{StreamId, Version, erased::ViewDef};
use futures::{FutureExt, TryStreamExt};
use std::sync::Arc;

/// A try that corrects anything needs another after it, even with no rival. So the pauses are short.
const UNTIL_NOTHING_IS_WRONG: Limit = Limit::ONE_RECORD.with_doublings(3);

/// What a fold of a stream's whole history gives.
struct FoldedRows {
    items: Items,
    head: Head,
}

struct Corrected {
    written: usize,
    /// Whether every item that differed was merely behind, and has been written.
    settled: bool,
}

pub(crate) struct RedoneRows {
    /// The version that the rows now reflect.
    pub version: Version,
    /// How many rows and lines were wrong, missing or surplus.
    pub corrected: usize,
}

pub(crate) struct Redo {
    aws: Arc<Aws>,
    log: Log,
    aggregates: Aggregates,
    table: RowsTable,
    positions: PositionRecords,
}

impl Redo {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            table: RowsTable::new(handles),
            positions: handles.positions.clone(),
        }
    }

    /// Makes a stream's rows in one generation equal to a fold of its history. It ends only after a
    /// try that finds no wrong row, since a relay may have built on a row as it was.
    pub async fn stream(&self, view: &ViewDef, generation: &GenerationId, stream: &StreamId) -> Result<RedoneRows> {
        let mut tries = self.aws.tries(UNTIL_NOTHING_IS_WRONG);
        let mut corrected = 0;
        loop {
            // Both are read before the history, so whatever is ahead of its head is from another history.
            let before = self.positions.get(stream).await?;
            let stored = self.table.all_under(generation, stream.id(), usize::MAX).await?;
            let expected = self.fold(WriteTarget { view, generation, stream }).await?;
            let head = expected.head;
            let Corrected { written, settled } = self.correct(by_key(stored), expected).await?;
            corrected += written;
            if settled {
                let consumer = generation.clone().into();
                self.positions.update(stream, |now| move_to_head(now, &before, &consumer, head)).await?;
                return Ok(RedoneRows { version: head.version, corrected });
            }
            tries.again().await?;
        }
    }

    async fn fold(&self, target: WriteTarget<'_>) -> Result<FoldedRows> {
        let stream = target.stream;
        let mut state = self.aggregates.of(stream)?.initial();
        let mut items = Items::new();
        let mut head = None;
        let mut pages = self.log.read_all(stream).pages();
        while let Some(commits) = pages.try_next().await? {
            let events = commits.iter().flat_map(|commit| commit.occurrences());
            evolve(&mut *state, events, |evolved| add_event(&mut items, target, &evolved))?;
            head = commits.last().map(|commit| commit.head());
        }
        Ok(FoldedRows { items, head: head.ok_or_else(|| Failure::no_stream(stream))? })
    }

    async fn correct(&self, stored: Items, FoldedRows { mut items, head }: FoldedRows) -> Result<Corrected> {
        // A surplus item becomes a tombstone, at a version that the next event's write can pass.
        for (key, old) in &stored {
            items.entry(key.clone()).or_insert_with(|| old.tombstone(old.version.min(head.version.get())));
        }
        let stored_for = |new: &StoredRow| stored.get(&(new.pk.clone(), new.sk.clone()));
        let wrong: Vec<&StoredRow> = items.values().filter(|new| stored_for(new) != Some(new)).collect();
        let (rows, others): (Vec<&StoredRow>, Vec<_>) = wrong.iter().partition(|item| item.is_row());
        let mut written = 0;
        // Lines and copies before rows, as the relay writes them.
        for items in [others, rows] {
            let mut puts = Vec::new();
            for item in items {
                puts.push(
                    self.table.put(item, PutIf::StoredIsAt(stored_for(item).map_or(0, |old| old.version))).boxed(),
                );
            }
            written += all_of(puts).await?.into_iter().filter(|held| *held).count();
        }
        let was_behind = |new: &&StoredRow| stored_for(new).is_none_or(|old| old.version < new.version);
        Ok(Corrected { written, settled: written == wrong.len() && wrong.iter().all(was_behind) })
    }
}

/// Sets the view's position to `head` and unparks it, but keeps whatever a relay has saved since `before`.
fn move_to_head(now: &mut Positions, before: &Positions, view: &ConsumerId, head: Head) -> bool {
    // A position that no relay has moved may be from another history, and so may have to go back.
    if now.of(view) == before.of(view) {
        now.consumers.remove(view);
    }
    let moved = now.advance(view, head.into());
    // If a relay has parked the view on newer events meanwhile, those lie past this head.
    if now.parked_until(view) == before.parked_until(view) {
        now.parked.remove(view);
    }
    moved
}

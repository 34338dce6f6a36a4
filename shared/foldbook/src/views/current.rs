//! Reading a row that the relay has yet to bring to `min_version`. The missing events are folded over the stored
//! row in memory, and nothing is written.

use super::{
    changes::{Changes, WriteTarget},
    rows::{StoredRow, row_key},
    serving::{MissingEvents, ServedView, not_ready},
    table::RowsTable,
};
use crate::{
    failure::{Failure, Result},
    handles::Handles,
    log::Log,
    progress::Position,
    streams::{Aggregates, Evolved, Fold, Past, Snapshots, evolve, failed_at},
};
use foldbook_core::Version;
use futures::TryStreamExt;

/// A row that lacks more than this waits for the relay.
const MAX_MISSING_EVENTS: u64 = 10_000;
const MAX_MISSING_LINE_BYTES: usize = 16 << 20;

/// A row with all the events that its query asks for.
#[derive(Default)]
pub(super) struct CurrentRow {
    /// It may be a tombstone.
    pub row: Option<StoredRow>,
    /// The version of the row as it is stored. Its lines up to there are stored too.
    pub stored_version: u64,
    /// The lines after those, in order.
    pub new_lines: Vec<StoredRow>,
    new_line_bytes: usize,
}

impl CurrentRow {
    fn add_event(
        &mut self,
        target: WriteTarget<'_>,
        key: &str,
        Evolved { at, event, state }: Evolved<'_>,
    ) -> Result<()> {
        let mut changes = Changes::default();
        for change in target.view.project(target.stream.aggregate(), &*event, state.state()).map_err(failed_at(at))? {
            changes.add(target, at.version, change)?;
        }
        for line in changes.lines.into_iter().filter(|line| line.key() == key) {
            self.new_line_bytes += line.bytes();
            self.new_lines.push(line);
        }
        if self.new_line_bytes > MAX_MISSING_LINE_BYTES {
            return Err(Failure::too_large("the lines that it lacks are over the limit of 16 MiB"));
        }
        if let Some(edits) = changes.rows.remove(key) {
            let changed = edits.apply(self.row.take().and_then(|old| old.json))?;
            self.row = Some(target.items(key, at.version.get(), changed)?.row);
        }
        Ok(())
    }
}

pub(super) struct CurrentRows {
    table: RowsTable,
    log: Log,
    aggregates: Aggregates,
    snapshots: Snapshots,
}

impl CurrentRows {
    pub fn new(handles: &Handles) -> Self {
        Self {
            table: RowsTable::new(handles),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            snapshots: handles.snapshots.clone(),
        }
    }

    pub async fn get(&self, served: &ServedView<'_>, key: &str) -> Result<CurrentRow> {
        let row = self.table.get(&row_key(&served.generation, key)).await?;
        let stored_version = row.as_ref().map_or(0, |row| row.version);
        let mut current = CurrentRow { row, stored_version, ..CurrentRow::default() };
        let is_of_the_stream = |missing: &&MissingEvents| key.split('/').next() == Some(missing.stream.id());
        let Some(missing) = served.missing.as_ref().filter(is_of_the_stream) else { return Ok(current) };
        match Box::pin(self.add_missing(&mut current, served, key, missing)).await {
            Ok(()) => Ok(current),
            Err(failure) if failure.is_transient() => Err(failure),
            // The relay will be parked on the same event, or will get through what is too long for a request.
            Err(failure) => Err(missing.not_reached(served.view.name).because(failure.to_string())),
        }
    }

    async fn add_missing(
        &self,
        current: &mut CurrentRow,
        served: &ServedView<'_>,
        key: &str,
        missing: &MissingEvents,
    ) -> Result<()> {
        let MissingEvents { stream, wanted, reached, .. } = missing;
        // Rows are written before their position, so either may be the later one.
        let done = Version::new(current.stored_version).max(*reached);
        if done >= *wanted {
            return Ok(());
        }
        if wanted.get() - done.get() > MAX_MISSING_EVENTS {
            return Err(Failure::too_large(format!("it lacks more than {MAX_MISSING_EVENTS} events")));
        }
        let target = WriteTarget { view: served.view, generation: &served.generation, stream };
        let mut fold = self.fold_up_to(done, missing).await?;
        let mut commits = self.log.read(stream, fold.head.version.next(), *wanted).commits();
        while let Some(commit) = commits.try_next().await? {
            if !Position::from(fold.head).leads_to(&commit) {
                return Err(Failure::fault("its stored state is of another history"));
            }
            evolve(&mut *fold.state, commit.occurrences(), |evolved| {
                if evolved.at.version > done { current.add_event(target, key, evolved) } else { Ok(()) }
            })?;
            fold.head = commit.head();
        }
        if fold.head.version < *wanted {
            return Err(not_ready(format!("{stream} is at version {}, not yet {wanted}", fold.head.version)));
        }
        Ok(())
    }

    /// A state that is no later than `version`. The one beside the positions costs no read.
    async fn fold_up_to(&self, version: Version, MissingEvents { stream, state, .. }: &MissingEvents) -> Result<Fold> {
        let aggregate = self.aggregates.of(stream)?;
        if version == Version::ZERO {
            return Ok(Fold::empty(aggregate));
        }
        let inline = state.as_ref().filter(|state| state.at.version <= version);
        match inline.and_then(|state| state.fold(&self.aggregates, aggregate)) {
            Some(fold) => Ok(fold),
            None => self.snapshots.start_for(stream, Past::Version(version)).await,
        }
    }
}

//! Putting rows together as they are read: their parts and shares, and then their lookups.

use super::{
    current::CurrentRows,
    rows::{StoredRow, piece_key},
    serving::{ServedView, ServedViews, Serving, not_ready},
    table::{Paging, RowsTable},
};
use crate::{
    aws::all_of,
    failure::{Failure, Result},
    streams::MAX_PAGE_BYTES,
    work::{Extent, Observation, WatchTarget},
};
use foldbook_core::{
    Caller, StreamId,
    erased::{LookupDef, Merge, ViewDef, limits::MAX_LOOKUP_KEYS, quoted},
};
use futures::{FutureExt, future::try_join_all};
use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

/// Parts that have been removed count too, since each leaves a tombstone.
const MAX_PIECES: usize = 10_000;
/// Each may bring 2 MiB of parts.
pub(super) const ROWS_AT_ONCE: usize = 16;
/// What a read counts as against a page's bytes, however little it finds.
const BYTES_OF_A_READ: usize = 512;

/// A row as it is shown, with its personal values still sealed.
pub(super) struct JoinedRow {
    pub key: String,
    pub version: u64,
    pub json: String,
    bytes_of_pieces: usize,
    /// The sum of its parts' versions.
    part_versions: u64,
}

/// What a watch of this row is on.
pub(crate) fn watched_row(def: &ViewDef, key: &str) -> WatchTarget {
    let view = def.name.into();
    let id = key.split('/').next().filter(|_| !def.shared && !def.has_pieces());
    match id.and_then(|id| StreamId::new(def.source, id).ok()) {
        Some(stream) => WatchTarget::OwnRow { view, key: key.into(), stream },
        None => WatchTarget::JointRow { view, key: key.into() },
    }
}

/// How far a row has come. One that is missing or removed has no `joined` form.
pub(super) fn seen_in(stored: Option<&StoredRow>, joined: Option<&JoinedRow>) -> Extent {
    match joined {
        Some(row) => Extent { version: row.version, parts: row.part_versions },
        None => Extent { version: stored.map_or(0, |row| row.version), parts: 0 },
    }
}

/// Puts together the rows of one answer.
pub(super) struct Joiner<'a> {
    table: &'a RowsTable,
    current: &'a CurrentRows,
    serving: &'a Serving,
    answering: &'a ServedViews<'a>,
    caller: &'a Caller,
    /// Each row is looked up once. It is none if it does not exist, or the caller may not read it.
    found: BTreeMap<(&'a str, String), Option<String>>,
    /// Besides the rows themselves.
    pub bytes_read: usize,
    /// The rows that have been looked up, found or not. Those that the caller may not read are left out.
    pub looked_up: Vec<Observation>,
}

impl<'a> Joiner<'a> {
    pub fn new(
        table: &'a RowsTable,
        current: &'a CurrentRows,
        serving: &'a Serving,
        answering: &'a ServedViews<'a>,
        caller: &'a Caller,
    ) -> Self {
        Self {
            table,
            current,
            serving,
            answering,
            caller,
            found: BTreeMap::new(),
            bytes_read: 0,
            looked_up: Vec::new(),
        }
    }

    /// The rows in the same order, with none for a tombstone.
    pub async fn join(&mut self, stored: &[StoredRow]) -> Result<Vec<Option<JoinedRow>>> {
        let ServedViews { own, looked_up } = self.answering;
        let merges: Vec<_> = stored.iter().map(|row| with_pieces(self.table, own, Some(row))).collect();
        let mut rows = try_join_all(merges).await?;
        self.bytes_read += rows.iter().flatten().map(|row| row.bytes_of_pieces).sum::<usize>();
        for (lookup, other) in own.view.lookups().zip(looked_up) {
            self.fill(&mut rows, lookup, other).await?;
        }
        Ok(rows)
    }

    async fn fill(
        &mut self,
        rows: &mut [Option<JoinedRow>],
        lookup: &'a LookupDef,
        other: &ServedView<'_>,
    ) -> Result<()> {
        let own = &self.answering.own;
        let keys = rows.iter().flatten().map(|row| keys_of(row, lookup, own)).collect::<Result<Vec<_>>>()?;
        let all = Vec::from_iter(keys.iter().flatten().collect::<BTreeSet<_>>());
        for some in all.chunks(ROWS_AT_ONCE) {
            self.fetch(some, lookup.view, other).await?;
            for (row, keys) in rows.iter().flatten().zip(&keys) {
                let found = self.found_for(keys, lookup.view).into_iter().map(|(_, json)| json.len());
                if row.json.len() + found.sum::<usize>() > MAX_PAGE_BYTES {
                    let row = quoted(&row.key);
                    let view = own.view.name;
                    return Err(Failure::fault(format!(
                        "the row {row} of {view} is over the limit of 2 MiB with its lookups"
                    )));
                }
            }
        }
        for (row, keys) in rows.iter_mut().flatten().zip(&keys) {
            let filled = (lookup.fill)(&row.json, &self.found_for(keys, lookup.view));
            let failure = if other.version == lookup.version {
                decode_failure(own, own.view.version)
            } else {
                decode_failure(other, lookup.version)
            };
            row.json = filled.map_err(failure)?;
        }
        Ok(())
    }

    /// The key and JSON of each of these rows that has been found so far.
    fn found_for<'k>(&'k self, keys: &'k [String], view: &'a str) -> Vec<(&'k str, &'k str)> {
        keys.iter().filter_map(|key| Some((key.as_str(), self.found.get(&(view, key.clone()))?.as_deref()?))).collect()
    }

    async fn fetch(&mut self, keys: &[&String], view: &'a str, other: &ServedView<'_>) -> Result<()> {
        let table = self.table;
        let current = self.current;
        let serving = self.serving;
        let caller = self.caller;
        let mut reads = Vec::new();
        for &key in keys {
            let Entry::Vacant(slot) = self.found.entry((view, key.clone())) else { continue };
            slot.insert(None);
            let read = async move {
                if !serving.may_read(view, key, caller).await? {
                    return Ok(None);
                }
                let stored = current.get(other, key).await?.row;
                let row = with_pieces(table, other, stored.as_ref()).await?;
                let observed =
                    Observation { of: watched_row(other.view, key), seen: seen_in(stored.as_ref(), row.as_ref()) };
                Ok(Some((observed, row)))
            };
            reads.push(read.boxed());
        }
        self.bytes_read += reads.len() * BYTES_OF_A_READ;
        for (observed, row) in all_of(reads).await?.into_iter().flatten() {
            self.looked_up.push(observed);
            let Some(row) = row else { continue };
            self.bytes_read += row.json.len() + row.bytes_of_pieces;
            self.found.insert((view, row.key), Some(row.json));
        }
        Ok(())
    }
}

fn keys_of(row: &JoinedRow, lookup: &LookupDef, own: &ServedView<'_>) -> Result<Vec<String>> {
    let keys = (lookup.keys)(&row.json).map_err(decode_failure(own, own.view.version))?;
    if keys.len() > MAX_LOOKUP_KEYS {
        let row = quoted(&row.key);
        let view = lookup.view;
        return Err(Failure::fault(format!("the row {row} is over the limit of {MAX_LOOKUP_KEYS} lookups in {view}")));
    }
    Ok(keys)
}

/// The row with its shares and parts; none for a tombstone.
pub(super) async fn with_pieces(
    table: &RowsTable,
    served: &ServedView<'_>,
    stored: Option<&StoredRow>,
) -> Result<Option<JoinedRow>> {
    let Some(stored @ StoredRow { json: Some(json), .. }) = stored else { return Ok(None) };
    let view = served.view;
    let mut row = JoinedRow {
        key: stored.key(),
        version: stored.version,
        json: json.clone(),
        bytes_of_pieces: 0,
        part_versions: 0,
    };
    if !view.has_pieces() {
        return Ok(Some(row));
    }
    let pieces = pieces_of(table, served, &row.key).await?;
    let size = |piece: &StoredRow| piece.sk.len() + piece.bytes();
    row.bytes_of_pieces = BYTES_OF_A_READ + pieces.iter().map(size).sum::<usize>();
    let of = |aggregate| pieces.iter().filter(move |piece| piece.aggregate() == aggregate);
    row.version += of(None).map(|share| share.version).sum::<u64>();
    row.part_versions = pieces.iter().filter(|piece| piece.aggregate().is_some()).map(|part| part.version).sum();
    let shares = view.shares().map(|shares| (None, &shares.merge));
    let merges: Vec<(_, &Merge)> =
        shares.into_iter().chain(view.parts().map(|parts| (Some(parts.source), &parts.merge))).collect();
    for (aggregate, merge) in merges {
        let pieces: Vec<_> = of(aggregate).filter_map(|piece| piece.json.as_deref()).collect();
        row.json = merge(&row.json, &pieces).map_err(decode_failure(served, view.version))?;
    }
    Ok(Some(row))
}

async fn pieces_of(table: &RowsTable, served: &ServedView<'_>, key: &str) -> Result<Vec<StoredRow>> {
    let page =
        table.page_under(piece_key(&served.generation, key, ""), Paging { limit: MAX_PIECES, cursor: None }).await?;
    if page.next.is_some() {
        return Err(Failure::fault(format!(
            "the row {} of {} is over the limit of {MAX_PIECES} parts or 2 MiB of them: keep a total in a shared row",
            quoted(key),
            served.view.name
        )));
    }
    Ok(page.rows)
}

/// What is stored for one version need not read as another, and is then no fault.
fn decode_failure(served: &ServedView<'_>, wanted: u32) -> impl FnOnce(String) -> Failure + use<> {
    let view = served.view.name;
    let built = served.version;
    move |cause| match built == wanted {
        true => Failure::inner(cause),
        false => {
            not_ready(format!("the view {view} is served at version {built}, which does not read as version {wanted}"))
        }
    }
}

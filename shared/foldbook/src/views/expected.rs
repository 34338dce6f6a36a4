//! What a view's code makes of one stream's history, to hold against what is stored. Nothing here makes a call.

use super::{
    changes::{Changes, WriteTarget},
    rows::{RowItems, StoredRow, piece_key, row_key},
};
use crate::{
    aws::ItemKey,
    encoding::short_hash,
    failure::{Failure, Result},
    streams::{Evolved, failed_at},
};
use foldbook_core::erased::{EncodedRow, Folded, Occurrence, ViewDef, canonical};
use std::{any::Any, collections::BTreeMap};

/// Rows, their copies and lines, and parts, by partition key and sort key.
pub(super) type Items = BTreeMap<(String, String), StoredRow>;

pub(super) fn by_key(rows: impl IntoIterator<Item = StoredRow>) -> Items {
    rows.into_iter().map(|row| ((row.pk.clone(), row.sk.clone()), row)).collect()
}

/// Adds one event to the items that only its stream writes.
pub(super) fn add_event(
    items: &mut Items,
    target: WriteTarget<'_>,
    Evolved { at, event, state }: &Evolved<'_>,
) -> Result<()> {
    let WriteTarget { view, generation, stream } = target;
    let version = at.version.get();
    let mut changes = Changes::default();
    for row in view.project(stream.aggregate(), &**event, state.state()).map_err(failed_at(*at))? {
        changes.add(target, at.version, row)?;
    }
    let mut new = changes.lines;
    let mut take_json = |ItemKey { pk, sk }| items.remove(&(pk, sk)).and_then(|old| old.json);
    for (key, edits) in changes.parts {
        let item = || piece_key(generation, &key, stream.as_str());
        let part = edits.apply(take_json(item()))?.map(|part| part.json);
        new.push(StoredRow::new(item(), &key, version, part).map_err(Failure::inner)?);
    }
    for (key, edits) in changes.rows.into_iter().filter(|_| !target.writes_shared_rows()) {
        let RowItems { row, copies } =
            target.items(&key, version, edits.apply(take_json(row_key(generation, &key)))?)?;
        new.extend(copies.into_iter().chain([row]));
    }
    items.extend(by_key(new));
    Ok(())
}

/// A hash of what an event asks of a shared view's rows. None for any other view.
///
/// The changes that are really made cannot serve: they run once, on rows that other streams have fed. So each is tried
/// on no row, and again on what that gives, which tells `+=` from `=`.
pub(crate) fn event_digest(view: &ViewDef, at: Occurrence<'_>, event: &dyn Any, state: &dyn Folded) -> Option<u32> {
    if !view.shared || view.source != at.stream.aggregate() {
        return None;
    }
    let changes = || view.project(view.source, event, state.state()).ok();
    let mut digest = 0u32;
    for (change, again) in changes()?.into_iter().zip(changes()?).filter(|(change, _)| !change.is_of_a_part) {
        let once = change.change.tried_on(None);
        let twice = once.as_ref().and_then(|row| again.change.tried_on(Some(&row.json)));
        let [once, twice] = [once, twice].map(|row| row.as_ref().map(contents).unwrap_or_default());
        digest = digest.wrapping_add(short_hash(&format!("{}\0{}\0{once}\0{twice}", at.version, change.key)));
    }
    Some(digest).filter(|digest| *digest != 0)
}

fn contents(row: &EncodedRow) -> String {
    let places = row.places.iter().map(|place| place.as_ref().map(ToString::to_string).unwrap_or_default());
    format!("{} {}", comparable(&row.json), places.collect::<Vec<_>>().join("\0"))
}

/// The order of fields makes no difference.
pub(super) fn comparable(json: &str) -> String {
    canonical(json).map_or_else(|_| json.into(), |node| node.to_string())
}

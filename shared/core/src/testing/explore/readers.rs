//! Views and publishers. They follow each commit at once, but for the streams on which they have fallen behind.

use super::{
    fault::Fault,
    streams::{Entry, Evolved},
};
use crate::{
    StreamId,
    erased::{
        Change, Domain, EncodedRow, Merge, RowChange, ViewDef,
        limits::{MAX_LOOKUP_KEYS, MAX_MESSAGE_BYTES, MAX_ROW_BYTES},
        quoted,
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

#[derive(Default)]
struct Row {
    own: Option<EncodedRow>,
    shares: BTreeMap<u16, EncodedRow>,
    parts: BTreeMap<StreamId, EncodedRow>,
}

pub struct Published {
    pub kind: &'static str,
    pub cause: Rc<Entry>,
    pub data: String,
}

#[derive(Default)]
pub(super) struct Readers {
    /// By the view's name and version, and then by key.
    rows: BTreeMap<(&'static str, u32), BTreeMap<String, Row>>,
    pub published: Vec<Published>,
    /// Each event that has changed a view, and that view.
    pub projected: Vec<(Rc<Entry>, &'static str)>,
    /// The commits that wait.
    pub behind: BTreeMap<StreamId, Vec<Vec<Evolved>>>,
}

/// Writing.
impl Readers {
    pub fn follow(&mut self, domain: &Domain, stream: &StreamId, commit: &[Evolved]) -> Result<(), Fault> {
        if let Some(waiting) = self.behind.get_mut(stream) {
            waiting.push(commit.to_vec());
            return Ok(());
        }
        for view in domain.views.iter().filter(|view| view.follows(stream.aggregate())) {
            self.project(view, stream, commit).map_err(Fault::in_part("the view", view.name))?;
        }
        for Evolved { entry, state } in commit {
            for publisher in domain.publishers.iter().filter(|publisher| publisher.source == stream.aggregate()) {
                let failed = Fault::in_part("the publisher", publisher.kind);
                for data in (publisher.publish)(entry.recorded(), state.state()).map_err(&failed)? {
                    if data.len() > MAX_MESSAGE_BYTES {
                        return Err(failed(format!("a message is over the limit of {} KiB", MAX_MESSAGE_BYTES / 1024)));
                    }
                    self.published.push(Published { kind: publisher.kind, cause: entry.clone(), data });
                }
            }
        }
        Ok(())
    }

    fn project(&mut self, view: &ViewDef, stream: &StreamId, commit: &[Evolved]) -> Result<(), String> {
        let mut shared_rows = BTreeSet::new();
        for Evolved { entry, state } in commit {
            let changes = view.project(stream.aggregate(), entry.recorded(), state.state())?;
            self.projected.extend((!changes.is_empty()).then(|| (entry.clone(), view.name)));
            for change in changes {
                let key = view.key_changed(stream, &change)?;
                shared_rows.extend((view.shared && !change.is_of_a_part).then(|| key.clone()));
                self.change(view, stream, key, change)?;
            }
        }
        if shared_rows.len() > view.most_shared_rows() {
            return Err(format!("one commit may change at most {} shared rows", view.most_shared_rows()));
        }
        Ok(())
    }

    fn change(&mut self, view: &ViewDef, stream: &StreamId, key: String, change: RowChange) -> Result<(), String> {
        let RowChange { change, is_of_a_part, .. } = change;
        let is_a_line = matches!(change, Change::Line(_));
        let changed = |old: Option<EncodedRow>| match change.apply(old.as_ref().map(|old| old.json.as_str()))? {
            Some(new) if new.json.len() > MAX_ROW_BYTES => {
                Err(format!("the row {} is over the limit of {} KiB", quoted(&key), MAX_ROW_BYTES / 1024))
            }
            new => Ok(new),
        };
        let row = self.rows.entry((view.name, view.version)).or_default().entry(key.clone()).or_default();
        if is_a_line {
            changed(None)?;
        } else if is_of_a_part {
            let part = changed(row.parts.remove(stream))?;
            row.parts.extend(part.map(|part| (stream.clone(), part)));
        } else if let Some(number) = view.shares().map(|shares| shares.share_of(stream)) {
            let share = changed(row.shares.remove(&number))?;
            row.shares.extend(share.map(|share| (number, share)));
            row.own = Some(EncodedRow { json: (view.empty_row)()?, places: Vec::new() });
        } else {
            row.own = changed(row.own.take())?;
        }
        Ok(())
    }
}

/// Reading.
impl Readers {
    /// A view's rows as they are served, by key. With the index of a `listing`, only those that are in it.
    pub fn rows(
        &self,
        domain: &Domain,
        view: &ViewDef,
        listing: Option<usize>,
    ) -> Result<Vec<(String, String)>, String> {
        let is_listed = |own: &EncodedRow| listing.is_none_or(|index| matches!(own.places.get(index), Some(Some(_))));
        let mut served = Vec::new();
        for (key, row) in self.rows.get(&(view.name, view.version)).into_iter().flatten() {
            if let Some(own) = row.own.as_ref().filter(|own| is_listed(own)) {
                served.push((key.clone(), self.with_lookups(domain, view, with_pieces(view, own, row)?)?));
            }
        }
        Ok(served)
    }

    fn with_lookups(&self, domain: &Domain, view: &ViewDef, mut json: String) -> Result<String, String> {
        for lookup in view.lookups() {
            let keys = (lookup.keys)(&json)?;
            if keys.len() > MAX_LOOKUP_KEYS {
                return Err(format!("a row is over the limit of {MAX_LOOKUP_KEYS} lookups in {}", lookup.view));
            }
            let versions = domain.views.iter().filter(|other| other.name == lookup.view);
            let Some(other) = versions.max_by_key(|other| other.version) else { continue };
            let mut found = Vec::new();
            for key in &keys {
                let row = self.rows.get(&(other.name, other.version)).and_then(|rows| rows.get(key));
                if let Some(row @ Row { own: Some(own), .. }) = row {
                    found.push((key.as_str(), with_pieces(other, own, row)?));
                }
            }
            json = (lookup.fill)(&json, &Vec::from_iter(found.iter().map(|(key, row)| (*key, row.as_str()))))?;
        }
        Ok(json)
    }
}

/// Adds a row's shares, and then its parts.
fn with_pieces(view: &ViewDef, own: &EncodedRow, row: &Row) -> Result<String, String> {
    let shares = view.shares().map(|shares| (&shares.merge, Vec::from_iter(row.shares.values())));
    let parts = view.parts().map(|parts| {
        let of_its_source = row.parts.iter().filter(|(stream, _)| stream.aggregate() == parts.source);
        (&parts.merge, of_its_source.map(|(_, part)| part).collect())
    });
    shares.into_iter().chain(parts).try_fold(own.json.clone(), |json, (merge, pieces): (&Merge, _)| {
        merge(&json, &Vec::from_iter(pieces.iter().map(|piece| piece.json.as_str())))
    })
}

//! Folding an export into states and rows, to see what a change to the code would make of real history. It needs no store.

use super::export_file::{ExportFile, ExportLine};
use crate::{
    encoding::raw_json,
    error::Error,
    failure::{Failure, Result},
    lines::{Lines, unwritten, write_line},
    log::{Commit, TenantStream},
    streams::{Evolved, evolve, failed_at},
};
use foldbook_core::{
    Tenant, Timestamp,
    erased::{Change, Domain, Folded, RowChange, ViewDef, canonical},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufRead, Write},
};

const SHARED: &str = "shared";

/// JSON text by what it is, such as `state` or `row account-summary`.
type Results = BTreeMap<String, String>;

/// A line of a recording. Streams come in the export's order, and the rows that they share last.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RecordingLine {
    Recording { app: String, export: Timestamp },
    Result { of: String, what: String, json: String },
}

/// One side is none if that build has no such result.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// A stream, or `shared`.
    pub of: String,
    pub what: String,
    pub before: Option<Box<RawValue>>,
    pub after: Option<Box<RawValue>>,
}

/// Writes what this build makes of an export. Gives the number of results.
pub fn record(domain: &Domain, export: impl BufRead, mut recording: impl Write) -> Result<u64, Error> {
    let export = ExportFile::open(export)?;
    let mut count = 0;
    write_line(&mut recording, &RecordingLine::Recording { app: domain.name.into(), export: export.header.time })?;
    fold_export(domain, export, |of, results| {
        count += results.len() as u64;
        results.into_iter().try_for_each(|(what, json)| {
            write_line(&mut recording, &RecordingLine::Result { of: of.into(), what, json })
        })
    })?;
    recording.flush().map_err(unwritten)?;
    Ok(count)
}

/// Gives `each` whatever this build makes differently of the export. Gives the number of results compared.
pub fn compare(
    domain: &Domain,
    export: impl BufRead,
    recording: impl BufRead,
    mut each: impl FnMut(Difference),
) -> Result<u64, Error> {
    let export = ExportFile::open(export)?;
    let mut recording = Lines::new(recording);
    let mut count = 0;
    let unread = |failure: Failure| Failure::invalid(format!("the recording does not read: {failure}"));
    match recording.read().map_err(unread)? {
        Some(RecordingLine::Recording { export: time, .. }) if time == export.header.time => {}
        _ => return Err(Error::Invalid("the recording was not made from this export".into())),
    }
    let mut next = recording.read().map_err(unread)?;
    fold_export(domain, export, |of, after| {
        let mut before = Results::new();
        while let Some(RecordingLine::Result { what, json, .. }) =
            next.take_if(|next| matches!(next, RecordingLine::Result { of: own, .. } if own == of))
        {
            before.insert(what, json);
            next = recording.read().map_err(unread)?;
        }
        for what in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let [before, after] = [&before, &after].map(|side| side.get(what).map(|json| comparable(json)).transpose());
            let before = before.map_err(unread)?;
            let after = after?;
            count += 1;
            if before.as_deref().map(RawValue::get) != after.as_deref().map(RawValue::get) {
                each(Difference { of: of.into(), what: what.clone(), before, after });
            }
        }
        Ok(())
    })?;
    Ok(count)
}

fn comparable(json: &str) -> Result<Box<RawValue>> {
    raw_json(canonical(json).map_err(Failure::inner)?.to_string())
}

/// A stream as far as it has been folded.
struct ExportedStream {
    name: TenantStream,
    /// Or why the fold has stopped.
    state: Result<Box<dyn Folded>>,
    results: Results,
}

/// Gives `each` every stream's results, and then the shared rows.
fn fold_export(
    domain: &Domain,
    mut export: ExportFile<impl BufRead>,
    mut each: impl FnMut(&str, Results) -> Result<()>,
) -> Result<()> {
    if export.header.app != domain.name {
        return Err(Failure::invalid(format!(
            "the export is of the app {:?}, and this is {:?}",
            export.header.app, domain.name
        )));
    }
    let is_newest =
        |view: &&ViewDef| domain.views.iter().all(|other| other.name != view.name || other.version <= view.version);
    let views = Vec::from_iter(domain.views.iter().filter(is_newest));
    let mut shared = Results::new();
    let mut current = None::<ExportedStream>;
    while let Some((_, line)) = export.read()? {
        let ExportLine::Commit(commit) = line else { continue };
        if let Some(ended) = current.take_if(|folding| folding.name != commit.name()) {
            each(&ended.name.to_string(), ended.finish())?;
        }
        current.get_or_insert_with(|| ExportedStream::new(commit.name(), domain)).add(&commit, &views, &mut shared);
    }
    if let Some(ended) = current {
        each(&ended.name.to_string(), ended.finish())?;
    }
    each(SHARED, shared)
}

impl ExportedStream {
    fn new(name: TenantStream, domain: &Domain) -> Self {
        let aggregate = domain
            .aggregate(name.stream.aggregate())
            .ok_or_else(|| Failure::fault("its aggregate is unknown to this code"));
        Self { name, state: aggregate.map(|aggregate| aggregate.initial()), results: Results::new() }
    }

    fn add(&mut self, commit: &Commit, views: &[&ViewDef], shared: &mut Results) {
        let Ok(state) = &mut self.state else { return };
        let project = |Evolved { at, event, state }: Evolved<'_>| {
            for view in views.iter().filter(|view| view.follows(at.stream.aggregate())) {
                let changes = view.project(at.stream.aggregate(), &*event, state.state()).map_err(failed_at(at))?;
                for (index, change) in changes.into_iter().enumerate() {
                    let is_shared = view.shared && !change.is_of_a_part;
                    let mut what = label(view, &change, is_shared.then_some(at.tenant));
                    if let Change::Line(_) = change.change {
                        what += &format!(", line {}.{index} of {}", at.version, at.stream);
                    }
                    apply(change.change, what, if is_shared { shared } else { &mut self.results })
                        .map_err(failed_at(at))?;
                }
            }
            Ok(())
        };
        if let Err(failure) = evolve(&mut **state, commit.occurrences(), project) {
            self.state = Err(failure);
        }
    }

    fn finish(mut self) -> Results {
        match self.state.and_then(|state| state.json().map_err(Failure::inner)) {
            Ok(state) => self.results.insert("state".into(), state),
            Err(failure) => self.results.insert("error".into(), Value::from(failure.to_string()).to_string()),
        };
        self.results
    }
}

fn label(view: &ViewDef, change: &RowChange, tenant: Option<&Tenant>) -> String {
    let name = tenant.map_or_else(|| view.name.to_owned(), |tenant| tenant.scoped(view.name));
    let kind = if change.is_of_a_part { "part of" } else { "row" };
    format!("{kind} {name} {}", change.key).trim_end().into()
}

fn apply(change: Change, what: String, rows: &mut Results) -> Result<(), String> {
    let row = match change {
        Change::Put(row) | Change::Line(row) => Some(row?),
        Change::Update(update) => Some(update(rows.get(&what).map(String::as_str))?),
        Change::Remove => None,
    };
    match row {
        Some(row) => rows.insert(what, row.json),
        None => rows.remove(&what),
    };
    Ok(())
}

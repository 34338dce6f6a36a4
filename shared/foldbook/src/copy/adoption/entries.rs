//! A source that gives single events: a file, or another library's table.

use super::{
    arrival::{Arrival, Arrivals},
    report::Flaw,
};
use crate::{error::Error, failure::Failure};
use foldbook_core::{
    Version,
    erased::{Domain, RawEvent, Transformation, quoted},
};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, LocalBoxStream},
};
use std::collections::HashMap;

/// One line or item of a source.
pub struct Entry {
    /// Such as `line 3`.
    pub place: String,
    /// Or why it does not read.
    pub event: Result<RawEvent, String>,
}

/// A source, from its start.
pub type Entries<'a> = LocalBoxStream<'a, Result<Entry, Error>>;

struct Reading<'a> {
    domain: &'a Domain,
    through: Option<Transformation>,
    /// The last version of each of the source's streams.
    versions: HashMap<String, Version>,
    /// Whether an entry did not read. A hole may then be where it belongs.
    has_lost_one: bool,
}

pub(crate) fn arrivals_in<'a>(
    entries: Entries<'a>,
    domain: &'a Domain,
    through: Option<Transformation>,
) -> Arrivals<'a> {
    let mut reading = Reading { domain, through, versions: HashMap::new(), has_lost_one: false };
    let read = move |Entry { place, event }| {
        reading.has_lost_one |= event.is_err();
        let arrivals = match event.and_then(|event| reading.arrivals_of(event, &place)) {
            Ok(arrivals) => arrivals.into_iter().map(Ok).collect(),
            Err(cause) => vec![Err(Flaw::at(&place, cause))],
        };
        stream::iter(arrivals).map(Ok)
    };
    entries.map_err(Failure::from).map_ok(read).try_flatten().boxed_local()
}

impl Reading<'_> {
    fn arrivals_of(&mut self, mut event: RawEvent, place: &str) -> Result<Vec<Arrival>, String> {
        let version = self.number(&event)?;
        event.version = Some(version);
        let Some(through) = self.through else {
            let mut arrivals = Arrival::all_of(vec![event], place, self.domain)?;
            arrivals.iter_mut().for_each(|arrival| arrival.after = Version::new(version.get() - 1));
            return Ok(arrivals);
        };
        Arrival::all_of(through.apply(event)?, place, self.domain)
    }

    /// A stream may start past version 1, as in a file of only what is new. Not so through a transformation,
    /// after which nobody knows what version that is.
    fn number(&mut self, event: &RawEvent) -> Result<Version, String> {
        let last = self.versions.get(&event.stream).copied();
        let due = last.unwrap_or_default().next();
        let version = event.version.unwrap_or(due);
        self.versions.insert(event.stream.clone(), version.max(last.unwrap_or_default()));
        let stream = quoted(&event.stream);
        match version {
            Version::ZERO => Err("versions count from 1: add 1 to each, or leave them out".into()),
            _ if version < due => {
                Err(format!("version {version} of {stream} is a repeat, or out of order: {due} is due"))
            }
            _ if version > due && !self.has_lost_one && (last.is_some() || self.through.is_some()) => {
                Err(format!("{stream} has a hole: version {version} comes where {due} is due"))
            }
            _ => Ok(version),
        }
    }
}

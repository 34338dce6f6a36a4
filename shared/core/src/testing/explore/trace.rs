//! A run in full, for Foldbook's own test that a store does the same.
//!
//! This is not part of the public API, and changes without notice.

#![allow(missing_docs)]

use super::{playing::play, run::Run};
use crate::{StreamId, Timestamp, Version};
use std::collections::BTreeMap;

pub use super::{
    moves::{Move, Sender, WorkId},
    world::START,
};

/// Personal values in it are as an authorised caller is shown them.
pub struct Trace {
    pub moves: Vec<TracedMove>,
    /// By view, and then by key.
    pub rows: BTreeMap<&'static str, Vec<(String, String)>>,
    /// Each message's stream, type and data.
    pub published: Vec<(StreamId, &'static str, String)>,
}

pub struct TracedMove {
    pub made: Move,
    pub time: Timestamp,
    /// The work that has sent a command in this move.
    pub by: Option<WorkId>,
    pub entries: Vec<TracedEntry>,
    /// The work that has been told "not yet" after it, and whether its stream has stood still since.
    pub waiting: BTreeMap<WorkId, bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TracedEntry {
    pub stream: StreamId,
    pub version: Version,
    pub time: Timestamp,
    pub actor: String,
    pub kind: String,
    pub data: String,
}

impl Trace {
    /// Makes the moves of a finished run again, and looks between them.
    pub(super) fn of(finished: &Run<'_>) -> Result<Self, String> {
        let mut run = Run::start(finished.setup).map_err(|fault| fault.detail)?;
        let mut moves = Vec::new();
        for (index, played) in finished.played.iter().enumerate() {
            play(&mut run, &played.made).map_err(|fault| fault.detail)?;
            let entries = run.entries_of(index).iter().map(|entry| TracedEntry {
                stream: entry.stream.clone(),
                version: entry.version,
                time: entry.time,
                actor: entry.actor.clone(),
                kind: entry.stored.kind.clone(),
                data: run.world.streams.sealed.shown(&entry.stored.data),
            });
            let waiting = run
                .backlog
                .heads()
                .filter_map(|(id, task)| Some((id.clone(), !task.wait.as_ref()?.has_moved(&run.world.streams))));
            let by = played.sent.as_ref().and_then(|sent| sent.by.clone());
            moves.push(TracedMove {
                made: played.made.clone(),
                time: played.time,
                by,
                entries: entries.collect(),
                waiting: waiting.collect(),
            });
        }
        let world = &run.world;
        let mut rows = BTreeMap::new();
        for view in &world.domain.views {
            let own = world.readers.rows(&world.domain, view, None)?.into_iter();
            rows.insert(view.name, own.map(|(key, row)| (key, world.streams.sealed.shown(&row))).collect());
        }
        let published = world
            .readers
            .published
            .iter()
            .map(|message| (message.cause.stream.clone(), message.kind, message.data.clone()));
        Ok(Self { moves, rows, published: published.collect() })
    }
}

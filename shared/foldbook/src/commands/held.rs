//! The streams that a request works on: their turns in this process, and their folds.

use super::proposal::{Folds, Proposed};
use crate::{
    aws::{Aws, Turn},
    failure::Result,
    log::{Commit, TenantStream},
    streams::Streams,
};
use foldbook_core::{StreamId, Timestamp, Version};
use futures::future::try_join_all;
use std::collections::{BTreeMap, BTreeSet};

/// Dropping it gives the folds back to the cache, and then lets the next requests go.
pub(super) struct HeldStreams<'a> {
    aws: &'a Aws,
    streams: &'a Streams,
    pub folds: Folds,
    /// The head of each fold that came from the cache, until the table has shown whether it was stale.
    from_the_cache: BTreeMap<StreamId, Version>,
    turns: BTreeMap<StreamId, Turn<'a, TenantStream>>,
}

impl<'a> HeldStreams<'a> {
    pub fn new(aws: &'a Aws, streams: &'a Streams) -> Self {
        Self { aws, streams, folds: Folds::new(), from_the_cache: BTreeMap::new(), turns: BTreeMap::new() }
    }

    /// Holds exactly these streams from now on. Says whether it had to wait, in which case other
    /// requests may have written to those that it held before.
    pub async fn hold(&mut self, wanted: BTreeSet<StreamId>) -> Result<bool> {
        self.keep_only(&wanted);
        let has_waited = !self.take_turns_if_free(&wanted);
        if has_waited {
            // Whoever waits while holding a turn could wait in a circle. So all are given up, and taken in order.
            self.keep_only(&BTreeSet::new());
            self.turns = wanted.iter().cloned().zip(self.streams.take_turns(wanted.clone()).await?).collect();
        }
        let now = self.aws.now();
        for stream in &wanted {
            if let Some(fold) = self.streams.cache.take(stream, now) {
                self.from_the_cache.insert(stream.clone(), fold.head.version);
                self.folds.insert(stream.clone(), fold);
            }
        }
        let is_trusted = self.streams.cache.is_trusted(wanted.len());
        let is_needed = |stream: &StreamId| {
            !self.folds.contains_key(stream) || (!is_trusted && self.from_the_cache.contains_key(stream))
        };
        self.read(wanted.into_iter().filter(is_needed).collect()).await?;
        Ok(has_waited)
    }

    /// Takes the turns of all these streams, or of none.
    fn take_turns_if_free(&mut self, wanted: &BTreeSet<StreamId>) -> bool {
        let further = wanted.iter().filter(|stream| !self.turns.contains_key(stream));
        let free = further.map(|stream| Some((stream.clone(), self.streams.take_turn_if_free(stream)?)));
        let Some(free) = free.collect::<Option<Vec<_>>>() else { return false };
        self.turns.extend(free);
        true
    }

    fn keep_only(&mut self, kept: &BTreeSet<StreamId>) {
        for (stream, fold) in self.folds.extract_if(.., |stream, _| !kept.contains(stream)) {
            self.streams.cache.keep(&stream, fold);
        }
        self.from_the_cache.retain(|stream, _| kept.contains(stream));
        self.turns.retain(|stream, _| kept.contains(stream));
    }

    /// Whether every fold has been read from the table during this request.
    pub fn is_fresh(&self) -> bool {
        self.from_the_cache.is_empty()
    }

    /// Folds in the commit that has just won, if only its stream is held. That spares a read. Says whether it did.
    pub fn follow(&mut self, winner: &Commit) -> bool {
        let is_alone = self.folds.len() == 1;
        let Some(fold) = self.folds.get_mut(&winner.stream).filter(|_| is_alone) else { return false };
        let follows = fold.apply(winner).is_ok();
        if !follows {
            self.folds.clear();
        }
        follows
    }

    pub async fn read_those_from_the_cache(&mut self) -> Result<()> {
        self.read(self.from_the_cache.keys().cloned().collect()).await
    }

    pub async fn read_all(&mut self) -> Result<()> {
        self.read(self.turns.keys().cloned().collect()).await
    }

    /// Brings these folds up to the table, and tells the cache whether those it gave were stale.
    async fn read(&mut self, streams: Vec<StreamId>) -> Result<()> {
        for (stream, fold) in streams.iter().filter_map(|stream| self.folds.remove_entry(stream)) {
            self.streams.cache.keep(&stream, fold);
        }
        let loads: Vec<_> = streams.iter().map(|stream| self.streams.current(stream)).collect();
        let folds = try_join_all(loads).await?;
        for (stream, fold) in streams.into_iter().zip(folds) {
            if let Some(cached) = self.from_the_cache.remove(&stream) {
                self.streams.cache.observe(cached != fold.head.version);
            }
            self.folds.insert(stream, fold);
        }
        Ok(())
    }

    /// Moves the folds past commits that have been written. The write has shown that none was stale.
    pub fn take_in(&mut self, commits: Vec<Proposed>, sent: Timestamp) {
        self.from_the_cache.iter().for_each(|_| self.streams.cache.observe(false));
        for Proposed { commit, state } in commits {
            if let Some(fold) = self.folds.get_mut(&commit.stream) {
                fold.state = state;
                fold.confirmed = sent;
                fold.move_past(&commit);
            }
        }
    }
}

impl Drop for HeldStreams<'_> {
    fn drop(&mut self) {
        self.keep_only(&BTreeSet::new());
    }
}

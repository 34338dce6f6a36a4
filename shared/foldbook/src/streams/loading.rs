//! Loading a stream's state: as it is now or as it was, and only for those who may see it.

use super::{
    aggregates::Aggregates,
    cache::{Cache, KeptFolds},
    fold::{Fold, Past, evolve},
    snapshots::Snapshots,
};
use crate::{
    aws::{Aws, Turn, Turns},
    error::Error,
    failure::{Failure, Result},
    log::{Log, NO_END, TenantStream},
};
use foldbook_core::{
    Access, Ask, Caller, Permit, StreamId, Version,
    erased::{Command, Folded},
};
use futures::TryStreamExt;
use std::{collections::BTreeSet, sync::Arc};

/// A stream of up to this many commits loads in one request, with no look for a snapshot.
const FIRST_PAGE: i32 = 24;
/// Nobody knows at which version a time lies, so the search for it starts with a small page.
const FIRST_PAGE_TO_A_TIME: usize = 16;
/// It shows how many events a commit has, so that the next pages end near the version.
const FIRST_PAGE_TO_A_VERSION: usize = 100;

/// A stream's state for a reader.
pub(crate) struct State {
    pub folded: Box<dyn Folded>,
    pub version: Version,
    /// False while the stream holds nothing but recorded refusals.
    pub exists: bool,
}

/// What a process keeps between requests, for all tenants.
#[derive(Default)]
pub(crate) struct StreamMemory {
    folds: Arc<KeptFolds>,
    turns: Arc<Turns<TenantStream>>,
}

pub(crate) struct Streams {
    aws: Arc<Aws>,
    log: Log,
    aggregates: Aggregates,
    snapshots: Snapshots,
    /// Only the holder of a stream's turn uses its cached fold.
    pub cache: Cache,
    turns: Arc<Turns<TenantStream>>,
}

impl Streams {
    pub fn new(aws: &Arc<Aws>, snapshots: &Snapshots, memory: &StreamMemory) -> Self {
        Self {
            aws: aws.clone(),
            log: snapshots.log().clone(),
            aggregates: snapshots.aggregates().clone(),
            snapshots: snapshots.clone(),
            cache: Cache::new(snapshots.log(), &memory.folds),
            turns: memory.turns.clone(),
        }
    }

    /// Waits until nobody else in this process writes to any of these streams.
    pub async fn take_turns(&self, streams: BTreeSet<StreamId>) -> Result<Vec<Turn<'_, TenantStream>>> {
        self.turns.wait_for(streams.iter().map(|stream| self.log.name_of(stream)).collect()).await
    }

    pub fn take_turn_if_free(&self, stream: &StreamId) -> Option<Turn<'_, TenantStream>> {
        self.turns.take_if_free(self.log.name_of(stream))
    }

    /// The state now or in the past; none if the stream did not exist. Today's state decides who may see either.
    pub async fn read(&self, stream: &StreamId, past: Option<Past>, caller: &Caller) -> Result<Option<State>> {
        Ok(Some(self.read_even_if_absent(stream, past, caller).await?).filter(|state| state.exists))
    }

    /// The same for a reader that needs the version of a stream that does not exist.
    pub async fn read_even_if_absent(&self, stream: &StreamId, past: Option<Past>, caller: &Caller) -> Result<State> {
        let state = match past {
            Some(past) if caller.is_system() => self.state_at(stream, past).await?,
            _ => {
                let now = self.look_at(stream).await?;
                let access = if past.is_some() { Access::History } else { Access::Read };
                self.authorize(stream, &*now.folded, caller, access).await?;
                if let Some(past) = past { self.state_at(stream, past).await? } else { now }
            }
        };
        Ok(state)
    }

    /// Fails unless the stream exists, and `caller` may read its events.
    pub async fn authorize_history(&self, stream: &StreamId, caller: &Caller) -> Result<()> {
        let now = self.look_at(stream).await?;
        self.authorize(stream, &*now.folded, caller, Access::History).await?;
        if now.exists { Ok(()) } else { Err(Failure::no_stream(stream)) }
    }

    /// Checks that `caller` has this access to a stream in this state.
    /// Only the app's own code can send an internal command, so no rule is asked for one.
    pub async fn authorize(
        &self,
        stream: &StreamId,
        state: &dyn Folded,
        caller: &Caller,
        access: Access<&Command>,
    ) -> Result<()> {
        if matches!(access, Access::Command(command) if command.is_internal()) {
            return Ok(());
        }
        let rules = self.aggregates.rules();
        let mut permit = rules.permit(&Ask::new(caller, Some(stream)), state, access).map_err(Failure::inner)?;
        if let Permit::Like(other) = permit {
            let state = self.look_at(&other).await?.folded;
            let access = if matches!(access, Access::History) { Access::History } else { Access::Read };
            permit = rules.permit(&Ask::new(caller, Some(&other)), &*state, access).map_err(Failure::inner)?;
        }
        if permit == Permit::Allow { Ok(()) } else { Err(Error::Forbidden.into()) }
    }

    /// The stream as it is now. A reader neither waits for a writer nor takes its cached fold away.
    pub async fn look_at(&self, stream: &StreamId) -> Result<State> {
        let turn = self.take_turn_if_free(stream);
        let fold = if turn.is_some() { self.current(stream).await? } else { self.load_cold(stream).await? };
        let state = State { folded: fold.state.duplicate(), version: fold.head.version, exists: fold.exists };
        if turn.is_some() {
            self.cache.keep(stream, fold);
        }
        Ok(state)
    }

    /// The stream as it is now, for the holder of its turn, who gives it back to the cache.
    pub async fn current(&self, stream: &StreamId) -> Result<Fold> {
        let asked = self.aws.now();
        if let Some(mut fold) = self.cache.take(stream, asked) {
            match self.fold_until(stream, &mut fold, NO_END).await {
                Ok(()) => return Ok(Fold { confirmed: asked, ..fold }),
                Err(failure) if failure.is_transient() => return Err(failure),
                // The table contradicts the cached fold, as after a restore. That is only a reason to load afresh.
                Err(_) => {}
            }
        }
        self.load_cold(stream).await
    }

    /// Loads without the cache: the newest commits and, if the stream has more, its snapshot and those between.
    async fn load_cold(&self, stream: &StreamId) -> Result<Fold> {
        let aggregate = self.aggregates.of(stream)?;
        let asked = self.aws.now();
        let newest = self.log.newest(stream, FIRST_PAGE).await?;
        let mut fold = Fold::empty(aggregate);
        if let (Some(first), Some(last)) = (newest.first(), newest.last())
            && first.version > Version::new(1)
        {
            let may_have_a_snapshot = (1..=last.last().get()).contains(&aggregate.snapshot_every);
            if may_have_a_snapshot && let Some(snapshot) = self.snapshots.newest(stream, &newest).await? {
                fold = snapshot;
            }
            self.fold_until(stream, &mut fold, Version::new(first.version.get() - 1)).await?;
        }
        let folded = fold.head.version;
        newest.iter().filter(|commit| commit.version > folded).try_for_each(|commit| fold.apply(commit))?;
        Ok(Fold { confirmed: asked, ..fold })
    }

    async fn fold_until(&self, stream: &StreamId, fold: &mut Fold, until: Version) -> Result<()> {
        let mut commits = self.log.read(stream, fold.head.version.next(), until).commits();
        while let Some(commit) = commits.try_next().await? {
            fold.apply(&commit)?;
        }
        Ok(())
    }

    /// The state at a point, which may lie inside a commit. Commits after the point are not read,
    /// beyond the rest of one page.
    pub async fn state_at(&self, stream: &StreamId, past: Past) -> Result<State> {
        let Fold { mut state, head, mut exists, .. } = self.snapshots.start_for(stream, past).await?;
        let mut version = head.version;
        let mut commits = match past {
            Past::Version(until) => {
                self.log.read(stream, version.next(), until).starting_small(FIRST_PAGE_TO_A_VERSION).commits()
            }
            Past::Time(_) => {
                self.log.read(stream, version.next(), NO_END).starting_small(FIRST_PAGE_TO_A_TIME).commits()
            }
        };
        while let Some(commit) = commits.try_next().await? {
            let included = commit.occurrences().take_while(|at| past.includes(at.version, at.time));
            evolve(&mut *state, included.inspect(|at| version = at.version), |_| {
                exists = true;
                Ok(())
            })?;
            if version < commit.last() {
                break;
            }
        }
        Ok(State { folded: state, version, exists })
    }
}

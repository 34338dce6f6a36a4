//! The first half of step 2: a state to fold from, and the commits that move it on.

use super::round::{Pass, Round};
use crate::{
    aws::Aws,
    failure::{Failure, Result},
    handles::Handles,
    log::{Commit, Log, Reader},
    progress::{Position, Positions},
    streams::{Aggregates, Cache, Fold, KeptFolds, Past, SnapshotKind, Snapshots},
};
use foldbook_core::{StreamId, Timestamp, Version};
use std::{borrow::Cow, sync::Arc};

/// Commits between two saves of the positions.
const CHUNK: usize = 250;

/// The places in which a pass may find a state, so as not to fold a stream from its start.
pub(super) struct StartingStates {
    aws: Arc<Aws>,
    log: Log,
    aggregates: Aggregates,
    snapshots: Snapshots,
    /// States too large to keep with the positions. Unlike a command's folds, these have no idempotency keys.
    cache: Cache,
}

impl StartingStates {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            snapshots: handles.snapshots.clone(),
            cache: Cache::new(&handles.log, &handles.per_process(|_| KeptFolds::default())),
        }
    }

    pub fn forget(&self, stream: &StreamId) {
        self.cache.take(stream, self.aws.now());
    }

    /// The nearest state, no later than `from`, that is worth fetching. The cheapest places come first.
    async fn nearest(&self, stream: &StreamId, from: Version, positions: &Positions, round: Round<'_>) -> Result<Fold> {
        let aggregate = self.aggregates.of(stream)?;
        if let Some(inline) = &positions.state
            && inline.at.version <= from
            && let Some(fold) = inline.fold(&self.aggregates, aggregate)
        {
            return Ok(fold);
        }
        let cached = self.cache.take(stream, self.aws.now());
        let mut fold = cached.filter(|fold| fold.head.version <= from).unwrap_or(Fold::empty(aggregate));
        // A snapshot or bookmark costs a read, so it is fetched only if we are far enough behind for it to help.
        let more_than_a_chunk = round.pace.page(CHUNK) as u64 + 1;
        for (slot, shortest_way) in
            [(SnapshotKind::Newest, aggregate.snapshot_every), (SnapshotKind::Bookmark, more_than_a_chunk)]
        {
            let way = from.get() - fold.head.version.get();
            if (1..=way).contains(&shortest_way)
                && let Some(stored) = self.snapshots.up_to(slot, stream, Past::Version(from)).await?
                && stored.head.version > fold.head.version
            {
                fold = stored;
            }
        }
        Ok(fold)
    }
}

/// One pass's way through a stream, a chunk at a time.
pub(super) struct Folding<'a> {
    states: &'a StartingStates,
    stream: &'a StreamId,
    hints: &'a [Commit],
    round: Round<'a>,
    started: Timestamp,
    /// None before the first chunk, and after an event that does not fold.
    pub fold: Option<Fold>,
    /// Kept between chunks, as it knows which commits lie in the archive.
    reader: Option<Reader<'a>>,
    /// The latest state of this pass that no consumer is behind.
    bookmark: Option<Fold>,
}

impl<'a> Folding<'a> {
    pub fn new(states: &'a StartingStates, pass: &Pass<'a>, hints: &'a [Commit]) -> Self {
        let stream = pass.stream;
        let round = pass.round;
        let started = states.aws.now();
        Self { states, stream, hints, round, started, fold: None, reader: None, bookmark: None }
    }

    /// The commits that follow `self.fold`, which is no later than any consumer that needs more.
    /// There are none if the pass is done. If they cannot be had, the consumers are stopped.
    pub async fn next_chunk(&mut self, pass: &mut Pass<'_>) -> Cow<'a, [Commit]> {
        let needing = pass.consumers.iter().filter(|consumer| consumer.needs(pass.target.version));
        let Some(from) = needing.map(|consumer| consumer.at.version).min() else { return Cow::default() };
        if let Some(fold) = &self.fold
            && pass.consumers.iter().all(|consumer| fold.head.version <= consumer.at.version)
        {
            self.bookmark = Some(fold.without_keys());
        }
        let chunk = self.chunk_for(from, &pass.seen.record).await;
        chunk.inspect_err(|failure| pass.stop_all(failure)).unwrap_or_default()
    }

    /// Takes the commits from the hints where those fit, and otherwise from the log.
    async fn chunk_for(&mut self, from: Version, positions: &Positions) -> Result<Cow<'a, [Commit]>> {
        self.round.deadline.check()?;
        let fold = match self.fold.take() {
            Some(fold) => fold,
            None => self.states.nearest(self.stream, from, positions, self.round).await?,
        };
        let hints = self.hints;
        let next = self.fold.insert(fold).head.version.next();
        let later = &hints[hints.partition_point(|hint| hint.version < next)..];
        match later.first() {
            // The state ends inside the last hint, so it is of another history. `gather` will see that.
            None => Ok(Cow::Borrowed(&hints[hints.len().saturating_sub(1)..])),
            Some(first) if first.version == next => {
                let without_gap = 1 + later.windows(2).take_while(|pair| pair[0].adjoins(&pair[1])).count();
                Ok(Cow::Borrowed(&later[..without_gap.min(CHUNK)]))
            }
            Some(_) => self.read_from(next).await.map(Cow::Owned),
        }
    }

    async fn read_from(&mut self, next: Version) -> Result<Vec<Commit>> {
        let log = &self.states.log;
        let stream = self.stream;
        let until = self.hints.last().map_or(next, Commit::last);
        let reader = self.reader.take().filter(|reader| reader.next_version() == next);
        let reader = reader.unwrap_or_else(|| log.read(stream, next, until).in_pages_of(CHUNK).at(self.round.pace));
        let page = match self.reader.insert(reader).page().await {
            // A later commit in the page may be the one that does not read. Consumers still get those before it.
            Err(failure) if failure.is_fault() => vec![log.commit_holding(stream, next).await?.ok_or(failure)?],
            page => page?,
        };
        if page.is_empty() {
            return Err(Failure::fault("a record names a commit that the table lacks").at(stream, next));
        }
        Ok(page)
    }

    /// Leaves states from which the next pass can start.
    pub async fn finish(self, pass: &Pass<'_>) {
        // Without a bookmark, a stream that takes longer than one invocation would be folded from its
        // start each time, and might never be finished.
        if pass.consumers.iter().any(|consumer| consumer.at.version < pass.target.version)
            && let Some(bookmark) = &self.bookmark
            && let Err(error) = self.states.snapshots.write_bookmark(self.stream, bookmark).await
        {
            tracing::warn!(tenant = %self.states.aws.tenant, stream = %self.stream, %error, "the next pass starts further back");
        }
        let inline_at = pass.seen.record.state.as_ref().map(|inline| inline.at);
        if let Some(fold) = self.fold.filter(|fold| inline_at != Some(Position::from(fold.head))) {
            self.states.cache.keep(self.stream, Fold { confirmed: self.started, ..fold });
        }
    }
}

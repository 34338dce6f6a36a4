//! Catching up many streams of one tenant at once, or one stream to its head.

use super::{
    catch_up::CatchUp,
    round::{Only, Round, Thoroughness},
    witnesses::Witnesses,
};
use crate::{
    aws::{Aws, Deadline, Intent, side_by_side_up_to},
    failure::{Failure, Result},
    feed::{FeedBatch, FeedWriter},
    handles::Handles,
    log::{Commit, Log, Pace},
    progress::Registrar,
    streams::Aggregates,
    work::Lane,
};
use foldbook_core::{StreamId, Version};
use futures::{FutureExt, future::try_join};
use std::{collections::BTreeMap, sync::Arc};

/// As many as a process has calls in flight, so that a usual batch goes in one wave. Each wave races for the end of
/// every partition of the feed, so with more partitions it is larger.
const STREAMS_AT_ONCE: usize = 128;
const MOST_PARTITIONS_A_WAVE: u32 = 16;

/// Commits that are known to exist, by stream, in order and with any gaps.
pub(super) type Hints<'a> = BTreeMap<&'a StreamId, &'a [Commit]>;
/// The streams whose consumers have neither caught up nor been parked.
type UnfinishedStreams = BTreeMap<StreamId, Failure>;

pub(crate) struct Relay {
    aws: Arc<Aws>,
    log: Log,
    aggregates: Aggregates,
    registrar: Arc<Registrar>,
    catch_up: CatchUp,
    feed: FeedWriter,
    witnesses: Witnesses,
}

impl Relay {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            registrar: handles.registrar.clone(),
            catch_up: CatchUp::new(handles),
            feed: FeedWriter::new(handles),
            witnesses: Witnesses::new(handles),
        }
    }

    /// Catches up the streams side by side. They share the feed's entries.
    pub(super) async fn catch_up_all(&self, hints: Hints<'_>, round: Round<'_>) -> UnfinishedStreams {
        let commits = Vec::from_iter(hints.values().copied().flatten());
        let noted = Box::pin(self.witnesses.note_new_types(&commits, round.registry));
        let round = match round.deadline.finish(try_join(self.aws.is_paused(Intent::Act), noted)).await {
            Ok((is_paused, _)) => Round { is_paused: is_paused || round.is_paused, ..round },
            Err(failure) => return hints.into_keys().map(|stream| (stream.clone(), failure.clone())).collect(),
        };
        let feed = FeedBatch::new(&self.feed);
        let mut work = Vec::new();
        for (stream, commits) in hints {
            let catching_up = round.deadline.allow(self.catch_up.run(stream, commits, round, &feed));
            work.push(catching_up.map(|outcome| Some((stream.clone(), outcome.err()?))).boxed());
        }
        let wave = STREAMS_AT_ONCE * self.feed.log().partitions().clamp(1, MOST_PARTITIONS_A_WAVE) as usize;
        side_by_side_up_to(wave, work).await.into_iter().flatten().collect()
    }

    /// Brings one stream's consumers up to its head in the table, and gives that version.
    pub async fn catch_up_to_head(
        &self,
        stream: &StreamId,
        only: Only<'_>,
        thoroughness: Thoroughness,
        lane: Lane,
        deadline: Deadline,
    ) -> Result<Version> {
        self.aggregates.of(stream)?;
        self.log.check_may_write(stream)?;
        let newest = self.log.head_commit(stream).await?;
        let head = newest.as_ref().map_or(Version::ZERO, Commit::last);
        let registry = &self.registrar.align_with_code().await?;
        let hints = Hints::from([(stream, newest.as_slice())]);
        let pace = &Pace::unlimited();
        let round = Round { only, thoroughness, lane, ..Round::usual(registry, deadline, pace) };
        Box::pin(self.catch_up_all(hints, round)).await.remove(stream).map_or(Ok(head), Err)
    }
}

//! Fixing positions after the events table was restored to an earlier time.

use crate::{
    failure::Result,
    feed::FeedLog,
    handles::Handles,
    log::{Log, Pace},
    progress::{ConsumerId, Position, PositionRecords},
};
use foldbook_core::StreamId;
use futures::TryStreamExt;
use std::collections::BTreeMap;

/// A position that is not in the stream's history.
struct Diverged {
    consumer: ConsumerId,
    at: Position,
    /// The end of the last commit in the history that this consumer can have handled.
    back_to: Position,
}

pub(super) struct Rewinder {
    log: Log,
    positions: PositionRecords,
    feed: FeedLog,
}

impl Rewinder {
    pub fn new(handles: &Handles) -> Self {
        Self { log: handles.log.clone(), positions: handles.positions.clone(), feed: FeedLog::new(handles) }
    }

    /// Moves each diverged position back. Gives the consumers that cannot be moved back, for the caller to park.
    pub async fn rewind(&self, stream: &StreamId, pace: &Pace) -> Result<Vec<ConsumerId>> {
        let diverged = self.find_diverged(stream, pace).await?;
        let names: Vec<String> = diverged.iter().map(|diverged| diverged.consumer.to_string()).collect();
        tracing::warn!(tenant = %self.log.name_of(stream).tenant, %stream, consumers = ?names, "the stream's history has changed");
        let (views, others): (Vec<_>, Vec<_>) =
            diverged.into_iter().partition(|diverged| !diverged.consumer.can_rewind());
        let mut feed_ends = BTreeMap::new();
        for Diverged { consumer, .. } in &others {
            if let ConsumerId::Feed { partitions } = *consumer {
                feed_ends.insert(consumer, self.feed.end_for(stream, partitions).await?);
            }
        }
        let moved_back = self.positions.update(stream, |positions| {
            positions.state = None;
            for diverged in &others {
                // Another worker may have moved it back already, and on again since.
                if positions.of(&diverged.consumer) == diverged.at {
                    positions.consumers.insert(diverged.consumer.clone(), diverged.back_to);
                    positions.parked.remove(&diverged.consumer);
                    positions
                        .rewound_at
                        .extend(feed_ends.get(&diverged.consumer).map(|end| (diverged.consumer.clone(), *end)));
                }
            }
            true
        });
        moved_back.await?;
        Ok(views.into_iter().map(|diverged| diverged.consumer).collect())
    }

    async fn find_diverged(&self, stream: &StreamId, pace: &Pace) -> Result<Vec<Diverged>> {
        let stored = self.positions.get(stream).await?.consumers.into_iter();
        // Only the release that added a kind of consumer knows whether it can be moved back.
        let known = stored.filter(|(id, at)| !matches!(id, ConsumerId::Unknown(_)) && *at != Position::default());
        let mut diverged: Vec<_> =
            known.map(|(consumer, at)| Diverged { consumer, at, back_to: Position::default() }).collect();
        let mut commits = self.log.read_all(stream).at(pace).commits();
        while let Some(commit) = commits.try_next().await? {
            let here = Position::after(&commit);
            diverged.retain(|diverged| diverged.at != here);
            // A commit made since the restore has a later time than any that a diverged position names.
            for diverged in diverged
                .iter_mut()
                .filter(|diverged| here.time() <= diverged.at.time() && here.version < diverged.at.version)
            {
                diverged.back_to = here;
            }
        }
        Ok(diverged)
    }
}

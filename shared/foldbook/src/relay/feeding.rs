//! The feed's part of step 3. Its work is shared with the other streams of the batch, so it is kept apart.

use super::{gather::ChunkWork, round::Pass};
use crate::{
    aws::Revised,
    failure::Result,
    feed::{Entered, FeedPlace},
    progress::{Position, Positions, Stop},
};

/// How far a chunk takes the feed; nowhere if the feed has no part in it.
#[derive(Clone, Copy)]
pub(super) struct Feeding(Option<Position>);

impl Feeding {
    /// Takes the feed's tasks out from among the others.
    pub fn take(pass: &Pass<'_>, tasks: &mut ChunkWork<'_>) -> Self {
        let own = pass.consumers.iter().zip(tasks).find(|(consumer, _)| consumer.is_feed());
        Self(own.and_then(|(_, tasks)| std::mem::take(tasks).pop()).map(|last| Position::after(last.commit)))
    }

    pub async fn enter(self, place: &mut FeedPlace<'_>, seen: Revised<Positions>) -> Option<Result<Entered>> {
        place.arrive();
        Some(place.enter(self.0?, seen).await)
    }

    /// Moves the feed's consumer as far as the feed now has the stream.
    pub fn note(self, entered: Option<Result<Entered>>, pass: &mut Pass<'_>) {
        let feed = pass.consumers.iter_mut().find(|consumer| consumer.is_feed());
        let (Some(feed), Some(to), Some(entered)) = (feed, self.0, entered) else { return };
        match entered {
            Ok(Entered::Put) => feed.at = to,
            Ok(Entered::Overtaken(reach)) => {
                feed.at = reach;
                // The next pass checks that this position is of the table's history, as it does for any stored one.
                if reach != to {
                    feed.stop = Some(Stop::Restart);
                }
            }
            Ok(Entered::Moved) => feed.stop = Some(Stop::Restart),
            Err(failure) => feed.stop = Some(Stop::Later(failure)),
        }
    }
}

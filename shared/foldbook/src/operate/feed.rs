//! Fixing a feed that a restore has torn.

use crate::{aws::Aws, error::Error, feed::FeedRepair, log::Log, store::Store};
use futures::TryStreamExt;
use serde::Serialize;
use std::{collections::BTreeMap, sync::Arc};

/// What [`FeedAdmin::mend_feed`] did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MendedFeed {
    /// Where each partition that was cut now ends. Its readers must go back to there.
    pub cut_after: BTreeMap<u32, u64>,
    /// Streams whose position was put right.
    pub streams: usize,
}

/// `foldbook reconcile --mend-feed`.
pub struct FeedAdmin {
    aws: Arc<Aws>,
    log: Log,
    repair: FeedRepair,
}

impl FeedAdmin {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self { aws: handles.aws.clone(), log: handles.log.clone(), repair: FeedRepair::new(handles) }
    }

    /// Cuts each partition of the feed at its first tear. A reconcile afterwards adds the events that
    /// the feed then lacks. No relay may run meanwhile.
    pub async fn mend_feed(&self) -> Result<MendedFeed, Error> {
        self.aws.require_a_tenant()?;
        let streams = self.log.streams(None).try_collect().await?;
        let mended = self.repair.mend(&Vec::from_iter(self.log.own(streams))).await?;
        Ok(MendedFeed { cut_after: mended.cut_after, streams: mended.streams })
    }
}

//! Following the feed from Rust.

use super::reader::FeedReader;
use crate::{error::Error, streams::Event};
use foldbook_core::Caller;
use std::{collections::VecDeque, sync::Arc, time::Duration};

/// A reader of the feed. Store each event's `position` together with the work done for it.
pub struct Subscription {
    /// An error if the store has not been told whose feed is meant.
    reader: Result<Arc<FeedReader>, Error>,
    partition: u32,
    after: u64,
    ready: VecDeque<Event>,
}

impl Subscription {
    pub(crate) fn new(reader: Result<Arc<FeedReader>, Error>, partition: u32, after: u64) -> Self {
        Self { reader, partition, after, ready: VecDeque::new() }
    }

    /// The next event, waiting for one if need be. After an error, or if the wait is dropped, the
    /// next call goes on from the same place.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let mut wait = Duration::from_millis(50);
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            let page =
                self.reader.clone()?.page(self.partition, self.after, 1000, &Caller::system("subscription")).await?;
            self.after = page.position;
            self.ready = page.items.into();
            if self.ready.is_empty() && !page.more {
                tokio::time::sleep(wait).await;
                wait = (wait * 2).min(Duration::from_secs(1));
            }
        }
    }
}

//! Looking through the events table a bounded stretch at a time: for streams, and for a correlation id.
//!
//! Neither has an index, which every write would pay for. Both Scan, and give a cursor if they stop short.

use crate::{
    aws::Aws,
    error::Error,
    log::{Commit, CommitKey, Log, ScanSegment, TenantStream},
    store::Store,
    streams::{Event, History},
};
use foldbook_core::{
    StreamId, Timestamp, Version,
    erased::{Domain, quoted},
};
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use serde::Serialize;
use std::sync::Arc;

/// Scan pages in one call. DynamoDB ends a page at 1 MB.
const MAX_PAGES: usize = 10;
const MAX_STREAMS: usize = 50;
const COMMITS_A_PAGE: usize = 1000;
/// A commit is never split, so an answer can hold somewhat more.
const MAX_EVENTS: usize = 500;

/// What one stretch of a search found.
#[derive(Debug, Serialize)]
pub struct Found<T> {
    pub items: Vec<T>,
    /// How many streams or commits were looked at.
    pub searched: usize,
    /// Where to go on from; none if the search reached the end of the table.
    pub next: Option<String>,
}

/// A stream and its newest event.
#[derive(Debug, Serialize)]
pub struct StreamHead {
    pub stream: StreamId,
    pub version: Version,
    pub time: Timestamp,
    /// The event's name as it was stored.
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

/// The console's searches.
pub struct Browser {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    log: Log,
    history: History,
}

impl Browser {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            log: handles.log.clone(),
            history: handles.history(),
        }
    }

    /// Streams whose names hold `text`, in any case. One whose name or id is exactly `text` comes
    /// first, however large the table is.
    pub async fn find_streams(&self, text: &str, cursor: Option<&str>) -> Result<Found<StreamHead>, Error> {
        let by_id = self.domain.aggregates.iter().map(|aggregate| StreamId::new(aggregate.name, text));
        let exact: Vec<StreamId> = std::iter::once(text.parse()).chain(by_id).flatten().collect();
        let wanted = text.to_lowercase();
        let mut after: Option<TenantStream> = cursor.map(str::parse).transpose()?;
        let mut names = Vec::new();
        let mut searched = 0;
        let mut pages = self.log.stream_pages(after.clone()).take(MAX_PAGES);
        'scan: while let Some(page) = pages.try_next().await? {
            for stream in self.log.own(page.streams) {
                if stream.as_str().to_lowercase().contains(&wanted) && !exact.contains(&stream) {
                    if names.len() == MAX_STREAMS {
                        break 'scan;
                    }
                    names.push(stream.clone());
                }
                searched += 1;
                after = Some(self.log.name_of(&stream));
            }
            after = page.next;
        }
        names.sort();
        let first = if cursor.is_none() { exact } else { Vec::new() };
        let heads = try_join_all(first.into_iter().chain(names).map(|stream| self.stream_head(stream))).await?;
        let items = heads.into_iter().flatten().collect();
        Ok(Found { items, searched, next: after.map(|stream| stream.to_string()) })
    }

    /// Up to `limit` events from version `from`, with personal values revealed. Unlike the API's
    /// history it folds nothing, so it also shows a stream that fails to, or holds only refusals.
    pub async fn timeline(&self, stream: &StreamId, from: Version, limit: usize) -> Result<Vec<Event>, Error> {
        Ok(self.history.page(stream, from, limit).await?.events)
    }

    /// A stream's newest event, if it has any.
    pub async fn stream_head(&self, stream: StreamId) -> Result<Option<StreamHead>, Error> {
        Ok(self.log.head_commit(&stream).await?.map(|commit| StreamHead {
            stream,
            version: commit.last(),
            time: commit.time,
            kind: commit.events.last().map(|event| event.kind.clone()),
        }))
    }

    /// Events with this correlation id, in the table's order and with personal values revealed.
    /// Archived commits are not searched.
    pub async fn follow_correlation(&self, id: &str, cursor: Option<&str>) -> Result<Found<Event>, Error> {
        let history = &self.history;
        let mut after = cursor.map(read_cursor).transpose()?;
        let mut items = Vec::new();
        let mut searched = 0;
        'scan: for _ in 0..MAX_PAGES {
            let page = self.log.scan(ScanSegment::WHOLE_TABLE, after.as_ref(), COMMITS_A_PAGE).await?;
            for item in page.items {
                let commit = Commit::from_item(item)?;
                if commit.correlation_id() == id && commit.tenant == self.aws.tenant {
                    if items.len() >= MAX_EVENTS {
                        break 'scan;
                    }
                    for at in commit.occurrences() {
                        items.push(history.shown(&commit, at)?);
                    }
                }
                searched += 1;
                after = Some(commit.key());
            }
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        history.reveal(&mut items).await?;
        Ok(Found { items, searched, next: after.map(|key| format!("{}/{}", key.name, key.version)) })
    }
}

fn read_cursor(cursor: &str) -> Result<CommitKey, Error> {
    let key = cursor.rsplit_once('/').and_then(|(stream, version)| {
        Some(CommitKey { name: stream.parse().ok()?, version: Version::new(version.parse().ok()?) })
    });
    key.ok_or_else(|| Error::Invalid(format!("the cursor {} is not the `next` of an earlier answer", quoted(cursor))))
}

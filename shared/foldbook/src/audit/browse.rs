//! Looking through the events table a bounded stretch at a time: for streams, and for a correlation id.
//!
//! Neither has an index, which every write would pay for. Both Scan, and give a cursor if they stop short.

use super::masking::PersonalValues;
use crate::{
    error::Error,
    handles::Handles,
    log::{Commit, CommitKey, ScanSegment, TenantStream},
    store::Store,
    streams::Event,
};
use foldbook_core::{StreamId, Tenant, Timestamp, Version, erased::quoted};
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use serde::Serialize;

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
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub stream: StreamId,
    pub version: Version,
    pub time: Timestamp,
    /// The event's name as it was stored.
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

/// The console's searches, in one tenant or in all.
pub struct Browser {
    handles: Handles,
}

impl Browser {
    pub fn of(store: &Store) -> Self {
        Self { handles: store.handles().clone() }
    }

    /// Streams whose names hold `text`, in any case. One whose name or id is exactly `text` comes
    /// first, however large the table is. Among all tenants, that holds only for the default one's.
    pub async fn find_streams(&self, text: &str, cursor: Option<&str>) -> Result<Found<StreamHead>, Error> {
        let Handles { aws, domain, log, .. } = &self.handles;
        let by_id = domain.aggregates.iter().map(|aggregate| StreamId::new(aggregate.name, text));
        let exact =
            Vec::from_iter(std::iter::once(text.parse()).chain(by_id).flatten().map(|stream| log.name_of(&stream)));
        let wanted = text.to_lowercase();
        let mut after: Option<TenantStream> = cursor.map(str::parse).transpose()?;
        let mut names = Vec::new();
        let mut searched = 0;
        let mut pages = log.stream_pages(after.clone()).take(MAX_PAGES);
        'scan: while let Some(page) = pages.try_next().await? {
            for name in page.streams.into_iter().filter(|name| aws.sees(&name.tenant) && !log.is_hidden(name)) {
                if name.stream.as_str().to_lowercase().contains(&wanted) && !exact.contains(&name) {
                    if names.len() == MAX_STREAMS {
                        break 'scan;
                    }
                    names.push(name.clone());
                }
                searched += 1;
                after = Some(name);
            }
            after = page.next;
        }
        names.sort();
        let first = if cursor.is_none() { exact } else { Vec::new() };
        let heads = try_join_all(first.into_iter().chain(names).map(|name| self.head_of(name))).await?;
        let items = heads.into_iter().flatten().collect();
        Ok(Found { items, searched, next: after.map(|stream| stream.to_string()) })
    }

    /// Up to `limit` events from version `from`. Unlike the API's history it folds nothing, so it also shows a
    /// stream that fails to, or holds only refusals.
    pub async fn timeline(
        &self,
        stream: &StreamId,
        from: Version,
        limit: usize,
        personal: PersonalValues,
    ) -> Result<Vec<Event>, Error> {
        Ok(self.handles.history().page(stream, from, limit, personal.reader()).await?.events)
    }

    /// A stream's newest event, if it has any.
    pub async fn stream_head(&self, stream: &StreamId) -> Result<Option<StreamHead>, Error> {
        self.head_of(self.handles.log.name_of(stream)).await
    }

    async fn head_of(&self, TenantStream { tenant, stream }: TenantStream) -> Result<Option<StreamHead>, Error> {
        Ok(self.handles.of(&tenant).log.head_commit(&stream).await?.map(|commit| StreamHead {
            tenant,
            stream,
            version: commit.last(),
            time: commit.time,
            kind: commit.events.last().map(|event| event.kind.clone()),
        }))
    }

    /// One tenant's events with this correlation id or commit id, in the table's order. Archived commits are not searched.
    pub async fn follow_correlation(
        &self,
        id: &str,
        cursor: Option<&str>,
        personal: PersonalValues,
    ) -> Result<Found<Event>, Error> {
        let history = &self.handles.history();
        let mut after = cursor.map(read_cursor).transpose()?;
        let mut items = Vec::new();
        let mut searched = 0;
        'scan: for _ in 0..MAX_PAGES {
            let page = self.handles.log.scan(ScanSegment::WHOLE_TABLE, after.as_ref(), COMMITS_A_PAGE).await?;
            for item in page.items {
                let commit = Commit::from_item(item)?;
                if (commit.correlation_id() == id || hex::encode(commit.id) == id)
                    && commit.tenant == self.handles.aws.tenant
                {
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
        history.open(personal.reader(), &mut items).await?;
        Ok(Found { items, searched, next: after.map(|key| format!("{}/{}", key.name, key.version)) })
    }
}

fn read_cursor(cursor: &str) -> Result<CommitKey, Error> {
    let key = cursor.rsplit_once('/').and_then(|(stream, version)| {
        Some(CommitKey { name: stream.parse().ok()?, version: Version::new(version.parse().ok()?) })
    });
    key.ok_or_else(|| Error::Invalid(format!("the cursor {} is not the `next` of an earlier answer", quoted(cursor))))
}

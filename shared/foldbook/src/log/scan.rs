//! Going through the events table: commit by commit, or stream by stream. A tenant's Scan reads all of
//! it and is given only its own, so a page may be empty and may end in another tenant's stream.

use super::{
    item::{CommitKey, probe_in},
    name::TenantStream,
    table::{Log, NO_END},
};
use crate::{
    aws::{Item, KeyShape},
    failure::{Failure, Result},
};
use foldbook_core::StreamId;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

/// Commits read for one page of stream names. The rest of a longer stream is skipped unread.
const COMMITS_FOR_NAMES: usize = 200;

/// One of the parts into which DynamoDB divides a Scan.
#[derive(Clone, Copy)]
pub(crate) struct ScanSegment {
    pub number: u32,
    pub of: u32,
}

impl ScanSegment {
    pub const WHOLE_TABLE: Self = Self { number: 0, of: 1 };
}

pub(crate) struct ScanPage {
    /// Not read yet, so that one damaged commit need not fail the others.
    pub items: Vec<Item>,
    /// The commit to go on after; none at the end.
    pub next: Option<CommitKey>,
}

pub(crate) struct StreamPage {
    pub streams: Vec<TenantStream>,
    /// The stream to go on after; none at the end.
    pub next: Option<TenantStream>,
}

impl Log {
    /// One page of a consistent Scan. A stream's commits come together and in order.
    pub async fn scan(&self, segment: ScanSegment, after: Option<&CommitKey>, limit: usize) -> Result<ScanPage> {
        let mut request = (self.aws.dynamodb.scan().table_name(self.table()).consistent_read(true))
            .set_exclusive_start_key(after.map(CommitKey::item))
            .limit(limit as i32);
        if segment.of > 1 {
            request = request.segment(segment.number as i32).total_segments(segment.of as i32);
        }
        let mut request = self.aws.own_scan(request, KeyShape::Commit);
        let mut items = Vec::new();
        loop {
            let page = self.aws.call("Scan", || request.clone().send()).await?;
            items.extend(page.items.into_iter().flatten().filter(|item| probe_in(item).is_none()));
            match page.last_evaluated_key {
                // A page must end at a commit.
                Some(last) if probe_in(&last).is_some() => request = request.set_exclusive_start_key(Some(last)),
                last => return Ok(ScanPage { items, next: last.as_ref().map(CommitKey::of).transpose()? }),
            }
        }
    }

    /// The one walk over streams: every name once, in the table's order, starting after `after`.
    pub fn stream_pages(&self, after: Option<TenantStream>) -> BoxStream<'_, Result<StreamPage>> {
        enum Walk {
            After(Option<TenantStream>),
            Ended,
        }
        let read = move |walk| async move {
            let Walk::After(after) = walk else { return Ok(None) };
            let page = self.stream_page(after).await?;
            let walk = page.next.clone().map_or(Walk::Ended, |next| Walk::After(Some(next)));
            Ok(Some((page, walk)))
        };
        stream::try_unfold(Walk::After(after), read).boxed()
    }

    /// The same walk a name at a time, or `only` one name.
    pub fn streams(&self, only: Option<&StreamId>) -> BoxStream<'_, Result<TenantStream>> {
        match only {
            Some(stream) => stream::iter([Ok(self.name_of(stream))]).boxed(),
            None => self.stream_pages(None).map_ok(|page| stream::iter(page.streams).map(Ok)).try_flatten().boxed(),
        }
    }

    async fn stream_page(&self, after: Option<TenantStream>) -> Result<StreamPage> {
        let start = after.as_ref().map(|name| CommitKey::new(name.clone(), NO_END));
        let page = self.scan(ScanSegment::WHOLE_TABLE, start.as_ref(), COMMITS_FOR_NAMES).await?;
        let mut streams = page.items.iter().map(|item| Ok(CommitKey::of(item)?.name)).collect::<Result<Vec<_>>>()?;
        let next = page.next.map(|key| key.name);
        // A page may end in a stream of which it gave no item, and the next page skips that stream.
        streams.extend(next.clone().filter(|next| after.as_ref() != Some(next) && self.aws.sees(&next.tenant)));
        streams.dedup();
        if let Some(hidden) = streams.iter().find(|name| self.is_hidden(name)) {
            return Err(Failure::fault(format!("{hidden} was stored before its aggregate was declared COMMON")));
        }
        Ok(StreamPage { streams, next })
    }

    /// Whether its tenant now means the common stream by that name, so that nothing can reach it.
    pub fn is_hidden(&self, name: &TenantStream) -> bool {
        !name.tenant.is_default() && self.aws.tenancy.is_common(name.stream.aggregate())
    }

    /// This tenant's among the streams of a page.
    pub fn own(&self, streams: Vec<TenantStream>) -> impl Iterator<Item = StreamId> {
        streams.into_iter().filter(|name| name.tenant == self.aws.tenant).map(|name| name.stream)
    }

    /// About how many commits the table has. DynamoDB updates its count every six hours or so.
    pub async fn estimate_commits(&self) -> Result<u64> {
        let request = self.aws.dynamodb.describe_table().table_name(self.table());
        let table = self.aws.call("DescribeTable", || request.clone().send()).await?.table;
        Ok(table.and_then(|table| table.item_count?.try_into().ok()).unwrap_or_default())
    }
}

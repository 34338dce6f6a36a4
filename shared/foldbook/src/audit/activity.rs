//! The newest events of one tenant or of all, from the ends of their feeds. It makes no Scan.

use super::{events::EventFilter, masking::PersonalValues};
use crate::{
    aws::all_of,
    encoding::json_text,
    error::Error,
    failure::{Failure, Result},
    feed::{FeedBackwards, FeedReader, PositionRun},
    handles::Handles,
    store::Store,
    streams::Event,
};
use foldbook_core::Tenant;
use futures::FutureExt;
use serde::Serialize;
use std::cmp::Reverse;

/// An answer ends once it has this many events, has read that many, or has passed over that many runs.
const EVENTS_SHOWN: usize = 30;
const MAX_EVENTS_READ: u64 = 2000;
const MAX_RUNS_PASSED: usize = 50_000;
/// Each tenant's each partition costs a Query.
const MAX_FEEDS: usize = 200;

/// Newest first.
#[derive(Debug, Serialize)]
pub struct RecentEvents {
    pub items: Vec<Event>,
    /// How many events it has gone back over.
    pub searched: u64,
    pub next: Option<String>,
}

/// A tenant, a partition, and the position to go on from.
type FeedCursor = (Tenant, u32, u64);

struct TenantFeed {
    handles: Handles,
    partition: u32,
    runs: FeedBackwards,
}

/// The console's recent activity.
pub struct Activity {
    handles: Handles,
}

impl Activity {
    pub fn of(store: &Store) -> Self {
        Self { handles: store.handles().clone() }
    }

    pub async fn recent(
        &self,
        filter: &EventFilter,
        cursor: Option<&str>,
        personal: PersonalValues,
    ) -> Result<RecentEvents, Error> {
        filter.check(&self.handles.domain)?;
        let mut search = BackwardSearch { feeds: self.feeds(cursor).await?, filter, searched: 0, runs_passed: 0 };
        all_of(search.feeds.iter_mut().map(|feed| feed.runs.fill().boxed()).collect()).await?;
        let mut items = Vec::new();
        let mut events_read = 0;
        while items.len() < EVENTS_SHOWN
            && events_read < MAX_EVENTS_READ
            && let wave @ [_, ..] = search.next_wave().await?.as_slice()
        {
            events_read += wave.iter().map(|(_, run)| run.last + 1 - run.first).sum::<u64>();
            let reads =
                wave.iter().map(|(index, run)| events_in(&search.feeds[*index], *run, filter, personal).boxed());
            items.extend(all_of(reads.collect()).await?.into_iter().flatten());
        }
        items.sort_by_key(|event| Reverse((event.time, event.position)));
        Ok(RecentEvents { items, searched: search.searched, next: search.cursor()? })
    }

    async fn feeds(&self, cursor: Option<&str>) -> Result<Vec<TenantFeed>> {
        let mut places: Vec<FeedCursor> = match cursor {
            Some(cursor) => serde_json::from_str(cursor)
                .map_err(|_| Failure::invalid("the cursor is not the `next` of an earlier answer"))?,
            None => self.ends().await?,
        };
        places.retain(|(tenant, ..)| self.handles.aws.sees(tenant));
        if places.len() > MAX_FEEDS {
            return Err(Failure::too_large(format!("there are over {MAX_FEEDS} feeds to read: choose one tenant")));
        }
        let feed = |(tenant, partition, position): FeedCursor| {
            let handles = self.handles.of(&tenant);
            TenantFeed { runs: FeedBackwards::new(&handles, partition, position), handles, partition }
        };
        Ok(places.into_iter().map(feed).collect())
    }

    async fn ends(&self) -> Result<Vec<FeedCursor>> {
        let aws = &self.handles.aws;
        let partitions = aws.resources.feed_partitions;
        if partitions == 0 {
            return Err(Failure::not_found("recent activity comes from the feed, which is switched off"));
        }
        let mut tenants = if aws.lacks_a_tenant() { self.handles.leases.entries().await? } else { Default::default() };
        tenants.retain(|_, entry| entry.removal.is_none());
        tenants.entry(aws.tenant.clone()).or_default();
        let of_a_tenant = |tenant: Tenant| (0..partitions).map(move |partition| (tenant.clone(), partition, u64::MAX));
        Ok(tenants.into_keys().flat_map(of_a_tenant).collect())
    }
}

struct BackwardSearch<'a> {
    feeds: Vec<TenantFeed>,
    filter: &'a EventFilter,
    searched: u64,
    runs_passed: usize,
}

impl BackwardSearch<'_> {
    /// The newest runs that may hold a match, each with the index of its feed. Those that cannot are not read.
    async fn next_wave(&mut self) -> Result<Vec<(usize, PositionRun)>> {
        let EventFilter { since, until, .. } = *self.filter;
        let mut wave = Vec::new();
        let mut events = 0;
        while events < EVENTS_SHOWN as u64
            && self.runs_passed < MAX_RUNS_PASSED
            && let Some((index, run)) = self.newest()
        {
            let runs = &mut self.feeds[index].runs;
            if since.is_some_and(|since| run.relayed < since) {
                runs.end();
                continue;
            }
            runs.take();
            runs.fill().await?;
            self.runs_passed += 1;
            self.searched += run.last + 1 - run.first;
            let is_outside = since.is_some_and(|since| run.time < since)
                || until.is_some_and(|until| run.is_time_exact && run.time > until);
            if !is_outside {
                events += run.last + 1 - run.first;
                wave.push((index, run));
            }
        }
        Ok(wave)
    }

    fn newest(&self) -> Option<(usize, PositionRun)> {
        let all = self.feeds.iter().enumerate().filter_map(|(index, feed)| Some((index, feed.runs.newest()?)));
        all.max_by_key(|(_, run)| run.relayed)
    }

    fn cursor(&self) -> Result<Option<String>> {
        let unfinished = self.feeds.iter().filter(|feed| feed.runs.position() > 0);
        let places: Vec<FeedCursor> =
            unfinished.map(|feed| (feed.handles.aws.tenant.clone(), feed.partition, feed.runs.position())).collect();
        (!places.is_empty()).then(|| json_text(&places)).transpose()
    }
}

async fn events_in(
    feed: &TenantFeed,
    run: PositionRun,
    filter: &EventFilter,
    personal: PersonalValues,
) -> Result<Vec<Event>> {
    let reader = FeedReader::new(&feed.handles);
    let mut events = Vec::new();
    let mut after = run.first - 1;
    while after < run.last {
        let page = reader.sealed_page(feed.partition, after, (run.last - after) as usize).await?;
        after = if page.more { page.position } else { run.last };
        events.extend(page.items.into_iter().filter(|event| filter.admits(event)));
    }
    feed.handles.history().open(personal.reader(), &mut events).await?;
    Ok(events)
}

//! Reading the feed: from its pointers to their events.

use super::entries::{FeedEntry, FeedLog};
use crate::{
    aws::all_of,
    encoding::json_text,
    error::Error,
    failure::{Failure, Result},
    handles::Handles,
    log::{Commit, Log, Reader},
    streams::{Aggregates, Event, History, MAX_PAGE_BYTES},
    vault::OpenFor,
};
use foldbook_core::{Caller, StreamId, Timestamp, Version, erased::Guarded};
use futures::FutureExt;
use serde::Serialize;
use std::collections::{BTreeMap, VecDeque};

/// Streams that are read ahead side by side. Each read can bring a megabyte.
const READ_AHEAD: usize = 16;
const MAX_PAGE_EVENTS: usize = 1000;

/// Some events of the feed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FeedPage {
    /// The events, each with its position.
    pub items: Vec<Event>,
    /// The position to read after next time.
    pub position: u64,
    /// Whether more events were already waiting.
    #[serde(skip)]
    pub more: bool,
}

/// The pointers to the events of one page.
struct PageParts {
    parts: Vec<PagePart>,
    /// Whether the feed goes on after them.
    more: bool,
}

/// The part of a pointer that lies in the page, and the feed position at which that starts.
struct PagePart {
    position: u64,
    stream: StreamId,
    first: Version,
    last: Version,
    /// That of the whole pointer's last event.
    time: Timestamp,
}

/// Consecutive versions of one stream, which any number of the page's pointers share. It is read
/// once, so an archive object is fetched once however many pointers lead into it.
struct Stretch<'a> {
    stream: &'a StreamId,
    first: Version,
    last: Version,
    reader: Option<Reader<'a>>,
    unshown: VecDeque<Commit>,
    ended: bool,
}

impl<'a> Stretch<'a> {
    async fn read_on(&mut self, log: &'a Log) -> Result<()> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => {
                let reader = log.read_around(self.stream, self.first, self.last).await?;
                self.reader.insert(reader.starting_small(READ_AHEAD))
            }
        };
        self.unshown = reader.page().await?.into();
        self.ended = self.unshown.back().is_none_or(|commit| commit.last() >= self.last);
        Ok(())
    }

    fn needs_reading(&self) -> bool {
        self.unshown.is_empty() && !self.ended
    }
}

/// The stretches in the order of their first pointers, and for each part the index of its own.
fn stretches(parts: &[PagePart]) -> (Vec<Stretch<'_>>, Vec<usize>) {
    let mut all = Vec::<Stretch<'_>>::new();
    let mut indexes = Vec::new();
    let mut latest = BTreeMap::<&StreamId, usize>::new();
    for &PagePart { ref stream, first, last, .. } in parts {
        // After a restore, a stream's versions recur.
        let index = latest.get(stream).copied().filter(|index| all[*index].last.next() == first).unwrap_or_else(|| {
            all.push(Stretch { stream, first, last, reader: None, unshown: VecDeque::new(), ended: false });
            all.len() - 1
        });
        all[index].last = last;
        latest.insert(stream, index);
        indexes.push(index);
    }
    (all, indexes)
}

pub(crate) struct FeedReader {
    feed: FeedLog,
    history: History,
    log: Log,
    aggregates: Aggregates,
}

impl FeedReader {
    pub fn new(handles: &Handles) -> Self {
        Self {
            feed: FeedLog::new(handles),
            history: handles.history(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
        }
    }

    /// Up to `limit` events after a position, with personal values open.
    pub async fn page(&self, partition: u32, after: u64, limit: usize, caller: &Caller) -> Result<FeedPage> {
        self.aggregates.authorize(Guarded::Feed, caller, None)?;
        match self.feed.partitions() {
            0 => return Err(Failure::not_found("the feed is switched off")),
            count if partition >= count => return Err(Failure::invalid(format!("partition must be below {count}"))),
            _ => {}
        }
        let mut page = self.sealed_page(partition, after, limit).await?;
        self.history.open(OpenFor::Caller, &mut page.items).await?;
        Ok(page)
    }

    /// It leaves personal values sealed, and so needs no key.
    pub async fn sealed_page(&self, partition: u32, after: u64, limit: usize) -> Result<FeedPage> {
        let (after, holding) = self.past_any_cut(partition, after).await?;
        let PageParts { parts, more } =
            self.wanted(partition, after, holding, limit.clamp(1, MAX_PAGE_EVENTS) as u64).await?;
        let (mut stretches, indexes) = stretches(&parts);
        let mut page = FeedPage { items: Vec::new(), position: after, more };
        let mut bytes = 0;
        for (part, index) in parts.iter().zip(indexes) {
            for offset in 0..=part.last.get() - part.first.get() {
                if bytes > MAX_PAGE_BYTES {
                    return Ok(FeedPage { more: true, ..page });
                }
                page.position = part.position + offset;
                if stretches[index].needs_reading() {
                    self.read_ahead(&mut stretches, index).await?;
                }
                // An event that a restore under format 2 has lost is left out. If a later event has taken its
                // version, the pointer's time shows that, and that event has a position of its own.
                let unshown = &mut stretches[index].unshown;
                let version = Version::new(part.first.get() + offset);
                let Some(commit) = unshown.front() else { continue };
                if let Some(at) = commit.occurrence(version).filter(|at| at.time <= part.time) {
                    let event = Event { position: Some(page.position), ..self.history.shown(commit, at)? };
                    bytes += event.data.get().len() + event.actor.len();
                    page.items.push(event);
                }
                unshown.pop_front_if(|commit| commit.last() <= version);
            }
        }
        Ok(page)
    }

    /// A text that tells this partition from the same one of any copy of the store. A copy has the same commits, but in
    /// an order of its own. None while it is empty.
    pub async fn identity(&self, partition: u32) -> Result<Option<String>> {
        let first = self.feed.entries(partition, 0, u64::MAX, 1).await?.pop();
        first.map(|entry| json_text(&(entry.millis, entry.pointers))).transpose()
    }

    /// Whether a restore has taken back this position of the feed that has this many partitions.
    pub async fn has_cut(&self, partitions: u32, partition: u32, position: u64) -> Result<bool> {
        let holding = self.feed.clone().with(partitions).last_entry_up_to(partition, position).await?;
        Ok(holding.map_or(position < self.feed.floor(), |entry| entry.jump_to.is_some_and(|to| position <= to)))
    }

    /// Reads on in the stretch that is needed now, and beside it in others unless a page's worth is waiting.
    async fn read_ahead<'a>(&'a self, stretches: &mut [Stretch<'a>], needed: usize) -> Result<()> {
        let waiting: usize = stretches.iter().flat_map(|stretch| &stretch.unshown).map(Commit::size).sum();
        let at_once = if waiting > MAX_PAGE_BYTES { 1 } else { READ_AHEAD };
        let next = stretches[needed..].iter_mut().filter(|stretch| stretch.needs_reading()).take(at_once);
        all_of(next.map(|stretch| stretch.read_on(&self.log).boxed()).collect()).await.map(drop)
    }

    /// Where a reader goes on from, and the last entry that starts at its next position or before. One that stands
    /// at a cut jumps over it. One that has passed it has seen a lost history.
    async fn past_any_cut(&self, partition: u32, mut after: u64) -> Result<(u64, Option<FeedEntry>)> {
        loop {
            let holding = self.feed.last_entry_up_to(partition, after.saturating_add(1)).await?;
            match &holding {
                Some(FeedEntry { first, jump_to: Some(to), .. }) if after < *first => after = *to,
                Some(FeedEntry { first, jump_to: Some(to), .. }) if after < *to => {
                    return Err(Error::FeedCut(first - 1).into());
                }
                None if (1..self.feed.floor()).contains(&after) => return Err(Error::FeedCut(0).into()),
                _ => return Ok((after, holding)),
            }
        }
    }

    async fn wanted(&self, partition: u32, after: u64, holding: Option<FeedEntry>, limit: u64) -> Result<PageParts> {
        let from = after.saturating_add(1);
        let to = after.saturating_add(limit);
        let mut entries = Vec::from_iter(holding);
        let known_end = entries.first().map_or(0, FeedEntry::last);
        if after > known_end {
            let end = self.feed.end(partition).await?;
            if after > end {
                return Err(Failure::invalid(format!("the position {after} is past the feed's end, which is {end}")));
            }
        }
        // One position more shows whether the page ends the feed.
        if known_end <= to {
            entries.extend(self.feed.entries(partition, known_end + 1, to.saturating_add(1), usize::MAX).await?);
        }
        Ok(cut_to(entries, from, to))
    }
}

/// The parts of these entries from one position to another, both included.
fn cut_to(entries: Vec<FeedEntry>, from: u64, to: u64) -> PageParts {
    let mut position = entries.first().map_or(from, |entry| entry.first.min(from));
    let mut parts = Vec::new();
    for entry in entries {
        // A Query can pass a position just before it is written. The page then ends at that hole.
        if entry.first != position {
            break;
        }
        match entry.jump_to {
            Some(last) if last < from => position = last + 1,
            // The next page jumps.
            Some(_) => return PageParts { parts, more: true },
            None => {}
        }
        for pointer in entry.pointers {
            let events = pointer.events();
            let start = position.max(from);
            let end = (position + events - 1).min(to);
            if start <= end {
                let [first, last] = [start, end].map(|at| Version::new(pointer.first.get() + at - position));
                parts.push(PagePart { position: start, stream: pointer.stream, first, last, time: pointer.end.time() });
            }
            position += events;
        }
    }
    PageParts { parts, more: position - 1 > to }
}

#[cfg(test)]
mod tests {
    use super::super::entries::Pointer;
    use super::*;
    use crate::{log::Head, seeded};
    use proptest::{collection::vec, prelude::*};

    /// Entries for one stream, so that each event's version is its feed position.
    fn entries(sizes: &[Vec<u64>]) -> Vec<FeedEntry> {
        let mut end = 0;
        let mut pointer = |size: &u64| {
            end += size;
            let first = Version::new(end + 1 - size);
            let last = Version::new(end);
            Pointer {
                stream: "account-1".parse().unwrap(),
                first,
                end: Head { version: last, ..Head::default() }.into(),
            }
        };
        let entry =
            |pointers: Vec<Pointer>| FeedEntry { first: pointers[0].first.get(), pointers, ..FeedEntry::default() };
        sizes.iter().map(|sizes| entry(sizes.iter().map(&mut pointer).collect())).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_page_has_exactly_the_positions_asked_for(sizes in vec(vec(1..5u64, 1..4), 1..5), from in 1..30u64, limit in 1..9u64) {
            let to = from + limit - 1;
            let end = sizes.iter().flatten().sum::<u64>();
            let PageParts { parts, more } = cut_to(entries(&sizes), from, to);
            prop_assert!(parts.iter().all(|part| part.position == part.first.get()));
            let versions = parts.iter().flat_map(|part| part.first.get()..=part.last.get());
            prop_assert_eq!((Vec::from_iter(versions), more), (Vec::from_iter(from..=to.min(end)), end > to));
        }
    }

    #[test]
    fn a_page_ends_at_a_hole() {
        let mut entries = entries(&[vec![2], vec![1], vec![3]]);
        entries.remove(1);
        assert_eq!(Vec::from_iter(cut_to(entries, 1, 10).parts.iter().map(|part| part.last.get())), [2]);
    }
}

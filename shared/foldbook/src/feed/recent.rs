//! Going through a feed backwards, by its pointers alone.

use super::entries::{FeedEntry, FeedLog};
use crate::{failure::Result, handles::Handles};
use foldbook_core::Timestamp;
use std::collections::VecDeque;

const FIRST_PAGE: usize = 16;
const LARGEST_PAGE: usize = 512;
const MAX_RUN_EVENTS: u64 = 100;

/// Consecutive positions that hold events of one stream.
#[derive(Clone, Copy)]
pub(crate) struct PositionRun {
    pub first: u64,
    pub last: u64,
    /// No event of it is later.
    pub time: Timestamp,
    /// Whether `time` is that of all its events.
    pub is_time_exact: bool,
    /// When it came into the feed. No event at or before it is later.
    pub relayed: Timestamp,
}

/// One partition, from a position back to its start.
pub(crate) struct FeedBackwards {
    feed: FeedLog,
    partition: u32,
    /// The greatest position that has not been taken.
    next: u64,
    page: usize,
    /// Newest first.
    ready: VecDeque<PositionRun>,
}

impl FeedBackwards {
    pub fn new(handles: &Handles, partition: u32, from: u64) -> Self {
        Self { feed: FeedLog::new(handles), partition, next: from, page: FIRST_PAGE, ready: VecDeque::new() }
    }

    /// Where to go on from; zero at the start.
    pub fn position(&self) -> u64 {
        self.next
    }

    /// Reads on if it must, so that [`Self::newest`] gives none only at the start.
    pub async fn fill(&mut self) -> Result<()> {
        while self.ready.is_empty() && self.next > 0 {
            let entries = self.feed.entries_down_from(self.partition, self.next, self.page).await?;
            self.page = (self.page * 2).min(LARGEST_PAGE);
            self.ready = entries.iter().flat_map(|entry| runs_in(entry, self.next).into_iter().rev()).collect();
            let before_them = entries.last().map_or(0, |oldest| oldest.first - 1);
            self.next = self.ready.front().map_or(before_them, |run| run.last);
        }
        Ok(())
    }

    pub fn newest(&self) -> Option<PositionRun> {
        self.ready.front().copied()
    }

    pub fn take(&mut self) {
        self.next = self.ready.pop_front().map_or(0, |run| run.first - 1);
    }

    pub fn end(&mut self) {
        self.ready.clear();
        self.next = 0;
    }
}

/// Those up to a position, oldest first.
fn runs_in(entry: &FeedEntry, up_to: u64) -> Vec<PositionRun> {
    let times = entry.pointers.iter().map(|pointer| pointer.end.time());
    let relayed = times.chain([Timestamp::from_millis(entry.millis)]).max().unwrap_or_default();
    let mut runs = Vec::new();
    let mut start = entry.first;
    for pointer in &entry.pointers {
        let end = (start + pointer.events() - 1).min(up_to);
        runs.extend((start..=end).step_by(MAX_RUN_EVENTS as usize).map(|first| PositionRun {
            first,
            last: end.min(first + MAX_RUN_EVENTS - 1),
            time: pointer.end.time(),
            is_time_exact: pointer.events() == 1,
            relayed,
        }));
        start += pointer.events();
    }
    runs
}

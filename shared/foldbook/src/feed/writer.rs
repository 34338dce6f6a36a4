//! Appending to the feed, so that no event enters twice and none before its predecessor.
//!
//! An entry is one conditional put at the next free position. The log is the truth, and a stream's
//! position may trail it: docs/how-it-works.md has the rules. On a store of format 1 an entry goes in one
//! transaction with its streams' positions instead, as the first release needs, and so it does just after that.

use super::{
    entries::{Alone, Entry, FeedLog, Pointer},
    window::{Newest, Tail, Tails, Window},
};
use crate::{
    aws::{Aws, Limit, Revised, Written, all_of},
    failure::Result,
    progress::{Position, PositionRecords, Positions},
};
use foldbook_core::{StreamId, Timestamp};
use futures::FutureExt;
use std::{sync::Arc, time::Duration};

/// With the entry itself, this fills a transaction.
const STREAMS_IN_A_TRANSACTION: usize = 99;
/// Every relay races for a partition's end, so losing is common here: many tries, with short pauses.
const RACE_FOR_THE_END: Limit = Limit::of(60).with_doublings(0);
const MAX_UNSETTLED: usize = 8;
/// By then an entry's own writer has gone quiet or died, and others settle it.
const SETTLED_BY_OTHERS_AFTER: Duration = Duration::from_secs(60);
/// With more later entries than this, it is cheaper to start from the tail and read the positions again.
const MAX_LATER: usize = 16;

/// What has become of a stream's events up to some position.
#[derive(Clone, Copy)]
pub(crate) enum Entered {
    /// They are in the feed, and the stream's position has yet to be saved.
    Put,
    AndSaved,
    /// Another worker has put the stream's events up to here, and has not saved that.
    Overtaken(Position),
    /// The stream's position is no longer the one that was read.
    Moved,
}

/// A stream's events up to `to`, on their way into the feed.
pub(super) struct Run {
    pub stream: StreamId,
    pub to: Position,
    pub seen: Revised<Positions>,
    /// Which of its batch's windows had been opened before `seen` was read; none if that must be read again.
    pub read_under: Option<u32>,
    pub entered: Option<Entered>,
}

/// One partition, as one batch appends to it.
pub(super) struct Appending {
    partition: u32,
    pub tail: Arc<Tail>,
    pub window: Window,
    /// Counts the windows that the batch has opened.
    pub opening: u32,
    /// Whether the store's format allows entries without a transaction.
    format_allows: bool,
    /// No position of its streams was read before this.
    opened: Timestamp,
}

impl Appending {
    fn is_at_format_2(&self) -> bool {
        self.format_allows || self.window.ends_in_format_2()
    }

    fn is_switching(&self) -> bool {
        self.window.ends_in_format_1() || self.window.switch_shortly_before(self.opened).is_some()
    }

    pub fn needs_a_transaction(&self) -> bool {
        !self.is_at_format_2() || self.is_switching()
    }
}

pub(crate) struct FeedWriter {
    pub(super) aws: Arc<Aws>,
    pub(super) log: FeedLog,
    positions: PositionRecords,
    tails: Arc<Tails>,
}

impl FeedWriter {
    pub fn new(aws: &Arc<Aws>, log: &FeedLog, positions: &PositionRecords, tails: &Arc<Tails>) -> Self {
        Self { aws: aws.clone(), log: log.clone(), positions: positions.clone(), tails: tails.clone() }
    }

    /// The streams' positions must be read after this.
    pub(super) async fn open(&self, partition: u32, format_allows: bool) -> Result<Appending> {
        let tail = self.tails.of(&self.aws.tenant, partition);
        let window = match tail.recent_window(self.aws.now()) {
            Some(window) => window,
            None => self.read_window(partition).await?,
        };
        Ok(Appending { partition, tail, window, opening: 0, format_allows, opened: self.aws.now() })
    }

    pub(super) async fn read_window(&self, partition: u32) -> Result<Window> {
        let mut window = Window::default();
        let Some(tail) = self.log.last_entry_up_to(partition, u64::MAX).await? else { return Ok(window) };
        let listed = tail.alone.iter().flat_map(|alone| &alone.unsettled);
        let listed = all_of(listed.map(|first| self.log.entry_at(partition, *first).boxed()).collect()).await?;
        listed.into_iter().flatten().chain([tail]).for_each(|entry| window.add(entry));
        Ok(window)
    }

    /// Says in each run what has become of it.
    pub(super) async fn append(&self, to: &mut Appending, runs: &mut [Run]) -> Result<()> {
        let tail = to.tail.clone();
        let _turn = tail.turn.lock().await;
        let (mut tries, mut has_lost) = (self.aws.tries(RACE_FOR_THE_END), false);
        loop {
            if has_lost || tail.doubts(&to.window) {
                tail.note_look(self.read_later_entries(to).await?);
            }
            self.leave_out_the_overtaken(to, runs).await?;
            let mut pending: Vec<_> = runs.iter_mut().filter(|run| run.entered.is_none()).collect();
            if pending.is_empty() {
                return Ok(());
            }
            has_lost = !match to.needs_a_transaction() {
                true => {
                    self.transact(to, pending.chunks_mut(STREAMS_IN_A_TRANSACTION).next().unwrap_or_default()).await?
                }
                false => self.put(to, &mut pending).await?,
            };
            if has_lost {
                tries.again().await?;
            } else {
                tail.remember(&to.window, self.aws.now());
                if runs.iter().all(|run| run.entered.is_some()) {
                    return Ok(());
                }
            }
        }
    }

    /// Says whether there were any.
    async fn read_later_entries(&self, to: &mut Appending) -> Result<bool> {
        let later = self.log.entries(to.partition, to.window.end() + 1, u64::MAX, MAX_LATER).await?;
        let found = later.len();
        if found == MAX_LATER {
            to.window = self.read_window(to.partition).await?;
            to.opening += 1;
            return Ok(true);
        }
        for entry in later {
            // A Query can pass a position just before it is written. The put then finds that one taken.
            if entry.first == to.window.end() + 1 {
                to.window.add(entry);
            }
        }
        Ok(found > 0)
    }

    /// A stream is in the feed up to the higher of its position and its newest pointer in the window.
    async fn leave_out_the_overtaken(&self, to: &Appending, runs: &mut [Run]) -> Result<()> {
        let (newest, feed, mut reads) = (to.window.newest_pointers(), &self.log.consumer(), Vec::new());
        for run in runs.iter_mut().filter(|run| run.entered.is_none()) {
            let from = run.seen.record.of(feed);
            // A save of the other consumers may have read positions that another worker had moved on.
            if from.version >= run.to.version {
                run.entered = Some(if from == run.to { Entered::Put } else { Entered::Moved });
                continue;
            }
            let ahead = newest.get(&run.stream).filter(|newest| self.is_ahead(**newest, &run.seen.record)).copied();
            if ahead.is_none() && run.read_under == Some(to.opening) {
                continue;
            }
            let read_again = async move {
                run.seen = self.positions.get_revised(&run.stream).await?;
                run.read_under = Some(to.opening);
                run.entered = match run.seen.record.of(feed) {
                    stored if stored == run.to => Some(Entered::Put),
                    stored if stored != from => Some(Entered::Moved),
                    // A pointer of format 1 has no hash, and needs none: the position is written with it.
                    _ => ahead.and_then(|ahead| ahead.pointer.end).map(Entered::Overtaken),
                };
                Ok(())
            };
            reads.push(read_again.boxed());
        }
        all_of(reads).await.map(drop)
    }

    /// Whether a pointer goes past a stream's position. One from before a rewind is of a lost history, and never does.
    fn is_ahead(&self, Newest { entry, pointer }: Newest<'_>, positions: &Positions) -> bool {
        let feed = self.log.consumer();
        entry > positions.rewound_at.get(&feed).copied().unwrap_or(0) && pointer.last > positions.of(&feed).version
    }

    fn pointer(&self, Run { stream, to, seen, .. }: &Run) -> Pointer {
        let first = seen.record.of(&self.log.consumer()).version.next();
        Pointer { stream: stream.clone(), first, last: to.version, time: to.time(), end: Some(*to) }
    }

    async fn next_entry(&self, to: &Appending, runs: &[&mut Run]) -> Result<Entry> {
        let (first, pointers) = (to.window.end() + 1, runs.iter().map(|run| self.pointer(run)));
        if !to.is_at_format_2() {
            return Ok(Entry {
                first,
                pointers: pointers.map(|pointer| Pointer { end: None, ..pointer }).collect(),
                alone: None,
            });
        }
        let (pointers, now) = (pointers.collect(), self.aws.now());
        let switched = to.window.ends_in_format_1().then_some(now).or(to.window.switch_shortly_before(to.opened));
        let switched = switched.map(Timestamp::millis);
        let alone = Alone { unsettled: self.still_unsettled(to).await?, millis: now.millis(), switched };
        Ok(Entry { first, pointers, alone: Some(alone) })
    }

    /// False if another entry has taken the position.
    async fn put(&self, to: &mut Appending, runs: &mut [&mut Run]) -> Result<bool> {
        let entry = self.next_entry(to, runs).await?;
        let is_put = self.aws.write(vec![self.log.plan_append(to.partition, &entry)?]).await.held()?;
        if is_put {
            to.window.add(entry);
            runs.iter_mut().for_each(|run| run.entered = Some(Entered::Put));
        }
        Ok(is_put)
    }

    /// The list for the next entry. Those that are too many or too old for it are settled now.
    async fn still_unsettled(&self, to: &Appending) -> Result<Vec<u64>> {
        let mut unsettled = to.window.unsettled();
        unsettled.retain(|entry| !to.tail.is_settled(entry));
        let (surplus, mut listed) = (unsettled.len().saturating_sub(MAX_UNSETTLED), Vec::new());
        for (index, entry) in unsettled.into_iter().enumerate() {
            let written = Timestamp::from_millis(entry.alone.as_ref().map_or(0, |alone| alone.millis));
            if index >= surplus && self.aws.now().since(written) < SETTLED_BY_OTHERS_AFTER {
                listed.push(entry.first);
                continue;
            }
            let saves =
                entry.pointers.iter().map(|pointer| self.settle(Newest { entry: entry.first, pointer }).boxed());
            all_of(saves.collect()).await?;
            to.tail.note_settled(entry);
        }
        Ok(listed)
    }

    /// Makes a stream's position reflect a pointer.
    async fn settle(&self, at: Newest<'_>) -> Result<()> {
        let Some(end) = at.pointer.end else { return Ok(()) };
        let advance =
            |positions: &mut Positions| self.is_ahead(at, positions) && positions.advance(&self.log.consumer(), end);
        self.positions.update(&at.pointer.stream, advance).await.map(drop)
    }

    /// False if another entry has taken the position, or a stream's positions have changed.
    async fn transact(&self, to: &mut Appending, runs: &mut [&mut Run]) -> Result<bool> {
        let (mut writes, entry) = (Vec::new(), self.next_entry(to, runs).await?);
        for run in &*runs {
            let mut positions = run.seen.record.clone();
            positions.advance(&self.log.consumer(), run.to);
            writes.push(self.positions.plan_swap(&run.stream, &positions, run.seen.revision)?);
        }
        writes.push(self.log.plan_append(to.partition, &entry)?);
        match self.aws.write(writes).await {
            Written::Done => {
                to.window.add(entry);
                runs.iter_mut().for_each(|run| run.entered = Some(Entered::AndSaved));
                Ok(true)
            }
            Written::Failed { failure, .. } => Err(failure),
            Written::Rejected { unmet, .. } => {
                let changed =
                    runs.iter_mut().enumerate().filter(|(index, _)| unmet.iter().any(|unmet| unmet.index == *index));
                changed.for_each(|(_, run)| run.read_under = None);
                Ok(false)
            }
        }
    }

    /// Deletes a partition's entries after a position.
    pub(super) async fn cut(&self, partition: u32, end: u64) -> Result<()> {
        let tail = self.tails.of(&self.aws.tenant, partition);
        let _turn = tail.turn.lock().await;
        tail.forget();
        self.log.cut(partition, end).await
    }
}

//! Letting streams that are caught up side by side share entries. Whoever finds runs waiting appends
//! them, its own or not, so that no background task is needed.

use super::{
    entries::Pointer,
    writer::{Appending, Entered, FeedRun, FeedWriter},
};
use crate::{
    aws::{Revised, lock},
    failure::{Failure, Result},
    progress::{Position, Positions},
};
use foldbook_core::StreamId;
use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};

/// How long a run waits for the streams that started beside its own.
const LINGER: Duration = Duration::from_millis(25);

pub(crate) struct FeedBatch<'a> {
    writer: &'a FeedWriter,
    partitions: Mutex<BTreeMap<u32, Arc<Partition>>>,
}

/// What the batch's streams in one partition share.
#[derive(Default)]
struct Partition {
    appending: tokio::sync::Mutex<Option<Result<Appending>>>,
    waiting: Mutex<Vec<(FeedRun, oneshot::Sender<Result<Entered>>)>>,
    /// Streams that have started and have yet to bring a run.
    expected: AtomicUsize,
    all_have_come: Notify,
    /// How far each stream's stored position is known to be.
    confirmed: Mutex<BTreeMap<StreamId, Position>>,
}

/// One pass's place in the batch.
pub(crate) struct FeedPlace<'a> {
    writer: &'a FeedWriter,
    stream: &'a StreamId,
    partition: Arc<Partition>,
    is_expected: bool,
    /// Which window had been opened when it joined.
    opening: Option<u32>,
}

impl<'w> FeedBatch<'w> {
    pub fn new(writer: &'w FeedWriter) -> Self {
        Self { writer, partitions: Mutex::default() }
    }

    /// The stream's positions must be read after this. A pass that does not feed the feed makes no call here.
    pub async fn join<'a>(&'a self, stream: &'a StreamId, feeds: bool) -> FeedPlace<'a> {
        let writer = self.writer;
        let number = self.writer.log().partition_of(stream);
        let partition = lock(&self.partitions).entry(number).or_default().clone();
        partition.expected.fetch_add(usize::from(feeds), SeqCst);
        let mut place = FeedPlace { writer, stream, partition: partition.clone(), is_expected: feeds, opening: None };
        if feeds {
            let mut appending = partition.appending.lock().await;
            if appending.is_none() {
                *appending = Some(writer.open(number).await);
            }
            // A feed that cannot be read fails its own consumer later, and holds up no other.
            if let Some(Ok(appending)) = &*appending {
                place.opening = Some(appending.opening);
            }
        }
        place
    }
}

impl Drop for FeedBatch<'_> {
    fn drop(&mut self) {
        for partition in lock(&self.partitions).values() {
            if let Ok(Some(Ok(appending))) = partition.appending.try_lock().as_deref() {
                partition.note_the_settled(appending);
            }
        }
    }
}

impl Partition {
    fn note_the_settled(&self, appending: &Appending) {
        let confirmed = lock(&self.confirmed);
        let shows = |pointer: &Pointer| confirmed.get(&pointer.stream).is_some_and(|stored| pointer.shows_in(*stored));
        for entry in appending.window.unsettled() {
            if entry.pointers.iter().all(shows) {
                appending.tail.note_settled(entry);
            }
        }
    }

    async fn append_the_waiting(&self, writer: &FeedWriter) {
        let mut appending = self.appending.lock().await;
        let (mut runs, replies): (Vec<_>, Vec<_>) = std::mem::take(&mut *lock(&self.waiting)).into_iter().unzip();
        let failure = match &mut *appending {
            Some(Ok(appending)) if !runs.is_empty() => {
                self.note_the_settled(appending);
                writer.append(appending, &mut runs).await.err()
            }
            other => other.as_ref().and_then(|opened| opened.as_ref().err().cloned()),
        };
        for (run, reply) in runs.into_iter().zip(replies) {
            // Whoever waited may have run out of time.
            let _ = reply.send(run.entered.ok_or_else(|| failure.clone().unwrap_or_else(Failure::contention)));
        }
    }
}

impl FeedPlace<'_> {
    /// From now on the others do not wait for this stream.
    pub fn arrive(&mut self) {
        if std::mem::take(&mut self.is_expected) && self.partition.expected.fetch_sub(1, SeqCst) == 1 {
            self.partition.all_have_come.notify_waiters();
        }
    }

    /// Puts the stream's events from its position in `seen` up to `to` into the feed.
    pub async fn enter(&self, to: Position, seen: Revised<Positions>) -> Result<Entered> {
        let (reply, answer) = oneshot::channel();
        let partition = &self.partition;
        let run = FeedRun { stream: self.stream.clone(), to, seen, read_under: self.opening, entered: None };
        lock(&partition.waiting).push((run, reply));
        let all_have_come = partition.all_have_come.notified();
        if partition.expected.load(SeqCst) > 0 {
            let _ = timeout(LINGER, all_have_come).await;
        }
        if lock(&partition.waiting).iter().any(|(run, _)| run.stream == *self.stream) {
            partition.append_the_waiting(self.writer).await;
        }
        // No answer means that whoever took the run was out of time.
        answer.await.unwrap_or_else(|_| Err(Failure::out_of_time()))
    }

    /// Notes what has been read or written as the stream's positions.
    pub fn confirm(&self, stored: &Positions) {
        lock(&self.partition.confirmed).insert(self.stream.clone(), stored.of(&self.writer.log().consumer()));
    }
}

impl Drop for FeedPlace<'_> {
    fn drop(&mut self) {
        self.arrive();
    }
}

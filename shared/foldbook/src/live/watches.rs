//! A worker's part: keeping watches, and ending each with its notice.

use super::{marks::Marks, sockets::Sockets};
use crate::{
    aws::{Aws, Export, Key, Raw, Record, RecordKind, Records, Revision, Span, Table, all_of, side_by_side},
    encoding::{derived_id, json_text},
    failure::Result,
    handles::Handles,
    log::Log,
    views::ViewReader,
    work::{Extent, Watch, WatchTarget, WorkMessage, WorkQueue},
};
use futures::FutureExt;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// The rest of a channel goes to another worker.
const WATCHES_A_MESSAGE: usize = 500;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// A message can come a second early, and clocks differ.
const PAST_THE_END: Duration = Duration::from_secs(3);
/// It sorts after every watch's id.
const LAST_ID: &str = "~";

impl Record for Watch {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "watch", export: Export::Never };
}

/// A further read of the same path by the same socket takes the place of the earlier one.
fn key_of(watch: &Watch) -> Result<Key<Watch>> {
    let of = json_text(&watch.observed.of)?;
    let id = derived_id(&[watch.socket.as_bytes(), watch.path.as_bytes(), of.as_bytes(), &[watch.is_main.into()]]);
    Ok(Key::new(watch.observed.of.channel(), id))
}

struct StoredWatch {
    watch: Watch,
    revision: Revision,
}

impl StoredWatch {
    fn of(raw: &Raw) -> Result<Self> {
        Ok(Self { watch: raw.read()?, revision: raw.revision() })
    }
}

pub(crate) struct Watches {
    aws: Arc<Aws>,
    records: Records,
    log: Log,
    views: ViewReader,
    marks: Marks,
    sockets: Sockets,
    queue: WorkQueue,
}

impl Watches {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            records: handles.records.clone(),
            log: handles.log.clone(),
            views: ViewReader::new(handles),
            marks: Marks::new(handles),
            sockets: Sockets::new(handles),
            queue: WorkQueue::new(&handles.aws),
        }
    }

    /// Keeps the watches of one read. One whose stream or row has changed since that read ends at once.
    pub async fn start(&self, watches: Vec<Watch>) -> Result<()> {
        let started = self.try_starting(&watches).await;
        if started.is_err() {
            self.start_later(watches).await;
        }
        started
    }

    async fn try_starting(&self, watches: &[Watch]) -> Result<()> {
        let stored = all_of(watches.iter().map(|watch| self.store(watch).boxed()).collect()).await?;
        let channels = BTreeSet::from_iter(watches.iter().map(|watch| watch.observed.of.channel()));
        let end = watches.iter().map(|watch| watch.until).max().unwrap_or_default();
        let at_the_end = self.look_at(channels.into_iter().collect(), String::new());
        self.queue.try_sending(&at_the_end, end.since(self.aws.now()) + PAST_THE_END).await?;
        self.end_those_due(stored).await
    }

    /// The watch is stored before its mark, so that a worker which the mark brings finds it.
    async fn store(&self, watch: &Watch) -> Result<StoredWatch> {
        let raw = self.records.raw(&key_of(watch)?, watch)?;
        self.records.put_raw(Table::State, &raw).await?;
        for delay in self.marks.keep(&watch.observed.of, watch.until).await?.further_looks() {
            self.queue.send(&self.look_at(vec![watch.observed.of.channel()], String::new()), *delay).await;
        }
        StoredWatch::of(&raw)
    }

    async fn start_later(&self, mut watches: Vec<Watch>) {
        watches.retain(|watch| self.aws.now() < watch.until);
        if !watches.is_empty() {
            self.queue.send(&WorkMessage::Watch { tenant: self.aws.tenant.clone(), watches }, TRY_AGAIN_AFTER).await;
        }
    }

    fn look_at(&self, channels: Vec<String>, from: String) -> WorkMessage {
        WorkMessage::Notify { tenant: self.aws.tenant.clone(), channels, from }
    }

    /// Ends those watches of these channels whose stream or row has changed, or whose time is up.
    pub async fn notify(&self, channels: &[String], from: &str) -> Result<()> {
        all_of(channels.iter().map(|channel| self.notify_channel(channel, from).boxed()).collect()).await.map(drop)
    }

    async fn notify_channel(&self, channel: &str, from: &str) -> Result<()> {
        let span = if from.is_empty() { Span::All } else { Span::UpTo(LAST_ID) };
        let mut page = self.records.list(&Key::<Watch>::new(channel, from), span, WATCHES_A_MESSAGE + 1).await?;
        if let Some(next) = page.split_off(page.len().min(WATCHES_A_MESSAGE)).pop() {
            self.queue.send(&self.look_at(vec![channel.into()], next.sk), Duration::ZERO).await;
        }
        self.end_those_due(page.iter().map(StoredWatch::of).collect::<Result<_>>()?).await
    }

    async fn end_those_due(&self, stored: Vec<StoredWatch>) -> Result<()> {
        let watched = BTreeSet::from_iter(stored.iter().map(|own| &own.watch.observed.of));
        let reads = watched.into_iter().map(|of| async move { (of, self.seen_now(of).await) }.boxed());
        let now: BTreeMap<_, _> = side_by_side(reads.collect()).await.into_iter().collect();
        let endings = stored.iter().map(|own| self.end_if_due(own, &now[&own.watch.observed.of]).boxed());
        all_of(endings.collect()).await.map(drop)
    }

    async fn seen_now(&self, watched: &WatchTarget) -> Result<Option<Extent>> {
        match watched {
            WatchTarget::Stream(stream) => {
                let head = self.log.head_commit(stream).await?;
                Ok(head.map(|head| Extent { version: head.last().get(), parts: 0 }))
            }
            WatchTarget::OwnRow { view, key, .. } | WatchTarget::JointRow { view, key } => {
                self.views.seen_now(view, key).await
            }
        }
    }

    async fn end_if_due(&self, stored: &StoredWatch, now: &Result<Option<Extent>>) -> Result<()> {
        let Watch { observed, until, version, is_main, .. } = &stored.watch;
        let is_over = self.aws.now() >= *until;
        match now {
            Ok(Some(now)) if *now > observed.seen => {
                self.end(stored, *now, if *is_main { now.version } else { *version }).await
            }
            _ if is_over && *is_main => self.end(stored, observed.seen, *version).await,
            _ if is_over => self.records.delete_unchanged(&key_of(&stored.watch)?, stored.revision).await,
            Ok(_) => Ok(()),
            Err(failure) => Err(failure.clone()),
        }
    }

    /// Several workers may find a watch due at once. The one that moves it on to `now` sends the notice, and if that
    /// one dies, the watch is still there when its time is up.
    async fn end(&self, StoredWatch { watch, revision }: &StoredWatch, now: Extent, version: u64) -> Result<()> {
        let key = &key_of(watch)?;
        let mut claimed = watch.clone();
        claimed.observed.seen = now;
        claimed.until = watch.until.max(self.aws.now() + TRY_AGAIN_AFTER);
        let Some(revision) = self.records.swap(key, &claimed, *revision).await? else { return Ok(()) };
        if let Err(error) = self.sockets.notify(&watch.socket, &watch.path, version).await {
            tracing::warn!(tenant = %self.aws.tenant, %error, "a live notice is late");
            // It goes back on the queue, so however many changes follow, it is tried only once in a while.
            self.start_later(vec![watch.clone()]).await;
        }
        // The page may have read again already, and so have put a new watch in this one's place.
        self.records.delete_unchanged(key, revision).await
    }
}

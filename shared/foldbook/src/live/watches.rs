//! A worker's part: keeping watches, and ending each with its notice.

use super::{
    marks::{Marks, PAST_THE_END},
    sockets::Sockets,
};
use crate::{
    aws::{Aws, Export, Key, Raw, Record, RecordKind, Records, Revised, Revision, Span, Table, all_of, side_by_side},
    encoding::{derived_id, json_text},
    failure::Result,
    handles::Handles,
    log::Log,
    views::ViewReader,
    work::{Extent, LiveWork, Watch, WatchId, WatchTarget, WorkMessage, WorkQueue},
};
use futures::FutureExt;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// The rest of a channel goes to another worker.
const WATCHES_A_MESSAGE: usize = 500;
/// It sorts after every watch's id.
const LAST_ID: &str = "~";

impl Record for Watch {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "watch", export: Export::Never };
}

/// A further read of the same path by the same socket takes the place of the earlier one.
fn id_of(watch: &Watch) -> Result<WatchId> {
    let of = json_text(&watch.observed.of)?;
    let name = derived_id(&[watch.socket.as_bytes(), watch.path.as_bytes(), of.as_bytes(), &[watch.is_main.into()]]);
    Ok(WatchId { channel: watch.observed.of.channel(), name })
}

fn key(WatchId { channel, name }: &WatchId) -> Key<Watch> {
    Key::new(channel, name)
}

struct StoredWatch {
    id: WatchId,
    watch: Watch,
    revision: Revision,
}

impl StoredWatch {
    fn of(raw: &Raw) -> Result<Self> {
        let watch = raw.read()?;
        Ok(Self { id: id_of(&watch)?, watch, revision: raw.revision() })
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

    /// Each kind of work finds some watches. Of those, it ends each whose stream or row has changed, or whose time is up.
    pub async fn handle(&self, work: LiveWork, tries: u32) -> Result<()> {
        let is_at_a_change = matches!(work, LiveWork::Changed { .. });
        let found = match work {
            LiveWork::Start(watches) => self.start(&watches).await?,
            LiveWork::Changed { channels, from } => {
                let pages = channels.iter().map(|channel| self.page_of(channel, &from).boxed());
                all_of(pages.collect()).await?.into_iter().flatten().collect()
            }
            LiveWork::Look(ids) => {
                all_of(ids.into_iter().map(|id| self.get(id).boxed()).collect()).await?.into_iter().flatten().collect()
            }
            LiveWork::Unmark(stream) => return self.marks.unmark(&stream).await,
        };
        let failed = self.end_those_due(&found, is_at_a_change).await;
        for ids in failed.chunks(WATCHES_A_MESSAGE) {
            self.queue.retry_live(self.aws.tenant.clone(), LiveWork::Look(ids.to_vec()), tries + 1).await;
        }
        Ok(())
    }

    async fn start(&self, watches: &[Watch]) -> Result<Vec<StoredWatch>> {
        let stored = all_of(watches.iter().map(|watch| self.store(watch).boxed()).collect()).await?;
        let end = watches.iter().map(|watch| watch.until).max().unwrap_or_default();
        let at_the_end = self.message(LiveWork::Look(stored.iter().map(|own| own.id.clone()).collect()));
        self.queue.try_sending(&at_the_end, end.since(self.aws.now()) + PAST_THE_END).await?;
        Ok(stored)
    }

    /// The watch is stored before its mark, so that a worker which the mark brings finds it.
    async fn store(&self, watch: &Watch) -> Result<StoredWatch> {
        let id = id_of(watch)?;
        let raw = self.records.raw(&key(&id), watch)?;
        self.records.put_raw(Table::State, &raw).await?;
        for delay in self.marks.keep(&watch.observed.of, watch.until).await?.further_looks() {
            self.queue.send(&self.message(LiveWork::Look(vec![id.clone()])), *delay).await;
        }
        Ok(StoredWatch { id, watch: watch.clone(), revision: raw.revision() })
    }

    fn message(&self, work: LiveWork) -> WorkMessage {
        WorkMessage::live(&self.aws.tenant, work)
    }

    async fn get(&self, id: WatchId) -> Result<Option<StoredWatch>> {
        let Revised { record, revision } = self.records.get_revised(&key(&id)).await?;
        Ok(record.map(|watch| StoredWatch { id, watch, revision }))
    }

    async fn page_of(&self, channel: &str, from: &str) -> Result<Vec<StoredWatch>> {
        let span = if from.is_empty() { Span::All } else { Span::UpTo(LAST_ID) };
        let mut page = self.records.list(&Key::<Watch>::new(channel, from), span, WATCHES_A_MESSAGE + 1).await?;
        if let Some(next) = page.split_off(page.len().min(WATCHES_A_MESSAGE)).pop() {
            let rest = LiveWork::Changed { channels: vec![channel.into()], from: next.sk };
            self.queue.send(&self.message(rest), Duration::ZERO).await;
        }
        page.iter().map(StoredWatch::of).collect()
    }

    /// Gives those that must be looked at again.
    async fn end_those_due(&self, stored: &[StoredWatch], is_at_a_change: bool) -> Vec<WatchId> {
        let watched = BTreeSet::from_iter(stored.iter().map(|own| &own.watch.observed.of));
        let reads = watched.into_iter().map(|of| async move { (of, self.seen_now(of).await) }.boxed());
        let now: &BTreeMap<_, _> = &side_by_side(reads.collect()).await.into_iter().collect();
        let endings = stored.iter().map(|own| async move {
            let error = self.end_if_due(own, &now[&own.watch.observed.of], is_at_a_change).await.err()?;
            tracing::warn!(tenant = %self.aws.tenant, %error, "a live notice is late");
            Some(own.id.clone())
        });
        side_by_side(endings.map(FutureExt::boxed).collect()).await.into_iter().flatten().collect()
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

    async fn end_if_due(&self, stored: &StoredWatch, now: &Result<Option<Extent>>, is_at_a_change: bool) -> Result<()> {
        let Watch { observed, until, version, is_main, is_ending, .. } = &stored.watch;
        let is_over = self.aws.now() >= *until;
        match now {
            // Its notice is on its way or has a retry of its own, so further changes add no tries.
            _ if *is_ending && is_at_a_change => Ok(()),
            Ok(Some(now)) if *now > observed.seen && *is_main => self.end(stored, now.version).await,
            Ok(Some(now)) if *now > observed.seen => self.end(stored, *version).await,
            Err(_) if is_at_a_change => self.end(stored, *version).await,
            _ if *is_ending || (is_over && *is_main) => self.end(stored, *version).await,
            _ if is_over => self.records.delete_unchanged(&key(&stored.id), stored.revision).await,
            Ok(_) => Ok(()),
            Err(failure) => Err(failure.clone()),
        }
    }

    /// Several workers may find a watch due at once. The one that marks it as ending sends the notice, and if that
    /// one dies, the watch is still there when its time is up.
    async fn end(&self, StoredWatch { id, watch, revision }: &StoredWatch, version: u64) -> Result<()> {
        let ending = Watch { is_ending: true, ..watch.clone() };
        let Some(revision) = self.records.swap(&key(id), &ending, *revision).await? else { return Ok(()) };
        self.sockets.notify(&watch.socket, &watch.path, version).await?;
        // The page may have read again already, and so have put a new watch in this one's place.
        self.records.delete_unchanged(&key(id), revision).await
    }
}

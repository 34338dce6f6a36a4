//! Snapshots, and the copies of the idempotency keys that they hide.

use super::{
    aggregates::Aggregates,
    fold::{Fold, Past},
};
use crate::{
    aws::{Export, Key, Queue, Raw, Record, RecordKind, Records, Span, Table, Waiting},
    encoding::{derived_id, sortable},
    failure::Result,
    log::{Commit, Head, Log, NO_END, Pace, TenantStream},
};
use foldbook_core::{StreamId, Timestamp, Version};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 350 * 1024;
/// A state is kept permanently after each so many events, so that no point in the past is far from one.
const MILESTONE_EVERY: u64 = 1000;
const MAX_LOST_MILESTONES: usize = 64;
/// Its commits' keys are copied well within the second that the relay gives a snapshot, so every try gets further.
const FIRST_PAGE: usize = 200;
/// A stream of this many events takes seconds to fold, so it gets a new snapshot after a deploy, before any command.
const LONG_FROM: u64 = 10_000;
const LONG_STREAMS: Queue = Queue("long-stream");
const MILESTONES_A_PAGE: usize = 100;

#[derive(Serialize, Deserialize)]
struct Snapshot {
    shape: String,
    head: Head,
    head_commit: Version,
    exists: bool,
    state: String,
    /// Over the fields above, since a wrong digit would still parse.
    checksum: String,
    /// A later commit up to which the keys are copied already, by a snapshot of another shape.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keys_copied: Option<Anchor>,
    /// Whether it is the newest snapshot of a long stream.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_long: bool,
}

/// A commit, which a restored table may no longer have.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Anchor {
    head: Head,
    head_commit: Version,
}

impl Record for Snapshot {
    const GOES_WITH_ITS_STREAM: bool = true;
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "snapshot", export: Export::Never };

    /// It waits for nothing, and is in the queue only to be listed.
    fn waiting(&self) -> Option<Waiting> {
        self.is_long.then(|| Waiting { queue: LONG_STREAMS, until: Timestamp::default() })
    }
}

impl Snapshot {
    fn anchor(&self) -> Anchor {
        Anchor { head: self.head, head_commit: self.head_commit }
    }

    fn checksum(&self, stream: &StreamId) -> String {
        let place = format!("{stream} {} {}", self.shape, self.exists);
        derived_id(&[place.as_bytes(), &self.head.hash, self.state.as_bytes()])
    }
}

/// Where a key was used: the version of its commit. The record's sort key is the key itself.
#[derive(Serialize, Deserialize)]
struct KeyCopy(Version);

impl Record for KeyCopy {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "key", export: Export::Never };
}

/// A stream's places for a stored state.
#[derive(Clone, Copy)]
pub(crate) enum SnapshotKind {
    /// The snapshot that loads start from.
    Newest,
    /// Where a consumer that is far behind goes on from. Its keys are not copied, so no load may use it.
    Bookmark,
    /// Where a look at the past starts from. Time never goes back in a stream, so these sort by version too.
    Milestone(Timestamp, Version),
}

impl SnapshotKind {
    fn key(self, stream: &StreamId, shape: &str) -> Key<Snapshot> {
        match self {
            Self::Newest => Key::new(stream, "snapshot"),
            Self::Bookmark => Key::new(stream, "bookmark"),
            Self::Milestone(time, version) => {
                Key::new(stream, format!("at#{shape}#{}#{}", sortable(time.millis()), sortable(version.get())))
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Snapshots {
    records: Records,
    log: Log,
    aggregates: Aggregates,
}

impl Snapshots {
    pub fn new(records: &Records, log: &Log, aggregates: &Aggregates) -> Self {
        Self { records: records.clone(), log: log.clone(), aggregates: aggregates.clone() }
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn aggregates(&self) -> &Aggregates {
        &self.aggregates
    }

    fn shape(&self, stream: &StreamId) -> Result<String> {
        Ok(self.aggregates.shape(self.aggregates.of(stream)?))
    }

    /// Up to `limit` streams that are too long to be folded during a request.
    pub async fn long_streams(&self, limit: usize) -> Result<Vec<TenantStream>> {
        let keys = self.records.waiting::<Snapshot>(LONG_STREAMS, limit).await?;
        keys.iter().map(|key| Ok(TenantStream { stream: key.owner().parse()?, tenant: key.tenant() })).collect()
    }

    /// The snapshot that a load starts from, if it is sound. `known` may spare a read.
    pub async fn newest(&self, stream: &StreamId, known: &[Commit]) -> Result<Option<Fold>> {
        self.load(SnapshotKind::Newest, stream, Past::Version(NO_END), known).await
    }

    /// The state in a slot, if it is sound and no later than `past`.
    pub async fn up_to(&self, slot: SnapshotKind, stream: &StreamId, past: Past) -> Result<Option<Fold>> {
        self.load(slot, stream, past, &[]).await
    }

    /// The fold from which to go on to `past`: a stored one that is no later, or else the empty one.
    pub async fn start_for(&self, stream: &StreamId, past: Past) -> Result<Fold> {
        let stored = match self.up_to(SnapshotKind::Newest, stream, past).await? {
            None => self.milestone(stream, past).await?,
            newest => newest,
        };
        Ok(stored.unwrap_or(Fold::empty(self.aggregates.of(stream)?)))
    }

    /// The last milestone that is no later than `past`, if it is sound.
    async fn milestone(&self, stream: &StreamId, past: Past) -> Result<Option<Fold>> {
        let slot = match past {
            Past::Time(time) => SnapshotKind::Milestone(time, NO_END),
            Past::Version(version) if version.get() < MILESTONE_EVERY => return Ok(None),
            Past::Version(version) => match self.log.commit_holding(stream, version).await? {
                Some(commit) => SnapshotKind::Milestone(commit.time, version),
                None => return Ok(None),
            },
        };
        let shape = self.shape(stream)?;
        // After a restore the nearest may be of a lost history, and hide sound ones.
        for limit in [1, MAX_LOST_MILESTONES] {
            let stored = self.records.list(&slot.key(stream, &shape), Span::Down, limit).await?;
            let own = Vec::from_iter(stored.iter().flat_map(Raw::read::<Snapshot>).filter(|one| one.shape == shape));
            if own.is_empty() {
                break;
            }
            for snapshot in own {
                if let Some(fold) = self.fold_from(&snapshot, stream, past, &[]).await? {
                    return Ok(Some(fold));
                }
            }
        }
        Ok(None)
    }

    async fn load(&self, slot: SnapshotKind, stream: &StreamId, past: Past, known: &[Commit]) -> Result<Option<Fold>> {
        let Some(snapshot) = self.stored(slot, stream).await? else { return Ok(None) };
        self.fold_from(&snapshot, stream, past, known).await
    }

    async fn stored(&self, slot: SnapshotKind, stream: &StreamId) -> Result<Option<Snapshot>> {
        match self.records.get(&slot.key(stream, &self.shape(stream)?)).await {
            Err(failure) if failure.is_fault() => Ok(None),
            read => read,
        }
    }

    /// A restored table can be behind its snapshots, or have another history since.
    async fn is_in_the_log(&self, anchor: Anchor, stream: &StreamId, known: &[Commit]) -> Result<bool> {
        let head = match known.iter().find(|commit| commit.version == anchor.head_commit) {
            Some(commit) => Some(commit.head()),
            None => self.log.commit_holding(stream, anchor.head_commit).await?.map(|commit| commit.head()),
        };
        Ok(head == Some(anchor.head))
    }

    /// None unless the snapshot is sound, and of the table's history.
    async fn fold_from(
        &self,
        snapshot: &Snapshot,
        stream: &StreamId,
        past: Past,
        known: &[Commit],
    ) -> Result<Option<Fold>> {
        let aggregate = self.aggregates.of(stream)?;
        let Snapshot { head, head_commit, exists, .. } = *snapshot;
        let usable = snapshot.shape == self.aggregates.shape(aggregate)
            && snapshot.checksum == snapshot.checksum(stream)
            && past.includes(head.version, head.time);
        let Some(state) = usable.then(|| aggregate.restore(&snapshot.state).ok()).flatten() else { return Ok(None) };
        let state_bytes = snapshot.state.len();
        let fold =
            Fold { state, head, head_commit, exists, floor: head.version, state_bytes, ..Fold::empty(aggregate) };
        Ok(self.is_in_the_log(snapshot.anchor(), stream, known).await?.then_some(fold))
    }

    /// Snapshots the stream as it is now, unless the state cannot be stored, and gives the head. A long
    /// way is covered in several snapshots, so that running out of time loses little.
    pub async fn take(&self, stream: &StreamId, pace: &Pace) -> Result<Head> {
        let (mut fold, copied) = self.start_of_the_next(stream).await?;
        let mut pages =
            self.log.read(stream, fold.head.version.next(), NO_END).starting_small(FIRST_PAGE).at(pace).pages();
        while let Some(commits) = pages.try_next().await? {
            commits.iter().try_for_each(|commit| fold.apply(commit))?;
            self.write_snapshot(stream, &mut fold, copied).await?;
        }
        if fold.head.version.get() >= MILESTONE_EVERY
            && self.stored_form(SnapshotKind::Newest, stream, &fold, None)?.is_some()
        {
            self.add_milestones(stream, fold.head, pace).await?;
        }
        Ok(fold.head)
    }

    /// Takes a stream's snapshot again if it ends at `horizon` or later. A restore may have lost its commit, or some of
    /// the keys that it hides.
    pub async fn take_again_if_since(&self, stream: &StreamId, horizon: Timestamp) -> Result<()> {
        let stored = self.stored(SnapshotKind::Newest, stream).await?;
        if stored.is_some_and(|stored| stored.keys_copied.unwrap_or(stored.anchor()).head.time >= horizon) {
            self.records.delete(&SnapshotKind::Newest.key(stream, "")).await?;
            self.take(stream, &Pace::unlimited()).await?;
        }
        Ok(())
    }

    /// The state to go on from, and how far the keys have been copied if that is further. Without this, each deploy
    /// would write all of a stream's keys again.
    async fn start_of_the_next(&self, stream: &StreamId) -> Result<(Fold, Option<Anchor>)> {
        let empty = Fold::empty(self.aggregates.of(stream)?);
        let stored = self.stored(SnapshotKind::Newest, stream).await?;
        let Some(last) = stored.filter(|last| last.checksum == last.checksum(stream)) else { return Ok((empty, None)) };
        let fold = self.fold_from(&last, stream, Past::Version(NO_END), &[]).await?.unwrap_or(empty);
        let copied = last.keys_copied.unwrap_or(last.anchor());
        let is_further = copied.head.version > fold.head.version && self.is_in_the_log(copied, stream, &[]).await?;
        Ok((fold, is_further.then_some(copied)))
    }

    /// Deletes the milestones that other builds have left.
    async fn drop_other_milestones(&self, stream: &StreamId) -> Result<()> {
        let shape = self.shape(stream)?;
        for (first, last) in [("at#".to_owned(), format!("at#{shape}")), (format!("at#{shape}$"), "at$".into())] {
            let first = Key::<Snapshot>::new(stream, first);
            while let page = self.records.list(&first, Span::UpTo(&last), MILESTONES_A_PAGE).await?
                && !page.is_empty()
            {
                for milestone in page {
                    self.records.delete(&milestone.key::<Snapshot>()).await?;
                }
            }
        }
        Ok(())
    }

    /// Adds those that are missing up to `head`: usually none or one, and all of them after a change of shape.
    async fn add_milestones(&self, stream: &StreamId, head: Head, pace: &Pace) -> Result<()> {
        let period = |fold: &Fold| fold.head.version.get() / MILESTONE_EVERY;
        let last = self.milestone(stream, Past::Time(head.time)).await?;
        if last.is_none() {
            self.drop_other_milestones(stream).await?;
        }
        let mut fold = last.unwrap_or(Fold::empty(self.aggregates.of(stream)?));
        let until = Version::new(head.version.get() / MILESTONE_EVERY * MILESTONE_EVERY);
        let mut commits = self.log.read(stream, fold.head.version.next(), until).at(pace).commits();
        while let Some(commit) = commits.try_next().await? {
            let before = period(&fold);
            fold.apply(&commit)?;
            fold.drop_keys();
            if period(&fold) > before {
                self.write(SnapshotKind::Milestone(fold.head.time, fold.head.version), stream, &fold).await?;
            }
        }
        Ok(())
    }

    async fn write_snapshot(&self, stream: &StreamId, fold: &mut Fold, copied: Option<Anchor>) -> Result<()> {
        let ahead = copied.filter(|copied| copied.head.version > fold.head.version);
        let Some(snapshot) = self.stored_form(SnapshotKind::Newest, stream, fold, ahead)? else { return Ok(()) };
        // The keys go first: a load that starts from the snapshot no longer sees them in commits.
        let new = fold.keys.iter().filter(|(_, version)| copied.is_none_or(|copied| **version > copied.head.version));
        let copies = new.map(|(key, version)| self.records.raw(&Key::new(stream, key), &KeyCopy(*version)));
        self.records.put_all(Table::State, &copies.collect::<Result<Vec<_>>>()?).await?;
        fold.drop_keys();
        self.records.put_raw(Table::State, &snapshot).await
    }

    pub async fn write_bookmark(&self, stream: &StreamId, fold: &Fold) -> Result<()> {
        self.write(SnapshotKind::Bookmark, stream, fold).await
    }

    async fn write(&self, slot: SnapshotKind, stream: &StreamId, fold: &Fold) -> Result<()> {
        let Some(stored) = self.stored_form(slot, stream, fold, None)? else { return Ok(()) };
        self.records.put_raw(Table::State, &stored).await
    }

    /// None if the state is too large, or would not come back as it is.
    fn stored_form(
        &self,
        slot: SnapshotKind,
        stream: &StreamId,
        fold: &Fold,
        keys_copied: Option<Anchor>,
    ) -> Result<Option<Raw>> {
        let Some(state) = fold.state.storable_json() else {
            tracing::warn!(%stream, "the state does not come back equal from serde, so it gets no snapshot");
            return Ok(None);
        };
        let reached = keys_copied.map_or(fold.head, |copied| copied.head).version;
        let mut snapshot = Snapshot {
            shape: self.shape(stream)?,
            head: fold.head,
            head_commit: fold.head_commit,
            exists: fold.exists,
            state,
            checksum: String::new(),
            keys_copied,
            is_long: matches!(slot, SnapshotKind::Newest) && reached.get() >= LONG_FROM,
        };
        snapshot.checksum = snapshot.checksum(stream);
        let raw = self.records.raw(&slot.key(stream, &snapshot.shape), &snapshot)?;
        if raw.body.len() > MAX_BYTES {
            tracing::warn!(%stream, bytes = snapshot.state.len(), "the state is too large to snapshot");
            return Ok(None);
        }
        Ok(Some(raw))
    }

    /// The commit that used `key` in this stream, if any did, before the fold's snapshot or after it.
    pub async fn commit_with_key(&self, stream: &StreamId, fold: &Fold, key: &str) -> Result<Option<Commit>> {
        let version = match fold.keys.get(key) {
            Some(version) => Some(*version),
            None if fold.floor == Version::ZERO => None,
            None => self.records.get(&Key::new(stream, key)).await?.map(|KeyCopy(version)| version),
        };
        let Some(version) = version else { return Ok(None) };
        // After a restore, a copy can name a commit that is gone.
        let commit = self.log.commit_holding(stream, version).await?;
        Ok(commit.filter(|commit| commit.keys.iter().any(|used| used == key)))
    }

    /// Whether a key has a copy, or is in one of the newest commits. That covers all, unless snapshots are far apart.
    pub async fn has_key(&self, stream: &StreamId, key: &str) -> Result<bool> {
        let is_in = |commits: Vec<Commit>| commits.iter().flat_map(|commit| &commit.keys).any(|used| used == key);
        Ok(self.records.get::<KeyCopy>(&Key::new(stream, key)).await?.is_some()
            || is_in(self.log.newest(stream, 200).await?))
    }
}

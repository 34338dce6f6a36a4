//! Snapshots, and the copies of the idempotency keys that they hide.

use super::{
    aggregates::Aggregates,
    fold::{Fold, Past},
};
use crate::{
    aws::{Export, Key, Raw, Record, RecordKind, Records, Span, Table},
    encoding::{derived_id, sortable},
    failure::{Failure, Result},
    log::{Commit, Head, Log, NO_END, Pace},
};
use foldbook_core::{StreamId, Timestamp, Version, erased::AggregateDef};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 350 * 1024;
/// A state is kept permanently after each so many events, so that no point in the past is far from one.
const MILESTONE_EVERY: u64 = 1000;
const MAX_LOST_MILESTONES: usize = 64;
/// Its commits' keys are copied well within the second that the relay gives a snapshot, so every try gets further.
const FIRST_PAGE: usize = 200;

#[derive(Serialize, Deserialize)]
struct Snapshot {
    shape: String,
    head: Head,
    head_commit: Version,
    exists: bool,
    state: String,
    /// Over the fields above, since a wrong digit would still parse.
    checksum: String,
}

impl Record for Snapshot {
    const GOES_WITH_ITS_STREAM: bool = true;
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "snapshot", export: Export::Never };
}

impl Snapshot {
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

/// Stands for the shape of an aggregate's state, wherever one is stored.
pub(crate) fn shape(aggregate: &AggregateDef) -> String {
    derived_id(&[aggregate.shape.as_bytes()])[..12].to_owned()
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

    /// The snapshot that a load starts from, if it is sound. `known` may spare a read.
    pub async fn newest(&self, stream: &StreamId, known: &[Commit]) -> Result<Option<Fold>> {
        self.load(SnapshotKind::Newest, stream, Past::Version(NO_END), known).await
    }

    /// The state in a slot, if it is sound and no later than `past`.
    pub async fn up_to(&self, slot: SnapshotKind, stream: &StreamId, past: Past) -> Result<Option<Fold>> {
        self.load(slot, stream, past, &[]).await
    }

    /// The last milestone that is no later than `past`, if it is sound.
    pub async fn milestone(&self, stream: &StreamId, past: Past) -> Result<Option<Fold>> {
        let slot = match past {
            Past::Time(time) => SnapshotKind::Milestone(time, NO_END),
            Past::Version(version) if version.get() < MILESTONE_EVERY => return Ok(None),
            Past::Version(version) => match self.log.commit_holding(stream, version).await? {
                Some(commit) => SnapshotKind::Milestone(commit.time, version),
                None => return Ok(None),
            },
        };
        let shape = shape(self.aggregates.of(stream)?);
        // After a restore the nearest may be of a lost history, and hide sound ones.
        for limit in [1, MAX_LOST_MILESTONES] {
            let stored = self.records.list(&slot.key(stream, &shape), Span::Down, limit).await?;
            let own = Vec::from_iter(stored.iter().flat_map(Raw::read::<Snapshot>).filter(|one| one.shape == shape));
            if own.is_empty() {
                break;
            }
            for snapshot in own {
                if let Some(fold) = self.fold_from(snapshot, stream, past, &[]).await? {
                    return Ok(Some(fold));
                }
            }
        }
        Ok(None)
    }

    async fn load(&self, slot: SnapshotKind, stream: &StreamId, past: Past, known: &[Commit]) -> Result<Option<Fold>> {
        let snapshot = match self.records.get(&slot.key(stream, &shape(self.aggregates.of(stream)?))).await {
            Err(failure) if failure.is_fault() => None,
            read => read?,
        };
        let Some(snapshot) = snapshot else { return Ok(None) };
        self.fold_from(snapshot, stream, past, known).await
    }

    /// None unless the snapshot is sound, and of the table's history.
    async fn fold_from(
        &self,
        snapshot: Snapshot,
        stream: &StreamId,
        past: Past,
        known: &[Commit],
    ) -> Result<Option<Fold>> {
        let aggregate = self.aggregates.of(stream)?;
        let Snapshot { head, head_commit, exists, .. } = &snapshot;
        let head = *head;
        let head_commit = *head_commit;
        let exists = *exists;
        let usable = snapshot.shape == shape(aggregate)
            && snapshot.checksum == snapshot.checksum(stream)
            && past.includes(head.version, head.time);
        let Some(state) = usable.then(|| aggregate.restore(&snapshot.state).ok()).flatten() else { return Ok(None) };
        // A restored table can be behind its snapshots, or have another history since.
        let anchor = match known.iter().find(|commit| commit.version == head_commit) {
            Some(commit) => Some(commit.head()),
            None => self.log.commit_holding(stream, head_commit).await?.map(|commit| commit.head()),
        };
        let state_bytes = snapshot.state.len();
        let fold =
            Fold { state, head, head_commit, exists, floor: head.version, state_bytes, ..Fold::empty(aggregate) };
        Ok((anchor == Some(head)).then_some(fold))
    }

    /// Snapshots the stream as it is now, unless the state is too large, and gives the head. A long
    /// way is covered in several snapshots, so that running out of time loses little.
    pub async fn take(&self, stream: &StreamId, pace: &Pace) -> Result<Head> {
        let mut fold = self.newest(stream, &[]).await?.unwrap_or(Fold::empty(self.aggregates.of(stream)?));
        let mut pages =
            self.log.read(stream, fold.head.version.next(), NO_END).starting_small(FIRST_PAGE).at(pace).pages();
        while let Some(commits) = pages.try_next().await? {
            commits.iter().try_for_each(|commit| fold.apply(commit))?;
            self.write_snapshot(stream, &mut fold).await?;
        }
        if fold.head.version.get() >= MILESTONE_EVERY
            && self.stored_form(SnapshotKind::Newest, stream, &fold)?.is_some()
        {
            self.add_milestones(stream, fold.head, pace).await?;
        }
        Ok(fold.head)
    }

    /// Adds those that are missing up to `head`: usually none or one, and all of them after a change of shape.
    async fn add_milestones(&self, stream: &StreamId, head: Head, pace: &Pace) -> Result<()> {
        let period = |fold: &Fold| fold.head.version.get() / MILESTONE_EVERY;
        let last = self.milestone(stream, Past::Time(head.time)).await?;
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

    async fn write_snapshot(&self, stream: &StreamId, fold: &mut Fold) -> Result<()> {
        let Some(snapshot) = self.stored_form(SnapshotKind::Newest, stream, fold)? else { return Ok(()) };
        // The keys go first: a load that starts from the snapshot no longer sees them in commits.
        let copies =
            fold.keys.iter().map(|(key, version)| self.records.raw(&Key::new(stream, key), &KeyCopy(*version)));
        self.records.put_all(Table::State, &copies.collect::<Result<Vec<_>>>()?).await?;
        fold.drop_keys();
        self.records.put_raw(Table::State, &snapshot).await
    }

    pub async fn write_bookmark(&self, stream: &StreamId, fold: &Fold) -> Result<()> {
        self.write(SnapshotKind::Bookmark, stream, fold).await
    }

    async fn write(&self, slot: SnapshotKind, stream: &StreamId, fold: &Fold) -> Result<()> {
        let Some(stored) = self.stored_form(slot, stream, fold)? else { return Ok(()) };
        self.records.put_raw(Table::State, &stored).await
    }

    /// None if the state is too large.
    fn stored_form(&self, slot: SnapshotKind, stream: &StreamId, fold: &Fold) -> Result<Option<Raw>> {
        let mut snapshot = Snapshot {
            shape: shape(self.aggregates.of(stream)?),
            head: fold.head,
            head_commit: fold.head_commit,
            exists: fold.exists,
            state: fold.state.json().map_err(Failure::inner)?,
            checksum: String::new(),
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
}

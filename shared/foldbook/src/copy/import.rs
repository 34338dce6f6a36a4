//! Reading an export into a store.
//!
//! The file is read twice: once to check all of it against itself and the store, and once to write.
//! The store itself shows how far an earlier run came, so resuming keeps no state of its own.

use super::{
    copier::Copier,
    export_file::{ExportFile, ExportLine, Header},
    import_keys::KeysCheck,
};
use crate::{
    audit::{Tear, Ties},
    aws::{Raw, Record, Table, Written, all_of},
    commands::UniqueRecord,
    error::Error,
    failure::{Failure, Result},
    handles::Handles,
    lines::at_line,
    log::{Commit, TenantStream},
    progress::{ConsumerId, FollowerId, JobTerms, Positions, Registry, Scope, Starts, renamed_followers},
    reactions::{Timer, Timers},
};
use foldbook_core::{Tenant, Timestamp, Version, erased::quoted};
use futures::{FutureExt, TryStreamExt};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    io::{BufRead, Seek},
};

/// What is held in memory and worked on side by side.
const CHUNK_LINES: usize = 500;
const CHUNK_BYTES: usize = 8 << 20;

/// What an import did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Imported {
    pub commits: u64,
    pub commits_present: u64,
    pub records: u64,
    pub records_present: u64,
    /// Whether the export was made with its data keys.
    pub with_keys: bool,
    /// Whether the export left out data keys or personal claims that its source had.
    pub lacks_keys: bool,
    /// Why this store's KMS key did not unwrap the export's first data key.
    pub keys_unusable: Option<String>,
    /// Whether the store took personal claims before it had the export's, so that one may now have two holders.
    pub claims_may_overlap: bool,
    /// The reconcile job that builds the views and takes up unfinished work.
    pub job: String,
}

struct RecordLine {
    number: u64,
    table: Table,
    record: Raw,
}

struct CommitLine {
    number: u64,
    commit: Commit,
}

/// Some lines of the file, by tenant.
#[derive(Default)]
struct Chunk {
    parts: BTreeMap<Tenant, TenantLines>,
    is_last: bool,
}

/// One tenant's lines of a chunk.
#[derive(Default)]
struct TenantLines {
    records: Vec<RecordLine>,
    commits: Vec<CommitLine>,
}

/// Each tenant has keys of its own.
type KeysChecks = BTreeMap<Tenant, KeysCheck>;

impl Chunk {
    fn read(file: &mut ExportFile<impl BufRead>) -> Result<Self> {
        let mut chunk = Self::default();
        let mut lines = 0;
        let mut bytes = 0;
        while lines < CHUNK_LINES && bytes < CHUNK_BYTES {
            let Some((number, line)) = file.read()? else { return Ok(Self { is_last: true, ..chunk }) };
            let table = if matches!(line, ExportLine::Keys(_)) { Table::Keys } else { Table::State };
            lines += 1;
            match line {
                ExportLine::State(record) | ExportLine::Keys(record) => {
                    bytes += record.body.len();
                    chunk.parts.entry(record.tenant()).or_default().records.push(RecordLine { number, table, record });
                }
                ExportLine::Commit(commit) => {
                    bytes += commit.size();
                    let part = chunk.parts.entry(commit.tenant.clone()).or_default();
                    part.commits.push(CommitLine { number, commit: *commit });
                }
                ExportLine::Export(_) | ExportLine::End(_) => {}
            }
        }
        Ok(chunk)
    }
}

impl TenantLines {
    /// The commits, a stream at a time.
    fn runs(&self) -> impl Iterator<Item = &[CommitLine]> {
        self.commits.chunk_by(|a, b| a.commit.stream == b.commit.stream)
    }
}

impl Copier {
    /// Imports an export, or the rest of one. Nothing is written unless the whole file is sound and
    /// agrees with the store. Side effects pause from the first write until a run has finished.
    pub async fn import(&self, mut input: impl BufRead + Seek) -> Result<Imported, Error> {
        let keys = self.check_file(ExportFile::open(&mut input)?).await?;
        let mut keys_unusable = None;
        for (tenant, keys) in &keys {
            keys_unusable = keys_unusable.or(self.on(&self.handles.of(tenant)).conclude_keys(keys).await?);
        }
        input.rewind().map_err(|error| Error::Invalid(format!("the file cannot be read a second time: {error}")))?;
        let mut file = ExportFile::open(input)?;
        self.check_joins(&file.header, &keys).await?;
        self.begin_import(&file.header).await?;
        let written = self.write_file(&mut file, &keys).await?;
        Ok(Imported {
            with_keys: file.header.with_keys,
            lacks_keys: file.lacks_keys,
            keys_unusable,
            claims_may_overlap: keys.values().any(|keys| keys.has_two_secrets),
            job: self.end_import().await?,
            ..written
        })
    }
}

/// The first reading, which checks.
impl Copier {
    async fn check_file(&self, mut file: ExportFile<impl BufRead>) -> Result<KeysChecks> {
        if file.header.app != self.handles.domain.name {
            let theirs = quoted(&file.header.app);
            let ours = quoted(self.handles.domain.name);
            return Err(Failure::invalid(format!("the export is of the app {theirs}, and this is {ours}")));
        }
        let mut keys = KeysChecks::new();
        let mut ties = Ties::default();
        loop {
            let chunk = Chunk::read(&mut file)?;
            let commits = chunk.parts.values().flat_map(|part| &part.commits);
            commits.filter(|_| !self.allows_torn).for_each(|line| ties.add(&line.commit));
            let header = &file.header;
            let mut checks = Vec::new();
            for (tenant, part) in &chunk.parts {
                let mut own = keys.remove(tenant).unwrap_or_default();
                let check = async move {
                    self.on(&self.admit(tenant).await?).check_part(part, header, &mut own).await?;
                    Ok((tenant.clone(), own))
                };
                checks.push(check.boxed());
            }
            keys.extend(all_of(checks).await?);
            if chunk.is_last {
                break;
            }
        }
        match ties.tears().next() {
            Some(Tear { stream, version, detail, .. }) => Err(torn(&stream, version, &detail)),
            None => Ok(keys),
        }
    }

    /// When a follower starts is one time for all streams. So the file may not move it later for tenants that it lacks,
    /// nor earlier while the follower has yet to pass this store's own history.
    async fn check_joins(&self, header: &Header, in_file: &KeysChecks) -> Result<()> {
        let ran_last =
            Starts::from_iter(header.joined.clone().into_iter().filter(|(id, _)| !header.absent.contains(id)));
        if let Some(renamed) = renamed_followers(&self.handles.domain, &ran_last, &Starts::new()).first() {
            return Err(Failure::invalid(format!("the file is of other code: {renamed}")));
        }
        let registry = self.handles.registrar.read().await?;
        let code = self.handles.registrar.code();
        let without_since = || registry.joined.iter().filter(|(id, _)| code.followers.get(id) == Some(&None));
        let is_joining = registry.jobs.values().any(|job| job.scope == Scope::Joined);
        if is_joining && without_since().any(|(id, ours)| start_after_import(id, *ours, header) < *ours) {
            return Err(Failure::unavailable(
                "a new saga, effect or publisher is still catching up: import once it has",
            ));
        }
        let later = without_since().find(|(id, ours)| start_after_import(id, **ours, header) > **ours);
        let Some((id, _)) = later.filter(|_| self.handles.aws.tenancy.is_on) else { return Ok(()) };
        let whole = self.handles.whole_stack();
        let mut others =
            whole.log.streams(None).try_filter(|name| std::future::ready(!in_file.contains_key(&name.tenant)));
        if others.try_next().await?.is_none() {
            return Ok(());
        }
        let cause = "joined the file's store later than this one, which has other tenants";
        Err(Failure::invalid(format!("{} {cause}: give it a SINCE time and deploy that first", quoted(id.name()))))
    }

    /// The handles of a tenant whose data this store may take.
    async fn admit(&self, tenant: &Tenant) -> Result<Handles> {
        let refusal = |cause: &str| Failure::invalid(format!("the file has data of the tenant {tenant}, {cause}"));
        if !tenant.is_default() && !self.handles.aws.tenancy.is_on {
            return Err(refusal("and this store has no tenants: first run it with TenantClaim or --tenant-claim"));
        } else if !self.handles.aws.sees(tenant) {
            return Err(refusal("and a tenant keeps its name, which is part of every hash"));
        }
        self.walker.open(tenant).await?.ok_or_else(|| refusal("which has been removed from this store permanently"))
    }

    async fn check_part(&self, part: &TenantLines, header: &Header, keys: &mut KeysCheck) -> Result<()> {
        let of_keys = part.records.iter().filter(|line| line.table == Table::Keys);
        let checks = of_keys.map(|line| self.check_key(line.number, &line.record, header.time).boxed());
        all_of(checks.collect()).await?.into_iter().for_each(|check| keys.add(check));
        let holdings = part.records.iter().filter(|line| UniqueRecord::is_type_of(&line.record));
        all_of(holdings.map(|line| self.check_holding(line).boxed()).collect()).await?;
        for line in &part.commits {
            if !self.allows_torn {
                self.check_has_keys(&line.commit, header, keys).await?;
            }
            self.check_readable(line)?;
        }
        all_of(part.runs().map(|run| self.count_present(run).boxed()).collect()).await.map(drop)
    }

    async fn check_holding(&self, RecordLine { number, record, .. }: &RecordLine) -> Result<()> {
        let ours = self.handles.records.get::<UniqueRecord>(&record.key()).await?;
        record.read::<UniqueRecord>()?.imported_over(ours.as_ref()).map(drop).map_err(|clash| at_line(*number, clash))
    }

    async fn check_has_keys(&self, commit: &Commit, header: &Header, keys: &mut KeysCheck) -> Result<()> {
        if header.with_keys
            && let Some(subject) = self.keyless_subject(commit, keys).await?
        {
            return Err(torn(
                &commit.name(),
                commit.version,
                &format!("the file has no data key for {}", quoted(&subject)),
            ));
        }
        Ok(())
    }

    fn check_readable(&self, CommitLine { number, commit }: &CommitLine) -> Result<()> {
        let codec = &self.handles.aggregates.of(&commit.stream).map_err(|failure| at_line(*number, failure))?.codec;
        commit
            .events
            .iter()
            .try_for_each(|event| codec.upcast(event).map(drop))
            .map_err(|cause| at_line(*number, cause))
    }

    /// How many commits at the start of a run the store has. Fails if it has others in their place.
    async fn count_present(&self, run: &[CommitLine]) -> Result<usize> {
        let Some(first) = run.first() else { return Ok(0) };
        // Going by the head, and not by a put's condition, also covers versions that were archived.
        let head = self.handles.log.head_version(&first.commit.stream).await?;
        let count = run.partition_point(|line| line.commit.version <= head);
        // Each hash covers the one before, so the last stands for all.
        let Some(last) = run[..count].last() else { return Ok(0) };
        match self.handles.log.commit_holding(&last.commit.stream, last.commit.version).await? {
            Some(stored) if stored.hash == last.commit.hash => Ok(count),
            _ => Err(another_history(last)),
        }
    }
}

/// The second reading, which writes.
impl Copier {
    async fn begin_import(&self, header: &Header) -> Result<()> {
        let begin = |registry: &mut Registry| {
            registry.importing = true;
            for (id, ours) in &mut registry.joined {
                *ours = start_after_import(id, *ours, header);
            }
            Ok(())
        };
        self.handles.registrar.amend(begin).await.map(drop)
    }

    /// Gives the id of the reconcile. It is one write, so that the paused work cannot be left with no job.
    async fn end_import(&self) -> Result<String> {
        let registrar = &self.handles.registrar;
        let end = |registry: &mut Registry| {
            registry.importing = false;
            Ok(registrar.add_job(registry, Scope::Everything, JobTerms::default()))
        };
        registrar.amend_for(end).await
    }

    /// Gives the counts.
    async fn write_file(&self, file: &mut ExportFile<impl BufRead>, keys: &KeysChecks) -> Result<Imported> {
        let mut counts = Imported::default();
        let mut records_in_file = 0;
        loop {
            let chunk = Chunk::read(file)?;
            let mut writes = Vec::new();
            for (tenant, part) in &chunk.parts {
                records_in_file += part.records.len() as u64;
                let keys =
                    keys.get(tenant).ok_or_else(|| Failure::invalid("the file has changed since it was checked"))?;
                writes.push(async move { self.on(&self.handles.of(tenant)).write_part(part, keys).await }.boxed());
            }
            for written in all_of(writes).await? {
                counts.records += written.records;
                counts.commits += written.commits;
                counts.commits_present += written.commits_present;
            }
            if chunk.is_last {
                break;
            }
        }
        for (tenant, keys) in keys {
            counts.records += self.on(&self.handles.of(tenant)).add_secret(keys).await?;
        }
        counts.records_present = records_in_file.saturating_sub(counts.records);
        Ok(counts)
    }

    async fn write_part(&self, part: &TenantLines, keys: &KeysCheck) -> Result<Imported> {
        let records = part.records.iter().map(|line| match line.table {
            Table::Keys => self.add_key(&line.record, keys).boxed(),
            Table::State => self.add_state(&line.record).map(|wrote| Ok(wrote?.into())).boxed(),
        });
        let records = all_of(records.collect()).await?.into_iter().sum();
        let commits = all_of(part.runs().map(|run| self.add_commits(run).boxed()).collect()).await?.into_iter().sum();
        Ok(Imported { records, commits, commits_present: part.commits.len() as u64 - commits, ..Imported::default() })
    }

    /// Appends in order, so that an interrupted import leaves no hole. Gives how many it wrote.
    async fn add_commits(&self, run: &[CommitLine]) -> Result<u64> {
        let missing = &run[self.count_present(run).await?..];
        for line in missing {
            let commit = Commit { imported: Some(self.handles.aws.now()), ..line.commit.clone() };
            match self.handles.aws.write(vec![self.handles.log.plan_append(&commit)?]).await {
                Written::Done => {}
                Written::Failed { failure, .. } => return Err(failure),
                Written::Rejected { unmet, .. } => {
                    let stored = unmet.into_iter().find_map(|unmet| unmet.stored).map(Commit::from_item).transpose()?;
                    if stored.is_none_or(|stored| stored.hash != commit.hash) {
                        return Err(another_history(line));
                    }
                }
            }
        }
        Ok(missing.len() as u64)
    }

    /// Says whether it wrote the record. Positions, timers and unique values are merged; any other is left as the store has it.
    async fn add_state(&self, record: &Raw) -> Result<bool> {
        if Positions::is_type_of(record) {
            self.add_positions(record).await
        } else if Timer::is_type_of(record) {
            // A saga's position may have moved past the event that set or cancelled this timer again.
            Timers::new(&self.handles).store_if_newer(&record.key(), &record.read()?).await
        } else if UniqueRecord::is_type_of(record) {
            self.handles.unique_values().import(&record.key(), &record.read()?).await
        } else {
            self.handles.records.adopt(Table::State, record).await
        }
    }

    /// The store's record may exist and lack these consumers, or be behind. Each only ever moves forward.
    async fn add_positions(&self, record: &Raw) -> Result<bool> {
        let theirs = record.read::<Positions>()?.of_side_effects();
        let mut moved = false;
        let merge = |ours: Option<&Positions>| {
            let mut merged = ours.cloned().unwrap_or_default();
            moved = false;
            let is_further = theirs.of(&ConsumerId::Outbox).version > merged.of(&ConsumerId::Outbox).version;
            for apart in theirs.consumers.keys().filter(|id| is_further && matches!(id, ConsumerId::Publisher(_))) {
                merged.set_apart(apart);
            }
            for (consumer, at) in &theirs.consumers {
                moved |= merged.advance(consumer, *at);
            }
            Ok(moved.then_some(merged))
        };
        self.handles.records.update(&record.key(), merge).await?;
        Ok(moved)
    }
}

/// The file's positions go with its starts. One that its store lacked starts after all of its events.
fn start_after_import(id: &FollowerId, ours: Option<Timestamp>, header: &Header) -> Option<Timestamp> {
    id.start_in(&header.joined).unwrap_or(ours.max(Some(header.time)))
}

fn torn(stream: &TenantStream, version: Version, detail: &str) -> Failure {
    Failure::invalid(format!(
        "{stream} version {version}: {detail}. The file is torn, as an export of a busy store can be, so money or \
         steps could count twice, or personal values be lost. Export again, or if the source itself is torn and you \
         have settled that, give --allow-torn"
    ))
}

fn another_history(CommitLine { number, commit }: &CommitLine) -> Failure {
    let stream = commit.name();
    let version = commit.version;
    at_line(*number, format!("{stream} version {version}: the store has another history, and import never overwrites"))
}

//! An export as a source of the pipeline. Its commits keep their hashes, and its records come along.

use super::{
    appending::append,
    copier::Copier,
    export_file::{ExportFile, Header},
    import_check::{CheckedFile, KeysChecks, another_history, start_after_import},
    import_keys::KeysCheck,
    import_lines::{Chunk, CommitLine, TenantLines},
    pending::PendingItems,
    pipeline::{Brought, CopyPlan, Ending, HistorySource},
};
use crate::{
    aws::{Raw, Record, Table, all_of},
    commands::UniqueRecord,
    error::Error,
    failure::{Failure, Result},
    log::Commit,
    progress::{ConsumerId, JobTerms, Positions, Registry, Scope},
    reactions::{Timer, Timers},
    schedules::{Roster, TenantSchedule},
};
use futures::FutureExt;
use serde::Serialize;
use std::io::{BufRead, Seek};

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
    #[serde(flatten)]
    pub ending: Ending,
}

struct ExportSource<'a, R> {
    copier: &'a Copier,
    input: R,
    counts: Imported,
}

impl<R: BufRead + Seek> ExportSource<'_, R> {
    fn open(&mut self) -> Result<ExportFile<&mut R>> {
        self.input.rewind().map_err(|error| Failure::invalid(format!("the file cannot be read again: {error}")))?;
        ExportFile::open(&mut self.input)
    }
}

impl<R: BufRead + Seek> HistorySource for ExportSource<'_, R> {
    type Findings = CheckedFile;

    async fn check(&mut self) -> Result<CheckedFile> {
        self.copier.check_export(self.open()?).await
    }

    fn plan(&self, checked: &CheckedFile) -> Option<CopyPlan> {
        Some(CopyPlan { intakes: checked.intakes.clone(), may_have_news: true, rate: None })
    }

    async fn write(&mut self, CheckedFile { header, keys, .. }: &mut CheckedFile) -> Result<Brought> {
        let copier = self.copier;
        let registry = copier.take_on_starts(header).await?;
        let (counts, pending) = copier.write_file(&mut self.open()?, keys, &registry).await?;
        if registry.importing {
            copier.end_an_older_import().await?;
        }
        let has_news = counts.commits + counts.records > 0;
        self.counts = counts;
        Ok(Brought { has_news, pending })
    }
}

impl Copier {
    /// Imports an export, or the rest of one. Nothing is written unless the whole file is sound and agrees with the store.
    pub async fn import(&self, input: impl BufRead + Seek) -> Result<Imported, Error> {
        let mut source = ExportSource { copier: self, input, counts: Imported::default() };
        let (checked, ending) = Box::pin(self.bring_in(&mut source)).await?;
        Ok(Imported {
            with_keys: checked.header.with_keys,
            lacks_keys: checked.lacks_keys,
            keys_unusable: checked.keys_unusable,
            claims_may_overlap: checked.keys.values().any(|keys| keys.has_two_secrets),
            ending,
            ..source.counts
        })
    }

    async fn take_on_starts(&self, header: &Header) -> Result<Registry> {
        let take_on = |registry: &mut Registry| {
            for (id, ours) in &mut registry.joined {
                *ours = start_after_import(id, *ours, header);
            }
            Ok(())
        };
        self.handles.registrar.amend(take_on).await
    }

    /// It is one write, so that the work which format 2 has paused cannot be left with no job.
    async fn end_an_older_import(&self) -> Result<()> {
        let registrar = &self.handles.registrar;
        let end = |registry: &mut Registry| {
            registry.importing = false;
            registrar.add_job(registry, Scope::Everything, JobTerms::default());
            Ok(())
        };
        registrar.amend(end).await.map(drop)
    }

    async fn write_file(
        &self,
        file: &mut ExportFile<impl BufRead>,
        keys: &KeysChecks,
        registry: &Registry,
    ) -> Result<(Imported, PendingItems)> {
        let mut pending = PendingItems::default();
        let mut counts = Imported::default();
        let mut records_in_file = 0;
        loop {
            let chunk = Chunk::read(file)?;
            let mut writes = Vec::new();
            for (tenant, part) in &chunk.parts {
                records_in_file += part.records.len() as u64;
                let keys =
                    keys.get(tenant).ok_or_else(|| Failure::invalid("the file has changed since it was checked"))?;
                let write = async move {
                    let owner = self.on(&self.handles.of(tenant));
                    Ok((owner.write_part(part, keys).await?, owner.pending_in(part, registry).await?))
                };
                writes.push(write.boxed());
            }
            for (written, its_pending) in all_of(writes).await? {
                pending.append(its_pending);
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
        Ok((counts, pending))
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

    async fn pending_in(&self, part: &TenantLines, registry: &Registry) -> Result<PendingItems> {
        let of_records = part.records.iter().map(|line| PendingItems::of_record(&self.handles, &line.record).boxed());
        // Nothing with a side effect runs for an adopted commit.
        let lasts = part.runs().filter_map(|run| run.iter().rfind(|line| !line.commit.adopted));
        let of_commits = lasts.map(|line| PendingItems::of_commit(&self.handles, registry, &line.commit).boxed());
        let mut pending = PendingItems::default();
        all_of(of_records.chain(of_commits).collect()).await?.into_iter().for_each(|one| pending.append(one));
        Ok(pending)
    }

    /// Appends in order, so that an interrupted import leaves no hole. Gives how many it wrote.
    async fn add_commits(&self, run: &[CommitLine]) -> Result<u64> {
        let missing = &run[self.count_present(run).await?..];
        for line in missing {
            let commit = Commit { imported: Some(self.handles.aws.now()), ..line.commit.clone() };
            if append(&self.handles, &commit).await?.is_some_and(|stored| stored.hash != commit.hash) {
                return Err(another_history(line));
            }
        }
        Ok(missing.len() as u64)
    }

    /// Says whether it wrote the record. Positions, timers, schedules and unique values are merged; any other is left as the store has it.
    async fn add_state(&self, record: &Raw) -> Result<bool> {
        if Positions::is_type_of(record) {
            self.add_positions(record).await
        } else if Timer::is_type_of(record) {
            // A saga's position may have moved past the event that set or cancelled this timer again.
            Timers::new(&self.handles).store_if_newer(&record.key(), &record.read()?).await
        } else if TenantSchedule::is_type_of(record) {
            Roster::new(&self.handles).take_over(&record.key(), &record.read()?).await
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

//! One run: each tenant's files are brought up to the end of its feed.

use super::{
    contents::UnsavedFile,
    destination::{BucketPrefix, Destination},
    names::{FileName, Series, shapes_of},
    resuming::{Resumption, SeriesEnd, TenantFolder},
};
use crate::{
    aws::{Deadline, side_by_side_up_to},
    encoding::short_hash,
    error::Error,
    failure::{Failure, Result},
    feed::FeedReader,
    handles::Handles,
    progress::{Registry, Scope},
    tenants::TenantEntry,
};
use foldbook_core::Tenant;
use futures::FutureExt;
use serde::Serialize;

const EVENTS_A_PAGE: usize = 1000;
/// Each holds a page of events and a file in memory.
const TENANTS_AT_ONCE: usize = 8;

/// What a run has done.
#[derive(Debug, Default, Serialize)]
pub struct FilesWritten {
    /// The events that it has written.
    pub events: u64,
    /// The files that hold them.
    pub files: u64,
    /// Files that no longer held: of a lost history, older shapes, another feed or a removed tenant.
    pub deleted: u64,
    /// The tenants that were passed over, as their history is still being added to the feed.
    pub waiting: Vec<Tenant>,
}

/// `foldbook events --into`, and the stack's hourly run.
pub struct EventFiles {
    handles: Handles,
    deadline: Option<Deadline>,
}

impl EventFiles {
    pub(crate) fn new(handles: &Handles) -> Self {
        Self { handles: handles.clone(), deadline: None }
    }

    /// The hourly run. If its time ends, it saves what it has and fails, and Lambda calls it again.
    pub(crate) async fn write_to_own_bucket(self, deadline: Deadline) -> Result<FilesWritten, Error> {
        let own = BucketPrefix::own(&self.handles);
        Self { deadline: Some(deadline), ..self }.write(&own).await
    }

    /// It fails for a place in the stack's own bucket that a tenant's removal would not reach.
    pub fn bucket(&self, name: &str, prefix: &str) -> Result<BucketPrefix, Error> {
        BucketPrefix::named(&self.handles, name, prefix)
    }

    /// Writes what is new. A tenant that fails stops no other.
    pub async fn write(&self, place: &impl Destination) -> Result<FilesWritten, Error> {
        if self.handles.aws.resources.feed_partitions == 0 {
            return Err(Error::Invalid("event files are written from the feed, which is switched off".into()));
        }
        let registry = &self.handles.registrar.read().await?;
        let tenants = self.tenants().await?;
        let runs = tenants.iter().map(|(tenant, entry)| self.write_tenant(place, tenant, entry, registry).boxed());
        let mut all = FilesWritten::default();
        for written in side_by_side_up_to(TENANTS_AT_ONCE, runs.collect()).await {
            let FilesWritten { events, files, deleted, waiting } = written?;
            all.events += events;
            all.files += files;
            all.deleted += deleted;
            all.waiting.extend(waiting);
        }
        all.waiting.sort();
        Ok(all)
    }

    /// The list starts anywhere, so that runs which end early do not always leave the same tenants out.
    async fn tenants(&self) -> Result<Vec<(Tenant, TenantEntry)>> {
        let aws = &self.handles.aws;
        let mut entries = self.handles.leases.entries().await?;
        entries.entry(aws.tenant.clone()).or_default();
        let mut tenants = Vec::from_iter(entries.into_iter().filter(|(tenant, _)| aws.sees(tenant)));
        let start = u32::from_le_bytes(aws.random()) as usize % tenants.len();
        tenants.rotate_left(start);
        Ok(tenants)
    }

    async fn write_tenant(
        &self,
        place: &impl Destination,
        tenant: &Tenant,
        entry: &TenantEntry,
        registry: &Registry,
    ) -> Result<FilesWritten> {
        let mut run = TenantRun::new(&self.handles.of(tenant), self.deadline);
        if entry.removal.is_some() {
            let files = run.folder.files(place).await?;
            run.delete(place, &files).await?;
        } else if entry.is_held_by_a_copy() || entry.needs_a_job.is_some() || self.is_being_filled(registry, tenant) {
            run.written.waiting.push(tenant.clone());
        } else {
            while !run.catch_up(place).await? {}
        }
        Ok(run.written)
    }

    fn is_being_filled(&self, registry: &Registry, tenant: &Tenant) -> bool {
        let is_for_it = |scope: &Scope| matches!(scope, Scope::Tenants(tenants) if tenants.contains(tenant));
        registry.feed_is_paused
            || registry.feeds.get(&self.handles.aws.resources.feed_partitions) != Some(&true)
            || registry.jobs.values().any(|job| is_for_it(&job.scope))
    }
}

struct TenantRun {
    handles: Handles,
    folder: TenantFolder,
    feed: FeedReader,
    deadline: Option<Deadline>,
    written: FilesWritten,
}

impl TenantRun {
    fn new(handles: &Handles, deadline: Option<Deadline>) -> Self {
        Self {
            handles: handles.clone(),
            folder: TenantFolder::new(handles),
            feed: FeedReader::new(handles),
            deadline,
            written: FilesWritten::default(),
        }
    }

    fn has_time(&self) -> bool {
        !self.deadline.is_some_and(Deadline::has_passed)
    }

    /// False if another run has written a file first. This one must then find its place again.
    async fn catch_up(&mut self, place: &impl Destination) -> Result<bool> {
        if !self.has_time() {
            return Err(Failure::out_of_time());
        }
        // In this order, no file is listed that another run has written for a partition which seemed empty.
        let files = self.folder.files(place).await?;
        let current = self.current_series().await?;
        let Resumption { ends, outdated } = self.folder.resumption(place, files, &current).await?;
        self.delete(place, &outdated).await?;
        for series in &current {
            if !self.extend(place, *series, ends.get(series).copied().unwrap_or_default()).await? {
                return Ok(false);
            }
        }
        if self.written.files > 0 {
            self.require_no_rival(place, &current).await?;
        }
        Ok(true)
    }

    /// One for each partition that has an event.
    async fn current_series(&self) -> Result<Vec<Series>> {
        let partitions = self.handles.aws.resources.feed_partitions;
        let shapes = shapes_of(&self.handles.domain);
        let mut all = Vec::new();
        for partition in 0..partitions {
            let edition = self.feed.identity(partition).await?.map(|feed| short_hash(&format!("{shapes}\n{feed}")));
            all.extend(edition.map(|edition| Series { partition, partitions, edition }));
        }
        Ok(all)
    }

    /// A run of another build writes the same events under other names. Whichever run ends last sees that.
    async fn require_no_rival(&self, place: &impl Destination, own: &[Series]) -> Result<()> {
        let is_foreign = |file: &FileName| {
            own.iter().any(|own| own.partitions != file.series.partitions)
                || own.iter().any(|own| own.partition == file.series.partition && *own != file.series)
        };
        if self.folder.files(place).await?.iter().any(is_foreign) {
            let cause = format!("another build has written to {} at the same time", self.folder.name());
            return Err(Failure::unavailable(format!("{cause}, so events are there twice until the next run")));
        }
        Ok(())
    }

    async fn delete(&mut self, place: &impl Destination, files: &[FileName]) -> Result<()> {
        for file in files {
            place.delete(self.folder.name(), &file.to_string()).await?;
            self.written.deleted += 1;
        }
        Ok(())
    }

    async fn extend(&mut self, place: &impl Destination, series: Series, mut end: SeriesEnd) -> Result<bool> {
        let mut unsaved = None;
        loop {
            let page = self.feed.sealed_page(series.partition, end.position, EVENTS_A_PAGE).await?;
            end.position = page.position;
            for event in &page.items {
                let new = || UnsavedFile::starting_at(event.position.unwrap_or_default());
                let schema = self.handles.aggregates.of(&event.stream)?.codec.schema_of(&event.kind);
                unsaved.get_or_insert_with(new).add(event, schema)?;
            }
            let has_time = self.has_time();
            if let Some(file) = unsaved.take_if(|file| file.is_full() || !page.more || !has_time) {
                end.files += 1;
                if !self.save(place, FileName { first: file.first, number: end.files, series }, file).await? {
                    return Ok(false);
                }
            }
            if !page.more {
                return Ok(true);
            }
            if !has_time {
                return Err(Failure::out_of_time());
            }
        }
    }

    async fn save(&mut self, place: &impl Destination, name: FileName, file: UnsavedFile) -> Result<bool> {
        let events = file.events;
        // A tenant's removal has deleted its files for good, and none may follow.
        self.handles.aws.require_not_removed().await?;
        let is_new = place.create(self.folder.name(), &name.to_string(), &file.finish()?).await?;
        if is_new {
            self.written.events += events;
            self.written.files += 1;
        }
        Ok(is_new)
    }
}

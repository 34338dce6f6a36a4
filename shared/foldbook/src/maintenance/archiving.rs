//! The scheduled run of the archiver. It has a deadline, so it keeps its place for the next run.

use crate::{
    aws::{Deadline, Export, Key, Record, RecordKind, Records, Table},
    failure::{Failure, Result},
    handles::Handles,
    log::{Archiver, Log, MinimumAge, TenantStream},
    tenants::PerTenant,
};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

/// Each holds a few megabytes.
const STREAMS_AT_ONCE: usize = 16;

/// What one run of the archiver did.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Archived {
    /// Commits that left the table.
    pub commits: usize,
    /// False if time ran out; the next run goes on from there.
    pub finished: bool,
}

/// The stream after which the next run goes on.
#[derive(Serialize, Deserialize)]
struct ArchiverCursor(Option<TenantStream>);

impl Record for ArchiverCursor {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "archiver", export: Export::Never };
}

/// What became of one stream.
struct StreamArchived {
    commits: usize,
    failure: Option<Failure>,
}

pub(crate) struct ScheduledArchiver {
    records: Records,
    log: Log,
    archivers: PerTenant<Archiver>,
}

impl ScheduledArchiver {
    pub fn new(handles: &Handles) -> Self {
        let handles = &handles.whole_stack();
        Self {
            records: handles.records.clone(),
            log: handles.log.clone(),
            archivers: handles.per_tenant(|owner| Archiver::new(&owner.log)),
        }
    }

    /// A stream that fails holds up no other. The first failure is reported at the end.
    pub async fn run(&self, age: MinimumAge, deadline: Deadline) -> Result<Archived> {
        let key = Key::unowned("cursor");
        let after = self.records.get(&key).await?.and_then(|ArchiverCursor(after)| after);
        let mut archived = Archived::default();
        let mut failure = None;
        let mut pages = self.log.stream_pages(after);
        while let Some(page) = pages.try_next().await? {
            let work: Vec<_> = page.streams.iter().map(|stream| self.archive(stream, age, deadline).boxed()).collect();
            for moved in stream::iter(work).buffer_unordered(STREAMS_AT_ONCE).collect::<Vec<_>>().await {
                archived.commits += moved.commits;
                failure = failure.or(moved.failure);
            }
            if deadline.has_passed() {
                tracing::warn!("the archiver ran out of time, and goes on at its next run");
                break;
            }
            archived.finished = page.next.is_none();
            self.records.put(&key, &ArchiverCursor(page.next)).await?;
        }
        failure.map_or(Ok(archived), Err)
    }

    async fn archive(&self, name: &TenantStream, age: MinimumAge, deadline: Deadline) -> StreamArchived {
        let mut commits = 0;
        let outcome = match self.archivers.open(&name.tenant).await {
            Ok(Some(archiver)) => {
                archiver.archive_stream(&name.stream, age, Some(deadline), |count| commits += count).await
            }
            other => other.map(drop),
        };
        StreamArchived { commits, failure: outcome.err() }
    }
}

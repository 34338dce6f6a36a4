//! How far each segment of a job has come, and ending the job once all are done.

use crate::{
    aws::{Export, Key, Raw, Record, RecordKind, Records, Revised, Revision, Span, Table},
    failure::Result,
    log::CommitKey,
    progress::{Job, Registrar},
};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

/// A segment that shows no progress for this long is queued again.
const LEASE: Duration = Duration::from_secs(10 * 60);

/// One segment of a job. As JSON it is a message on the jobs queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub job: String,
    pub segment: u32,
}

impl Assignment {
    pub(super) fn all(id: &str, job: &Job) -> Vec<Self> {
        (0..job.segments).map(|segment| Self { job: id.into(), segment }).collect()
    }

    fn key(&self) -> Key<Segment> {
        Key::unowned(format!("{}#{:04}", self.job, self.segment))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// The commit after which its Scan goes on.
    pub(super) after: Option<CommitKey>,
    pub done: bool,
    /// How many it has read.
    pub commits: u64,
    pub(super) leased_until: Timestamp,
}

impl Record for Segment {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "job", export: Export::Never };
}

#[derive(Clone)]
pub(crate) struct Segments {
    pub records: Records,
    pub registrar: Arc<Registrar>,
}

fn is_of_job(segment: &Raw, id: &str) -> bool {
    segment.sk.starts_with(id)
}

impl Segments {
    pub(super) async fn get(&self, assignment: &Assignment) -> Result<Revised<Segment>> {
        Ok(self.records.get_revised(&assignment.key()).await?.or_default())
    }

    /// Saves a segment with a new lease, and says whether it was still at `seen`.
    pub(super) async fn lease(
        &self,
        assignment: &Assignment,
        segment: Segment,
        seen: Revision,
        now: Timestamp,
    ) -> Result<bool> {
        let leased = Segment { leased_until: now + LEASE, ..segment };
        Ok(self.records.swap(&assignment.key(), &leased, seen).await?.is_some())
    }

    /// The segments of a job that have been started.
    pub async fn of_job(&self, id: &str) -> Result<Vec<Segment>> {
        self.of_all_jobs().await?.iter().filter(|raw| is_of_job(raw, id)).map(Raw::read).collect()
    }

    async fn of_all_jobs(&self) -> Result<Vec<Raw>> {
        self.records.list(&Key::<Segment>::unowned(""), Span::All, usize::MAX).await
    }

    /// Ends the job if all its segments are done, and then deletes the segments of every job that is gone.
    pub(super) async fn finish_job_if_done(&self, id: &str, job: &Job) -> Result<()> {
        // Listed before the registry is read, so that a segment with no job there has truly lost it.
        let all = self.of_all_jobs().await?;
        let is_done = |raw: &Raw| raw.read::<Segment>().is_ok_and(|segment| segment.done);
        if all.iter().filter(|raw| is_of_job(raw, id) && is_done(raw)).count() < job.segments as usize {
            return Ok(());
        }
        let registry = self.registrar.finish_job(id).await?;
        for orphan in all.iter().filter(|raw| !registry.jobs.keys().any(|id| is_of_job(raw, id))) {
            self.records.delete(&orphan.key::<Segment>()).await?;
        }
        Ok(())
    }
}

//! An operator's run of the archiver. Unlike the scheduled one it has no deadline, so it needs no
//! stored cursor and always covers the whole table.

use super::walk::{Visit, Walker};
use crate::{
    error::Error,
    log::{Archiver, Log, MinimumAge},
    store::Store,
};
use foldbook_core::StreamId;
use futures::TryStreamExt;
use serde::Serialize;

/// What a run of the archiver has done so far.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ArchiveRun {
    /// Streams looked at.
    pub streams: u64,
    /// Commits deleted from the table once their copy was verified.
    pub commits: u64,
    /// Streams left unfinished, each with the cause.
    pub failed: Vec<(String, String)>,
}

/// So many failures have a common cause, such as a missing permission.
const MAX_FAILURES: usize = 20;

/// `foldbook archive`.
pub struct ArchiveAdmin {
    log: Log,
    walker: Walker,
}

impl ArchiveAdmin {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self { log: handles.log.clone(), walker: Walker::new(handles) }
    }

    /// Moves commits that arrived over `days` ago to the archive, from one stream or from all. A
    /// stream that fails holds up no other, until 20 have. `report` is called after each step.
    pub async fn archive(
        &self,
        days: u32,
        only: Option<&StreamId>,
        mut report: impl FnMut(&ArchiveRun),
    ) -> Result<ArchiveRun, Error> {
        let age = MinimumAge::days(days)?;
        if let Some(stream) = only {
            self.log.require(stream).await?;
        }
        let mut run = ArchiveRun::default();
        let mut streams = self.walker.walk(only);
        while run.failed.len() < MAX_FAILURES
            && let Some(Visit { handles, name }) = streams.try_next().await?
        {
            run.streams += 1;
            report(&run);
            let moved = |count| {
                run.commits += count as u64;
                report(&run);
            };
            if let Err(failure) = Archiver::new(&handles.log).archive_stream(&name.stream, age, None, moved).await {
                run.failed.push((name.to_string(), failure.to_string()));
            }
        }
        Ok(run)
    }
}

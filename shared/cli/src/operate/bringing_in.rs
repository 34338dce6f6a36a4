//! What `import`, `adopt` and `rewrite` do alike once all is written.

use super::jobs::finish;
use crate::{
    Target,
    terminal::{printable, remark},
};
use anyhow::{Result, anyhow};
use foldbook::{
    Store,
    copy::{Ending, PendingWork},
    operate::{BuildAdmin, ListedTenant},
};

#[derive(Debug, clap::Args)]
pub(super) struct PendingFlag {
    /// What becomes of the source's timers, messages and unfinished sagas. Without it, a tenant that has any stays paused
    #[arg(long, value_name = "CHOICE")]
    pending_work: Option<PendingChoice>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum PendingChoice {
    /// Do that work here, since the source has stopped
    Resume,
    /// Never do it here, as in a copy for testing
    Drop,
}

impl PendingFlag {
    pub fn choice(&self) -> PendingWork {
        self.pending_work.map_or(PendingWork::Pause, |choice| match choice {
            PendingChoice::Resume => PendingWork::Resume,
            PendingChoice::Drop => PendingWork::Drop,
        })
    }
}

/// Runs the copy's own job, and on a new store the first builds of its views and feed.
pub(super) async fn catch_up(store: &Store, ending: &Ending) -> Result<()> {
    let Some(own) = &ending.job else { return Ok(()) };
    let finish_all = async {
        let jobs = BuildAdmin::of(store).registry().await?.jobs;
        // One that an operator has given a rate may take days.
        for (id, _) in jobs.iter().filter(|(id, job)| *id == own || (job.is_a_first_build && job.rate.is_none())) {
            finish(store, id, drop).await?;
        }
        Ok::<_, foldbook::Error>(())
    };
    finish_all
        .await
        .map_err(|error| anyhow!("all is written, but catching up failed, and is left to maintenance: {error}"))
}

pub(super) fn name_the_paused(ending: &Ending, target: &Target) {
    for ListedTenant { name, reason, .. } in &ending.paused {
        let resume = target.command(&["tenants", "resume", name.as_str()].map(String::from));
        let reason = reason.as_deref().unwrap_or_default();
        remark(&printable(&format!("The tenant {name} stays paused: {reason}. To open it: {resume}")));
    }
}

//! `foldbook rewrite`

use super::{adopt::Terms, bringing_in::PendingFlag, new_file::NewFile};
use crate::Target;
use anyhow::{Result, anyhow};
use foldbook::copy::{Adoption, Copier, PendingWork, Rewritten};
use foldbook_core::App;
use std::{io::Write, path::PathBuf};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
#[command(after_help = "Examples:
  foldbook rewrite --from-stack bank --stack bank-2 --through seal-emails --dry-run
  foldbook rewrite --from-data-dir .foldbook --data-dir copy --through seal-emails --report heads.jsonl

The source is only read. Let its consumers finish, and pause it with `foldbook tenants pause`. A copy
with timers or open messages stays paused until you resume it. After an interruption, run it again.")]
pub(crate) struct Options {
    /// The deployed stack to copy
    #[arg(long, value_name = "NAME", group = "source")]
    from_stack: Option<String>,
    /// The local stack to copy
    #[arg(long, value_name = "DIR", group = "source")]
    from_data_dir: Option<PathBuf>,
    /// A new file for each stream's old and new head, the pending timers, and the unfinished work
    #[arg(long, value_name = "FILE", required_unless_present = "dry_run", conflicts_with = "dry_run")]
    report: Option<PathBuf>,
    #[command(flatten)]
    pending: PendingFlag,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let Options { from_stack, from_data_dir, report, pending, terms, target } = options;
    let mut report = report.as_deref().map(NewFile::create).transpose()?;
    let from =
        Target { stack: from_stack, data_dir: from_data_dir, dynamodb_endpoint: None, tenant: target.tenant.clone() };
    let source = from.open(app).await?;
    let connection = target.open_or_create_beside(&source).await?;
    let mut nowhere = std::io::sink();
    let output: &mut dyn Write = report.as_mut().map_or(&mut nowhere, |file| &mut file.writer);
    let rewrite = async |adoption: Adoption<'_>| {
        Copier::of(&connection.store)
            .with_pending_work(pending.choice())
            .rewrite(&Copier::of(&source.store), adoption, output)
            .await
    };
    let rewritten = terms.with_progress(rewrite).await?;
    report.filter(|_| rewritten.adopted.problem_count == 0).map(NewFile::keep).transpose()?;
    terms
        .conclude(
            &connection.store,
            &target,
            &rewritten.adopted,
            &rewritten,
            &consequences(&rewritten, terms.dry_run, pending.choice()),
        )
        .await?;
    match rewritten.streams_moved_on {
        0 => Ok(()),
        streams => Err(anyhow!(
            "the source has new events, in streams: {streams}. Stop its writers, and run this again with a new --report"
        )),
    }
}

fn consequences(rewritten: &Rewritten, is_dry: bool, pending: PendingWork) -> String {
    let Rewritten { adopted, streams_renumbered, keys_dropped, timers_pending, .. } = rewritten;
    if adopted.problem_count > 0 {
        return String::new();
    }
    let timers = if is_dry { "those that are pending".into() } else { format!("{timers_pending} pending") };
    let fate = if pending == PendingWork::Drop { "are dropped" } else { "go along" };
    format!(
        "
Versions: streams renumbered {streams_renumbered}. In those, a version that an event, a client or an ETag names may now be another event.
Keys: idempotency keys are kept, so a repeat does nothing and is refused. Dropped or moved away with their commits: {keys_dropped}.
      Personal values are sealed under new data keys, and whoever was forgotten stays so.
Timers: {timers} {fate}, like open inbox messages. Refused steps go along.
Side effects: none runs again, but replayable effects are built again.
Feed: its positions are new, so its readers start again from 0."
    )
}

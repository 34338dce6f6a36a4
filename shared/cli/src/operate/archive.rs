//! `foldbook archive`: moves old commits from the events table to the bucket.

use super::stream_name::{StreamName, id_of};
use crate::{
    Target,
    terminal::{inert, printable, say},
};
use anyhow::{Result, anyhow};
use foldbook::operate::{ArchiveAdmin, ArchiveRun};
use foldbook_core::App;
use indicatif::ProgressBar;
use serde_json::json;

const EXAMPLES: &str = "\
Examples:
  foldbook archive --older-than-days 365
  foldbook archive --older-than-days 30 --stream account-42 --stack ledger

Every read still returns archived commits. It is safe to interrupt this, and to run two at once.
Your credentials must be allowed to delete from the events table.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Move commits that arrived in the table over this many days ago; at least 1
    #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u32).range(1..))]
    older_than_days: u32,
    /// Only this stream
    #[arg(long, value_name = "STREAM")]
    stream: Option<StreamName>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    options.target.check_bucket()?;
    let connection = options.target.for_stream(options.stream.as_ref())?.open(app).await?;
    let summary = |run: &ArchiveRun| format!("{} commits archived; {} streams looked at", run.commits, run.streams);
    let spinner = if options.json { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
    let report = |run: &ArchiveRun| spinner.set_message(summary(run));
    let run =
        ArchiveAdmin::of(&connection.store).archive(options.older_than_days, id_of(&options.stream), report).await;
    spinner.finish_and_clear();
    let run = run?;
    if options.json {
        let failed: Vec<_> =
            run.failed.iter().map(|(stream, error)| json!({"stream": stream, "error": error})).collect();
        say(&inert(&json!({"commits": run.commits, "streams": run.streams, "failed": failed}).to_string()));
    } else {
        say(&summary(&run));
        run.failed.iter().for_each(|(stream, error)| say(&printable(&format!("{stream} failed: {error}"))));
    }
    match run.failed.len() {
        0 => Ok(()),
        count => Err(anyhow!("{count} streams failed, and the run may be incomplete; no commit was lost")),
    }
}

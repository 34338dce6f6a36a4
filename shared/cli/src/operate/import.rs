//! `foldbook import`

use crate::{
    Target,
    terminal::{json, printable, remark, say},
};
use anyhow::{Result, anyhow};
use foldbook::{
    Store,
    copy::{Copier, Imported},
    operate::BuildAdmin,
};
use foldbook_core::App;
use std::{path::PathBuf, time::Duration};
use tokio::time::{Instant, sleep};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  foldbook import ledger.jsonl --data-dir copy
  foldbook import ledger.jsonl --stack bank-new --json

The whole file is checked before anything is written, and nothing is overwritten. If an import is
interrupted, run it again: side effects stay paused until one finishes.")]
pub(crate) struct Options {
    /// A file that `export` wrote, or - for standard input. It may be gzipped
    file: PathBuf,
    /// Take a file with a step that lacks its cause, half a batch or a missing data key, because its source is so too
    #[arg(long)]
    allow_torn: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let path = &options.file;
    let file = super::input::open(path)?;
    let connection = options.target.open_or_create(app).await?;
    let imported = Copier::of(&connection.store).allowing_torn(options.allow_torn).import(file).await;
    let imported = imported.map_err(|error| anyhow!("cannot import {path:?}: {error}"))?;
    let caught_up = finish_jobs(&connection.store, &imported.job).await;
    caught_up
        .map_err(|error| anyhow!("all is imported, but catching up failed, and is left to maintenance: {error}"))?;

    let Imported { commits, commits_present, records, records_present, .. } = imported;
    say(&match options.json {
        true => json(&imported)?,
        false => format!(
            "Imported: commits {commits}, records {records}. \
             Already there: commits {commits_present}, records {records_present}."
        ),
    });
    if imported.lacks_keys {
        remark(
            "warning: the export has no keys. Answers that hold its personal values will fail with 500, and its \
             unique values can be taken again, until you import an export made with --with-keys",
        );
    }
    if imported.claims_may_overlap {
        remark(
            "warning: this store took unique values while it lacked the export's. Their hashes cannot be compared, \
             so a value that was taken in that time may now have two holders",
        );
    }
    if let Some(cause) = imported.keys_unusable {
        remark(&format!(
            "warning: the data keys do not unwrap here ({}). Personal values need the source's KMS key \
             as the stack's ExistingKmsKeyArn, or for a local stack its master.key",
            printable(&cause)
        ));
    }
    Ok(())
}

/// Runs a reconcile, and on a new store the first builds of its views and feed.
pub(super) async fn finish_jobs(store: &Store, own: &str) -> Result<(), foldbook::Error> {
    let jobs = BuildAdmin::of(store).registry().await?.jobs;
    // One that an operator has given a rate may take days.
    for (id, _) in jobs.iter().filter(|(id, job)| *id == own || job.rate.is_none()) {
        while BuildAdmin::of(store).advance(id, Instant::now() + Duration::from_secs(600)).await?.is_some() {
            sleep(Duration::from_secs(1)).await;
        }
    }
    Ok(())
}

//! `foldbook import`

use super::bringing_in::{PendingFlag, catch_up, name_the_paused};
use crate::{
    Target,
    terminal::{json, printable, remark, say},
};
use anyhow::{Result, anyhow};
use foldbook::copy::{Copier, Imported};
use foldbook_core::App;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  foldbook import ledger.jsonl --data-dir copy
  foldbook import ledger.jsonl --stack bank-new --json

The whole file is checked before anything is written, and nothing is overwritten. The file's tenants
are paused meanwhile. If an import is interrupted, they stay so until you have run it again.")]
pub(crate) struct Options {
    /// A file that `export` wrote, or - for standard input. It may be gzipped
    file: PathBuf,
    /// Take a file with a step that lacks its cause, half a batch or a missing data key, because its source is so too
    #[arg(long)]
    allow_torn: bool,
    /// Take a file that lacks its data keys, or whose keys do not unwrap here. Answers with personal values then fail
    #[arg(long)]
    allow_missing_keys: bool,
    #[command(flatten)]
    pending: PendingFlag,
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
    let copier = Copier::of(&connection.store)
        .allowing_torn(options.allow_torn)
        .allowing_missing_keys(options.allow_missing_keys)
        .with_pending_work(options.pending.choice());
    let imported = copier.import(file).await.map_err(|error| anyhow!("cannot import {path:?}: {error}"))?;
    catch_up(&connection.store, &imported.ending).await?;

    let Imported { commits, commits_present, records, records_present, .. } = imported;
    say(&match options.json {
        true => json(&imported)?,
        false => format!(
            "Imported: commits {commits}, records {records}. \
             Already there: commits {commits_present}, records {records_present}."
        ),
    });
    name_the_paused(&imported.ending, &options.target);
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

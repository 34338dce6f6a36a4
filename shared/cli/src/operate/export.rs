//! `foldbook export`

use super::new_file::NewFile;
use crate::{
    Target,
    terminal::{json, remark, say},
};
use anyhow::{Result, bail};
use foldbook::copy::{Copier, Exported};
use foldbook_core::App;
use std::{
    io::{self, BufWriter, IsTerminal},
    path::PathBuf,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  foldbook export ledger.jsonl
  foldbook export ledger.jsonl --with-keys --stack bank --json
  foldbook export --stack bank | gzip > ledger.jsonl.gz

Pause the tenant first, with `foldbook tenants pause`: the export fails if anything is committed while it runs.")]
pub(crate) struct Options {
    /// A new file to write [default: standard output]
    file: Option<PathBuf>,
    /// Include wrapped data keys and unique claims. A later `forget` does not reach this copy
    #[arg(long)]
    with_keys: bool,
    /// Print the summary as JSON. It goes to standard error if the export takes standard output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let path = options.file.filter(|path| path.as_os_str() != "-");
    // Stored text goes out exactly, and a terminal would obey some of it.
    if path.is_none() && io::stdout().is_terminal() {
        bail!("an export is not for a terminal: name a file, or use a pipe");
    }
    let connection = options.target.open(app).await?;
    // DynamoDB applies a transaction's items one by one. A local database applies them at once.
    let landing = std::time::Duration::from_secs(if options.target.stack.is_some() { 5 } else { 0 });
    let exported = match &path {
        Some(path) => {
            let mut file = NewFile::create(path)?;
            let exported =
                Copier::of(&connection.store).export_patiently(landing, options.with_keys, &mut file.writer).await?;
            file.keep()?;
            exported
        }
        None => {
            Copier::of(&connection.store)
                .export_patiently(landing, options.with_keys, BufWriter::new(io::stdout()))
                .await?
        }
    };
    let Exported { streams, commits, events, records, keys_left_out, tears } = exported;
    let summary = match options.json {
        true => json(&exported)?,
        false => format!("Exported: streams {streams}, commits {commits}, events {events}, records {records}."),
    };
    match path {
        Some(_) => say(&summary),
        None => remark(&summary),
    }
    if tears > 0 {
        remark(&format!(
            "warning: the store is torn in {tears} places, which `verify` names. An import will need --allow-torn"
        ));
    }
    if keys_left_out > 0 {
        remark(&format!(
            "warning: data keys left out: {keys_left_out}. The file's personal values cannot be read, so `import` \
             will refuse it; --with-keys includes them"
        ));
    }
    Ok(())
}

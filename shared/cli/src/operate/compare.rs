//! `foldbook compare`

use super::new_file::NewFile;
use crate::terminal::{inert, json, printable, remark, say};
use anyhow::{Result, anyhow, bail};
use foldbook::copy::{Difference, compare, record};
use foldbook_core::{App, erased::Domain};
use serde_json::value::RawValue;
use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("recording").required(true))]
#[command(after_help = "Examples:
  foldbook compare production.jsonl --record before.jsonl     with the build that is deployed
  foldbook compare production.jsonl --against before.jsonl    with the new one

It needs no store and no keys. It exits 1 if anything differs.")]
pub(crate) struct Options {
    /// A file that `export` wrote
    export: PathBuf,
    /// Write this build's states and rows to a new file
    #[arg(long, value_name = "FILE", group = "recording")]
    record: Option<PathBuf>,
    /// List where this build differs from such a file
    #[arg(long, value_name = "FILE", group = "recording")]
    against: Option<PathBuf>,
    /// Print each difference as a line of JSON
    #[arg(long)]
    json: bool,
}

fn open(path: &Path) -> Result<BufReader<File>> {
    Ok(BufReader::new(File::open(path).map_err(|error| anyhow!("cannot read {path:?}: {error}"))?))
}

pub(crate) fn run(app: App, options: &Options) -> Result<()> {
    let domain = Domain::of(app).map_err(anyhow::Error::msg)?;
    let export = open(&options.export)?;
    if let Some(path) = &options.record {
        let mut file = NewFile::create(path)?;
        let results = record(&domain, export, &mut file.writer)?;
        file.keep()?;
        remark(&format!("Recorded: states and rows {results}."));
    } else if let Some(path) = &options.against {
        let mut differing = 0;
        let results = compare(&domain, export, open(path)?, |difference| {
            differing += 1;
            say(&if options.json { json(&difference).unwrap_or_default() } else { in_words(&difference) });
        })?;
        if differing > 0 {
            bail!("{differing} of {results} states and rows differ");
        }
        remark(&format!("All {results} states and rows are the same."));
    }
    Ok(())
}

fn in_words(Difference { of, what, before, after }: &Difference) -> String {
    let side = |json: &Option<Box<RawValue>>| json.as_ref().map_or("nothing".into(), |json| inert(json.get()));
    format!("{}: {}\n  before: {}\n  after:  {}", printable(of), printable(what), side(before), side(after))
}

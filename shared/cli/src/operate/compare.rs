//! `foldbook compare`

use super::{findings, input::open, new_file::NewFile, report::Common};
use crate::terminal::{inert, json, printable, remark, say};
use anyhow::{Result, bail};
use foldbook::copy::{Difference, compare, record};
use foldbook_core::{App, erased::Domain};
use serde_json::value::RawValue;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("recording").requires("export"))]
#[command(after_help = "Examples:
  foldbook compare --stack bank                               what a deploy of this build would do, or why it is refused
  foldbook compare production.jsonl --record before.jsonl     with the build that is deployed
  foldbook compare production.jsonl --against before.jsonl    with the new one
It only reads. It exits 1 if the deploy would be refused, or with an export, if anything differs.")]
pub(crate) struct Options {
    /// In place of a store, a file that `export` wrote, or - for standard input. That needs no keys
    #[arg(requires = "recording", conflicts_with_all = ["stack", "data_dir", "dynamodb_endpoint", "tenant"])]
    export: Option<PathBuf>,
    /// Write this build's states and rows to a new file
    #[arg(long, value_name = "FILE", group = "recording")]
    record: Option<PathBuf>,
    /// List where this build differs from such a file
    #[arg(long, value_name = "FILE", group = "recording")]
    against: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let Some(export) = &options.export else { return findings::run(app, &options.common).await };
    let domain = Domain::of(app).map_err(anyhow::Error::msg)?;
    let export = open(export)?;
    if let Some(path) = &options.record {
        let mut file = NewFile::create(path)?;
        let results = record(&domain, export, &mut file.writer)?;
        file.keep()?;
        remark(&format!("Recorded: states and rows {results}."));
    } else if let Some(path) = &options.against {
        let mut differing = 0;
        let results = compare(&domain, export, open(path)?, |difference| {
            differing += 1;
            say(&if options.common.json { json(&difference).unwrap_or_default() } else { in_words(&difference) });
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

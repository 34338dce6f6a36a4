//! `foldbook adopt`

mod backslashes;
mod columns;
mod dynamo_es;
mod fields;
mod file;
mod json;
mod record;
mod rows;
mod terms;
mod times;

pub(super) use terms::Terms;

use crate::Target;
use anyhow::{Result, anyhow};
use clap::Parser;
use foldbook::{
    Error,
    copy::{Copier, Entries},
    operate::TenantAdmin,
};
use foldbook_core::App;
use futures::{StreamExt, stream};
use std::path::{Path, PathBuf};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  foldbook adopt history.csv --dry-run
  foldbook adopt history.csv.gz --zone Europe/Amsterdam --stack bank
  foldbook adopt history.jsonl --through from-legacy --rate 500 --stack bank
  foldbook adopt --from-dynamo-es Events --time-from /metadata/time --stack bank

A file has the fields stream, type, data and time, and may have actor, schema and version. All of the
source is checked before anything is written, and nothing is overwritten. The tenant is paused
while it is written. Run it again after an interruption, or to add what is new.")]
pub(crate) struct Options {
    /// CSV, JSON Lines or a JSON array, or - for standard input. It may be gzipped
    #[arg(required_unless_present = "from_dynamo_es", conflicts_with = "from_dynamo_es")]
    file: Option<PathBuf>,
    /// The events table of dynamo-es, in the same DynamoDB as the target's tables
    #[arg(long, value_name = "TABLE", requires = "time_from")]
    from_dynamo_es: Option<String>,
    /// Where its events have their time, such as /metadata/time or /payload/placed_at
    #[arg(long, value_name = "POINTER", requires = "from_dynamo_es")]
    time_from: Option<String>,
    /// Where they have their actor, such as /metadata/user
    #[arg(long, value_name = "POINTER", requires = "from_dynamo_es")]
    actor_from: Option<String>,
    #[command(flatten)]
    reading: file::Reading,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    target: Target,
}

/// A file as `adopt` reads it with these flags. The tests and the fuzzer call this.
pub fn entries_of_file(path: &Path, flags: &str) -> Entries<'static> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Flags {
        #[command(flatten)]
        reading: file::Reading,
    }
    let open = || file::Source::open(path, &Flags::try_parse_from(flags.split_whitespace())?.reading);
    match open() {
        Ok(source) => source.entries(),
        Err(error) => stream::iter([Err(Error::Invalid(error.to_string()))]).boxed_local(),
    }
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let Options { file, from_dynamo_es, time_from, actor_from, reading, terms, target } = &options;
    let file = file.as_deref().map(|path| file::Source::open(path, reading)).transpose()?;
    let connection = target.open_or_create(app).await?;
    // A mistyped name would otherwise get the history, permanently.
    if let Some(tenant) = target.tenant.as_ref().filter(|_| !terms.dry_run) {
        let known = TenantAdmin::of(&connection.store).require_known().await;
        known.map_err(|error| anyhow!("{error}. A new tenant starts with `foldbook tenants pause {tenant} --new`"))?;
    }
    let table = dynamo_es::Source {
        client: aws_sdk_dynamodb::Client::new(&connection.config),
        table: from_dynamo_es.as_deref().unwrap_or_default(),
        time_from: time_from.as_deref().unwrap_or_default(),
        actor_from: actor_from.as_deref(),
        times: &reading.times,
        has_met_an_actor: None.into(),
    };
    let open = || file.as_ref().map_or_else(|| table.entries(), |file| file.entries());
    let copier = Copier::of(&connection.store);
    let adopted = terms.with_progress(async |adoption| copier.adopt(open, adoption).await).await?;
    terms.conclude(&connection.store, target, &adopted, &adopted, "").await
}

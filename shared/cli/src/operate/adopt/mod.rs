//! `foldbook adopt`

use anyhow::Result;
use foldbook::copy::{Copier, Entries};
mod dynamo_es;
mod fields;
mod file;
mod terms;

pub(super) use terms::Terms;

use crate::Target;
use foldbook_core::App;
use std::path::{Path, PathBuf};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  foldbook adopt history.csv --dry-run
  foldbook adopt history.jsonl --through from-legacy --rate 500 --stack bank
  foldbook adopt --from-dynamo-es Events --time-from /metadata/time --stack bank

A file has the fields stream, type, data and time, and may have actor, schema and version. All of the
source is checked before anything is written, and nothing is overwritten. Run it again after an
interruption, or to add what is new.")]
pub(crate) struct Options {
    /// CSV if its name ends in .csv or .tsv, and otherwise JSON Lines. It is read twice, so it cannot be a pipe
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
    /// A field of the file to leave out. Any other that is unknown is an error
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<String>,
    #[command(flatten)]
    times: fields::Times,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    target: Target,
}

/// A file as `adopt --zone Z --epoch seconds` reads it. The fuzzer calls this.
pub fn entries_of_file(path: &Path) -> Entries<'_> {
    static TIMES: std::sync::LazyLock<fields::Times> = std::sync::LazyLock::new(fields::Times::utc_and_seconds);
    file::Source { path, ignored: &[], times: &TIMES }.entries()
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let Options { file, from_dynamo_es, time_from, actor_from, ignore, times, terms, target } = &options;
    let file = file.as_deref().map(|path| file::Source::new(path, ignore, times)).transpose()?;
    let connection = target.open_or_create(app).await?;
    let table = dynamo_es::Source {
        client: aws_sdk_dynamodb::Client::new(&connection.config),
        table: from_dynamo_es.as_deref().unwrap_or_default(),
        time_from: time_from.as_deref().unwrap_or_default(),
        actor_from: actor_from.as_deref(),
        times,
        has_met_an_actor: None.into(),
    };
    let open = || file.as_ref().map_or_else(|| table.entries(), |file| file.entries());
    let copier = Copier::of(&connection.store);
    let adopted = terms.with_progress(async |adoption| copier.adopt(open, adoption).await).await?;
    terms.conclude(&connection.store, &adopted, &adopted, "").await
}

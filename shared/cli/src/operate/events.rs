//! `foldbook events`

use super::{event_files, event_lines, stream_name::StreamName};
use crate::{Target, terminal::try_say};
use anyhow::Result;
use foldbook::{
    Event, Store,
    audit::{EventFilter, EventLister, Followed},
};
use foldbook_core::{App, Timestamp, erased::time_bound};
use std::{
    io::{self, ErrorKind},
    path::PathBuf,
    time::Duration,
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  foldbook events --stream account-42
  foldbook events --type Withdrew --since 2026-03-01T00:00:00Z --until 2026-03-31T23:59:59.999Z --csv > march.csv
  foldbook events --stack bank --actor system:saga:transfer-credit --follow --json
  foldbook events --stack bank --into ./events

Personal values are withheld. Without --stream or --into, the whole table is read.")]
pub(crate) struct Options {
    /// Only this stream, such as account-42
    #[arg(long)]
    stream: Option<StreamName>,
    /// Only events at or after this time, such as 2026-03-01T00:00:00Z
    #[arg(long, value_name = "TIME", value_parser = foldbook_core::erased::time_from)]
    since: Option<Timestamp>,
    /// Only events at or before this time
    #[arg(long, value_name = "TIME", value_parser = time_bound, conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Only this event type, by today's name. May be repeated
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Only what this actor asked for, spelled as the listing shows it
    #[arg(long)]
    actor: Option<String>,
    /// After the history, wait for new events. Without --stream, this reads the feed
    #[arg(long)]
    follow: bool,
    /// Write what is new since the last run to this folder or s3://BUCKET/PREFIX, as files for DuckDB or Athena
    #[arg(long, value_name = "DIR", conflicts_with_all = ["stream", "since", "until", "types", "actor", "follow", "csv"])]
    into: Option<PathBuf>,
    /// Print JSON Lines
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV with a header
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let connection = options.target.for_stream(options.stream.as_ref())?.open(app).await?;
    if let Some(into) = &options.into {
        return event_files::run(&connection, into, options.target.stack.is_some(), options.json).await;
    }
    match list(&connection.store, options).await {
        // `head` has all that it wants.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => Ok(()),
        outcome => outcome,
    }
}

async fn list(store: &Store, options: Options) -> Result<()> {
    let Options { stream, since, until, types, actor, follow, json, csv, .. } = options;
    let filter = EventFilter { stream: stream.map(|stream| stream.id), since, until, types, actor };
    if csv {
        try_say(event_lines::CSV_HEADER)?;
    }
    let mut followed = Followed::default();
    loop {
        let print = |event: Event| -> Result<()> {
            let line = match (json, csv) {
                (true, _) => crate::terminal::json(&event)?,
                (_, true) => event_lines::csv(&event)?,
                _ => event_lines::text(&event),
            };
            Ok(try_say(&line)?)
        };
        if !follow {
            return EventLister::of(store).events(&filter, print).await;
        }
        match EventLister::of(store).follow_events(&filter, &mut followed, print).await {
            Err(error) if error.downcast_ref().is_some_and(foldbook::Error::is_transient) => {
                tracing::warn!(%error, "still following");
            }
            outcome => outcome?,
        }
        tokio::time::sleep(POLL).await;
    }
}

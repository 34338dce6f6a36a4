//! `foldbook parked`: consumers that have failed on a stream.

use super::{
    report::{Common, LimitedList, Signing, limit, table},
    stream_name::StreamName,
};
use anyhow::{Result, anyhow};
use foldbook::{
    Store,
    operate::{ParkedAdmin, ParkedWork},
};
use foldbook_core::{App, StreamId, Version};
use serde_json::json;
use std::{collections::BTreeSet, time::Duration};
use tokio::time::Instant;

const EXAMPLES: &str = "\
Examples:
  foldbook parked list
  foldbook parked retry account-42         try now, with this binary's code and your credentials
  foldbook parked retry --all
  foldbook parked skip account-42 effect:send-receipt 7 --reason \"sent by hand\"
  foldbook parked skips account-42         who skipped what, and why

Maintenance retries parked work by itself, at most 15 minutes apart.";

/// How long one stream's retry may take.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show what is parked, and why
    #[command(after_help = EXAMPLES)]
    List {
        /// Only this stream
        stream: Option<StreamName>,
        /// At most this many entries
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = limit())]
        limit: u32,
    },
    /// Try parked work now, in this process; fails if any stays parked
    #[command(after_help = EXAMPLES)]
    Retry {
        /// The stream whose consumers to try
        #[arg(required_unless_present = "all")]
        stream: Option<StreamName>,
        /// Every stream that has parked work
        #[arg(long, conflicts_with = "stream")]
        all: bool,
    },
    /// Move a saga, an effect or the outbox past the commit on which it fails, permanently
    #[command(after_help = EXAMPLES)]
    Skip {
        /// The stream, as `parked list` shows it
        stream: StreamName,
        /// The consumer, as `parked list` shows it; never a view or the feed
        consumer: String,
        /// The version at which it is parked
        version: u64,
        #[command(flatten)]
        signing: Signing,
    },
    /// Show the skips made on a stream
    #[command(after_help = EXAMPLES)]
    Skips {
        /// The stream
        stream: StreamName,
    },
}

pub(crate) async fn run(app: App, Options { action, common }: Options) -> Result<()> {
    let named = match &action {
        Action::List { stream, .. } | Action::Retry { stream, .. } => stream.as_ref(),
        Action::Skip { stream, .. } | Action::Skips { stream } => Some(stream),
    };
    let connection = common.target.for_stream(named)?.open(app).await?;
    match action {
        Action::List { stream, limit } => {
            let work = match stream {
                Some(stream) => ParkedAdmin::of(&connection.store).parked_on(&stream.id).await?,
                None => ParkedAdmin::of(&connection.store).parked(limit as usize + 1).await?,
            };
            let list = LimitedList::new(work, limit);
            common.report(&list, work_table(&list.items, "Nothing is parked.").into_iter().chain(list.footer()))
        }
        Action::Retry { stream, .. } => retry(&connection.store, stream.map(|stream| stream.id), &common).await,
        Action::Skip { stream: StreamName { id: stream, .. }, consumer, version, signing } => {
            let skip = ParkedAdmin::of(&connection.store)
                .skip(&stream, &consumer, Version::new(version), &signing.by()?, &signing.reason)
                .await?;
            let done = format!("{consumer} skipped versions {} to {} of {stream}.", skip.version, skip.last);
            common.report(&skip, [done, "Maintenance takes up any later events.".into()])
        }
        Action::Skips { stream } => {
            let skips = ParkedAdmin::of(&connection.store).skips(&stream.id).await?;
            let rows = skips.iter().cloned().map(|skip| {
                let signed = skip.signature;
                [skip.version.to_string(), skip.consumer, signed.time.to_string(), signed.by, signed.reason]
            });
            let lines = table(["VERSION", "CONSUMER", "TIME", "BY", "REASON"], rows, "Nothing was skipped.");
            common.report(&json!({"items": skips}), lines)
        }
    }
}

async fn retry(store: &Store, stream: Option<StreamId>, common: &Common) -> Result<()> {
    let streams: BTreeSet<_> = match stream {
        Some(stream) => [(store.tenant().cloned().unwrap_or_default(), stream)].into(),
        None => ParkedAdmin::of(store)
            .parked(usize::MAX)
            .await?
            .into_iter()
            .map(|work| (work.tenant, work.stream))
            .collect(),
    };
    let mut left = Vec::new();
    for (tenant, stream) in &streams {
        let retried = ParkedAdmin::of(&store.for_tenant(tenant)?).retry_parked(stream, Instant::now() + PATIENCE).await;
        left.extend(retried.map_err(|error| anyhow!("cannot retry {}: {error}", tenant.scoped(stream)))?);
    }
    let done = format!("Streams tried: {}. Nothing stays parked on them.", streams.len());
    common.report(&json!({"streams": streams.len(), "parked": left}), work_table(&left, &done))?;
    match left.first() {
        Some(first) => Err(anyhow!("{} consumers stay parked, first: {}", left.len(), first.parked.error)),
        None => Ok(()),
    }
}

pub(super) fn work_table(work: &[ParkedWork], empty: &str) -> Vec<String> {
    let rows = work.iter().cloned().map(|ParkedWork { tenant, stream, consumer, parked }| {
        let version = parked.version.to_string();
        let tries = parked.attempts.to_string();
        [tenant.scoped(stream), consumer, version, tries, parked.retry_at.to_string(), parked.error]
    });
    table(["STREAM", "CONSUMER", "VERSION", "TRIES", "NEXT TRY", "ERROR"], rows, empty)
}

//! `foldbook outbox`: the integration events that were, or are yet to be, published.

use super::{
    report::{Common, LimitedList, limit, table},
    stream_name::StreamName,
};
use anyhow::Result;
use foldbook::operate::{OutboxAdmin, Selection};
use foldbook_core::{App, Tenant, Timestamp, erased::time_bound};
use serde::Deserialize;

const EXAMPLES: &str = "\
Examples:
  foldbook outbox list --unsent
  foldbook outbox list --stream account-42 --json      with each whole CloudEvent
  foldbook outbox resend --stream account-42
  foldbook outbox resend --from 2026-03-01T00:00:00Z --to 2026-03-31T23:59:59.999Z

Without --stream, both scan the events table. A resend reaches every subscriber of the topic, with
the same event ids as the first time.";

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
    /// List messages, each stream's in order
    #[command(after_help = EXAMPLES)]
    List {
        #[command(flatten)]
        which: Which,
        /// Only those that SNS does not have yet
        #[arg(long)]
        unsent: bool,
        /// At most this many messages
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = limit())]
        limit: u32,
    },
    /// Publish again what was sent of a stream or a time range
    #[command(after_help = EXAMPLES)]
    #[command(group(clap::ArgGroup::new("scope").args(["stream", "from", "to"]).required(true).multiple(true)))]
    Resend(Which),
}

#[derive(Debug, clap::Args)]
struct Which {
    /// Only this stream
    #[arg(long)]
    stream: Option<StreamName>,
    /// Only events at or after this RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = foldbook_core::erased::time_from)]
    from: Option<Timestamp>,
    /// Only events at or before this RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = time_bound)]
    to: Option<Timestamp>,
}

impl From<Which> for Selection {
    fn from(Which { stream, from, to }: Which) -> Self {
        Self { stream: stream.map(|stream| stream.id), from, to }
    }
}

/// The attributes of a CloudEvent that the table shows.
#[derive(Deserialize)]
struct Attributes {
    #[serde(default)]
    tenant: Tenant,
    subject: String,
    sequence: String,
    time: String,
    r#type: String,
    id: String,
}

pub(crate) async fn run(app: App, Options { action, common }: Options) -> Result<()> {
    let (Action::List { which, .. } | Action::Resend(which)) = &action;
    let connection = common.target.for_stream(which.stream.as_ref())?.open(app).await?;
    let admin = OutboxAdmin::of(&connection.store);
    match action {
        Action::List { which, unsent, limit } => {
            let list = LimitedList::new(admin.outbox(&which.into(), unsent, limit as usize + 1).await?, limit);
            let mut rows = Vec::new();
            for message in &list.items {
                let event: Attributes = serde_json::from_str(message.event.get())?;
                let version = event.sequence.trim_start_matches('0');
                let sent = if message.sent { "yes" } else { "no" };
                rows.push([
                    event.tenant.scoped(event.subject),
                    version.into(),
                    event.time,
                    sent.into(),
                    event.r#type,
                    event.id,
                ]);
            }
            let lines = table(["STREAM", "VERSION", "TIME", "SENT", "TYPE", "ID"], rows, "There are no such messages.");
            common.report(&list, lines.into_iter().chain(list.footer()))
        }
        Action::Resend(which) => {
            let resent = admin.resend(&which.into()).await?;
            common.report(&resent, [format!("Sent again: messages {}, streams {}.", resent.messages, resent.streams)])
        }
    }
}

//! `foldbook inbox`: what became of incoming messages.

use super::report::{Common, LimitedList, Signing, in_tenant, limit, table};
use anyhow::{Result, anyhow};
use foldbook::operate::{InboxAdmin, InboxMessage, InboxStatus};
use foldbook_core::App;

const EXAMPLES: &str = "\
Examples:
  foldbook inbox list                      all that is parked, pending or refused
  foldbook inbox list --status handled     this one scans the state table
  foldbook inbox show /payments pay-17     a message is named by its source and id
  foldbook inbox retry /payments pay-17    as after opening the account that was missing
  foldbook inbox retry --type pay.v2       all that came before the app had a handler for them
  foldbook inbox dismiss unreadable 3f9c0a --reason \"a test message\"";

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
    /// List messages by status
    #[command(after_help = EXAMPLES)]
    List {
        /// Which to list, separated by commas
        #[arg(long, value_delimiter = ',', default_value = "parked,pending,refused")]
        status: Vec<Wanted>,
        /// At most this many messages
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = limit())]
        limit: u32,
    },
    /// Show one message, with its body if that is still kept
    #[command(after_help = EXAMPLES)]
    Show(Name),
    /// Handle a message again, in this process; fails unless it ends as handled
    #[command(after_help = EXAMPLES)]
    Retry(Which),
    /// Give up on a parked or refused message, so that it stops alarming
    #[command(after_help = EXAMPLES)]
    Dismiss {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        signing: Signing,
        /// Also erase its body and the reason, which may quote it; it can then never be retried
        #[arg(long)]
        erase: bool,
    },
}

#[derive(Debug, clap::Args)]
struct Name {
    /// The CloudEvent's source, or `unreadable`
    source: String,
    /// The CloudEvent's id, or the one that `inbox list` shows
    id: String,
}

/// One message, or all of a type.
#[derive(Debug, clap::Args)]
struct Which {
    /// The CloudEvent's source, or `unreadable`
    #[arg(required_unless_present = "kind", requires = "id")]
    source: Option<String>,
    /// The CloudEvent's id, or the one that `inbox list` shows
    id: Option<String>,
    /// Every message of this type that was refused for lack of a handler
    #[arg(long = "type", value_name = "TYPE", conflicts_with = "source")]
    kind: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Wanted {
    Parked,
    Pending,
    Refused,
    Dismissed,
    Handled,
}

impl From<Wanted> for InboxStatus {
    fn from(wanted: Wanted) -> Self {
        match wanted {
            Wanted::Parked => Self::Parked,
            Wanted::Pending => Self::Pending,
            Wanted::Refused => Self::Refused,
            Wanted::Dismissed => Self::Dismissed,
            Wanted::Handled => Self::Handled,
        }
    }
}

pub(crate) async fn run(app: App, Options { action, common }: Options) -> Result<()> {
    let connection = common.target.open(app).await?;
    let admin = InboxAdmin::of(&connection.store);
    match action {
        Action::List { mut status, limit } => {
            status.sort();
            status.dedup();
            let mut messages = Vec::new();
            for status in status {
                messages.extend(admin.inbox(status.into(), limit as usize + 1).await?);
            }
            let list = LimitedList::new(messages, limit);
            common.report(
                &list,
                message_table(&list.items, "There are no such messages.").into_iter().chain(list.footer()),
            )
        }
        Action::Show(Name { source, id }) => {
            let message = admin.message(&source, &id).await?;
            common.report(&message, describe(&message))
        }
        Action::Retry(Which { kind: Some(kind), .. }) => {
            let messages = admin.retry_type(&kind).await?;
            common.report(&messages, message_table(&messages, ""))?;
            messages.iter().try_for_each(require_handled)
        }
        Action::Retry(Which { source, id, .. }) => {
            let message = admin.retry_message(&source.unwrap_or_default(), &id.unwrap_or_default()).await?;
            common.report(&message, describe(&message))?;
            require_handled(&message)
        }
        Action::Dismiss { which: Which { kind: Some(kind), .. }, signing, erase } => {
            let messages = admin.dismiss_type(&kind, &signing.by()?, &signing.reason, erase).await?;
            common.report(&messages, message_table(&messages, ""))
        }
        Action::Dismiss { which: Which { source, id, .. }, signing, erase } => {
            let source = source.unwrap_or_default();
            let id = id.unwrap_or_default();
            let message = admin.dismiss(&source, &id, &signing.by()?, &signing.reason, erase).await?;
            common.report(&message, describe(&message))
        }
    }
}

fn require_handled(message: &InboxMessage) -> Result<()> {
    if message.status == InboxStatus::Handled {
        return Ok(());
    }
    let reason = message.reason.as_deref().unwrap_or("it waits for an import to end");
    Err(anyhow!("the message is {}: {reason}", message.status))
}

fn describe(message: &InboxMessage) -> Vec<String> {
    let dismissed = message.dismissed.as_ref();
    let fields = [
        ("Tenant", Some(message.tenant.to_string()).filter(|_| !message.tenant.is_default())),
        ("Source", Some(message.source.clone())),
        ("Id", Some(message.id.clone())),
        ("Type", message.kind.clone()),
        ("Received", Some(message.received.to_string())),
        ("Status", Some(message.status.to_string())),
        ("Reason", message.reason.clone()),
        ("Tries", Some(message.attempts.to_string())),
        ("Next try", message.retry_at.map(|time| time.to_string())),
        ("Dismissed", dismissed.map(|signed| format!("by {} at {}: {}", signed.by, signed.time, signed.reason))),
        ("Body", message.body.clone()),
    ];
    fields.into_iter().filter_map(|(name, value)| Some(format!("{name:11}{}", value?))).collect()
}

pub(super) fn message_table(messages: &[InboxMessage], empty: &str) -> Vec<String> {
    let rows = messages.iter().cloned().map(|message| {
        let status = message.status.to_string();
        let received = message.received.to_string();
        [in_tenant(&message.tenant, message.source), message.id, status, received, message.reason.unwrap_or_default()]
    });
    table(["SOURCE", "ID", "STATUS", "RECEIVED", "REASON"], rows, empty)
}

//! `foldbook timers`: what waits for a time.

use super::{
    report::{Common, LimitedList, Signing, in_tenant, limit, table},
    stream_name::{StreamName, id_of},
};
use anyhow::{Result, bail};
use foldbook::operate::{ListedTimer, TimerAction, TimerAdmin, TimerLogEntry, TimerRequest};
use foldbook_core::{App, StreamId};
use std::time::Duration;
use tokio::time::Instant;

const EXAMPLES: &str = "\
Examples:
  foldbook timers list --stream order-7
  foldbook timers cancel checkout/deadline --stream order-7 --reason \"the buyer has asked for more time\"
  foldbook timers fire nightly --early --tenant acme --reason \"closing early\"
  foldbook timers log";

/// A schedule that has not reached its last row by then is finished by maintenance.
const FIRING_FOR: Duration = Duration::from_secs(15 * 60);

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
    /// List pending timers, schedules, branches that are set aside, and sagas and effects that wait; the next first
    #[command(after_help = EXAMPLES)]
    List {
        /// Only this stream's
        #[arg(long, value_name = "NAME")]
        stream: Option<StreamName>,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = limit())]
        limit: u32,
    },
    /// End a timer, a stream's schedule or a branch; of the app's schedule, leave out the next occurrence
    #[command(after_help = EXAMPLES)]
    Cancel(Named),
    /// Send it now, and not at its time; of a schedule, the next occurrence
    #[command(after_help = EXAMPLES)]
    Fire(Named),
    /// List who has cancelled or fired what in one tenant, the newest first
    #[command(after_help = EXAMPLES)]
    Log {
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = limit())]
        limit: u32,
    },
}

#[derive(Debug, clap::Args)]
struct Named {
    /// As `timers list` shows it
    name: String,
    /// Its stream, unless it is one of the app's schedules
    #[arg(long, value_name = "NAME")]
    stream: Option<StreamName>,
    /// Of a schedule, take the next occurrence although its time has not come
    #[arg(long)]
    early: bool,
    #[command(flatten)]
    signing: Signing,
}

impl Named {
    fn request<'a>(&'a self, by: &'a str) -> TimerRequest<'a> {
        TimerRequest {
            stream: id_of(&self.stream),
            name: &self.name,
            by,
            why: &self.signing.reason,
            is_early: self.early,
        }
    }
}

pub(crate) async fn run(app: App, Options { action, common }: Options) -> Result<()> {
    let stream = match &action {
        Action::List { stream, .. } | Action::Cancel(Named { stream, .. }) | Action::Fire(Named { stream, .. }) => {
            stream.as_ref()
        }
        Action::Log { .. } => None,
    };
    let connection = common.target.for_stream(stream)?.open(app).await?;
    let admin = TimerAdmin::of(&connection.store);
    match action {
        Action::List { stream, limit } => {
            let found = match id_of(&stream) {
                Some(stream) => admin.timers_on(stream, limit as usize + 1).await?,
                None => admin.timers(limit as usize + 1).await?,
            };
            let list = LimitedList::new(found, limit);
            common.report(&list, timer_table(&list.items).into_iter().chain(list.footer()))
        }
        Action::Cancel(named) => {
            let entry = admin.cancel(named.request(&named.signing.by()?)).await?;
            common.report(&entry, [format!("Cancelled {}, which was due at {}.", entry.name, entry.due)])
        }
        Action::Fire(named) => {
            let (entry, left) = admin.fire(named.request(&named.signing.by()?), Instant::now() + FIRING_FOR).await?;
            if let Some(left) = left.filter(|left| left.due <= entry.due) {
                let cause = left.error.or(left.waits).unwrap_or_else(|| "it waits for a job or another process".into());
                bail!("{} has not ended, and will be tried again: {cause}", entry.name);
            }
            let fired =
                format!("Fired {}, which was due at {}. A refusal would be in `refused list`.", entry.name, entry.due);
            common.report(&entry, [fired])
        }
        Action::Log { limit } => {
            let list = LimitedList::new(admin.log(limit as usize + 1).await?, limit);
            common.report(&list, log_table(&list.items).into_iter().chain(list.footer()))
        }
    }
}

fn timer_table(timers: &[ListedTimer]) -> Vec<String> {
    let rows = timers.iter().map(|timer| {
        let stream =
            timer.stream.as_ref().map_or_else(|| in_tenant(&timer.tenant, "-".into()), |own| timer.tenant.scoped(own));
        let failing = timer.error.as_ref().map(|error| format!("fails: {error}"));
        let sends = timer.sends_to.as_ref().map(|stream| format!("to {stream}"));
        let notes = Vec::from_iter([timer.rule.clone(), sends, timer.waits.clone(), failing].into_iter().flatten());
        [timer.next_try.to_string(), timer.kind.into(), stream, timer.name.clone(), notes.join("; ")]
    });
    table(["NEXT", "KIND", "STREAM", "NAME", "NOTES"], rows, "Nothing waits for a time.")
}

fn log_table(entries: &[TimerLogEntry]) -> Vec<String> {
    let rows = entries.iter().map(|TimerLogEntry { action, stream, name, due, signature }| {
        let action = if *action == TimerAction::Fired { "fired" } else { "cancelled" };
        let stream = stream.as_ref().map_or("-", StreamId::as_str);
        let time = signature.time.to_string();
        [&time, &signature.by, action, stream, name, &due.to_string(), &signature.reason].map(String::from)
    });
    table(
        ["TIME", "BY", "ACTION", "STREAM", "NAME", "WAS DUE", "REASON"],
        rows,
        "No timer has been cancelled or fired by hand.",
    )
}

//! `foldbook status`: lag, parked work and backlogs at a glance.

use super::report::{Common, in_tenant, table};
use crate::Target;
use anyhow::{Result, anyhow};
use foldbook::{
    audit::{Concern, Health, Status},
    operate::StoreFormat,
};
use foldbook_core::App;
use std::collections::BTreeMap;

const EXAMPLES: &str = "\
Examples:
  foldbook status                          the local stack in .foldbook
  foldbook status --stack ledger --json
  foldbook status --stack ledger --check   exit with 1 if anything needs attention

It only reads. Backlogs are counted up to 1,000.";

const STREAMS_AT_A_GLANCE: usize = 1000;
/// How many entries of each list the text shows.
const SHOWN: usize = 10;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Measure lag on at most this many streams; it takes a Scan and two reads a stream [default: 1000, and all
    /// with --check]
    #[arg(long, value_name = "N")]
    streams: Option<usize>,
    /// Fail unless every stream is looked at and nothing needs attention
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let connection = options.common.target.open(app).await?;
    let streams = options.streams.unwrap_or(if options.check { usize::MAX } else { STREAMS_AT_A_GLANCE });
    let status = Health::of(&connection.store).status(streams).await?;
    options.common.report(&status, describe(&status, &options.common.target))?;
    match status.healthy {
        Some(false) if options.check => Err(anyhow!("something needs attention")),
        None if options.check => Err(anyhow!("only {streams} streams were checked: leave --streams out")),
        _ => Ok(()),
    }
}

/// Each concern, and under it the command that deals with it.
pub(super) fn concern_table(concerns: &[Concern], target: &Target) -> Vec<String> {
    let rows = concerns.iter().flat_map(|Concern { tenant, since, what, fix, .. }| {
        [[since.to_string(), in_tenant(tenant, what.clone())], [String::new(), format!("fix: {}", target.command(fix))]]
    });
    table(["SINCE", "NEEDS ATTENTION"], rows, "")
}

/// The first few of each kind, so that many of one kind hide no other.
fn some_of_each_kind(concerns: &[Concern]) -> Vec<Concern> {
    let mut seen = BTreeMap::<&str, usize>::new();
    let mut shown = Vec::new();
    for concern in concerns {
        let count = seen.entry(concern.kind).or_default();
        *count += 1;
        if *count <= SHOWN {
            shown.push(concern.clone());
        }
    }
    shown
}

fn describe_format(format: StoreFormat) -> String {
    let StoreFormat { level, newest, migrating_until, is_stalled } = format;
    match migrating_until {
        Some(_) if is_stalled => format!("{level}; its migration has stopped"),
        Some(until) => format!("{level}; its migration goes on until at least {until}"),
        None if format.awaits_migration() => format!("{level}, which waits to be migrated to {newest}"),
        None => level.to_string(),
    }
}

fn describe(status: &Status, target: &Target) -> Vec<String> {
    let Status { inbox, outbox, streams, .. } = status;
    let scope = if status.all_streams { "all" } else { "the first" };
    let verdict = match status.healthy {
        Some(true) => "healthy",
        Some(false) => "needs attention",
        None => "nothing found so far (--check looks at every stream)",
    };
    let mut lines = vec![
        format!("Status          {verdict} at {}", status.time),
        format!("Format          {}", describe_format(status.format)),
        format!("Lag             {} consumers behind, in {scope} {streams} streams", status.lag.len()),
        format!("Parked          {}", status.parked.len()),
        format!("Refused steps   {}", status.refused_steps.len()),
        format!("Inbox           {} pending, {} parked, {} refused", inbox.pending, inbox.parked, inbox.refused),
        format!("Outbox          {} events waiting in {} streams", outbox.events, outbox.streams),
        format!("Timers due      {}", status.timers_due.len()),
        format!("Tasks           {}", status.tasks.len()),
        format!("Failed batches  {}", status.failed_batches),
    ];
    if status.reconciles > 0 {
        lines.push(format!("Reconciles      {} under way", status.reconciles));
    }
    let views = status.views.iter().map(|view| {
        [view.name.clone(), view.state.into(), view.generation.map_or("none".into(), |number| number.to_string())]
    });
    let lag = status.lag.iter().map(|(consumer, lag)| {
        [consumer.clone(), lag.streams.to_string(), lag.events.to_string(), format!("{} s", lag.seconds)]
    });
    for section in [
        concern_table(&some_of_each_kind(&status.attention), target),
        super::tenants::tenant_table(&status.tenants[..status.tenants.len().min(SHOWN)]),
        table(["VIEW", "STATE", "SERVED"], views, ""),
        table(["BEHIND", "STREAMS", "EVENTS", "OLDEST"], lag, ""),
        super::parked::work_table(&status.parked[..status.parked.len().min(SHOWN)], ""),
        super::refused::step_table(&status.refused_steps[..status.refused_steps.len().min(SHOWN)], ""),
        super::reconcile::timer_table(&status.timers_due[..status.timers_due.len().min(SHOWN)]),
    ] {
        lines.extend((!section.is_empty()).then(String::new));
        lines.extend(section);
    }
    lines
}

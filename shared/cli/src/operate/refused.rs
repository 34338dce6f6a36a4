//! `foldbook refused`: steps that were refused, with nothing done about it.

use super::report::{Common, LimitedList, Signing, limit, table};
use anyhow::Result;
use foldbook::operate::{RefusedAdmin, RefusedStep};
use foldbook_core::App;

const EXAMPLES: &str = "\
Examples:
  foldbook refused list --stack billing
  foldbook refused dismiss 3f9c0a7e5b1d48c2a6e4f0b9d8c7a615 --reason \"issued the invoice by hand\"

A refusal is final: the step is never run again. Put things right with a command, and then dismiss it.";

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
    /// List those that have not been dismissed, oldest first
    #[command(after_help = EXAMPLES)]
    List {
        /// At most this many steps
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = limit())]
        limit: u32,
    },
    /// Note that steps have been dealt with, so that they stop alarming
    #[command(after_help = EXAMPLES)]
    Dismiss {
        /// As `refused list` shows them
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        signing: Signing,
    },
}

pub(crate) async fn run(app: App, Options { action, common }: Options) -> Result<()> {
    let connection = common.target.open(app).await?;
    let admin = RefusedAdmin::of(&connection.store);
    match action {
        Action::List { limit } => {
            let list = LimitedList::new(admin.refused_steps(limit as usize + 1).await?, limit);
            let lines = step_table(&list.items, "No refused step lacks an answer.");
            common.report(&list, lines.into_iter().chain(list.footer()))
        }
        Action::Dismiss { ids, signing } => {
            let mut dismissed = Vec::new();
            for id in ids {
                dismissed.push(admin.dismiss_refused(&id, &signing.by()?, &signing.reason).await?);
            }
            common.report(&dismissed, dismissed.iter().map(|step| format!("Dismissed {}.", step.id)))
        }
    }
}

pub(super) fn step_table(steps: &[RefusedStep], empty: &str) -> Vec<String> {
    let rows =
        steps.iter().map(|RefusedStep { id, tenant, time, sender, step, cause, stream, code, detail, .. }| {
            let step = format!("{sender}/{step}");
            let refusal = format!("{code}: {detail}");
            [id.clone(), time.to_string(), step, tenant.scoped(cause), tenant.scoped(stream), refusal]
        });
    table(["REFUSED STEP", "TIME", "STEP", "FOR", "REFUSED BY", "REFUSAL"], rows, empty)
}

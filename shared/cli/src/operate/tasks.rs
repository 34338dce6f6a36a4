//! `foldbook tasks`: erasure notices and parts of resends that wait for maintenance.

use super::report::{Common, LimitedList, Signing, in_tenant, limit, table};
use anyhow::{Result, anyhow};
use foldbook::operate::{TaskAdmin, TaskState};
use foldbook_core::App;

const EXAMPLES: &str = "\
Examples:
  foldbook tasks list --stack shop
  foldbook tasks retry 3f9c0a7e5b1d48c2a6e4f0b9d8c7a615      now, with this binary's code and your credentials
  foldbook tasks dismiss 3f9c0a7e5b1d48c2a6e4f0b9d8c7a615 --reason \"erased the contact by hand\"

Maintenance retries a task by itself, at most 15 minutes apart.";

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
    /// List those that are neither done nor dismissed, oldest first
    #[command(after_help = EXAMPLES)]
    List {
        /// At most this many tasks
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = limit())]
        limit: u32,
    },
    /// Try a task now, in this process; fails unless it is then done
    #[command(after_help = EXAMPLES)]
    Retry {
        /// As `tasks list` shows it
        id: String,
    },
    /// Give up on a task that fails
    #[command(after_help = EXAMPLES)]
    Dismiss {
        /// As `tasks list` shows it
        id: String,
        #[command(flatten)]
        signing: Signing,
    },
}

pub(crate) async fn run(app: App, Options { action, common }: Options) -> Result<()> {
    let connection = common.target.open(app).await?;
    let tasks = TaskAdmin::of(&connection.store);
    match action {
        Action::List { limit } => {
            let list = LimitedList::new(tasks.tasks(limit as usize + 1).await?, limit);
            common.report(&list, task_table(&list.items).into_iter().chain(list.footer()))
        }
        Action::Retry { id } => {
            let task = tasks.retry_task(&id).await?;
            match (&task.error, task.retry_at) {
                (Some(error), _) => Err(anyhow!("{} still fails: {error}", task.what)),
                (None, Some(due)) => Err(anyhow!("{} is not due until {due}", task.what)),
                (None, None) => common.report(&task, [format!("The task {} is done.", task.id)]),
            }
        }
        Action::Dismiss { id, signing } => {
            let task = tasks.dismiss_task(&id, &signing.by()?, &signing.reason).await?;
            common.report(&task, [format!("Dismissed {}.", task.what)])
        }
    }
}

fn task_table(tasks: &[TaskState]) -> Vec<String> {
    let rows = tasks.iter().cloned().map(|task| {
        let next_try = task.retry_at.map(|time| time.to_string()).unwrap_or_default();
        [
            task.id,
            in_tenant(&task.tenant, task.what),
            task.attempts.to_string(),
            next_try,
            task.error.unwrap_or_default(),
        ]
    });
    table(["TASK", "WHAT", "TRIES", "NEXT TRY", "ERROR"], rows, "No task is waiting.")
}

//! `foldbook raise-format`: opens the features that older releases would misread.

use super::report::Common;
use crate::{Failure, terminal::confirm};
use foldbook::operate::{Operator, StoreFormat};
use foldbook_core::App;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const EXAMPLES: &str = "\
Examples:
  foldbook raise-format                    the local stack in .foldbook
  foldbook raise-format --stack ledger --yes

Deploy this release first. Afterwards older releases stop with an error, so there is no rolling back.
On AWS the new features open 15 minutes later, once no invocation of older code can be left.";

const LONGEST_INVOCATION: Duration = Duration::from_secs(15 * 60);
/// Maintenance ticks once a minute.
const PATIENCE: Duration = Duration::from_secs(150);

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Do not ask first
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(app: App, Options { yes, common }: Options) -> Result<(), Failure> {
    common.target.refuse_a_tenant("the format")?;
    let is_deployed = common.target.stack.is_some();
    let runs_alone = !is_deployed && common.target.check_at_rest().is_ok();
    let connection = common.target.open(app).await?;
    let operator = connection.store.operator();
    let mut format = operator.format().await?;
    if format.level < format.newest {
        if !yes {
            confirm("Older releases will no longer work on this store.", "raise")?;
        }
        operator.ask_for_newest_format(if is_deployed { LONGEST_INVOCATION } else { Duration::ZERO }).await?;
        format = if runs_alone { operator.raise_format_here().await? } else { wait_for_maintenance(operator).await? };
    }
    common.report(&format, [format!("The store has format {}.", describe(format))])
}

async fn wait_for_maintenance(operator: Operator<'_>) -> Result<StoreFormat, Failure> {
    let give_up = Instant::now() + PATIENCE;
    loop {
        sleep(Duration::from_secs(1)).await;
        let is_last = Instant::now() >= give_up;
        let format = if is_last { operator.withdraw_format_ask().await? } else { operator.format().await? };
        if format.level == format.newest {
            return Ok(format);
        } else if is_last {
            return Err(
                "maintenance has not raised the format, and nothing has changed: is this release deployed?".into()
            );
        }
    }
}

pub(super) fn describe(StoreFormat { level, newest, opens }: StoreFormat) -> String {
    match opens {
        Some(opens) => format!("{level}, whose features open at {opens}"),
        None if level < newest => format!("{level}; `raise-format` raises it to {newest}"),
        None => level.to_string(),
    }
}

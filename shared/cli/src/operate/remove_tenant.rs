//! `foldbook remove-tenant`: closes a tenant permanently, and deletes all that it has.

use super::report::{Common, operator_name};
use crate::terminal::{confirm, remark};
use anyhow::{Result, anyhow};
use foldbook::operate::{REMOVAL_GRACE, TenantAdmin};
use foldbook_core::{App, Tenant};
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  foldbook export acme.jsonl --tenant acme --with-keys     first, if the data may be wanted
  foldbook remove-tenant acme --stack ledger

This cannot be undone, and the name can never be used in this store again.
After an interruption, maintenance deletes all but the commits, and the same command does the rest.";

/// A local call is not on its way for long.
const LOCAL_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The tenant
    name: Tenant,
    /// Who is recorded as having done it [default: $USER, or else "operator"]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(app: App, Options { name, by, yes, common }: Options) -> Result<()> {
    if common.target.tenant.is_some() {
        return Err(anyhow!("name the tenant once, without --tenant"));
    }
    common.target.check_bucket()?;
    let by = operator_name(by)?;
    let connection = common.target.open(app).await?;
    if !yes {
        confirm(&format!("This deletes all data of the tenant {name} for good."), name.as_str())?;
    }
    let grace = if common.target.stack.is_some() { REMOVAL_GRACE } else { LOCAL_GRACE };
    let quiet = TenantAdmin::of(&connection.store).close_tenant(&name, &by).await? + grace;
    while connection.store.now() < quiet {
        remark(&format!("{name} is closed. Deleting starts at {quiet}, when no process can still be writing for it."));
        tokio::time::sleep(quiet.since(connection.store.now()) + Duration::from_millis(10)).await;
    }
    let removed = TenantAdmin::of(&connection.store).delete_tenant(&name, grace).await;
    let removed = removed.map_err(|error| anyhow!("{error}; the same command goes on from here"))?;
    let said = format!("{name} is removed. Deleted: items {}, archive objects {}.", removed.items, removed.objects);
    common.report(&removed, [said])
}

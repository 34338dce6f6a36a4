//! `foldbook tenants`: the directory, and pausing.

use super::{
    jobs::finish,
    report::{Common, operator_name, table},
};
use anyhow::{Result, anyhow, ensure};
use foldbook::operate::{ListedTenant, TenantAdmin};
use foldbook_core::{App, Tenant};
use serde_json::json;

const EXAMPLES: &str = "\
Examples:
  foldbook tenants list --stack ledger
  foldbook tenants pause acme --reason \"moving to the new stack\"
  foldbook tenants resume acme
  foldbook tenants pause default           in an app without tenants, that is the whole store

A paused tenant is read as usual. Its commands get 503, and its messages, timers and side effects wait.";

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
    /// Show each tenant, and who has paused or removed it
    #[command(after_help = EXAMPLES)]
    List,
    /// Stop a tenant's writes and side effects. It returns when every process has noticed, after 15 seconds
    #[command(after_help = EXAMPLES)]
    Pause {
        /// The tenant, or `default`
        name: Tenant,
        /// Why, for the record; up to 500 characters
        #[arg(long, value_name = "TEXT", default_value = "no reason was given")]
        reason: String,
        /// Who is recorded as having done it [default: $USER, or else "operator"]
        #[arg(long, value_name = "NAME")]
        by: Option<String>,
        /// Make the tenant, paused, so that its history can be adopted
        #[arg(long)]
        new: bool,
    },
    /// Open a paused tenant, and take up the work that has waited
    #[command(after_help = EXAMPLES)]
    Resume {
        /// The tenant, or `default`
        name: Tenant,
        /// Open it though an interrupted import, adoption or rewrite has left it half written
        #[arg(long)]
        give_up: bool,
    },
}

pub(crate) async fn run(app: App, Options { action, common }: Options) -> Result<()> {
    let takes_a_name = !matches!(action, Action::List);
    ensure!(!takes_a_name || common.target.tenant.is_none(), "name the tenant once, without --tenant");
    let connection = common.target.open(app).await?;
    let admin = TenantAdmin::of(&connection.store);
    match action {
        Action::List => {
            let tenants = admin.tenants().await?;
            common.report(&json!({"items": tenants}), tenant_table(&tenants))
        }
        Action::Pause { name, reason, by, new } => {
            let by = &operator_name(by)?;
            let paused = match new {
                true => admin.pause_a_new_one(&name, by, &reason).await?,
                false => admin.pause(&name, by, &reason).await?,
            };
            common.report(&paused, [format!("{name} is paused.")])
        }
        Action::Resume { name, give_up } => {
            let resumed = admin.resume(&name, give_up).await?;
            if let Some(job) = &resumed.job {
                let left =
                    |error| anyhow!("{name} is open, but catching up failed, and is left to maintenance: {error}");
                finish(&connection.store, job, drop).await.map_err(left)?;
            }
            common.report(&resumed, [format!("{name} is open.")])
        }
    }
}

pub(super) fn tenant_table(tenants: &[ListedTenant]) -> Vec<String> {
    let rows = tenants.iter().cloned().map(|ListedTenant { name, state, by, reason, since }| {
        let since = since.map(|since| since.to_string());
        [Some(name.to_string()), Some(state.to_string()), since, by, reason].map(Option::unwrap_or_default)
    });
    table(["TENANT", "STATE", "SINCE", "BY", "REASON"], rows, "")
}

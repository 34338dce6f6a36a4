//! `foldbook forget`: destroys the key that a subject's personal data is sealed under.

use super::{report::operator_name, stream_name::StreamName};
use crate::{
    Target,
    terminal::{ask, printable, say},
};
use anyhow::{Result, bail};
use foldbook_core::{App, Caller};
use serde_json::json;
use std::io::{self, IsTerminal};

const EXAMPLES: &str = "\
Examples:
  foldbook forget account-42
  foldbook forget account-42 --by dana --yes --stack ledger

This cannot be undone. A repeat changes nothing, and shows who forgot the subject and when.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Whose data to erase, such as account-42
    subject: StreamName,
    /// Who is recorded as having done it [default: $USER, or else "operator"]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Do not ask first. Only a terminal is ever asked
    #[arg(long)]
    yes: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let by = operator_name(options.by)?;
    let connection = options.target.for_stream(Some(&options.subject))?.open(app).await?;
    let subject = options.subject.id;
    connection.store.require_a_tenant()?;
    if !options.yes && io::stdin().is_terminal() {
        let answer = ask(&format!("This erases the personal data of {subject} for good. Type the subject to go on:"))?;
        if answer.trim() != subject.as_str() {
            bail!("the answer was not the subject, so nothing was erased");
        }
    }
    let forgotten = connection.store.forget(&subject, &Caller::system(&format!("cli:{by}"))).await?;
    say(&match options.json {
        true => json!({"subject": subject, "forgotten": forgotten}).to_string(),
        false => printable(&format!("{subject} was forgotten by {} at {}", forgotten.by, forgotten.at)),
    });
    Ok(())
}

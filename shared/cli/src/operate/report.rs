//! What the operator's commands share: their flags, and their two forms of output.

use crate::{
    Target,
    terminal::{json, printable, say},
};
use anyhow::{Result, anyhow, bail};
use serde::Serialize;

#[derive(Debug, clap::Args)]
pub(crate) struct Common {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub target: Target,
}

/// The flags of a command that leaves work undone permanently.
#[derive(Debug, clap::Args)]
pub(super) struct Signing {
    /// Why, for the record; up to 500 characters
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    /// Who decided, for the record [default: $USER]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl Signing {
    pub fn by(&self) -> Result<String> {
        self.by.clone().or_else(login).ok_or_else(|| anyhow!("there is no login name: say who you are with --by"))
    }
}

fn login() -> Option<String> {
    ["USER", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok())
}

/// Who is recorded as having erased something.
pub(crate) fn operator_name(given: Option<String>) -> Result<String> {
    const MAX_BYTES: usize = 200;
    let by = given.or_else(login).unwrap_or_else(|| "operator".into());
    if by.trim().is_empty() || by.len() > MAX_BYTES {
        bail!("--by must be 1 to {MAX_BYTES} bytes");
    }
    Ok(by)
}

impl Common {
    /// Prints `result` as JSON, or else `lines` for a person.
    pub fn report(&self, result: &impl Serialize, lines: impl IntoIterator<Item = String>) -> Result<()> {
        if self.json {
            say(&json(result)?);
        } else {
            lines.into_iter().for_each(|line| say(&printable(&line)));
        }
        Ok(())
    }
}

/// Aligned columns under a header, or `empty` if there are no rows.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> Vec<String> {
    let rows = std::iter::once(header.map(String::from)).chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell))).collect();
    if rows.len() == 1 {
        return empty.lines().map(String::from).collect();
    }
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// A list of at most `limit` entries, which says whether there are more.
#[derive(Serialize)]
pub(super) struct LimitedList<T> {
    pub items: Vec<T>,
    more: bool,
}

impl<T> LimitedList<T> {
    /// `items` must have been fetched with a limit above `limit`.
    pub fn new(mut items: Vec<T>, limit: u32) -> Self {
        let more = items.len() > limit as usize;
        items.truncate(limit as usize);
        Self { items, more }
    }

    pub fn footer(&self) -> Option<String> {
        self.more.then(|| "There are more: raise --limit.".into())
    }
}

/// For a name that may hold a `/` of its own, and so cannot be shown as `TENANT/NAME`.
pub(super) fn in_tenant(tenant: &foldbook_core::Tenant, name: String) -> String {
    if tenant.is_default() { name } else { format!("{name} (in {tenant})") }
}

/// Parses `--limit`.
pub(super) fn limit() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=100_000)
}

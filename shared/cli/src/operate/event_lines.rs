//! An event as one line of text, JSON or CSV.

use crate::terminal::{inert, printable};
use anyhow::Result;
use foldbook::Event;

pub(super) const CSV_HEADER: &str = "stream,version,time,type,actor,commit_id,correlation_id,causation_id,data";

pub(super) fn text(event: &Event) -> String {
    let Event { time, version, kind, actor, data, .. } = event;
    let stream = event.tenant.scoped(&event.stream);
    printable(&format!("{time}  {stream}  {version}  {kind}  {actor}  {data}"))
}

pub(super) fn csv(event: &Event) -> Result<String> {
    let mut row = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    row.write_record([
        text_cell(&event.tenant.scoped(&event.stream)),
        event.version.to_string(),
        event.time.to_string(),
        text_cell(&event.kind),
        text_cell(&event.actor),
        event.commit_id.clone(),
        text_cell(&event.correlation_id),
        text_cell(event.causation_id.as_deref().unwrap_or_default()),
        json_cell(event.data.get()),
    ])?;
    Ok(String::from_utf8(row.into_inner()?)?.trim_end().to_owned())
}

/// Whether a spreadsheet could run what starts at `c` as a formula.
///
/// Quotes do not prevent it. A spreadsheet that separates cells by another character than the comma, such as `;`,
/// starts a new cell inside our quotes. So any character that could be a separator is taken for one.
fn may_start_formula(before: Option<char>, c: char) -> bool {
    let may_start_cell = before.is_none_or(|before| !before.is_alphanumeric() && !matches!(before, '-' | '_' | '.'));
    may_start_cell && matches!(c, '=' | '+' | '-' | '@' | '＝' | '＋' | '－' | '＠')
}

/// Puts an apostrophe before each possible formula, which makes it text.
fn text_cell(text: &str) -> String {
    let mut cell = String::with_capacity(text.len());
    for c in printable(text).chars() {
        if may_start_formula(cell.chars().next_back(), c) {
            cell.push('\'');
        }
        cell.push(c);
    }
    cell
}

/// Writes the sign of each possible formula as a JSON escape, so the value stays the same.
/// Outside a string, the only such sign is that of a negative number.
fn json_cell(json: &str) -> String {
    let mut cell = String::with_capacity(json.len());
    let mut place = JsonPlace::Outside;
    for c in inert(json).chars() {
        if place == JsonPlace::InString && may_start_formula(cell.chars().next_back(), c) {
            cell.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            cell.push(c);
        }
        place = place.after(c);
    }
    cell
}

#[derive(Clone, Copy, PartialEq)]
enum JsonPlace {
    Outside,
    InString,
    AfterBackslash,
}

impl JsonPlace {
    fn after(self, c: char) -> Self {
        match (self, c) {
            (Self::Outside, '"') | (Self::AfterBackslash, _) => Self::InString,
            (Self::InString, '"') => Self::Outside,
            (Self::InString, '\\') => Self::AfterBackslash,
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{json_cell, text_cell};

    #[test]
    fn ordinary_names_times_and_numbers_are_left_alone() {
        for name in ["acme/account-42", "jwt:ada+1@example.com", "jwt:a_-b--c", "system:saga:transfer-credit"] {
            assert_eq!(text_cell(name), name);
        }
        let json = r#"{"at":"2026-03-01T00:00:00+01:00","note":"\"\\","legs":[-5,1e-7],"amount":-5}"#;
        assert_eq!(json_cell(json), json);
    }
}

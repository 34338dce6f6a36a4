//! An event as one line of text, JSON or CSV.

use crate::{
    Failure,
    terminal::{inert, printable},
};
use foldbook::Event;

pub(super) const CSV_HEADER: &str = "stream,version,time,type,actor,commit_id,correlation_id,causation_id,data";

pub(super) fn text(event: &Event) -> String {
    let (Event { time, version, kind, actor, data, .. }, stream) = (event, event.tenant.scoped(&event.stream));
    printable(&format!("{time}  {stream}  {version}  {kind}  {actor}  {data}"))
}

pub(super) fn csv(event: &Event) -> Result<String, Failure> {
    let mut row = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    row.write_record([
        event.tenant.scoped(&event.stream),
        event.version.to_string(),
        event.time.to_string(),
        cell(&event.kind),
        cell(&event.actor),
        event.commit_id.clone(),
        cell(&event.correlation_id),
        cell(event.causation_id.as_deref().unwrap_or_default()),
        cell(&inert(event.data.get())),
    ])?;
    Ok(String::from_utf8(row.into_inner()?)?.trim_end().to_owned())
}

/// A spreadsheet runs a cell that starts like a formula, quoted or not. An apostrophe makes it text.
fn cell(text: &str) -> String {
    let text = printable(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text }
}

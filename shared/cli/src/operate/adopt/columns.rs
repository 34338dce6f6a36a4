//! A CSV file's header, and the fields that it makes of each row.

use super::{
    backslashes::{Backslashes, NOT_DOUBLED, unescaped},
    fields::{Fields, known_name},
    rows::Row,
};
use csv::StringRecord;

const STARTS_OF_SQL: [&str; 4] = ["--", "/*", "COPY ", "INSERT "];

pub(super) struct Columns {
    delimiter: u8,
    backslashes: Backslashes,
    header: StringRecord,
    /// A column that is to be ignored has no name.
    names: Vec<Option<&'static str>>,
    /// Whether a row has had JSON with quotes in a cell without any, as from a program that quotes nothing.
    has_bare_data: bool,
}

/// No known name holds a delimiter, so the header says which one the file has.
pub(super) fn delimiter_in(header: &[u8]) -> u8 {
    let count = |delimiter: &u8| header.iter().filter(|byte| *byte == delimiter).count();
    [b'\t', b';', b'|', b','].into_iter().max_by_key(count).unwrap_or(b',')
}

/// Why a first row names no field. It may be somebody's data, so none of it is quoted.
fn no_header(row: &Row) -> &'static str {
    if STARTS_OF_SQL.iter().any(|start| row.text.starts_with(start)) {
        "the file is an SQL dump, whose rows have no order. Restore it, and export a query with ORDER BY as CSV"
    } else if row.cells.len() == 1 {
        "it is neither JSON nor a header. Remove what stands above the header. \
         JSON must not be in the quotes of CSV: write it with psql -At"
    } else {
        "the file has no header that names the fields stream, type, data and time. Make one its first line, and \
         remove any title above it. MySQL's INTO OUTFILE writes none, nor does psql -t, or COPY without HEADER"
    }
}

impl Columns {
    pub fn of(header: Row, delimiter: u8, backslashes: Backslashes, ignored: &[String]) -> Result<Self, String> {
        if header.cells.iter().all(|name| known_name(name, &[]).is_err()) {
            return Err(no_header(&header).into());
        }
        let names = names_in(&header.cells, ignored).map_err(|cause| format!("the header: {cause}"))?;
        Ok(Self { delimiter, backslashes, header: header.cells, names, has_bare_data: false })
    }

    /// Files that were joined each bring their header.
    pub fn is_header(&self, row: &Row) -> bool {
        row.cells.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&self.header)
    }

    pub fn fields(&mut self, row: &Row) -> Result<Fields, String> {
        self.check_count(&row.cells)?;
        self.check_quotes(row)?;
        let mut fields = Fields::default();
        for (name, cell) in self.names.iter().zip(&row.cells) {
            // What an ignored column holds must not decide how the others are read.
            let Some(name) = name else { continue };
            let text = match self.backslashes {
                Backslashes::Literal => cell.into(),
                Backslashes::Doubled => unescaped(cell).ok_or(NOT_DOUBLED)?,
            };
            fields.add(name, text)?;
        }
        Ok(fields)
    }

    fn check_count(&self, cells: &StringRecord) -> Result<(), String> {
        let due = self.names.len();
        match cells.len() {
            found if found >= due && cells.iter().skip(due).all(|cell| cell.trim().is_empty()) => Ok(()),
            1 => Err(format!("it has 1 cell, and the header {due}. If psql wrote the file, run it with --csv")),
            found => Err(format!(
                "it has {found} cells, and the header {due}. Data must be in quotes, with its own quotes doubled"
            )),
        }
    }

    /// Where nothing is quoted, a quote at the start of a cell is text. The CSV reader would drop it from an actor, and
    /// take later rows into an ignored cell.
    fn check_quotes(&mut self, row: &Row) -> Result<(), String> {
        let mut has_a_doubtful_quote = false;
        let as_written = row.text.split(char::from(self.delimiter)).map(str::trim_end);
        for ((name, cell), written) in self.names.iter().zip(&row.cells).zip(as_written) {
            match *name {
                Some("data") => self.has_bare_data |= cell == written && cell.contains('"'),
                Some("actor") => has_a_doubtful_quote |= written.starts_with('"'),
                Some(_) => {}
                None => has_a_doubtful_quote |= cell.contains('\n'),
            }
        }
        if self.has_bare_data && has_a_doubtful_quote {
            return Err(
                "a cell starts with a quote, which may be text, as the data is in none: export it as CSV".into()
            );
        }
        Ok(())
    }
}

fn names_in(header: &StringRecord, ignored: &[String]) -> Result<Vec<Option<&'static str>>, String> {
    // A spreadsheet may add empty columns at the end.
    let count = header.len() - header.iter().rev().take_while(|name| name.trim().is_empty()).count();
    let names = header.iter().take(count).map(|name| known_name(name, ignored)).collect::<Result<Vec<_>, _>>()?;
    let mut seen = Fields::default();
    names.iter().flatten().try_for_each(|name| seen.add(name, String::new()))?;
    seen.check_has_the_required()?;
    Ok(names)
}

//! A file of events, in JSON Lines or CSV.

use super::fields::{Fields, Times, known_name};
use anyhow::{Result, anyhow, bail};
use foldbook::{
    Error,
    copy::{Entries, Entry, Lines, MAX_LINE_BYTES},
};
use foldbook_core::erased;
use futures::{StreamExt, stream};
use std::{
    fs::File,
    io::{self, BufReader},
    path::Path,
};

#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub path: &'a Path,
    pub ignored: &'a [String],
    pub times: &'a Times,
}

/// The text of one record, and the line at which it starts.
struct Record {
    line: u64,
    text: String,
}

/// Cuts a file into records that are not blank. The CSV reader's own count of lines is off after a blank one.
struct Records {
    lines: Lines<BufReader<File>>,
    is_csv: bool,
}

fn at(line: u64, cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("line {line}: {cause}"))
}

impl Records {
    fn read(&mut self) -> Result<Option<Record>, Error> {
        while let Some(first) = self.lines.read_text()? {
            let line = self.lines.number;
            let text = if self.is_csv { self.through_closing_quote(first, line)? } else { first };
            let text = text.trim_end_matches(['\r', '\n']);
            // A spreadsheet writes an empty row as its delimiters.
            if !text.chars().all(|c| c.is_whitespace() || (self.is_csv && ",;\"".contains(c))) {
                return Ok(Some(Record { line, text: text.into() }));
            }
        }
        Ok(None)
    }

    /// A quoted cell may span lines.
    fn through_closing_quote(&mut self, mut text: String, line: u64) -> Result<String, Error> {
        let mut quotes = text.matches('"').count();
        while quotes % 2 == 1 {
            let more = self.lines.read_text()?.ok_or_else(|| at(line, "a quote is never closed"))?;
            quotes += more.matches('"').count();
            text += &more;
            if text.len() > MAX_LINE_BYTES {
                return Err(at(line, "it is over the limit of 4 MiB, or a quote is never closed"));
            }
        }
        Ok(text)
    }
}

/// A CSV file's header. A column that is to be ignored has no name.
struct Columns {
    delimiter: u8,
    names: Vec<Option<&'static str>>,
}

fn cells(text: &str, delimiter: u8) -> Result<Vec<String>, String> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let rows = reader.records().collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    let [row] = &rows[..] else {
        return Err("it holds several rows: lines must end in LF or CRLF, and a quote in a cell must be doubled".into());
    };
    Ok(row.iter().map(String::from).collect())
}

impl<'a> Source<'a> {
    pub fn new(path: &'a Path, ignored: &'a [String], times: &'a Times) -> Result<Self> {
        let found = path.metadata().map_err(|error| anyhow!("cannot read {path:?}: {error}"))?;
        if !found.is_file() {
            bail!("{path:?} is not a regular file, and it must be read twice");
        } else if found.len() == 0 {
            bail!("{path:?} is empty, as a failed export leaves a file");
        }
        Ok(Self { path, ignored, times })
    }

    pub fn entries(self) -> Entries<'a> {
        match self.open() {
            Ok(entries) => stream::iter(entries).boxed_local(),
            Err(error) => stream::iter([Err(error)]).boxed_local(),
        }
    }

    fn open(self) -> Result<impl Iterator<Item = Result<Entry, Error>> + 'a, Error> {
        let unread = |error: io::Error| Error::Invalid(format!("cannot read {:?}: {error}", self.path));
        let is_csv =
            self.path.extension().is_some_and(|end| ["csv", "tsv"].iter().any(|csv| end.eq_ignore_ascii_case(csv)));
        let mut records = Records { lines: Lines::new(BufReader::new(File::open(self.path).map_err(unread)?)), is_csv };
        let header = if is_csv { records.read()? } else { None };
        let columns = header
            .map(|Record { line, text }| self.columns(&text).map_err(|cause| at(line, format!("the header: {cause}"))))
            .transpose()?;
        let entry = move |Record { line, text }| {
            let fields = columns.as_ref().map_or_else(|| self.fields_of_json(&text), |columns| columns.fields(&text));
            Entry { place: format!("line {line}"), event: fields.and_then(|fields| fields.event(self.times)) }
        };
        Ok(std::iter::from_fn(move || records.read().transpose()).map(move |record| record.map(&entry)))
    }

    /// No known name holds a delimiter, so the header says which one the file has.
    fn columns(&self, header: &str) -> Result<Columns, String> {
        let delimiter = [b'\t', b';', b'|', b',']
            .into_iter()
            .max_by_key(|delimiter| header.bytes().filter(|byte| byte == delimiter).count());
        let delimiter = delimiter.unwrap_or(b',');
        let mut seen = Fields::default();
        let mut names = Vec::new();
        // A spreadsheet may add empty columns at the end.
        for name in cells(header.trim_end_matches(char::from(delimiter)), delimiter)? {
            let name = known_name(&name, self.ignored)?;
            name.map(|name| seen.add(name, String::new())).transpose()?;
            names.push(name);
        }
        seen.check_has_the_required()?;
        Ok(Columns { delimiter, names })
    }

    /// A database's text column comes out as a JSON string, so a string stands for its contents.
    fn fields_of_json(&self, line: &str) -> Result<Fields, String> {
        let unparsed = |error: serde_json::Error| {
            format!("it is not one JSON object ({})", error.to_string().replace(" at line 1 column ", " at column "))
        };
        let mut fields = Fields::default();
        for (name, value) in serde_json::from_str::<erased::Fields>(line).map_err(unparsed)?.0 {
            let text = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
            known_name(&name, self.ignored)?.map(|name| fields.add(name, text)).transpose()?;
        }
        Ok(fields)
    }
}

impl Columns {
    fn fields(&self, row: &str) -> Result<Fields, String> {
        let cells = cells(row, self.delimiter)?;
        let mut fields = Fields::default();
        if self.delimiter == b'\t' && row.contains("\\\\") && !row.contains("\t\"") {
            return Err("its backslashes may have been doubled, as by COPY without CSV: export it as CSV".into());
        } else if cells.len() < self.names.len()
            || cells.iter().skip(self.names.len()).any(|cell| !cell.trim().is_empty())
        {
            let found = cells.len();
            let due = self.names.len();
            return Err(format!(
                "it has {found} cells, and the header {due}. Data must be in quotes, with its own quotes doubled"
            ));
        }
        for (name, cell) in self.names.iter().zip(cells) {
            name.map(|name| fields.add(name, cell)).transpose()?;
        }
        Ok(fields)
    }
}

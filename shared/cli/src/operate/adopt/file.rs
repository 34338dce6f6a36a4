//! A file of events. Its content says whether it is JSON or CSV, and usually how its backslashes are meant.

use super::{
    backslashes::{Backslashes, only_reading},
    columns::{Columns, delimiter_in},
    json::Objects,
    record::{NOT_TEXT, Record, Records, at_line, unread},
    rows::Rows,
    times::Times,
};
use crate::operate::input::{self, Input};
use anyhow::{Result, anyhow, bail};
use foldbook::{
    Error,
    copy::{Entries, Entry},
};
use futures::{StreamExt, stream};
use std::{
    io::{self, BufRead, BufReader, Read},
    iter,
    path::Path,
};

/// How much of a file's start is looked at to tell its format.
const START_BYTES: u64 = 64 << 10;

/// What a file cannot say about itself.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct Reading {
    /// A field of the file to leave out. Any other that is unknown is an error
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Whether the export has doubled each backslash, as COPY without CSV does. It is needed only if both readings are valid
    #[arg(long, value_name = "READING")]
    backslashes: Option<Backslashes>,
    #[command(flatten)]
    pub times: Times,
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Csv { delimiter: u8 },
}

pub(super) struct Source {
    input: Input,
    format: Format,
    backslashes: Backslashes,
    reading: Reading,
}

impl Source {
    pub fn open(path: &Path, reading: &Reading) -> Result<Self> {
        let input = input::open(path)?.into_inner();
        let format = format_of(&input).map_err(|cause| anyhow!("cannot read {path:?}: {cause}"))?;
        let mut source = Self { input, format, backslashes: Backslashes::Literal, reading: reading.clone() };
        source.backslashes = reading.backslashes.map_or_else(|| source.find_backslashes(), Ok)?;
        Ok(source)
    }

    fn find_backslashes(&self) -> Result<Backslashes, Error> {
        if !has_a_backslash(&self.input).map_err(unread)? {
            return Ok(Backslashes::Literal);
        }
        only_reading(self.records(Backslashes::Literal)?, self.records(Backslashes::Doubled)?)
    }

    pub fn entries(&self) -> Entries<'static> {
        let times = self.reading.times.clone();
        let entry =
            move |Record { place, fields }| Entry { place, event: fields.and_then(|fields| fields.event(&times)) };
        let records = self.records(self.backslashes).unwrap_or_else(|error| Box::new(iter::once(Err(error))));
        stream::iter(records.map(move |record| record.map(&entry))).boxed_local()
    }

    fn records(&self, backslashes: Backslashes) -> Result<Records, Error> {
        let input = self.input.again().map_err(unread)?;
        let ignored = &self.reading.ignore;
        let Format::Csv { delimiter } = self.format else {
            let mut objects = Objects::new(input, backslashes, ignored);
            return Ok(until_an_error(move || objects.read()));
        };
        let mut rows = Rows::new(input, delimiter, backslashes);
        let header = rows.read()?.ok_or_else(|| at_line(1, "the file has only delimiters"))?;
        let line = header.line;
        let mut columns = Columns::of(header, delimiter, backslashes, ignored).map_err(|cause| at_line(line, cause))?;
        Ok(until_an_error(move || {
            while let Some(row) = rows.read()? {
                if !columns.is_header(&row) {
                    return Ok(Some(Record { place: format!("line {}", row.line), fields: columns.fields(&row) }));
                }
            }
            Ok(None)
        }))
    }
}

fn until_an_error(mut read: impl FnMut() -> Result<Option<Record>, Error> + 'static) -> Records {
    let mut has_failed = false;
    Box::new(iter::from_fn(move || {
        let next = if has_failed { None } else { read().transpose() };
        has_failed |= matches!(next, Some(Err(_)));
        next
    }))
}

fn format_of(input: &Input) -> Result<Format> {
    let mut start = Vec::new();
    input.again()?.take(START_BYTES).read_to_end(&mut start)?;
    let mut lines = start.split(|byte| matches!(byte, b'\r' | b'\n')).map(<[u8]>::trim_ascii);
    match lines.find(|line| !line.is_empty()) {
        None => bail!("it is empty, as a failed export leaves a file"),
        _ if start.contains(&0) => bail!(NOT_TEXT),
        Some([b'{' | b'[', ..]) => Ok(Format::Json),
        Some(header) => Ok(Format::Csv { delimiter: delimiter_in(header) }),
    }
}

fn has_a_backslash(input: &Input) -> io::Result<bool> {
    let mut text = BufReader::new(input.again()?);
    loop {
        match text.fill_buf()? {
            [] => return Ok(false),
            some if some.contains(&b'\\') => return Ok(true),
            _ => text.consume(text.buffer().len()),
        }
    }
}

//! Reads and writes the JSON Lines of Foldbook's own files: exports, digests and recordings.

use crate::{
    error::Error,
    failure::{Failure, Result, brief},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    fmt::Display,
    io::{BufRead, Read, Write},
};

/// Room for the largest item with every byte escaped.
pub const MAX_LINE_BYTES: usize = 4 << 20;

/// Gives a file a line at a time, and names the line that is too long or no text.
pub struct Lines<R> {
    input: R,
    /// The line last read, from 1.
    pub number: u64,
}

pub(crate) fn at_line(number: u64, cause: impl Display) -> Failure {
    Failure::invalid(format!("line {number}: {}", brief(&cause)))
}

impl<R: BufRead> Lines<R> {
    /// Starts before the first line.
    pub fn new(input: R) -> Self {
        Self { input, number: 0 }
    }

    /// The next line with its ending, and without a byte order mark.
    pub fn read_text(&mut self) -> Result<Option<String>, Error> {
        let number = self.number + 1;
        let mut bytes = Vec::new();
        let read = self.input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
        match read.map_err(|error| at_line(number, error))? {
            0 => return Ok(None),
            1..=MAX_LINE_BYTES => self.number = number,
            _ => return Err(at_line(number, format!("it is over the limit of {} MiB", MAX_LINE_BYTES >> 20)).into()),
        }
        let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| at_line(number, "it is not UTF-8 text; unpack the file or save it as UTF-8"))?;
        Ok(Some(text.trim_start_matches('\u{feff}').into()))
    }

    /// The JSON of the next line that is not blank.
    pub(crate) fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        while let Some(text) = self.read_text()? {
            if !text.trim().is_empty() {
                return serde_json::from_str(text.trim())
                    .map(Some)
                    .map_err(|error| at_line(self.number, unparsed(&error)));
            }
        }
        Ok(None)
    }
}

fn unparsed(error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "the JSON ends early: the file is cut, or is not one JSON value a line".into();
    }
    // Serde counts lines within the one that it was given.
    error.to_string().replace(" at line 1 column ", " at column ")
}

pub(crate) fn write_line(output: &mut impl Write, line: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *output, line).map_err(unwritten)?;
    output.write_all(b"\n").map_err(unwritten)
}

pub(crate) fn unwritten(error: impl Display) -> Failure {
    Failure::fault(format!("the output could not be written: {error}"))
}

//! The rows of a CSV file, each with the line at which it starts.

use super::{
    backslashes::{Backslashes, Rewritten},
    record::{MAX_RECORD_BYTES, NOT_TEXT, TOO_LONG, at_line, unread},
};
use crate::operate::input::Input;
use csv::StringRecord;
use foldbook::Error;
use std::io::{self, BufRead, BufReader, Chain, Read};

pub(super) struct Row {
    pub line: u64,
    /// As the file has it, with its quotes.
    pub text: String,
    pub cells: StringRecord,
}

pub(super) struct Rows(csv::Reader<Rewritten<Meter>>);

impl Rows {
    pub fn new(input: Input, delimiter: u8, backslashes: Backslashes) -> Self {
        let input = BufReader::new(input).chain(&b"\n"[..]);
        let meter = Meter { input, line: 1, is_after_cr: false, row: Vec::new(), row_line: 1, has_ended: false };
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true);
        Self(reader.from_reader(Rewritten::for_csv(meter, backslashes)))
    }

    /// The next row that has something in it. A spreadsheet writes an empty row as its delimiters.
    pub fn read(&mut self) -> Result<Option<Row>, Error> {
        while let Some(row) = self.read_any()? {
            if row.cells.iter().any(|cell| !cell.trim().is_empty()) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn read_any(&mut self) -> Result<Option<Row>, Error> {
        let mut cells = StringRecord::new();
        let found = self.0.read_record(&mut cells);
        let meter = &mut self.0.get_mut().input;
        let line = meter.row_line;
        let bytes = std::mem::take(&mut meter.row);
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(at_line(line, format!("{TOO_LONG}, or a quote is never closed")));
        }
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        match found {
            Err(error) if error.is_io_error() => Err(unread(error)),
            Ok(false) => Ok(None),
            // The input ends in a line break, so only an open quote lets a row run into the end.
            _ if meter.has_ended => Err(at_line(line, "a quote is never closed")),
            _ => Ok(Some(Row { line, text: text.ok_or_else(|| at_line(line, NOT_TEXT))?, cells })),
        }
    }
}

/// Hands the CSV reader a line at a time, and so knows each row's size and first line. The reader has no limit of its
/// own, and its count of lines is off after a blank line or a CR.
struct Meter {
    input: Chain<BufReader<Input>, &'static [u8]>,
    /// The line of the next byte.
    line: u64,
    is_after_cr: bool,
    /// What has been handed over of the current row.
    row: Vec<u8>,
    row_line: u64,
    has_ended: bool,
}

impl Read for Meter {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row.len() > MAX_RECORD_BYTES {
            return Err(io::Error::other(TOO_LONG));
        }
        let ahead = self.input.fill_buf()?;
        let mut piece = ahead.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')).next().unwrap_or_default();
        let count = piece.read(buffer)?;
        self.input.consume(count);
        self.note(&buffer[..count]);
        Ok(count)
    }
}

impl Meter {
    fn note(&mut self, piece: &[u8]) {
        self.has_ended = piece.is_empty();
        if self.row.is_empty() {
            self.row_line = self.line;
        }
        let is_blank_line = self.row.is_empty() && matches!(piece, b"\r" | b"\n");
        if !is_blank_line {
            self.row.extend_from_slice(piece);
        }
        let completes_crlf = self.is_after_cr && piece == b"\n";
        self.line += u64::from(matches!(piece, [.., b'\r' | b'\n']) && !completes_crlf);
        self.is_after_cr = piece.ends_with(b"\r");
    }
}

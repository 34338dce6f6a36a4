//! What the readers of JSON and CSV give.

use super::fields::Fields;
use foldbook::{Error, copy::MAX_LINE_BYTES};
use std::fmt::Display;

/// The most that one row or one object may have.
pub(super) const MAX_RECORD_BYTES: usize = MAX_LINE_BYTES;
pub(super) const TOO_LONG: &str = "it is over the limit of 4 MiB";
pub(super) const NOT_TEXT: &str = "it is not UTF-8 text. Save it as UTF-8, or convert it, as with \
    `iconv -f WINDOWS-1252 -t UTF-8`. Save a workbook as CSV, and unpack any archive but gzip";

/// One row of CSV, or one object of JSON.
pub(super) struct Record {
    /// Such as `line 3`.
    pub place: String,
    /// Or why it does not read.
    pub fields: Result<Fields, String>,
}

/// A file's records. Nothing that follows an error counts.
pub(super) type Records = Box<dyn Iterator<Item = Result<Record, Error>>>;

pub(super) fn at_line(line: u64, cause: impl Display) -> Error {
    Error::Invalid(format!("line {line}: {cause}"))
}

pub(super) fn unread(cause: impl Display) -> Error {
    Error::Invalid(format!("the file cannot be read: {cause}"))
}

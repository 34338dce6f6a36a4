//! The two readings of a file's backslashes, and which of them holds.
//!
//! PostgreSQL's `COPY` without CSV and MySQL's `INTO OUTFILE` double each backslash, and put one before a line break
//! or a delimiter. Doubled JSON is often still JSON, with other text in it, so neither reading can be the default.

use super::{
    fields::Fields,
    record::{Record, Records},
};
use foldbook::Error;
use std::{
    collections::VecDeque,
    io::{self, Read},
};

pub(super) const NOT_DOUBLED: &str = "it has a backslash that is not doubled, and the file is read with doubled ones. \
    If none is, give --backslashes literal";
const UNCLEAR: &str = "its backslashes may have been doubled, as by PostgreSQL's COPY without CSV, or by MySQL. \
    If so, give --backslashes doubled, which reads each pair as one. If they are as in your events, give \
    --backslashes literal";

/// Stands in JSON for a backslash that no exporter wrote. No JSON may hold it.
pub(super) const STRAY: u8 = 0x1a;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Backslashes {
    Literal,
    Doubled,
}

/// Reads the file in both ways, up to the first record that is valid in only one. With no such record, the two
/// readings must give the same fields.
pub(super) fn only_reading(literal: Records, doubled: Records) -> Result<Backslashes, Error> {
    let valid = |record: Result<Record, Error>| -> Option<(String, Fields)> {
        let Record { place, fields } = record.ok()?;
        Some((place, fields.ok().filter(|fields| fields.data().is_ok())?))
    };
    let mut first_difference = None;
    for readings in literal.map(valid).zip(doubled.map(valid)) {
        match readings {
            (Some(_), None) => return Ok(Backslashes::Literal),
            (None, Some(_)) => return Ok(Backslashes::Doubled),
            (Some((place, one)), Some((_, other))) if one != other => {
                first_difference = first_difference.or(Some(place))
            }
            _ => {}
        }
    }
    first_difference.map_or(Ok(Backslashes::Literal), |place| Err(Error::Invalid(format!("{place}: {UNCLEAR}"))))
}

/// Writes what stands for a backslash and the byte after it.
type Rule = fn(u8, &mut VecDeque<u8>);

/// Rewrites the escapes that a parser would trip over. It never reads further ahead than its input gives at once.
pub(super) struct Rewritten<R> {
    pub input: R,
    rule: Option<Rule>,
    is_after_backslash: bool,
    ready: VecDeque<u8>,
}

impl<R> Rewritten<R> {
    fn new(input: R, backslashes: Backslashes, rule: Rule) -> Self {
        let rule = (backslashes == Backslashes::Doubled).then_some(rule);
        Self { input, rule, is_after_backslash: false, ready: VecDeque::new() }
    }

    /// Undoes the escapes. A line break becomes a CR, which JSON takes alike and which starts no new line of the file.
    pub fn for_json(input: R, backslashes: Backslashes) -> Self {
        Self::new(input, backslashes, |byte, output| {
            output.push_back(match byte {
                b'\\' | b'\n' | b'\t' => byte,
                b'n' | b'r' => b'\r',
                b't' => b'\t',
                _ => STRAY,
            });
        })
    }

    /// Spells an escaped quote, delimiter or line break in octal, so that it stays in its cell for [`unescaped`].
    pub fn for_csv(input: R, backslashes: Backslashes) -> Self {
        Self::new(input, backslashes, |byte, output| match byte {
            b'"' | b',' | b';' | b'|' | b'\t' | b'\r' | b'\n' => output.extend(format!("\\{byte:03o}").bytes()),
            _ => output.extend([b'\\', byte]),
        })
    }
}

impl<R: Read> Read for Rewritten<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(rule) = self.rule else { return self.input.read(buffer) };
        while self.ready.is_empty()
            && let count @ 1.. = self.input.read(buffer)?
        {
            for &byte in &buffer[..count] {
                if self.is_after_backslash {
                    rule(byte, &mut self.ready);
                } else if byte != b'\\' {
                    self.ready.push_back(byte);
                }
                self.is_after_backslash = byte == b'\\' && !self.is_after_backslash;
            }
        }
        self.ready.read(buffer)
    }
}

/// A cell with its escapes undone. None if it has one that no exporter writes.
pub(super) fn unescaped(cell: &str) -> Option<String> {
    if cell == r"\N" {
        return Some(cell.into());
    }
    let mut text = Vec::with_capacity(cell.len());
    let mut rest = cell;
    while let Some((before, escape)) = rest.split_once('\\') {
        let (byte, length) = match escape.bytes().next()? {
            b'\\' => (b'\\', 1),
            b'n' => (b'\n', 1),
            b'r' => (b'\r', 1),
            b't' => (b'\t', 1),
            b'b' => (0x08, 1),
            b'v' => (0x0b, 1),
            b'f' => (0x0c, 1),
            b'0'..=b'3' => (u8::from_str_radix(escape.get(..3)?, 8).ok()?, 3),
            _ => return None,
        };
        text.extend(before.bytes().chain([byte]));
        rest = escape.get(length..)?;
    }
    text.extend(rest.bytes());
    String::from_utf8(text).ok()
}

//! JSON objects, one after another or in an array, and on any number of lines.

use super::{
    backslashes::{Backslashes, NOT_DOUBLED, Rewritten, STRAY},
    fields::{Fields, known_name},
    record::{MAX_RECORD_BYTES, NOT_TEXT, Record, TOO_LONG, at_line, unread},
};
use crate::operate::input::Input;
use foldbook::Error;
use foldbook_core::erased;
use std::io::Read;

const OF_DYNAMODB: &str = "it holds items of DynamoDB, whose values have type tags and whose order is not kept. \
    Adopt a table of dynamo-es with --from-dynamo-es. Turn any other into plain JSON in its order, as with jq";

/// The text ahead. It holds room for a whole record, so that an array is never in memory at once.
struct Window {
    input: Rewritten<Input>,
    buffer: Vec<u8>,
    start: usize,
    has_all: bool,
    /// The line at `start`.
    line: u64,
}

impl Window {
    fn ahead(&mut self) -> Result<&[u8], Error> {
        if !self.has_all && self.buffer.len() - self.start < MAX_RECORD_BYTES {
            self.buffer.drain(..self.start);
            self.start = 0;
            let count = self.input.by_ref().take(MAX_RECORD_BYTES as u64).read_to_end(&mut self.buffer);
            self.has_all = count.map_err(unread)? < MAX_RECORD_BYTES;
        }
        Ok(&self.buffer[self.start..self.buffer.len().min(self.start + MAX_RECORD_BYTES)])
    }

    fn pass(&mut self, count: usize) {
        self.line += self.buffer[self.start..][..count].iter().filter(|byte| **byte == b'\n').count() as u64;
        self.start += count;
    }
}

/// An array that has been opened.
struct Array {
    line: u64,
    items: u64,
}

pub(super) struct Objects {
    window: Window,
    ignored: Vec<String>,
    array: Option<Array>,
    /// Whether damage has left no place at which to go on.
    is_lost: bool,
}

impl Objects {
    pub fn new(input: Input, backslashes: Backslashes, ignored: &[String]) -> Self {
        let input = Rewritten::for_json(input, backslashes);
        let window = Window { input, buffer: Vec::new(), start: 0, has_all: false, line: 1 };
        Self { window, ignored: ignored.into(), array: None, is_lost: false }
    }

    pub fn read(&mut self) -> Result<Option<Record>, Error> {
        if self.is_lost || !self.find_next()? {
            return Ok(None);
        }
        let line = self.window.line;
        let place = match &mut self.array {
            Some(array) => {
                array.items += 1;
                format!("line {line}, item {}", array.items)
            }
            None => format!("line {line}"),
        };
        let text = self.window.ahead()?;
        let mut values = serde_json::Deserializer::from_slice(text).into_iter();
        let fields = match values.next() {
            Some(Ok(object)) => {
                let (fields, length) = (fields_of(object, &self.ignored), values.byte_offset());
                self.window.pass(length);
                fields
            }
            Some(Err(error)) if error.is_eof() && text.len() == MAX_RECORD_BYTES => {
                return Err(at_line(line, TOO_LONG));
            }
            Some(Err(error)) => Err(self.pass_damage(&error)?),
            None => return Ok(None),
        };
        Ok(Some(Record { place, fields }))
    }

    /// Passes what lies between objects, and says whether anything follows.
    fn find_next(&mut self) -> Result<bool, Error> {
        loop {
            let line = self.window.line;
            match (self.window.ahead()?, &self.array) {
                ([], None) => return Ok(false),
                ([], Some(array)) => return Err(at_line(array.line, "the array is never closed: the file is cut")),
                ([b'[', ..], None) => self.array = Some(Array { line, items: 0 }),
                ([b']', ..], Some(_)) => self.array = None,
                ([b' ' | b'\t' | b'\r' | b'\n' | b',', ..], _) => {}
                // Files that were joined each bring their byte order mark.
                ([0xef, 0xbb, 0xbf, ..], _) => self.window.pass(2),
                _ => return Ok(true),
            }
            self.window.pass(1);
        }
    }

    /// Goes on at the next line that starts an object, and gives the cause of the damage.
    fn pass_damage(&mut self, error: &serde_json::Error) -> Result<String, Error> {
        let line = self.window.line;
        let text = self.window.ahead()?;
        let lines_read = || (line..).zip(text.split(|byte| *byte == b'\n')).take(error.line());
        let is_no_text = |bytes| str::from_utf8(bytes).is_err_and(|invalid| invalid.error_len().is_some());
        if let Some((line, _)) = lines_read().find(|(_, bytes)| is_no_text(bytes)) {
            return Err(at_line(line, NOT_TEXT));
        }
        let has_a_stray = lines_read().any(|(_, bytes)| bytes.contains(&STRAY));
        let cause = if has_a_stray { NOT_DOUBLED.into() } else { unparsed(error, line) };
        match text.windows(2).position(|pair| pair == b"\n{").filter(|_| self.array.is_none()) {
            Some(length) => self.window.pass(length),
            None => self.is_lost = true,
        }
        Ok(cause)
    }
}

/// Serde counts lines from the object's start, and quotes a value that is no object.
fn unparsed(error: &serde_json::Error, first_line: u64) -> String {
    let said = error.to_string();
    let cause = said.split(" at line ").next().unwrap_or_default();
    match error.line() {
        _ if error.is_data() => "it is not one JSON object".into(),
        1 => format!("it is not one JSON object ({cause} at column {})", error.column()),
        line => format!("it is not one JSON object ({cause} in line {})", first_line + line as u64 - 1),
    }
}

/// A database's text column comes out as a JSON string, so a string stands for its contents.
fn fields_of(object: erased::Fields<'_>, ignored: &[String]) -> Result<Fields, String> {
    let mut fields = Fields::default();
    for (name, value) in object.0 {
        let is_of_dynamodb = ["Item", "Items"].contains(&name.as_str());
        let known =
            known_name(&name, ignored).map_err(|cause| if is_of_dynamodb { OF_DYNAMODB.into() } else { cause })?;
        let text = || serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
        known.map(|name| fields.add(name, text())).transpose()?;
    }
    Ok(fields)
}

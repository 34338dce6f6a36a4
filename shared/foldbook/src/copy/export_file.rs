//! The lines of an export, and all that can be checked of them without a store.

use super::carried::Carried;
use crate::{
    aws::{Raw, Table},
    encoding::json_text,
    failure::Result,
    lines::{Lines, at_line, unwritten, write_line},
    log::{Commit, Head, TenantStream, chain},
    migrate::in_newest_format,
    progress::{FollowerId, Starts},
};
use foldbook_core::{Timestamp, erased::quoted};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeSet,
    io::{BufRead, Write},
};

pub(super) const EXPORT_FORMAT: u64 = 1;
/// DynamoDB's limit on an item.
const MAX_RECORD_BYTES: usize = 400 * 1024;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ExportLine {
    Export(Header),
    State(Raw),
    Keys(Raw),
    Commit(Box<Commit>),
    End(Footer),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Header {
    pub format: u64,
    pub app: String,
    pub time: Timestamp,
    pub with_keys: bool,
    /// As in the registry. Without this, one that joined later would take all history as its own.
    #[serde(rename = "followers")]
    pub joined: Starts,
    /// Those of them that the store's code no longer had.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub absent: BTreeSet<FollowerId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Footer {
    pub records: u64,
    pub commits: u64,
    pub sha256: String,
    #[serde(default)]
    pub keys_left_out: u64,
}

/// Adds up to the footer. It hashes what lines mean, so line endings and spacing may change on the way.
#[derive(Default)]
struct Tally {
    records: u64,
    commits: u64,
    hasher: Sha256,
}

impl Tally {
    fn add(&mut self, line: &ExportLine) -> Result<()> {
        match line {
            ExportLine::Commit(commit) => {
                self.commits += 1;
                self.hasher.update(commit.hash);
            }
            other => {
                self.records += u64::from(!matches!(other, ExportLine::Export(_)));
                self.hasher.update(json_text(other)?);
            }
        }
        Ok(())
    }

    fn footer(&self) -> Footer {
        let sha256 = hex::encode(self.hasher.clone().finalize());
        Footer { records: self.records, commits: self.commits, sha256, keys_left_out: 0 }
    }
}

pub(super) struct ExportWriter<W> {
    output: W,
    tally: Tally,
}

impl<W: Write> ExportWriter<W> {
    pub fn new(output: W) -> Self {
        Self { output, tally: Tally::default() }
    }

    pub fn write(&mut self, line: &ExportLine) -> Result<()> {
        self.tally.add(line)?;
        write_line(&mut self.output, line)
    }

    /// Writes the footer, without which no import takes the file.
    pub fn finish(mut self, keys_left_out: u64) -> Result<Footer> {
        let footer = Footer { keys_left_out, ..self.tally.footer() };
        write_line(&mut self.output, &ExportLine::End(footer.clone()))?;
        self.output.flush().map_err(unwritten)?;
        Ok(footer)
    }
}

/// Reads an export, and stops at the first line that is wrong.
pub(super) struct ExportFile<R> {
    lines: Lines<R>,
    pub header: Header,
    /// Whether what has been read so far shows that the file's source had keys which the file lacks.
    pub lacks_keys: bool,
    tally: Tally,
    last: Option<(TenantStream, Head)>,
}

impl<R: BufRead> ExportFile<R> {
    pub fn open(input: R) -> Result<Self> {
        let mut lines = Lines::new(input);
        let Some(ExportLine::Export(header)) = lines.read()? else {
            return Err(at_line(lines.number.max(1), r#"an export starts with its header, {"export": …}"#));
        };
        if header.format != EXPORT_FORMAT {
            return Err(at_line(
                lines.number,
                format!("the export's format {} is unknown to this code", header.format),
            ));
        }
        let mut tally = Tally::default();
        tally.add(&ExportLine::Export(header.clone()))?;
        Ok(Self { lines, header, lacks_keys: false, tally, last: None })
    }

    /// The next record or commit with its line's number; none once the footer has held.
    pub fn read(&mut self) -> Result<Option<(u64, ExportLine)>> {
        let line = self.lines.read()?;
        let number = self.lines.number;
        let line = line.ok_or_else(|| at_line(number, "the file ends here with no footer: it is cut"))?;
        self.check(&line).map_err(|cause| at_line(number, cause))?;
        self.lacks_keys |= match &line {
            _ if self.header.with_keys => false,
            ExportLine::Commit(commit) => commit.events.iter().any(|event| event.data.contains("{\"$sealed\":")),
            ExportLine::End(footer) => footer.keys_left_out > 0,
            _ => false,
        };
        if let ExportLine::End(_) = line {
            return match self.lines.read::<ExportLine>()? {
                Some(_) => Err(at_line(self.lines.number, "nothing may follow the footer")),
                None => Ok(None),
            };
        }
        self.tally.add(&line)?;
        match line {
            ExportLine::State(record) => {
                let record = in_newest_format(record).map_err(|cause| at_line(number, cause))?;
                Ok(Some((number, ExportLine::State(record))))
            }
            line => Ok(Some((number, line))),
        }
    }

    fn check(&mut self, line: &ExportLine) -> Result<(), String> {
        match line {
            ExportLine::Export(_) => Err("a second header: import one export at a time".into()),
            ExportLine::State(_) | ExportLine::Keys(_) if self.last.is_some() => {
                Err("records must come before commits".into())
            }
            ExportLine::State(record) => check_record(Table::State, record),
            ExportLine::Keys(record) => check_record(Table::Keys, record),
            ExportLine::Commit(commit) => {
                let before = self.last.replace((commit.name(), commit.head()));
                let head = before.filter(|(stream, _)| *stream == commit.name()).map(|(_, head)| head);
                chain::extend(head.unwrap_or_default(), commit).map(drop).map_err(|failure| failure.to_string())
            }
            ExportLine::End(footer) => check_footer(footer, &self.tally.footer()),
        }
    }
}

fn check_footer(stated: &Footer, found: &Footer) -> Result<(), String> {
    if (found.records, found.commits) != (stated.records, stated.commits) {
        return Err(format!(
            "the footer counts {} records and {} commits, but the file has {} and {}",
            stated.records, stated.commits, found.records, found.commits
        ));
    }
    if found.sha256 != stated.sha256 {
        return Err("the footer's checksum does not hold: a line above was changed or moved".into());
    }
    Ok(())
}

fn check_record(table: Table, record: &Raw) -> Result<(), String> {
    if record.pk.len() + record.sk.len() + record.body.len() > MAX_RECORD_BYTES || record.sk.is_empty() {
        return Err("the record is over 400 KiB, or has no sort key".into());
    }
    let Some(carried) = Carried::type_of(table, record) else {
        let table = if table == Table::State { "state" } else { "keys" };
        return Err(format!("an export holds no {table} record such as {}", quoted(&record.pk)));
    };
    (carried.check)(record).map_err(|failure| failure.to_string())
}

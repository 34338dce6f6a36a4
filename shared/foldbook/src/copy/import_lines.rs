//! An export's lines in chunks, sorted by tenant.

use super::export_file::{ExportFile, ExportLine};
use crate::{
    aws::{Raw, Table},
    failure::Result,
    log::Commit,
};
use foldbook_core::Tenant;
use std::{collections::BTreeMap, io::BufRead};

/// What is held in memory and worked on side by side.
const CHUNK_LINES: usize = 500;
const CHUNK_BYTES: usize = 8 << 20;

pub(super) struct RecordLine {
    pub number: u64,
    pub table: Table,
    pub record: Raw,
}

pub(super) struct CommitLine {
    pub number: u64,
    pub commit: Commit,
}

/// Some lines of the file, by tenant.
#[derive(Default)]
pub(super) struct Chunk {
    pub parts: BTreeMap<Tenant, TenantLines>,
    pub is_last: bool,
}

/// One tenant's lines of a chunk.
#[derive(Default)]
pub(super) struct TenantLines {
    pub records: Vec<RecordLine>,
    pub commits: Vec<CommitLine>,
}

impl Chunk {
    pub fn read(file: &mut ExportFile<impl BufRead>) -> Result<Self> {
        let mut chunk = Self::default();
        let mut lines = 0;
        let mut bytes = 0;
        while lines < CHUNK_LINES && bytes < CHUNK_BYTES {
            let Some((number, line)) = file.read()? else { return Ok(Self { is_last: true, ..chunk }) };
            let table = if matches!(line, ExportLine::Keys(_)) { Table::Keys } else { Table::State };
            lines += 1;
            match line {
                ExportLine::State(record) | ExportLine::Keys(record) => {
                    bytes += record.body.len();
                    chunk.parts.entry(record.tenant()).or_default().records.push(RecordLine { number, table, record });
                }
                ExportLine::Commit(commit) => {
                    bytes += commit.size();
                    let part = chunk.parts.entry(commit.tenant.clone()).or_default();
                    part.commits.push(CommitLine { number, commit: *commit });
                }
                ExportLine::Export(_) | ExportLine::End(_) => {}
            }
        }
        Ok(chunk)
    }
}

impl TenantLines {
    /// The commits, a stream at a time.
    pub fn runs(&self) -> impl Iterator<Item = &[CommitLine]> {
        self.commits.chunk_by(|a, b| a.commit.stream == b.commit.stream)
    }
}

//! Temporary.
use crate::{
    commands::UniqueValues,
    feed::FeedReader,
    handles::Handles,
    views::{Redo, RowsTable, Serving, ViewReader},
};
pub(crate) type Modules = Handles;
impl Handles {
    pub fn unique_values(&self) -> UniqueValues {
        UniqueValues { records: self.records.clone(), aggregates: self.aggregates.clone() }
    }
    pub fn rows_table(&self) -> RowsTable {
        RowsTable { aws: self.aws.clone() }
    }
    pub fn view_reader(&self) -> ViewReader {
        let serving = Serving {
            domain: self.domain.clone(),
            positions: self.positions.clone(),
            registrar: self.registrar.clone(),
            streams: self.streams.clone(),
        };
        ViewReader { serving, table: self.rows_table(), vault: self.vault.clone() }
    }
    pub fn redo(&self) -> Redo {
        Redo {
            log: self.log.clone(),
            aggregates: self.aggregates.clone(),
            table: self.rows_table(),
            positions: self.positions.clone(),
        }
    }
    pub fn feed_reader(&self) -> FeedReader {
        FeedReader::new(self)
    }
}

//! Views: writing their rows so that each event counts once, and answering queries.

mod changes;
mod cursor;
mod joining;
mod order;
mod reader;
mod redo;
mod rows;
mod selection;
mod serving;
mod stored_keys;
mod table;
mod typed;
mod writer;

pub(crate) use reader::ViewReader;
pub(crate) use redo::Redo;
pub use selection::Count;
pub(crate) use selection::{Bound, RowSelection};
pub(crate) use serving::ViewQuery;
pub(crate) use table::RowsTable;
pub use typed::{Row, Select};
pub(crate) use writer::{CommitRows, ViewWriter};

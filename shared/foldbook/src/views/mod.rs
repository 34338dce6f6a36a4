//! Views: writing their rows so that each event counts once, and answering queries.

mod changes;
mod checking;
mod current;
mod cursor;
mod expected;
mod joining;
mod min_version;
mod order;
mod reader;
mod redo;
mod retiring;
mod rows;
mod selection;
mod serving;
mod stored_keys;
mod table;
mod trial;
mod typed;
mod writer;

pub(crate) use checking::{RowCheck, RowsFound};
pub(crate) use expected::event_digest;
pub(crate) use joining::watched_row;
pub(crate) use reader::{RowRead, ViewReader};
pub(crate) use redo::Redo;
pub(crate) use retiring::RetiredViews;
pub use selection::Count;
pub(crate) use selection::{Bound, RowSelection};
pub(crate) use serving::ViewQuery;
pub(crate) use table::{RowReach, RowsTable};
pub(crate) use trial::ViewTrial;
pub use typed::{Row, Select};
pub(crate) use writer::{CommitRows, ViewWriter};

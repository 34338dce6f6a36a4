//! The feed as files for DuckDB or Athena: gzipped JSON Lines, in a folder for each tenant.
//!
//! The files are their own checkpoint. Those of one partition are always a start of the feed, with no event missing or
//! doubled: a file appears whole, is named by its first position, and never takes another's place. So a run can be
//! killed, and two can run at once.

mod contents;
mod destination;
mod names;
mod resuming;
mod writer;

pub use destination::{BucketPrefix, Destination};
pub(crate) use names::event_files_of;
pub use writer::{EventFiles, FilesWritten};

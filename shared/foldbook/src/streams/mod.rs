//! A stream's state and its events: folding, the cache, snapshots and history.

mod aggregates;
mod cache;
mod fold;
mod history;
mod loading;
mod snapshots;
mod sources;

pub(crate) use aggregates::Aggregates;
pub(crate) use cache::{Cache, KeptFolds, MAX_AGE};
pub(crate) use fold::{Evolved, Fold, Past, evolve, failed_at};
pub use history::Event;
pub use history::Page;
pub(crate) use history::check_limit;
pub(crate) use history::{History, MAX_PAGE_BYTES};
pub(crate) use loading::{State, StreamMemory, Streams};
pub(crate) use snapshots::{SnapshotKind, Snapshots};
pub(crate) use sources::fingerprint;

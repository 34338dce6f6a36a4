//! The commits of every stream: in the events table and, once they are old, in the archive.

mod archive;
mod archiver;
pub(crate) mod chain;
mod commit;
mod item;
mod name;
mod pace;
mod reader;
mod restored;
mod scan;
mod table;

pub(crate) use archive::{objects_of, torn_commits_of};
pub(crate) use archiver::{Archiver, MinimumAge};
pub(crate) use commit::{Commit, CommitId, FORMAT, Hash, Head, Outlined};
pub(crate) use item::{CommitKey, PROBE, probe_in};
pub(crate) use name::TenantStream;
pub(crate) use pace::{Pace, Read};
pub(crate) use reader::Reader;
pub(crate) use scan::ScanSegment;
pub(crate) use table::{Log, NO_END};

//! Taking history out of a store, and bringing it in. Import, adopt and rewrite are the three sources of
//! `pipeline.rs`. It is not part of the public API.

mod adopting;
mod adoption;
mod appending;
mod carried;
mod compare;
mod copier;
mod export;
mod export_file;
mod hold;
mod import;
mod import_check;
mod import_keys;
mod import_lines;
mod pending;
mod pipeline;
mod rewrite;

pub use crate::lines::{Lines, MAX_LINE_BYTES};
pub use adoption::{Adopted, Adoption, Entries, Entry, Stage};
pub use compare::{Difference, compare, record};
pub use copier::Copier;
pub use export::Exported;
pub use import::Imported;
pub use pending::PendingWork;
pub use pipeline::Ending;
pub use rewrite::Rewritten;

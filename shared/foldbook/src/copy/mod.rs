//! Taking history out of a store, and bringing it in: export, import, adopt and rewrite. It is not part of the public API.

mod adopting;
mod adoption;
mod carried;
mod compare;
mod copier;
mod export;
mod export_file;
mod import;
mod import_keys;
mod rewrite;

pub use crate::lines::{Lines, MAX_LINE_BYTES};
pub use adoption::{Adopted, Adoption, Entries, Entry, Stage};
pub use compare::{Difference, compare, record};
pub use copier::Copier;
pub use export::Exported;
pub use import::Imported;
pub use rewrite::Rewritten;

//! Bringing history in: events from a source, through a transformation, as commits with their own times and actors.
//!
//! A commit's id is a hash of its stream's history so far. So the store itself shows how far an earlier run came, and whether
//! the source still agrees with it.

mod arrival;
mod checking;
mod earlier;
mod entries;
mod erasures;
mod half_done;
mod holdings;
mod old_store;
mod report;
mod sense;
mod writing;

pub(crate) use arrival::Arrivals;
pub(crate) use checking::{Checked, check};
pub(crate) use entries::arrivals_in;
pub use entries::{Entries, Entry};
pub(crate) use old_store::{OldStore, OldStream};
pub(crate) use report::Flaw;
pub use report::{Adopted, Adoption, Stage};
pub(crate) use sense::Provenance;
pub(crate) use writing::write;

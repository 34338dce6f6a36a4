//! Whether today's types still read what older code has stored, with no value lost.
//!
//! Serde passes over a field that it does not know, and fills in a missing one that has a default. So a renamed field
//! reads without an error, and wrongly. `place.rs` finds that in real data. `form.rs`, `examples.rs` and `misfit.rs`
//! find it for all that an older type could have written.

mod examples;
mod form;
mod misfit;
mod place;

pub use form::Form;
pub use misfit::Misreading;
pub(crate) use misfit::{lost_from_event, misreadings};
pub(crate) use place::lost_places;

#[cfg(test)]
mod tests;

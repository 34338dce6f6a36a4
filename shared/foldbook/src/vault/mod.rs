//! Personal data: sealed under a key for each subject, and forgotten by destroying that key. Unique
//! claims live here too, since they are hashes of personal values and are forgotten with them.

mod claiming;
mod data_keys;
mod handover;
mod markers;
mod merging;
mod opener;
mod renames;
mod returning;
mod sealer;
mod subject;
mod texts;

pub(crate) use claiming::StreamClaim;
pub(crate) use data_keys::{UnwrappedKeys, Vault};
pub(crate) use handover::{TakeOrRelease, holder_after};
pub(crate) use markers::{ClearValue, personal_values, subjects_in, withheld};
pub(crate) use opener::OpenFor;
pub(crate) use renames::Renames;
pub(crate) use sealer::Sealer;
pub use subject::Forgotten;
pub(crate) use subject::{ClaimRecord, HASH_SUBJECT, Subject};
pub(crate) use texts::subjects_of_command;

//! Personal data: sealed under a key for each subject, and forgotten by destroying that key. Unique
//! claims live here too, since they are hashes of personal values and are forgotten with them.

mod cipher;
mod claiming;
mod data_keys;
mod markers;
mod mentions;
mod merging;
mod opener;
mod renames;
mod returning;
mod sealer;
mod subject;
mod tenant_keys;
mod texts;

pub(crate) use claiming::StreamClaim;
pub(crate) use data_keys::Vault;
pub(crate) use markers::{ClearValue, has_unencrypted, personal_values, subjects_in, withheld};
pub(crate) use mentions::{Mention, others_in};
pub(crate) use opener::{OpenFor, Opener};
pub(crate) use renames::Renames;
pub(crate) use returning::first_name;
pub(crate) use sealer::Sealer;
pub use subject::Forgotten;
pub(crate) use subject::{ClaimRecord, HASH_SUBJECT, Subject, is_wrapped_by_kms};
pub(crate) use tenant_keys::{TenantKey, UnwrappedKeys};
pub(crate) use texts::subjects_of_command;

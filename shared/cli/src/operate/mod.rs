//! The operator commands: a file for each, with its flags and its output. `command_line.rs` registers them.

pub(crate) mod adopt;
pub(crate) mod archive;
mod bringing_in;
pub(crate) mod compare;
mod event_files;
mod event_lines;
pub(crate) mod events;
#[allow(clippy::disallowed_methods, reason = "stored text goes out exactly, and never to a terminal")]
pub(crate) mod export;
pub(crate) mod findings;
pub(crate) mod forget;
pub(crate) mod import;
pub(crate) mod inbox;
mod input;
mod jobs;
mod new_file;
pub(crate) mod outbox;
pub(crate) mod parked;
pub(crate) mod rebuild;
pub(crate) mod reconcile;
mod recovering;
pub(crate) mod refused;
pub(crate) mod remove_tenant;
pub(crate) mod report;
pub(crate) mod restore;
pub(crate) mod rewrite;
pub(crate) mod status;
pub(crate) mod story;
mod stream_name;
pub(crate) mod tasks;
pub(crate) mod tenants;
pub(crate) mod timers;
pub(crate) mod verify;

pub(crate) use report::operator_name;

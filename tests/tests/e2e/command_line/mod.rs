//! The real binary, run as a user runs it.

mod adopting;
mod auditing;
mod dev;
mod help;
mod local_stack;
pub mod operating;
mod rebuild_forget_archive;
mod tenants;
mod upgrade;

pub const FOLDBOOK: &str = env!("CARGO_BIN_EXE_foldbook-under-test");

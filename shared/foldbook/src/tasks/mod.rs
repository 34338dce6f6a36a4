//! Tasks: work that one process leaves for maintenance, because it is slow or needs that role. Each is done at least once.
//!
//! A new kind of task needs a variant of `Todo` in `task.rs`, and an arm in `runner.rs`.

mod runner;
mod store;
mod task;

pub(crate) use runner::TaskRunner;
pub(crate) use store::{ListedTask, Tasks};
pub(crate) use task::Task;

//! Work that waits and is retried: parked consumers, timers, inbox messages, schedules, tasks and segments of jobs.
//!
//! Each is a record that holds a [`Retry`], and stands in a queue of the index `due` until its next try. The tables
//! are the truth, and a message on the work queue only brings a worker sooner.
//!
//! To add a kind, give its record a [`Retry`] and a `Record::waiting`, implement [`Backlog`] beside it, and add
//! it to the list in `maintenance/backlogs.rs`. Ticks, alarms, `status` and `TestStack` then cover it.
//! `tasks/runner.rs` is a short example, and what merely has to run once, later, can be one more task.

mod backlog;
mod concern;
mod due;
mod lane;
mod queue;
mod retry;
mod watch;

pub(crate) use backlog::{Backlog, Survey};
pub use concern::Concern;
pub(crate) use concern::{Alarm, ConcernKind, Fix};
pub(crate) use due::DueWork;
pub(crate) use lane::{Lane, QUICK};
pub(crate) use queue::{NEAR, WorkMessage, WorkQueue};
pub(crate) use retry::{OVERDUE_AFTER, Retry, backoff};
pub(crate) use watch::{Extent, LiveWork, Observation, Watch, WatchId, WatchTarget};

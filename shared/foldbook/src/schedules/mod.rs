//! The app's own schedules. A stream's schedule is a timer: see `reactions/timer.rs`.
//!
//! Each tenant has one record for each schedule (`record.rs`), which waits in a queue for its next occurrence. The
//! registry says when the tenants that lack one must get it (`roster.rs`). `runner.rs` sends the commands, and `rule_log.rs`
//! keeps the rules' history for a restore.

mod record;
mod roster;
mod rule_log;
mod runner;

pub(crate) use record::{GoneBack, TenantSchedule};
pub(crate) use roster::{Roster, unrostered};
pub(crate) use runner::ScheduleRunner;

//! Jobs: rebuilds and reconciling. A job runs the catch-up routine over a consistent Scan of the
//! events table, which is divided into segments so that several workers can share it.

mod driving;
mod page;
mod runner;
mod segments;

pub(crate) use driving::Jobs;
pub(crate) use segments::Segments;

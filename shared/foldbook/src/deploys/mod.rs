//! Comparing a build with a store before it serves, and what the store does for it afterwards.
//!
//! `check.rs` is the one comparison. It asks the manifest (`progress/differences.rs`), the work that waits
//! (`waiting.rs`) and a sample of streams (`sample.rs`). A build that passes is *admitted*: it is added to the manifest,
//! with what must be rebuilt or backfilled. `aftercare.rs` is the tick's part.

mod aftercare;
mod check;
mod inspection;
mod parameters;
mod plan;
mod reacting;
mod sample;
mod schedules;
mod waiting;

pub(crate) use aftercare::{Aftercare, unfit_code};
pub(crate) use check::Checker;
pub use check::Comparison;
pub(crate) use inspection::{Inspected, Inspection, InspectionTerms};
pub use parameters::parameter_refusals;
pub(crate) use parameters::{DATA_PARAMETERS, promotes_the_second_key};

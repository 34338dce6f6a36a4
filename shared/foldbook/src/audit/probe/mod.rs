//! The functions' part in `foldbook doctor`: small real calls under their own roles, and word of what reaches them.
//!
//! Nothing here is a stream, a row or a message of the app. docs/doctor.md lists what a probe writes.

mod arrivals;
mod attempts;
mod request;

pub use arrivals::Way;
pub(crate) use arrivals::{ProbeArrivals, Signal};
pub(crate) use attempts::Prober;
pub use request::{Attempt, Build, Outcome, ProbeAnswer, ProbeRequest, Run};

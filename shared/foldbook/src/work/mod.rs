//! Work that waits.

mod lanes;

pub(crate) use lanes::{Lane, QUICK, Summons, WorkQueue};

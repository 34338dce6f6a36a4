//! Trying again after another writer came between: a stated number of times, with pauses.

use super::handle::Aws;
use crate::failure::{Failure, Result};

/// How often something is tried before it ends in `Contention`.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    tries: u32,
    /// How often the pause between tries may double.
    doublings: u32,
}

impl Limit {
    /// For a conditional write of one record. Each loss means that another writer got on, and the
    /// pauses add up to about five seconds, so only a record that is never idle reaches this.
    pub const ONE_RECORD: Self = Self::of(20);

    pub const fn of(tries: u32) -> Self {
        Self { tries, doublings: u32::MAX }
    }

    /// Keeps each pause under 10 ms, doubled this many times.
    pub const fn with_doublings(self, doublings: u32) -> Self {
        Self { doublings, ..self }
    }
}

/// Counts the tries of one loop, which ends each lost try with `tries.again().await?`.
pub(crate) struct Tries<'a> {
    aws: &'a Aws,
    limit: Limit,
    lost: u32,
}

impl Aws {
    pub(crate) fn tries(&self, limit: Limit) -> Tries<'_> {
        Tries { aws: self, limit, lost: 0 }
    }
}

impl Tries<'_> {
    pub fn is_first(&self) -> bool {
        self.lost == 0
    }

    /// Pauses for the next try, or fails if there is none.
    pub async fn again(&mut self) -> Result<()> {
        self.aws.pause(self.lost.min(self.limit.doublings)).await;
        self.again_at_once()
    }

    /// The same with no pause, for a try that was not lost to another writer.
    pub fn again_at_once(&mut self) -> Result<()> {
        self.lost += 1;
        if self.lost < self.limit.tries { Ok(()) } else { Err(Failure::contention()) }
    }
}

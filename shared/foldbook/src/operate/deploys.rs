//! Comparing this build with a store, and backfilling by hand what the check's sample has missed.

use super::walk::{Visit, Walker};
use crate::{
    aws::Deadline,
    deploys::{Checker, Comparison},
    error::Error,
    relay::Backfiller,
    store::Store,
};
use futures::{StreamExt, TryStreamExt};
use std::{collections::BTreeSet, time::Duration};
use tokio::time::Instant;

/// The check keeps to its own bounds. This is for a store that does not answer.
const PATIENCE: Duration = Duration::from_secs(120);
const STREAMS_AT_ONCE: usize = 16;

/// `foldbook compare`, the start of `dev`, and `foldbook rebuild --unique`.
pub struct DeployAdmin {
    checker: Checker,
    walker: Walker,
}

impl DeployAdmin {
    pub fn of(store: &Store) -> Self {
        Self { checker: Checker::new(store.handles()), walker: Walker::new(store.handles()) }
    }

    /// What a deploy of this build would come to. It only reads.
    pub async fn compare(&self) -> Result<Comparison, Error> {
        let deadline = Deadline::at(Instant::now() + PATIENCE);
        Ok(deadline.finish(Box::pin(self.checker.compare(deadline))).await?)
    }

    /// The same, and unless the build is refused, the store takes it as the one that is about to serve.
    pub async fn admit(&self) -> Result<Comparison, Error> {
        let deadline = Deadline::at(Instant::now() + PATIENCE);
        Ok(deadline.finish(Box::pin(self.checker.admit(deadline))).await?)
    }

    /// Takes the values that all streams should hold under a rule. Gives how many streams have made a claim under it.
    pub async fn backfill(&self, rule: &str) -> Result<usize, Error> {
        let rules = &BTreeSet::from([rule.to_owned()]);
        let one = async |Visit { handles, name }| Backfiller::new(&handles).stream(&name.stream, rules).await;
        let done = self.walker.walk(None).map_ok(one).try_buffer_unordered(STREAMS_AT_ONCE).boxed_local();
        Ok(done.try_fold(0, async |count, has_claims| Ok(count + usize::from(has_claims))).await?)
    }
}

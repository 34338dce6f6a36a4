//! The one loop over work that has come due.

use crate::{
    aws::{Aws, Deadline, Key, Queue, Record, Records, all_of},
    failure::Result,
    tenants::PerTenant,
};
use futures::FutureExt;
use std::sync::Arc;

/// Of each queue, side by side.
const AT_A_TIME: usize = 500;

/// Finds due records in all tenants, and gives each to its own tenant's `T`.
pub(crate) struct DueWork<T> {
    aws: Arc<Aws>,
    records: Records,
    tenants: PerTenant<T>,
}

impl<T: Send> DueWork<T> {
    pub fn new(aws: &Arc<Aws>, tenants: PerTenant<T>) -> Self {
        Self { aws: aws.clone(), records: Records::new(aws), tenants }
    }

    /// Tries all that is due now, with tenants taking turns, and says how much that was.
    ///
    /// The index lags, so `attempt` must read its record, and say whether it was still due. It must then end the
    /// work or move its next try, or that record would keep the front of the queue.
    pub async fn try_all<R: Record, F: Future<Output = Result<bool>> + Send>(
        &self,
        queues: &[Queue],
        deadline: Deadline,
        attempt: impl Fn(T, Key<R>) -> F + Sync,
    ) -> Result<usize> {
        // What fails from here on is due later than this, and so is tried only once.
        let start = self.aws.now();
        let mut total = 0;
        loop {
            let mut work = Vec::new();
            let mut may_have_more = false;
            for &queue in queues {
                let keys = self.records.due_fairly(queue, start, AT_A_TIME).await?;
                may_have_more |= keys.len() == AT_A_TIME;
                for key in keys {
                    work.push(deadline.allow(self.try_one(key, &attempt)).boxed());
                }
            }
            let tried = all_of(work).await?.into_iter().filter(|was_due| *was_due).count();
            total += tried;
            if tried == 0 || !may_have_more || deadline.has_passed() {
                return Ok(total);
            }
        }
    }

    async fn try_one<R: Record, F: Future<Output = Result<bool>>>(
        &self,
        key: Key<R>,
        attempt: &impl Fn(T, Key<R>) -> F,
    ) -> Result<bool> {
        let Some(owner) = self.tenants.owner_of(&key).await? else { return Ok(false) };
        attempt(owner, key).await
    }
}

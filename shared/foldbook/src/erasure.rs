//! Forgetting a subject, once the app's rules have agreed.

use crate::{
    aws::{Aws, Intent, Limit},
    failure::{Failure, Result},
    handles::Handles,
    log::Log,
    streams::{Aggregates, Streams},
    tasks::Tasks,
    tenants::Leases,
    vault::{Forgotten, Vault},
};
use foldbook_core::{Caller, StreamId, erased::Guarded};
use std::sync::Arc;

pub(crate) struct Eraser {
    aws: Arc<Aws>,
    log: Log,
    aggregates: Aggregates,
    streams: Arc<Streams>,
    vault: Arc<Vault>,
    tasks: Tasks,
    leases: Arc<Leases>,
}

impl Eraser {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            streams: handles.streams.clone(),
            vault: handles.vault.clone(),
            tasks: Tasks::new(handles),
            leases: handles.leases.clone(),
        }
    }

    /// A repeat gives the first answer, unless the subject has come back since.
    pub async fn forget(&self, subject: &StreamId, caller: &Caller) -> Result<Forgotten> {
        self.aggregates.authorize(Guarded::Forget, caller, Some(subject))?;
        // A half-written stream may lack the event that puts it under a legal hold.
        if self.aws.is_paused(Intent::Look).await?
            && self.leases.entry(&self.aws.tenant).await?.is_some_and(|entry| entry.is_held_by_a_copy())
        {
            return Err(Failure::unavailable(format!("history is being brought into the tenant {}", self.aws.tenant)));
        }
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        loop {
            let current = self.vault.current_subject(subject).await?;
            if let Some(forgotten) = current.erased() {
                return Ok(forgotten.clone());
            }
            let is_a_stream = self.ask_its_aggregate(subject).await?;
            // A tombstone is permanent, so a mistyped name must not get one.
            if !is_a_stream && current.seen.record.is_none() {
                return Err(Failure::not_found(format!("there is no subject {subject}")));
            }
            let forgotten = Forgotten { by: caller.actor().into(), at: self.aws.now() };
            let notice = self.tasks.plan_erasure_notice(subject, &current.name, forgotten.at).await?;
            if self.vault.destroy(&current.name, &current.seen, &forgotten, notice).await? {
                return Ok(forgotten);
            }
            tries.again().await?;
        }
    }

    /// Fails if the subject's aggregate refuses. Says whether a stream of that name exists.
    async fn ask_its_aggregate(&self, subject: &StreamId) -> Result<bool> {
        if self.aggregates.know(subject) {
            let state = self.streams.look_at(subject).await?;
            state.folded.may_forget().map_err(Failure::inner)??;
            return Ok(state.exists);
        }
        if self.log.head_commit(subject).await?.is_some() {
            let cause = "this code lacks its aggregate, and so cannot ask whether it may be forgotten";
            return Err(Failure::invalid(cause).in_stream(subject));
        }
        Ok(false)
    }
}

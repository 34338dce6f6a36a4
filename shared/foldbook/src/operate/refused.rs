//! Listing and dismissing the refused steps that nothing has answered.

use super::signed::Signed;
use crate::{
    aws::Aws,
    error::Error,
    progress::Signature,
    reactions::{Refusals, StepRefusal},
    store::Store,
};
use foldbook_core::{StreamId, Tenant, Timestamp};
use serde::Serialize;
use std::sync::Arc;

/// A step of a saga, timer or effect that was refused, with nothing done about it.
#[derive(Clone, Debug, Serialize)]
pub struct RefusedStep {
    pub id: String,
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub time: Timestamp,
    /// As in `saga:billing`.
    pub sender: String,
    pub step: String,
    /// The stream whose event led to the step.
    pub cause: StreamId,
    /// The stream that refused it.
    pub stream: StreamId,
    pub code: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed: Option<Signed>,
}

impl RefusedStep {
    pub(crate) fn of(
        StepRefusal { id, tenant, time, sender, step, cause, stream, refusal, dismissed, .. }: StepRefusal,
    ) -> Self {
        let dismissed = dismissed.map(Signed::of);
        Self { id, tenant, time, sender, step, cause, stream, code: refusal.code, detail: refusal.detail, dismissed }
    }
}

/// `foldbook refused`.
pub struct RefusedAdmin {
    aws: Arc<Aws>,
    refusals: Refusals,
}

impl RefusedAdmin {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self { aws: handles.aws.clone(), refusals: Refusals::new(handles) }
    }

    /// Up to `limit` that have not been dismissed, oldest first.
    pub async fn refused_steps(&self, limit: usize) -> Result<Vec<RefusedStep>, Error> {
        Ok(self.refusals.list(limit).await?.into_iter().map(RefusedStep::of).collect())
    }

    /// Notes that a refused step has been dealt with, which ends its alarm.
    pub async fn dismiss_refused(&self, id: &str, by: &str, why: &str) -> Result<RefusedStep, Error> {
        Ok(RefusedStep::of(self.refusals.dismiss(id, &Signature::new(by, why, self.aws.now())?).await?))
    }
}

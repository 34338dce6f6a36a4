//! Listing and dismissing the refused steps that nothing has answered.

use super::{operator::Operator, signed::Signed};
use crate::{error::Error, progress::Signature, reactions::Unanswered};
use foldbook_core::{StreamId, Tenant, Timestamp};
use serde::Serialize;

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
    pub(super) fn of(
        Unanswered { id, tenant, time, sender, step, cause, stream, refusal, dismissed, .. }: Unanswered,
    ) -> Self {
        let dismissed = dismissed.map(Signed::of);
        Self { id, tenant, time, sender, step, cause, stream, code: refusal.code, detail: refusal.detail, dismissed }
    }
}

impl Operator<'_> {
    /// Up to `limit` that have not been dismissed, oldest first.
    pub async fn refused_steps(self, limit: usize) -> Result<Vec<RefusedStep>, Error> {
        Ok(self.modules.refusals.list(limit).await?.into_iter().map(RefusedStep::of).collect())
    }

    /// Notes that a refused step has been dealt with, which ends its alarm.
    pub async fn dismiss_refused(self, id: &str, by: &str, why: &str) -> Result<RefusedStep, Error> {
        Ok(RefusedStep::of(self.modules.refusals.dismiss(id, &Signature::new(by, why, self.now())?).await?))
    }
}

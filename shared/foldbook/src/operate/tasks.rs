//! Listing, retrying and dismissing tasks.

use super::signed::Signed;
use crate::{
    aws::{Aws, Intent},
    error::Error,
    progress::{Registrar, Signature},
    store::Store,
    tasks::{ListedTask, TaskRunner, Tasks},
};
use foldbook_core::{Tenant, Timestamp};
use serde::Serialize;
use std::sync::Arc;

/// An erasure notice, or a part of a resend.
#[derive(Clone, Debug, Serialize)]
pub struct TaskState {
    pub id: String,
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub what: String,
    pub created: Timestamp,
    pub attempts: u32,
    /// None once it is done or dismissed.
    pub retry_at: Option<Timestamp>,
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed: Option<Signed>,
}

impl TaskState {
    pub(crate) fn of(ListedTask { tenant, id, task }: ListedTask) -> Self {
        Self {
            id,
            tenant,
            what: task.description(),
            created: task.created,
            attempts: task.retry.attempts(),
            retry_at: task.retry.next_try(),
            error: task.retry.error().map(Into::into),
            dismissed: task.dismissed.map(Signed::of),
        }
    }
}

/// `foldbook tasks`.
pub struct TaskAdmin {
    aws: Arc<Aws>,
    registrar: Arc<Registrar>,
    tasks: Tasks,
    runner: TaskRunner,
}

impl TaskAdmin {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self {
            aws: handles.aws.clone(),
            registrar: handles.registrar.clone(),
            tasks: Tasks::new(handles),
            runner: TaskRunner::new(handles),
        }
    }

    /// Up to `limit` that are neither done nor dismissed, oldest first.
    pub async fn tasks(&self, limit: usize) -> Result<Vec<TaskState>, Error> {
        Ok(self.tasks.list(limit).await?.into_iter().map(TaskState::of).collect())
    }

    /// Tries a task now, in this process.
    pub async fn retry_task(&self, id: &str) -> Result<TaskState, Error> {
        if self.registrar.read().await?.pauses_side_effects() {
            return Err(Error::Unavailable("tasks wait until the store's import or migration has ended".into()));
        }
        self.aws.require_open(Intent::Act).await?;
        Ok(TaskState::of(self.runner.retry(id).await?))
    }

    /// Gives up on a task that fails, which ends its retries and its alarm.
    pub async fn dismiss_task(&self, id: &str, by: &str, why: &str) -> Result<TaskState, Error> {
        Ok(TaskState::of(self.tasks.dismiss(id, &Signature::new(by, why, self.aws.now())?).await?))
    }
}

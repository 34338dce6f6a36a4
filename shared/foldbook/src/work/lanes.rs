//! Keeping slow work from quick work. A shard's next batch waits for the relay's answer, so the relay
//! hands what may be slow to workers.
//!
//! The hand-off itself is stored in the stream's positions. A message only brings a worker sooner, so
//! one that is lost or repeated does no harm.

use crate::{aws::Aws, encoding::json_text, failure::Result, log::TenantStream, progress::ConsumerId};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

/// How long one consumer may keep the quick lane waiting.
pub(crate) const QUICK: Duration = Duration::from_secs(1);

/// Which work a process does itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// It makes no effect's call, and works off no backlog.
    Quick,
    /// It has claimed one consumer that was handed off.
    Worker,
    /// Sagas, and all else that no worker has claimed: a timer, a job, an operator, or a stack with no workers.
    Any,
}

impl Lane {
    /// That of the relay, and of maintenance's retries.
    pub fn usual(aws: &Aws) -> Self {
        if aws.resources.work_queue_url.is_some() { Self::Quick } else { Self::Any }
    }
}

/// A message on the work queue.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Summons {
    CatchUp { stream: TenantStream, consumer: ConsumerId },
    Timer { stream: TenantStream, name: String, due: Timestamp },
}

impl Summons {
    /// SQS serves the groups of a standard queue fairly. So one tenant's backlog for one effect holds
    /// up neither another tenant nor another effect.
    fn group(&self) -> String {
        match self {
            Self::CatchUp { stream, consumer } => stream.tenant.scoped(consumer),
            Self::Timer { stream, .. } => stream.tenant.scoped("timers"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct WorkQueue {
    pub aws: Arc<Aws>,
}

impl WorkQueue {
    pub fn exists(&self) -> bool {
        self.aws.resources.work_queue_url.is_some()
    }

    /// SQS counts a delay in whole seconds, so the message can come up to a second early.
    pub async fn send(&self, summons: &Summons, delay: Duration) {
        if !self.exists() {
            return;
        }
        let sent = tokio::time::timeout(QUICK, self.try_sending(summons, delay)).await;
        if let Err(error) = sent.unwrap_or_else(|_| Err(crate::failure::Failure::unavailable("SQS is slow"))) {
            tracing::warn!(%error, "no worker was called, so the work waits for maintenance");
        }
    }

    async fn try_sending(&self, summons: &Summons, delay: Duration) -> Result<()> {
        let request = self.aws.sqs().send_message().set_queue_url(self.aws.resources.work_queue_url.clone());
        let request = request
            .message_body(json_text(summons)?)
            .message_group_id(summons.group())
            .delay_seconds(delay.as_secs() as i32);
        self.aws.call("SendMessage", || request.clone().send()).await?;
        Ok(())
    }
}

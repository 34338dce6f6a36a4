//! Calling workers. The work itself is stored in the tables, so a message that is lost or repeated does no harm.
//!
//! Segments of jobs have an SQS queue of their own. Each takes a worker for minutes, and a queue has one cap on its
//! workers, so on this one a rebuild could delay effects.

use super::{lane::QUICK, retry::backoff, watch::LiveWork};
use crate::{
    aws::{Aws, Clearance},
    encoding::json_text,
    failure::{Failure, Result},
    log::TenantStream,
};
use foldbook_core::{Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

/// Work that falls due this soon gets a delayed message. It is longer than the time between two ticks.
pub(crate) const NEAR: Duration = Duration::from_secs(90);

/// A message on the work queue.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WorkMessage {
    CatchUp {
        stream: TenantStream,
        consumer: String,
    },
    Timer {
        stream: TenantStream,
        name: String,
        due: Timestamp,
    },
    /// Nothing is stored for this one. If it is lost, the next snapshot that falls due makes up for it.
    Snapshot {
        stream: TenantStream,
    },
    /// Nothing is stored for it, so it is sent again if it fails.
    Live {
        tenant: Tenant,
        work: LiveWork,
        /// How often it has failed.
        tries: u32,
    },
}

impl WorkMessage {
    pub fn live(tenant: &Tenant, work: LiveWork) -> Self {
        Self::Live { tenant: tenant.clone(), work, tries: 0 }
    }

    pub fn tenant(&self) -> &Tenant {
        match self {
            Self::CatchUp { stream, .. } | Self::Timer { stream, .. } | Self::Snapshot { stream } => &stream.tenant,
            Self::Live { tenant, .. } => tenant,
        }
    }

    /// SQS serves the groups of a standard queue fairly. So one tenant's many calls of one effect hold
    /// up neither another tenant nor another effect.
    fn group(&self) -> String {
        match self {
            Self::CatchUp { stream, consumer } => stream.tenant.scoped(consumer),
            Self::Timer { stream, .. } => stream.tenant.scoped("timers"),
            Self::Snapshot { stream } => stream.tenant.scoped("snapshots"),
            Self::Live { tenant, .. } => tenant.scoped("notices"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct WorkQueue {
    aws: Arc<Aws>,
}

impl WorkQueue {
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { aws: aws.clone() }
    }

    /// SQS counts a delay in whole seconds, so the message can come up to a second early.
    pub async fn send(&self, message: &WorkMessage, delay: Duration) {
        let sent = tokio::time::timeout(QUICK, self.try_sending(message, delay)).await;
        if let Err(error) = sent.unwrap_or_else(|_| Err(Failure::unavailable("SQS is slow"))) {
            tracing::warn!(%error, "no worker was called, so the work waits for maintenance");
        }
    }

    /// `tries` is how often this work has now failed.
    pub async fn retry_live(&self, tenant: Tenant, work: LiveWork, tries: u32) {
        /// They take about two hours, after which API Gateway has closed every socket.
        const MAX_TRIES: u32 = 16;
        if tries < MAX_TRIES {
            // A store that is closed for a recovery is one reason to fail.
            let cleared = Self::new(&Arc::new(self.aws.with_clearance(Clearance::Always)));
            cleared.send(&WorkMessage::Live { tenant, work, tries }, backoff(tries)).await;
        }
    }

    /// For work that nothing would make up for.
    pub async fn try_sending(&self, message: &WorkMessage, delay: Duration) -> Result<()> {
        let request = self.aws.sqs().send_message().queue_url(&self.aws.resources.work_queue_url);
        let request = request
            .message_body(json_text(message)?)
            .message_group_id(message.group())
            .delay_seconds(delay.as_secs() as i32);
        self.aws.call("SendMessage", || request.clone().send()).await?;
        Ok(())
    }
}

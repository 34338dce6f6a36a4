//! One tenant's pending messages, as a pause or a "not yet" leaves them. They are handled one by one, in the order in which they came.

use super::{handling::MessageHandler, received::InboxStatus, store::InboxStore};
use crate::{
    aws::{Aws, Deadline, Records},
    failure::Result,
    handles::Handles,
};
use foldbook_core::Timestamp;
use futures::future::BoxFuture;
use std::sync::Arc;

const AT_A_TIME: usize = 500;

pub(crate) struct WaitingMessages {
    aws: Arc<Aws>,
    records: Records,
    inbox: MessageHandler,
    store: InboxStore,
}

impl WaitingMessages {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            records: handles.records.clone(),
            inbox: MessageHandler::new(handles),
            store: InboxStore::new(handles),
        }
    }

    pub fn handle_all(&self, deadline: Deadline) -> BoxFuture<'_, Result<usize>> {
        Box::pin(self.handle_those_due_by(Timestamp::from_millis(u64::MAX), deadline))
    }

    /// It leaves those that another worker may still have in hand.
    pub(super) async fn handle_those_due(&self, deadline: Deadline) -> Result<usize> {
        self.handle_those_due_by(self.aws.now(), deadline).await
    }

    /// Says how many it has tried.
    async fn handle_those_due_by(&self, time: Timestamp, deadline: Deadline) -> Result<usize> {
        let start = self.aws.now();
        let mut tried = 0;
        loop {
            let mut due = self.store.list(InboxStatus::Pending, AT_A_TIME).await?;
            let listed = due.len();
            // One that has been told "not yet" is due only at its own time.
            due.retain(|message| message.retry.is_due(if message.retry.waiting().is_some() { start } else { time }));
            for found in &due {
                let message = self.records.get(&found.message_id().key()).await?;
                let Some(message) = message.filter(|message| message.status == InboxStatus::Pending) else { continue };
                // One that is left as it was shows that the tenant is paused again.
                let before = message.retry.clone();
                if deadline.has_passed() || Box::pin(self.inbox.process(message)).await?.retry == before {
                    return Ok(tried);
                }
                tried += 1;
            }
            if due.is_empty() || listed < AT_A_TIME {
                return Ok(tried);
            }
        }
    }
}

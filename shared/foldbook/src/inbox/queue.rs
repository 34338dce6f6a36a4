//! A batch from the inbox queue: what is handled side by side, what in order, and what must come again.

use super::router::InboxRouter;
use crate::aws::{Deadline, side_by_side};
use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent, SqsMessage};
use futures::FutureExt;
use std::collections::BTreeMap;

/// A parked message holds back its FIFO group for this many deliveries. It is safe in the table,
/// and holding on for ever would push the messages behind it to the dead-letter queue.
const HOLD_DELIVERIES: u32 = 3;

/// Messages that are handled one after another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Fifo(String),
    /// A standard queue's message, by its place in the batch. There a group only makes the queue fair, and implies no order.
    Alone(usize),
}

impl InboxRouter {
    /// Handles a batch from the queue, and names the messages that must come again.
    pub async fn receive_batch(&self, batch: SqsEvent, deadline: Deadline) -> SqsBatchResponse {
        let mut groups = BTreeMap::<Group, Vec<SqsMessage>>::new();
        for (index, message) in batch.records.into_iter().enumerate() {
            let is_fifo = message.event_source_arn.as_ref().is_some_and(|queue| queue.ends_with(".fifo"));
            let id = message.attributes.get("MessageGroupId").filter(|_| is_fifo);
            let group = id.cloned().map_or(Group::Alone(index), Group::Fifo);
            groups.entry(group).or_default().push(message);
        }
        let mut work = Vec::new();
        for (group, messages) in groups {
            work.push(self.receive_group(group, messages, deadline).boxed());
        }
        let mut response = SqsBatchResponse::default();
        side_by_side(work).await.into_iter().flatten().for_each(|id| response.add_failure(id));
        response
    }

    /// Gives the queue's ids for the first message that must come again, and for all behind it.
    async fn receive_group(&self, group: Group, messages: Vec<SqsMessage>, deadline: Deadline) -> Vec<String> {
        for (index, message) in messages.iter().enumerate() {
            let deliveries = message.attributes.get("ApproximateReceiveCount").and_then(|count| count.parse().ok());
            let may_hold_back = matches!(group, Group::Fifo(_)) && deliveries.unwrap_or(1) <= HOLD_DELIVERIES;
            let body = message.body.as_deref().unwrap_or_default();
            let holds_back = async {
                match self.receive(body, message.message_id.as_deref()).await? {
                    // A group may have other tenants' messages too.
                    Some(received) if may_hold_back && received.status.is_open() => {
                        self.is_open(&received.tenant).await
                    }
                    _ => Ok(false),
                }
            };
            let comes_again = match deadline.allow(holds_back).await {
                Ok(holds_back) => holds_back,
                Err(error) => {
                    tracing::warn!(message = message.message_id, %error, "the message will come again");
                    true
                }
            };
            if comes_again {
                return messages[index..].iter().filter_map(|message| message.message_id.clone()).collect();
            }
        }
        Vec::new()
    }
}

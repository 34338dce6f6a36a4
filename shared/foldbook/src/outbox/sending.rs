//! Sending messages to SNS. Those of different streams share calls.

use super::messages::OutgoingMessage;
use crate::{
    aws::{Aws, Limit, lock, unbuilt},
    encoding::derived_id,
    failure::{Failure, Result},
    handles::Handles,
    log::TenantStream,
};
use aws_sdk_sns::{
    operation::publish_batch::PublishBatchOutput,
    types::{MessageAttributeValue, PublishBatchRequestEntry},
};
use foldbook_core::erased::limits::MAX_MESSAGE_BYTES;
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};
use tokio::sync::oneshot;

/// SNS's limit for `PublishBatch`.
const MAX_ENTRIES: usize = 10;
/// For an entry that SNS fails while it takes the call. Few, since the outbox is then parked and tried later.
const FAILED_ENTRY: Limit = Limit::of(4);

struct Queued {
    message: OutgoingMessage,
    /// Is told whether SNS accepted it.
    reply: oneshot::Sender<Result<bool>>,
}

pub(crate) struct Outbox {
    aws: Arc<Aws>,
    queue: Mutex<VecDeque<Queued>>,
}

impl Outbox {
    /// A process has one, so that all its streams share calls.
    pub fn of(handles: &Handles) -> Arc<Self> {
        handles.per_process(|aws| Self { aws: aws.clone(), queue: Mutex::default() })
    }

    /// Returns once SNS has the message.
    pub async fn publish(&self, message: OutgoingMessage) -> Result<()> {
        let mut tries = self.aws.tries(FAILED_ENTRY);
        while !self.try_publishing(message.clone()).await? {
            let gave_up = |_| Failure::unavailable("SNS kept failing the message's entry in PublishBatch");
            tries.again().await.map_err(gave_up)?;
        }
        Ok(())
    }

    /// Whoever finds messages waiting sends them, its own or not, so that no background task is needed.
    async fn try_publishing(&self, message: OutgoingMessage) -> Result<bool> {
        let (reply, answer) = oneshot::channel();
        lock(&self.queue).push_back(Queued { message, reply });
        // Lets the other streams of this batch add theirs.
        tokio::task::yield_now().await;
        while answer.is_empty()
            && let batch = self.take_batch()
            && !batch.is_empty()
        {
            self.send(batch).await;
        }
        // No answer means that whoever took it ran out of time.
        answer.await.unwrap_or(Ok(false))
    }

    /// At most one message of a stream: SNS can fail one entry and still send those after it.
    fn take_batch(&self) -> Vec<Queued> {
        let mut queue = lock(&self.queue);
        queue.retain(|queued| !queued.reply.is_closed());
        let mut batch = Vec::<Queued>::new();
        let mut bytes = 0;
        while let Some(Queued { message, .. }) = queue.front()
            && batch.len() < MAX_ENTRIES
            && bytes + message.body.len() <= MAX_MESSAGE_BYTES
            && batch.iter().all(|other| other.message.stream != message.stream)
        {
            bytes += message.body.len();
            batch.extend(queue.pop_front());
        }
        batch
    }

    async fn send(&self, batch: Vec<Queued>) {
        let sent = self.publish_batch(&batch).await;
        for (index, queued) in batch.into_iter().enumerate() {
            let id = index.to_string();
            let accepted = sent.as_ref().map(|sent| sent.successful().iter().any(|entry| entry.id() == Some(&id)));
            // Whoever waited may have run out of time.
            let _ = queued.reply.send(accepted.map_err(Failure::clone));
        }
    }

    async fn publish_batch(&self, batch: &[Queued]) -> Result<PublishBatchOutput> {
        let entries = batch.iter().enumerate().map(|(index, queued)| entry(index, &queued.message));
        let request = self.aws.sns().publish_batch().topic_arn(&self.aws.resources.topic_arn);
        let request = request.set_publish_batch_request_entries(Some(entries.collect::<Result<_>>()?));
        Ok(self.aws.call("PublishBatch", || request.clone().send()).await?)
    }
}

fn entry(index: usize, message: &OutgoingMessage) -> Result<PublishBatchRequestEntry> {
    let text =
        |text: &str| MessageAttributeValue::builder().data_type("String").string_value(text).build().map_err(unbuilt);
    let mut entry = (PublishBatchRequestEntry::builder().id(index.to_string()).message(&message.body))
        .message_group_id(group_id(&message.stream))
        .message_deduplication_id(&message.deduplication_id)
        .message_attributes("type", text(message.kind)?);
    if let Some(tenant) = &message.tenant {
        entry = entry.message_attributes("tenant", text(tenant.as_str())?);
    }
    entry.build().map_err(unbuilt)
}

/// SNS takes 128 characters, and a stream's name can have 141 before its tenant's is added.
fn group_id(stream: &TenantStream) -> String {
    match stream.to_string() {
        name if name.len() <= 128 => name,
        name => derived_id(&[name.as_bytes()]),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_longest_streams_get_distinct_group_ids_that_sns_takes() {
        let group = |end| super::group_id(&format!("{}-{}{end}", "a".repeat(40), "b".repeat(99)).parse().unwrap());
        assert!(group('1').len() <= 128 && group('1') != group('2'));
    }
}

//! Messages, queue batches and crashes, as the messaging tests need them.

use aws_lambda_events::sqs::{SqsEvent, SqsMessage};
use foldbook::{audit::Health, lambda::handlers, operate::ParkedAdmin};
use foldbook_core::StreamId;
use foldbook_tests::{Call, Fault, Instance, Stack, column, deadline, money_moved};
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::sync::Notify;

pub fn stream(name: &str) -> StreamId {
    name.parse().unwrap()
}

pub fn payment(id: &str, account: &str, amount: i64) -> Value {
    let data = json!({"account": account, "amount": amount, "currency": "USD"});
    json!({"specversion": "1.0", "source": "/payments", "id": id, "type": "payment.received.v1", "data": data})
}

/// The event raw, from SNS, from EventBridge, and from EventBridge by way of SNS.
pub fn envelopes(event: &Value) -> [String; 4] {
    let sns = |inner: &Value| json!({"Type": "Notification", "MessageId": "m", "Message": inner.to_string()});
    let bridge = json!({"version": "0", "id": "e", "detail-type": "payment", "source": "bus", "detail": event});
    [event.to_string(), sns(event).to_string(), bridge.to_string(), sns(&bridge).to_string()]
}

pub fn message(id: &str, body: impl ToString) -> SqsMessage {
    let mut message = SqsMessage::default();
    (message.message_id, message.body) = (Some(id.into()), Some(body.to_string()));
    message
}

/// Hands a batch to the inbox, and gives the ids of the messages that must come again, sorted.
pub async fn receive(instance: &Instance, messages: Vec<SqsMessage>) -> Vec<String> {
    let mut batch = SqsEvent::default();
    batch.records = messages;
    let failures = handlers::inbox(&instance.store, batch, deadline()).await.batch_item_failures;
    let mut ids: Vec<_> = failures.into_iter().map(|failure| failure.item_identifier).collect();
    ids.sort();
    ids
}

/// Runs `work`, and kills it just before the first call that `is_last` picks. Gives none if it died.
pub async fn crashing<T>(
    instance: &Instance,
    mut is_last: impl FnMut(&Call) -> bool + Send + 'static,
    work: impl Future<Output = T>,
) -> Option<T> {
    let died = Arc::new(Notify::new());
    // Weak, so that the rule ends with this run.
    let signal = Arc::downgrade(&died);
    instance.faults.rule(move |call| {
        signal.upgrade().filter(|_| is_last(call))?.notify_one();
        Some(Fault::Hang)
    });
    tokio::select! {
        biased;
        () = died.notified() => None,
        done = work => Some(done),
    }
}

/// Picks the call that follows `count` others.
pub fn after_calls(mut count: usize) -> impl FnMut(&Call) -> bool + Send + 'static {
    move |_| count.checked_sub(1).map(|left| count = left).is_none()
}

pub async fn transfer(stack: &Stack, id: &str, request: Value) {
    stack.api.post(&format!("/transfers/{id}/request"), request).await.ok();
}

pub async fn state(stack: &Stack, path: &str) -> Value {
    stack.api.get(path).await.ok()["state"].take()
}

/// The versions of an account that the topic has delivered, in its order.
pub fn published_versions(stack: &Stack, account: &str) -> Vec<Value> {
    column(&money_moved(&stack.published(), account), "/data/version")
}

/// Each parked consumer, as `stream consumer version`.
pub async fn parked(instance: &Instance) -> Vec<String> {
    let work = ParkedAdmin::of(&instance.store).parked(1000).await.unwrap();
    work.iter().map(|work| format!("{} {} {}", work.stream, work.consumer, work.parked.version)).collect()
}

pub async fn is_complete(stack: &Stack) -> bool {
    Health::of(&stack.store).check(None).await.unwrap().complete
}

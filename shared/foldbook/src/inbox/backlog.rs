//! The inbox's messages as waiting work: trying those that are due, and naming those that need an operator.

use super::{
    handling::MessageHandler,
    received::{InboxStatus, Received},
    store::InboxStore,
    waiting::WaitingMessages,
};
use crate::{
    aws::{Aws, Deadline, Key, Records, lock},
    failure::Result,
    handles::Handles,
    work::{Alarm, Backlog, Concern, ConcernKind, DueWork, Fix, Survey},
};
use foldbook_core::{Timestamp, erased::quoted};
use futures::future::{BoxFuture, try_join};
use std::{
    collections::BTreeMap,
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

/// Its handler or a command has refused it, or it has another's id.
const REFUSED: ConcernKind = ConcernKind { name: "refused-message", alarm: Some(Alarm::RefusedSteps) };
/// One concern stands for all messages of a type that has no handler.
const WITHOUT_HANDLER: ConcernKind = ConcernKind { name: "unknown-type", alarm: Some(Alarm::RefusedSteps) };
/// It is parked, or has been pending for too long.
const STUCK: ConcernKind = ConcernKind { name: "stuck-message", alarm: Some(Alarm::InboxParked) };

pub(crate) struct InboxBacklog {
    aws: Arc<Aws>,
    records: Records,
    inbox: MessageHandler,
    store: InboxStore,
    waiting: WaitingMessages,
    due: DueWork<Self>,
}

impl InboxBacklog {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            records: handles.records.clone(),
            inbox: MessageHandler::new(handles),
            store: InboxStore::new(handles),
            waiting: WaitingMessages::new(handles),
            due: DueWork::new(&handles.aws, handles.per_tenant(Self::new)),
        }
    }

    /// Says whether it tried the message.
    async fn attempt(&self, key: Key<Received>) -> Result<bool> {
        let due = self.records.get(&key).await?.filter(|message| message.retry.is_due(self.aws.now()));
        let Some(message) = due else { return Ok(false) };
        let before = message.retry.attempts();
        Ok(self.inbox.process(message).await?.retry.attempts() != before)
    }

    /// A tenant's first key stands for all of its messages, which go in order.
    async fn try_the_pending(&self, deadline: Deadline) -> Result<usize> {
        let tried = &Mutex::new(BTreeMap::new());
        let of_its_tenant = |owner: Self, key: Key<Received>| async move {
            let is_first = !lock(tried).contains_key(&key.tenant());
            if is_first {
                lock(tried).insert(key.tenant(), 0);
                let count = owner.waiting.handle_those_due(deadline).await?;
                lock(tried).insert(key.tenant(), count);
            }
            Ok(is_first)
        };
        self.due.try_all(InboxStatus::Pending.queue().as_slice(), deadline, of_its_tenant).await?;
        Ok(lock(tried).values().sum())
    }
}

impl Backlog for InboxBacklog {
    fn name(&self) -> &'static str {
        "inbox"
    }

    fn try_due(&self, deadline: Deadline) -> BoxFuture<'_, Result<usize>> {
        Box::pin(async move {
            let queue = InboxStatus::Parked.queue();
            let parked =
                self.due.try_all(queue.as_slice(), deadline, |owner, key| async move { owner.attempt(key).await });
            let (pending, parked) = try_join(self.try_the_pending(deadline), parked).await?;
            Ok(pending + parked)
        })
    }

    fn survey(&self, limit: usize) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(async move {
            let mut messages = Vec::new();
            for status in [InboxStatus::Pending, InboxStatus::Parked, InboxStatus::Refused] {
                messages.extend(self.store.list(status, limit).await?);
            }
            Ok(Survey::new(concerns(&messages, self.aws.now()), Vec::new(), messages))
        })
    }
}

fn concerns(messages: &[Received], now: Timestamp) -> Vec<Concern> {
    let mut types = BTreeSet::new();
    let distinct = messages.iter().filter(|message| message.unknown_type().is_none_or(|kind| types.insert(kind)));
    distinct.filter_map(|message| concern(message, now)).collect()
}

fn concern(message: &Received, now: Timestamp) -> Option<Concern> {
    let Received { tenant, source, id, status, retry, received, .. } = message;
    if let Some(kind) = message.unknown_type() {
        let what = format!("messages of the type {} came with no handler for them", quoted(kind));
        let fix = ["inbox", "retry", &format!("--type={kind}")];
        return Some(WITHOUT_HANDLER.concern(tenant, *received, what, Fix::InStack(&fix)));
    }
    let named = format!("the message {} from {} is {status}", quoted(id), quoted(source));
    let with_error = format!("{named}: {}", retry.error().unwrap_or_default());
    let (kind, what) = match status {
        InboxStatus::Refused => (REFUSED, with_error),
        InboxStatus::Parked => (STUCK, with_error),
        _ if retry.is_overdue(now) => (STUCK, named),
        _ => return None,
    };
    Some(kind.concern(tenant, *received, what, Fix::InTenant(&["inbox", "retry"], &[source, id])))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn message(id: &str, status: &str, error: Option<&str>, retry_at_minute: Option<u64>) -> Received {
        let retry_at = retry_at_minute.map(|minute| Timestamp::from_millis(minute * 60_000));
        let stored = json!({"source": "bank", "id": id, "type": "paid", "received": Timestamp::default(), "status": status,
                            "error": error, "attempts": u32::from(error.is_some()), "retry_at": retry_at, "round": 0});
        serde_json::from_value(stored).unwrap()
    }

    #[test]
    fn each_message_that_needs_an_operator_is_named_but_an_unknown_type_only_once() {
        let messages = [
            message("fresh", "pending", None, Some(8)),
            message("late", "pending", None, Some(4)),
            message("failing", "parked", Some("down"), Some(20)),
            message("refused", "refused", Some("closed: no"), None),
            message("first", "refused", Some("unknown-type: no"), None),
            message("second", "refused", Some("unknown-type: no"), None),
        ];
        let found = concerns(&messages, Timestamp::from_millis(10 * 60_000));
        let found = Vec::from_iter(found.iter().map(|concern| format!("{}: {}", concern.kind, concern.fix.join(" "))));
        let expected = [
            "stuck-message: inbox retry bank late",
            "stuck-message: inbox retry bank failing",
            "refused-message: inbox retry bank refused",
            "unknown-type: inbox retry --type=paid",
        ];
        assert_eq!(found, expected);
    }
}

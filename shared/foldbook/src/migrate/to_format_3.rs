//! Format 3 keeps erasure notices and resends as tasks. Format 2 kept them as inbox messages from the store to
//! itself, and had a second queue for refused messages.

use super::migration::Migration;
use crate::{
    aws::{ItemKey, Queue, Raw, Waiting},
    failure::{Failure, Result},
};
use foldbook_core::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

const OWN_SOURCE: &str = "urn:foldbook:self";
const REFUSED_STEPS: Queue = Queue("inbox-refused-step");

pub(super) const MIGRATION: Migration = Migration {
    to: 3,
    start: |_| {},
    queues: &[Queue("errand-pending"), Queue("errand-parked"), REFUSED_STEPS],
    convert,
    finish: |_| {},
};

#[derive(Deserialize)]
struct OlderMessage {
    source: String,
    received: Timestamp,
    status: String,
    reason: Option<String>,
    attempts: u32,
    retry_at: Option<Timestamp>,
    /// Of a message to the store itself, the text of a CloudEvent.
    #[serde(default)]
    body: Value,
}

fn convert(record: &Raw) -> Result<Option<Raw>> {
    let Some(owner) = record.pk.strip_prefix("inbox#").filter(|_| record.sk == "message") else { return Ok(None) };
    let message: OlderMessage = record.read()?;
    if message.source == OWN_SOURCE && ["pending", "parked"].contains(&message.status.as_str()) {
        let waiting = Waiting { queue: Queue("task"), until: message.retry_at.unwrap_or(message.received) };
        let key = ItemKey::new(format!("task#{owner}"), "task");
        return Ok(Some(record.replaced(key, as_task(message, waiting.until)?.to_string(), waiting)));
    }
    let waiting = Waiting { queue: Queue("inbox-refused"), until: message.received };
    let key = ItemKey::new(&record.pk, &record.sk);
    Ok(record.is_in(REFUSED_STEPS).then(|| record.replaced(key, record.body.clone(), waiting)))
}

fn as_task(message: OlderMessage, due: Timestamp) -> Result<Value> {
    let event: Value = serde_json::from_str(message.body.as_str().unwrap_or_default()).map_err(Failure::inner)?;
    let kind = event["type"].as_str().unwrap_or_default().trim_start_matches("foldbook.");
    Ok(json!({
        "created": message.received,
        "todo": {kind: event["data"]},
        "attempts": message.attempts,
        "retry_at": due,
        "error": message.reason,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &str = "1970-01-01T00:00:01.000Z";

    fn converted(source: &str, status: &str, queue: &str) -> Option<Value> {
        let event = json!({"type": "foldbook.erasure-notice", "data": {"subject": "customer-ada"}}).to_string();
        let body = json!({"source": source, "received": TIME, "status": status, "reason": "down", "attempts": 2,
                          "retry_at": TIME, "body": event});
        let stored =
            json!({"pk": "inbox#acme/1f", "sk": "message", "b": body.to_string(), "r": 7, "q": queue, "d": 1000});
        convert(&serde_json::from_value(stored).unwrap()).unwrap().map(|raw| json!(raw))
    }

    #[test]
    fn an_open_message_to_the_store_itself_becomes_a_task_of_its_tenant_with_its_tries() {
        let task = converted(OWN_SOURCE, "parked", "errand-parked#2").unwrap();
        assert_eq!((&task["pk"], &task["sk"], &task["d"]), (&json!("task#acme/1f"), &json!("task"), &json!(1000)));
        let todo = json!({"erasure-notice": {"subject": "customer-ada"}});
        let body = json!({"created": TIME, "todo": todo, "attempts": 2, "retry_at": TIME, "error": "down"});
        assert_eq!(task["b"].as_str().unwrap().parse::<Value>().unwrap(), body);
    }

    #[test]
    fn of_other_messages_only_those_in_the_second_queue_move() {
        let moved = converted("bank", "refused", "inbox-refused-step#1").unwrap();
        assert!(moved["pk"] == "inbox#acme/1f" && moved["q"].as_str().unwrap().starts_with("inbox-refused#"));
        assert_eq!(converted("bank", "refused", "inbox-refused#1"), None);
        assert_eq!(converted("bank", "parked", "inbox-parked#1"), None);
        assert_eq!(converted(OWN_SOURCE, "dismissed", "inbox-dismissed#1"), None);
    }
}

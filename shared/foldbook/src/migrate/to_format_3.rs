//! Format 3 keeps erasure notices and resends as tasks. Format 2 kept them as inbox messages from the store to
//! itself, and had a second queue for refused messages. Format 3 also lists the long streams, by their snapshots, and
//! has a directory of tenants, which `tenants.rs` fills.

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
const LONG_STREAMS: Queue = Queue("long-stream");

pub(super) const MIGRATION: Migration = Migration {
    to: 3,
    start: |_| {},
    convert,
    urgent: &[Queue("errand-pending"), Queue("errand-parked"), REFUSED_STEPS],
    after_older_code: |_| {},
};

fn convert(record: &Raw) -> Result<Option<Raw>> {
    if record.prefix() == "snapshot" && record.sk == "snapshot" && !record.is_in(LONG_STREAMS) {
        let is_long = record.read::<Value>().is_ok_and(|snapshot| snapshot["head_commit"].as_u64() >= Some(10_000));
        let waiting = Waiting { queue: LONG_STREAMS, until: Timestamp::default() };
        return Ok(is_long.then(|| record.clone().requeued(Some(waiting))));
    }
    let Some(owner) = record.pk.strip_prefix("inbox#").filter(|_| record.sk == "message") else { return Ok(None) };
    let message: Value = record.read()?;
    let time = |field: &str| Timestamp::deserialize(&message[field]).map_err(Failure::inner);
    if message["source"] == OWN_SOURCE {
        let is_open = message["status"] != "handled" && message["status"] != "dismissed";
        let due = is_open.then(|| time("retry_at").or_else(|_| time("received"))).transpose()?;
        let key = ItemKey::new(format!("task#{owner}"), "task");
        let waiting = due.map(|until| Waiting { queue: Queue("task"), until });
        return Ok(Some(record.replaced(key, as_task(&message, due)?.to_string()).requeued(waiting)));
    }
    if !record.is_in(REFUSED_STEPS) {
        return Ok(None);
    }
    let waiting = Waiting { queue: Queue("inbox-refused"), until: time("received")? };
    Ok(Some(record.clone().requeued(Some(waiting))))
}

/// The body of a message to the store itself is the text of a CloudEvent, until it is handled.
fn as_task(message: &Value, due: Option<Timestamp>) -> Result<Value> {
    let event = message["body"].as_str().map(serde_json::from_str::<Value>).transpose().map_err(Failure::inner)?;
    let kind = message["type"].as_str().unwrap_or_default().trim_start_matches("foldbook.");
    Ok(json!({
        "created": message["received"],
        "todo": event.map(|event| json!({kind: event["data"]})),
        "attempts": message["attempts"],
        "retry_at": due,
        "error": message["reason"],
        "dismissed": message["dismissed"],
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &str = "1970-01-01T00:00:01.000Z";

    fn converted(source: &str, status: &str, queue: &str) -> Option<Value> {
        let event = (status != "handled").then(|| json!({"data": {"subject": "customer-ada"}}).to_string());
        let body = json!({"source": source, "received": TIME, "status": status, "reason": "down", "attempts": 2,
                          "retry_at": TIME, "type": "foldbook.erasure-notice", "body": event});
        let stored =
            json!({"pk": "inbox#acme/1f", "sk": "message", "b": body.to_string(), "r": 7, "q": queue, "d": 1000});
        convert(&serde_json::from_value(stored).unwrap()).unwrap().map(|raw| json!(raw))
    }

    #[test]
    fn an_open_message_to_the_store_itself_becomes_a_task_of_its_tenant_with_its_tries() {
        let task = converted(OWN_SOURCE, "parked", "errand-parked#2").unwrap();
        assert_eq!((&task["pk"], &task["sk"], &task["d"]), (&json!("task#acme/1f"), &json!("task"), &json!(1000)));
        let todo = json!({"erasure-notice": {"subject": "customer-ada"}});
        let body =
            json!({"created": TIME, "todo": todo, "attempts": 2, "retry_at": TIME, "error": "down", "dismissed": null});
        assert_eq!(task["b"].as_str().unwrap().parse::<Value>().unwrap(), body);
    }

    #[test]
    fn a_settled_one_becomes_a_task_that_waits_in_no_queue_and_only_a_dismissed_one_can_be_retried() {
        for (status, has_todo) in [("handled", false), ("dismissed", true)] {
            let task = converted(OWN_SOURCE, status, "inbox-dismissed#1").unwrap();
            let body: Value = task["b"].as_str().unwrap().parse().unwrap();
            assert_eq!((&task["pk"], task.get("q")), (&json!("task#acme/1f"), None));
            assert_eq!((body["todo"].is_object(), &body["retry_at"]), (has_todo, &Value::Null));
        }
    }

    #[test]
    fn of_other_messages_only_those_in_the_second_queue_move() {
        let moved = converted("bank", "refused", "inbox-refused-step#1").unwrap();
        assert!(moved["pk"] == "inbox#acme/1f" && moved["q"].as_str().unwrap().starts_with("inbox-refused#"));
        assert_eq!(converted("bank", "refused", "inbox-refused#1"), None);
        assert_eq!(converted("bank", "parked", "inbox-parked#1"), None);
    }
}

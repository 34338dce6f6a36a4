//! Queues in memory. A message is gone once it has been received, which the work queue can bear.

use super::reply::{Reply, json, json_error};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Queues(Mutex<BTreeMap<String, Queue>>);

#[derive(Default)]
struct Queue {
    sent: u64,
    /// By the time at which each is due, and then by its number.
    messages: BTreeMap<(Instant, u64), Message>,
}

struct Message {
    group: String,
    body: String,
}

impl Queue {
    /// Takes up to `most` bodies that are due. When there are more, groups take turns, as on a fair queue.
    fn receive(&mut self, now: Instant, most: usize) -> Vec<String> {
        let mut turns = BTreeMap::<&str, usize>::new();
        let mut due = Vec::new();
        for (key, message) in self.messages.range(..=(now, u64::MAX)) {
            let turn = turns.entry(&message.group).or_default();
            *turn += 1;
            due.push((*turn, *key));
        }
        due.sort();
        due.truncate(most);
        due.sort_by_key(|(_, key)| *key);
        due.iter().filter_map(|(_, key)| self.messages.remove(key)).map(|message| message.body).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Call {
    queue_url: String,
    message_body: String,
    message_group_id: String,
    delay_seconds: u16,
    max_number_of_messages: usize,
}

impl Queues {
    pub(super) fn answer(&self, operation: &str, body: &[u8]) -> Reply {
        let call: Call = match serde_json::from_slice(body) {
            Ok(call) => call,
            Err(error) => return json_error("InvalidParameterValue", &error.to_string()),
        };
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = queues.entry(call.queue_url).or_default();
        let now = Instant::now();
        let answer = match operation {
            "SendMessage" => {
                queue.sent += 1;
                let due = now + Duration::from_secs(call.delay_seconds.into());
                queue
                    .messages
                    .insert((due, queue.sent), Message { group: call.message_group_id, body: call.message_body });
                serde_json::json!({"MessageId": queue.sent.to_string()})
            }
            "ReceiveMessage" => {
                let bodies = queue.receive(now, call.max_number_of_messages.max(1)).into_iter();
                serde_json::json!({"Messages": Vec::from_iter(bodies.map(|body| serde_json::json!({"Body": body})))})
            }
            _ => return json_error("UnsupportedOperation", "of SQS, only SendMessage and ReceiveMessage are emulated"),
        };
        json(200, answer.to_string())
    }
}

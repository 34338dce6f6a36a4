//! DynamoDB's limit of 1,000 write units a second for one partition key.

use crate::bill::kilobytes;
use serde_json::Value;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

const A_UNIT: Duration = Duration::from_millis(1);
/// AWS allows far longer bursts, which would hide the limit in a short run.
const BURST: Duration = Duration::from_millis(100);

/// Until when each key is busy with the writes that it has taken.
#[derive(Default)]
pub struct Partitions(HashMap<String, Instant>);

impl Partitions {
    /// False if the request must be throttled. A write that fails its condition counts too.
    pub fn admit(&mut self, operation: &str, request: &Value) -> bool {
        let (puts, price) = match (operation, request["TransactItems"].as_array()) {
            ("PutItem", _) => (vec![request], 1),
            ("TransactWriteItems", Some(steps)) => (steps.iter().filter_map(|step| step.get("Put")).collect(), 2),
            _ => return true,
        };
        let now = Instant::now();
        if puts.iter().any(|put| self.0.get(&key_of(put)).is_some_and(|busy_until| *busy_until > now + BURST)) {
            return false;
        }
        for put in puts {
            let busy_until = self.0.entry(key_of(put)).or_insert(now);
            *busy_until = now.max(*busy_until) + A_UNIT * price * kilobytes(put) as u32;
        }
        true
    }
}

fn key_of(put: &Value) -> String {
    format!("{} {}", put["TableName"], put["Item"].get("pk").unwrap_or(&put["Item"]["s"]))
}

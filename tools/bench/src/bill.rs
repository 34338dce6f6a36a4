//! What DynamoDB would charge for a call.

use serde_json::Value;
use std::fmt;

/// On-demand dollars for a million units.
const WRITE_PRICE: f64 = 0.625;
const READ_PRICE: f64 = 0.125;

/// Requests to DynamoDB with their units, and messages to SNS.
#[derive(Clone, Copy, Default)]
pub struct Bill {
    pub requests: f64,
    pub writes: f64,
    pub reads: f64,
    pub publishes: f64,
    /// To any service but DynamoDB, those to SNS included.
    pub other_calls: f64,
    /// Puts of a commit, whether or not they won.
    pub commit_puts: f64,
    pub commits_read: f64,
}

impl Bill {
    /// The database reports a successful call's units, indexes included. It reports none for a
    /// failed condition, which AWS bills all the same: a unit for each started KB of each item,
    /// twice in a transaction.
    pub fn add(&mut self, operation: &str, request: &Value, reply: &Value) {
        self.requests += 1.0;
        if request["TableName"].as_str().is_some_and(|table| table.ends_with("-events")) {
            self.commit_puts += f64::from(u8::from(operation == "PutItem"));
            self.commits_read += reply["Count"].as_f64().unwrap_or(0.0);
        }
        let units = |capacity: &Value| capacity["CapacityUnits"].as_f64().unwrap_or(0.0);
        let billed = match (&reply["ConsumedCapacity"], request["TransactItems"].as_array()) {
            (Value::Array(tables), _) => tables.iter().map(units).sum(),
            (Value::Null, Some(steps)) => steps.iter().map(|step| 2.0 * kilobytes(&step["Put"])).sum(),
            (Value::Null, None) => kilobytes(request),
            (table, _) => units(table),
        };
        if ["GetItem", "Query", "Scan", "TransactGetItems"].contains(&operation) {
            // Finding nothing costs as much as finding one small item.
            self.reads += billed.max(if request["ConsistentRead"] == true { 1.0 } else { 0.5 });
        } else {
            self.writes += billed;
        }
    }

    /// The share of one of `count` commands.
    pub fn each(self, count: usize) -> Self {
        let share = |total: f64| total / count as f64;
        Self {
            requests: share(self.requests),
            writes: share(self.writes),
            reads: share(self.reads),
            publishes: share(self.publishes),
            other_calls: share(self.other_calls),
            commit_puts: share(self.commit_puts),
            commits_read: share(self.commits_read),
        }
    }

    /// For a million of this.
    pub fn dollars(self) -> f64 {
        self.writes * WRITE_PRICE + self.reads * READ_PRICE
    }
}

impl fmt::Display for Bill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} requests, ${:.3}", self.requests, self.dollars())
    }
}

/// The started kilobytes of a put's item.
pub fn kilobytes(put: &Value) -> f64 {
    attributes_size(&put["Item"]).div_ceil(1024).max(1) as f64
}

fn attributes_size(item: &Value) -> usize {
    item.as_object().into_iter().flatten().map(|(name, value)| name.len() + size(value)).sum()
}

fn size(value: &Value) -> usize {
    let Some((kind, inner)) = value.as_object().and_then(|typed| typed.iter().next()) else { return 0 };
    match (kind.as_str(), inner) {
        ("S", Value::String(text)) => text.len(),
        ("B", Value::String(base64)) => base64.trim_end_matches('=').len() * 3 / 4,
        ("N", Value::String(digits)) => digits.len().div_ceil(2) + 1,
        ("L", Value::Array(items)) => 3 + items.iter().map(|item| 1 + size(item)).sum::<usize>(),
        ("M", Value::Object(fields)) => 3 + fields.len() + attributes_size(inner),
        _ => 1,
    }
}

//! A transaction whose items land apart, as DynamoDB's do. Its items are locked meanwhile: a write or a
//! transactional read of one is refused, and any other read sees each item as it stands.

use serde_json::{Value, json};
use std::{collections::BTreeSet, time::Duration};

pub const LANDS_WITHIN: Duration = Duration::from_secs(2);

/// A transaction, less one of its puts.
pub struct Halves {
    /// It still checks that put's condition.
    pub first: Value,
    /// A `PutItem` with no condition.
    pub second: Value,
}

/// The transactions of one world.
#[derive(Default)]
pub struct Transactions {
    /// The tokens of all that have arrived.
    arrived: BTreeSet<String>,
    /// The tokens of those that were stored in halves, which the database therefore does not know.
    stored_in_halves: BTreeSet<String>,
    locked: BTreeSet<String>,
    /// The items of other writes, which have passed the locks and have yet to reach the database.
    past_the_locks: Vec<String>,
}

impl Transactions {
    pub fn holds_any(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.locked.iter().any(|item| is_wanted(item))
    }

    /// Says whether this is its first attempt.
    pub fn note_arrival(&mut self, transaction: &Value) -> bool {
        self.arrived.insert(token_of(transaction))
    }

    pub fn was_stored_in_halves(&self, transaction: &Value) -> bool {
        self.stored_in_halves.contains(&token_of(transaction))
    }

    pub fn is_locked_against(&self, request: &Value) -> bool {
        items_of(request).iter().any(|item| self.locked.contains(item))
    }

    /// A write that is past the locks could land between the halves.
    pub fn can_lock(&self, transaction: &Value) -> bool {
        !self.is_locked_against(transaction)
            && !items_of(transaction).iter().any(|item| self.past_the_locks.contains(item))
    }

    pub fn note_passing(&mut self, request: &Value) {
        self.past_the_locks.extend(items_of(request));
    }

    pub fn note_landing(&mut self, request: &Value) {
        for item in items_of(request) {
            let index = self.past_the_locks.iter().position(|other| *other == item).unwrap();
            self.past_the_locks.swap_remove(index);
        }
    }

    pub fn lock(&mut self, transaction: &Value) {
        self.locked.extend(items_of(transaction));
    }

    pub fn finish(&mut self, transaction: &Value, is_stored: bool) {
        let items = items_of(transaction);
        self.locked.retain(|item| !items.contains(item));
        self.stored_in_halves.extend(is_stored.then(|| token_of(transaction)));
    }
}

/// Holds back the put that `choose` picks among so many. None if there are not two.
pub fn split(transaction: &Value, choose: impl FnOnce(usize) -> usize) -> Option<Halves> {
    let mut writes = transaction["TransactItems"].as_array()?.clone();
    let mut puts = Vec::from_iter(writes.iter_mut().filter(|write| write.get("Put").is_some()));
    let chosen = (puts.len() > 1).then(|| choose(puts.len()))?;
    let mut put = puts[chosen]["Put"].take();
    let item = put.as_object_mut()?.remove("Item")?;
    let second = json!({"TableName": put["TableName"], "Item": item});
    put["Key"] = key_of(&item);
    if put.get("ConditionExpression").is_none() {
        put["ConditionExpression"] = "attribute_exists(pk) OR attribute_not_exists(pk)".into();
    }
    *puts[chosen] = json!({"ConditionCheck": put});
    Some(Halves { first: json!({"TransactItems": writes}), second })
}

fn token_of(transaction: &Value) -> String {
    transaction["ClientRequestToken"].to_string()
}

fn key_of(item: &Value) -> Value {
    let names = if item.get("pk").is_some() { ["pk", "sk"] } else { ["s", "v"] };
    json!({names[0]: item[names[0]], names[1]: item[names[1]]})
}

/// The table and key of each item that a request names.
fn items_of(request: &Value) -> Vec<String> {
    let name =
        |action: &Value| format!("{}{}", action["TableName"], key_of(action.get("Item").unwrap_or(&action["Key"])));
    match request["TransactItems"].as_array() {
        Some(actions) => actions.iter().flat_map(|action| action.as_object().unwrap().values()).map(name).collect(),
        None => vec![name(request)],
    }
}

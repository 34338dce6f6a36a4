//! Getting erased bytes out of the database's files.
//!
//! SQLite keeps what was overwritten, in free pages and in its write-ahead log. dynoxide gives no
//! way to turn on `secure_delete`, so the database is rewritten after each write that erases. That is
//! told from the request, since `forget` can come from a command, the API or an app's own code.

use crate::Failure;
use dynoxide::{AttributeValue, Database, actions::get_item::GetItemRequest, storage::Storage};
use serde_json::Value;

/// SQLite's `user_version` while the files may hold erased bytes. Every database starts so.
const SCRUB_OWED: u32 = 0;
const SCRUBBED: u32 = 1;

/// Whether the call overwrites a data key or a message's body for good, or ends a tenant's removal.
pub(super) fn is_asked(database: &Database, operation: &str, body: &[u8]) -> bool {
    // Most writes are of other things, and are not worth parsing twice.
    let may_erase = |text: &str| ["\"subject#", "\"inbox#", "\"closed#"].iter().any(|kind| text.contains(kind));
    if !matches!(operation, "PutItem" | "TransactWriteItems") || !str::from_utf8(body).is_ok_and(may_erase) {
        return false;
    }
    let request: Value = serde_json::from_slice(body).unwrap_or_default();
    let steps = request["TransactItems"].as_array().into_iter().flatten().map(|step| &step["Put"]);
    steps.chain([&request]).any(|put| is_blank(&put["Item"]) && overwrites(database, put))
}

/// Whether the item is what an erasure leaves, as docs/stored-format.md gives it.
fn is_blank(item: &Value) -> bool {
    let record: Value = serde_json::from_str(text(item, "b")).unwrap_or_default();
    match text(item, "pk").split_once('#') {
        Some(("subject", _)) => record["forgotten"].is_object(),
        Some(("closed", _)) => record["emptied"].is_string(),
        Some(("inbox", _)) if text(item, "sk").starts_with("part#") => record == "",
        Some(("inbox", _)) => record["dismissed"].is_object() && record["body"].is_null(),
        _ => false,
    }
}

/// An import writes tombstones too, perhaps thousands, where nothing lay before.
fn overwrites(database: &Database, put: &Value) -> bool {
    let key = ["pk", "sk"].map(|name| (name.to_owned(), AttributeValue::S(text(&put["Item"], name).into()))).into();
    let table_name = put["TableName"].as_str().unwrap_or_default().to_owned();
    database.get_item(GetItemRequest { table_name, key, ..Default::default() }).is_ok_and(|old| old.item.is_some())
}

fn text<'a>(item: &'a Value, attribute: &str) -> &'a str {
    item[attribute]["S"].as_str().unwrap_or_default()
}

/// Makes a write that erases, and scrubs the files. Nothing else may write meanwhile.
pub(super) fn erase<T>(path: &str, write: impl FnOnce() -> T) -> Result<T, Failure> {
    let storage = Storage::new(path)?;
    // If this process dies after the write, the next to open the database scrubs it.
    mark(&storage, SCRUB_OWED)?;
    let outcome = write();
    scrub_if_owed(&storage)?;
    Ok(outcome)
}

pub(super) fn scrub_if_owed(storage: &Storage) -> Result<(), Failure> {
    if storage.conn().pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? == SCRUBBED {
        return Ok(());
    }
    storage.vacuum()?;
    if storage.conn().query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>("busy"))? {
        return Err("another program is reading the database".into());
    }
    mark(storage, SCRUBBED)
}

fn mark(storage: &Storage, state: u32) -> Result<(), Failure> {
    Ok(storage.conn().pragma_update(None, "user_version", state)?)
}

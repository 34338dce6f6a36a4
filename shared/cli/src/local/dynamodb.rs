//! DynamoDB and DynamoDB Streams, on dynoxide's typed methods.

use super::{
    erasure::{self, Erasure},
    half_made, private,
    reply::{Reply, json, json_error},
};
use anyhow::Result;
use dynoxide::{Database, storage::Storage};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    io::ErrorKind,
    sync::{PoisonError, RwLock},
};

/// dynoxide keeps every stream record, and without this index each write and each poll reads them all.
const STREAM_INDEX: &str =
    "CREATE INDEX IF NOT EXISTS foldbook_sequence ON _stream_records (table_name, CAST(sequence_number AS INTEGER))";

const NOT_SCRUBBED: &str = "erased data may stay in the database's files until they are next opened";

pub(super) struct DynamoDb {
    database: Database,
    /// None for a database in memory.
    path: Option<String>,
    /// An erasure has the database to itself, as it works through a second connection.
    turn: RwLock<()>,
}

impl DynamoDb {
    pub(super) fn in_memory() -> Result<Self> {
        Ok(Self { database: Database::memory()?, path: None, turn: RwLock::default() })
    }

    pub(super) fn open(path: &str) -> Result<Self> {
        // SQLite would let anyone read a file that it made. It gives its other files this one's mode.
        match private::file().write(true).create_new(true).open(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            made => drop(made),
        }
        prepare(&Storage::new(path)?)?;
        Ok(Self { database: Database::new(path)?, path: Some(path.into()), turn: RwLock::default() })
    }

    pub(super) fn answer(&self, operation: &str, body: &[u8]) -> Reply {
        let run = || dispatch(&self.database, operation, body);
        let with_erasure = |path| Some((path, Erasure::in_call(&self.database, operation, body)?));
        let Some((path, erasure)) = self.path.as_deref().and_then(with_erasure) else {
            let _beside_others = self.turn.read().unwrap_or_else(PoisonError::into_inner);
            return run();
        };
        let _alone = self.turn.write().unwrap_or_else(PoisonError::into_inner);
        erasure
            .carry_out(path, run)
            .unwrap_or_else(|error| json_error("ErasureUnfinishedException", &format!("{NOT_SCRUBBED}: {error}")))
    }
}

fn prepare(storage: &Storage) -> Result<()> {
    half_made::finish(storage)?;
    // The table is private to dynoxide. A version without it must still open, if slowly.
    if let Err(error) = storage.conn().execute_batch(STREAM_INDEX) {
        tracing::warn!(%error, "cannot index the local stream, so writes will slow as it grows");
    }
    // A scrub needs free space, and a store on a full disk must still be readable.
    if let Err(error) = erasure::scrub_if_owed(storage) {
        tracing::warn!(%error, "{NOT_SCRUBBED}");
    }
    Ok(())
}

fn dispatch(database: &Database, operation: &str, body: &[u8]) -> Reply {
    match operation {
        "BatchGetItem" => call(database, body, Database::batch_get_item),
        "BatchWriteItem" => call(database, body, Database::batch_write_item),
        "CreateTable" => call(database, body, Database::create_table),
        "DeleteItem" => call(database, body, Database::delete_item),
        "DeleteTable" => call(database, body, Database::delete_table),
        "DescribeStream" => call(database, body, Database::describe_stream),
        "DescribeTable" => call(database, body, Database::describe_table),
        "GetItem" => call(database, body, Database::get_item),
        "GetRecords" => call(database, body, Database::get_records),
        "GetShardIterator" => call(database, body, Database::get_shard_iterator),
        "ListStreams" => call(database, body, Database::list_streams),
        "ListTables" => call(database, body, Database::list_tables),
        "PutItem" => call(database, body, Database::put_item),
        "Query" => call(database, body, Database::query),
        "Scan" => call(database, body, Database::scan),
        "TransactGetItems" => call(database, body, Database::transact_get_items),
        "TransactWriteItems" => call(database, body, Database::transact_write_items),
        "UpdateItem" => call(database, body, Database::update_item),
        _ => json_error("UnknownOperationException", &format!("DynamoDB's {operation} is not emulated")),
    }
}

fn call<Request: DeserializeOwned, Response: Serialize>(
    database: &Database,
    body: &[u8],
    method: fn(&Database, Request) -> dynoxide::Result<Response>,
) -> Reply {
    let request = match serde_json::from_slice(body) {
        Ok(request) => request,
        Err(error) => return json_error("ValidationException", &error.to_string()),
    };
    match method(database, request).map(|response| serde_json::to_string(&response)) {
        Ok(Ok(response)) => json(200, response),
        Ok(Err(error)) => json_error("SerializationException", &error.to_string()),
        Err(error) => json(error.status_code(), error.to_json()),
    }
}

//! Finishing tables whose creation was cut short.
//!
//! dynoxide makes a table in several commits: its description, its items, each index, its stream.
//! After the first it is reported as active, so a crash there leaves one that no later start would make.

use super::tables::{Definition, definitions, list, text};
use anyhow::Result;
use dynoxide::{
    storage::Storage,
    storage_backend::{SystemClock, sql_builders},
    streams::generate_stream_label,
};

/// Adds whatever is missing of the tables that were begun, and keeps all that they hold.
pub(super) fn finish(storage: &Storage) -> Result<()> {
    for Definition { name, request } in definitions(super::TABLE_PREFIX)? {
        let Some(described) = storage.get_table_metadata(&name)? else { continue };
        create_missing(storage, &sql_builders::create_data_table(&name).0)?;
        for index in list(&request["GlobalSecondaryIndexes"]) {
            create_missing(storage, &sql_builders::create_gsi_table(&name, text(&index["IndexName"])).0)?;
        }
        if let Some(view) = request["StreamSpecification"]["StreamViewType"].as_str()
            && !described.stream_enabled
        {
            storage.enable_stream(&name, view, &generate_stream_label(&SystemClock))?;
        }
    }
    Ok(())
}

/// Runs dynoxide's own statements, which expect that the table is not there.
fn create_missing(storage: &Storage, statements: &str) -> Result<()> {
    Ok(storage.conn().execute_batch(&statements.replacen("CREATE TABLE \"", "CREATE TABLE IF NOT EXISTS \"", 1))?)
}

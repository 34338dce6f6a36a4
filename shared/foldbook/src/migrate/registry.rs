//! The registry as it is stored, and the two ways in which it stops code that is older than the store.

use super::{format::Format, list::NEWEST_FORMAT};
use crate::{
    aws::{Export, Key, Record, RecordKind, Table},
    failure::{Failure, Result},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Code of format 1 reads no format, and drops fields that it does not know. So it is stopped by a field that it
/// needs: this text stands in place of the flag `importing`, and shows in its error.
const FENCE: &str = "the store's format has been raised, and this release is too old for it";

#[derive(Serialize, Deserialize)]
pub(super) struct RegistryJson(pub Value);

impl Record for RegistryJson {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "registry", export: Export::Never };
}

impl RegistryJson {
    pub fn key() -> Key<Self> {
        Key::unowned("registry")
    }
}

pub(super) fn format_of(registry: &Value) -> Result<Format> {
    registry.get("format").map_or(Ok(Format::default()), |format| Format::deserialize(format).map_err(Failure::inner))
}

/// The stored fields of a registry of any format, under the names that `Registry` has. A later format is an error.
pub(crate) fn registry_to_read(mut stored: Value) -> Result<Value, String> {
    if let Some(level) = stored["format"]["level"].as_u64().filter(|level| *level > NEWEST_FORMAT.into()) {
        return Err(format!("the store has format {level}, and this release knows only up to {NEWEST_FORMAT}"));
    }
    let fields = stored.as_object_mut().ok_or("the registry is no JSON object")?;
    if let Some(importing) = fields.remove("import_under_way") {
        fields.insert("importing".into(), importing);
    }
    Ok(stored)
}

/// The reverse, for the newest format. `fields` is an object.
pub(crate) fn registry_to_store(mut fields: Value) -> Value {
    fields["import_under_way"] = std::mem::replace(&mut fields["importing"], FENCE.into());
    fields
}

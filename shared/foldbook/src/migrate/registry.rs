//! The two ways in which the registry stops code that is older than the store.

use super::format::NEWEST_FORMAT;
use serde_json::Value;

/// Code of format 1 reads no format, and drops fields that it does not know. So it is stopped by a field that it
/// needs: this text stands in place of the flag `importing`, and shows in its error.
const FENCE: &str = "the store's format has been raised, and this release is too old for it";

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

//! Reading JSON that came from outside as a domain's type.
//!
//! Serde alone takes too much (an array for a struct, a mistyped field) and too little (`100.0` for
//! an integer). So the JSON is first made to conform to the type's schema. Unknown fields are found
//! there too, because serde loses sight of them inside flattened, tagged and personal values.

mod conform;

use crate::{Invalid, codec::VariantDeserializer, json::Node, stream::quoted};
use conform::{Conformer, ExtraFields, MAX_DEPTH, Mismatch, UnknownField};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A body as JSON text, less any byte-order mark. An empty body is `{}`.
pub fn body_text(body: &[u8]) -> Result<&str, Invalid> {
    let text = str::from_utf8(body).map_err(|error| Invalid(format!("the body is not UTF-8 text: {error}")))?;
    let text = text.trim_start_matches('\u{feff}').trim_end();
    Ok(if text.is_empty() { "{}" } else { text })
}

/// The same JSON with no space between its parts.
pub(crate) fn compact(text: &str) -> Result<String, Invalid> {
    Ok(Node::parse(text, MAX_DEPTH)?.to_string())
}

/// Reads a request's body as a `T`, refusing any field that `T` does not take: a typo must not move money.
pub fn parse<T: DeserializeOwned>(text: &str, schema: &Value) -> Result<T, Invalid> {
    read(text, schema, Conformer::new(schema, ExtraFields::Refused), whole)
}

/// Reads `text` as the fields of the enum variant `name`, as strictly as [`parse`].
pub(crate) fn parse_variant<T: DeserializeOwned>(
    name: &str,
    text: &str,
    schema: &Value,
    root: &Value,
) -> Result<T, Invalid> {
    read(text, schema, Conformer::new(root, ExtraFields::Refused), |data| {
        let decoded = serde_path_to_error::deserialize(VariantDeserializer { name, data }).map_err(DecodeError::from);
        decoded
            .map_err(|error| DecodeError { field: error.field.split_once('.').unwrap_or_default().1.into(), ..error })
    })
}

/// Reads another service's data as a `T`. Its sender may add fields at any time, under any name.
pub(crate) fn parse_message<T: DeserializeOwned>(text: &str, schema: &Value) -> Result<T, Invalid> {
    read(text, schema, Conformer::new(schema, ExtraFields::Ignored), whole)
}

/// Another service's data with null for whatever may be personal.
pub(crate) fn without_personal(text: &str, schema: &Value) -> Result<String, Invalid> {
    let mut tree = Node::parse(text, MAX_DEPTH)?;
    conform::drop_personal(&mut tree, &[schema], schema);
    Ok(tree.to_string())
}

fn whole<T: DeserializeOwned>(json: &str) -> Result<T, DecodeError> {
    Ok(serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))?)
}

/// Why serde did not read some JSON.
struct DecodeError {
    field: String,
    cause: String,
}

impl From<serde_path_to_error::Error<serde_json::Error>> for DecodeError {
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let field = error.path().to_string();
        let error = error.into_inner();
        // The position is in the conformed text, which the sender has never seen.
        let cause = error.to_string().replace(&format!(" at line {} column {}", error.line(), error.column()), "");
        Self { field: field.trim_start_matches('.').into(), cause: cause.chars().take(400).collect() }
    }
}

impl From<DecodeError> for Invalid {
    fn from(DecodeError { field, cause }: DecodeError) -> Self {
        Self(if field.is_empty() { cause } else { format!("field {}: {cause}", quoted(&field)) })
    }
}

fn read<'s, T>(
    text: &str,
    schema: &'s Value,
    mut conformer: Conformer<'s>,
    decode: impl Fn(&str) -> Result<T, DecodeError>,
) -> Result<T, Invalid> {
    let mut tree = Node::parse(text, MAX_DEPTH)?;
    // Each further round has learnt one more alias, and a type has only so many.
    loop {
        match conformer.conform(&mut tree, schema) {
            Ok(()) => return Ok(decode(&tree.to_string())?),
            Err(Mismatch::Invalid(invalid)) => return Err(invalid),
            Err(Mismatch::Unknown(unknown)) => learn_alias(&mut conformer, &tree, unknown, &decode)?,
        }
    }
}

/// A schema does not show `#[serde(alias)]`. But given a field under two of its names, serde calls it a duplicate.
fn learn_alias<'s, T>(
    conformer: &mut Conformer<'s>,
    tree: &Node,
    unknown: UnknownField<'s>,
    decode: impl Fn(&str) -> Result<T, DecodeError>,
) -> Result<(), Invalid> {
    for known in &unknown.known {
        let mut probe = tree.clone();
        let Some(fields) = probe.fields_at(&unknown.object) else { continue };
        let mut value = fields.remove(unknown.index).1;
        // Nothing else in the object may be a name of that field.
        fields.retain(|(name, _)| name != known.name && unknown.known.iter().any(|other| other.name == name));
        // Serde sees the duplicate only once it has read the first value.
        value.respell_whole_numbers();
        fields.splice(..0, [(known.name.to_owned(), value.clone()), (unknown.name.clone(), value)]);
        let duplicate = format!("duplicate field `{}`", known.name);
        if decode(&probe.to_string()).is_err_and(|error| error.cause == duplicate) {
            conformer.add_alias(unknown.name, *known);
            return Ok(());
        }
    }
    // An alias with a value of the wrong type fails before serde sees the duplicate.
    if let Some(error) = decode(&tree.to_string()).err().filter(|error| error.field == unknown.place) {
        return Err(error.into());
    }
    let known = unknown.known.iter().map(|known| known.name).collect::<Vec<_>>().join(", ");
    let known = if known.is_empty() { "no fields" } else { &known };
    Err(Invalid(format!("unknown field {}; expected {known}", quoted(&unknown.place))))
}

#[cfg(test)]
mod tests;

//! Between a domain's enums and their stored form: a type name, a schema version and JSON text.

use crate::{
    StreamId, Upcaster,
    erased::guarded,
    json,
    personal::{UNENCRYPTED, stored_in},
};
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor},
};
use serde_json::{Value, json};
use std::{any::TypeId, borrow::Cow, collections::BTreeMap};

/// The type of the event by which the library records a refusal. Domains never see it.
pub const REFUSED: &str = "$Refused";

/// The code under which a step that gave no events is recorded like a refusal. A repeat of it could
/// otherwise take effect after the steps that follow it.
pub const NO_CHANGE: &str = "$no-change";
/// The type under which readers are shown such a record.
pub const UNCHANGED: &str = "$Unchanged";

/// An event as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredEvent {
    /// The enum variant's name.
    #[serde(rename = "type")]
    pub kind: String,
    /// The version of that type's shape.
    pub schema: u32,
    /// The variant's fields as JSON text.
    pub data: String,
}

/// Reads and writes one aggregate's events.
pub struct Codec {
    steps: Vec<Upcaster>,
    /// Each event type and field that is dropped on purpose.
    dropped: Vec<(&'static str, &'static str)>,
    reread: fn(&str, &str) -> Result<String, String>,
    /// Whether any event has a personal field.
    pub is_personal: bool,
    /// Today's schema version of each event type.
    pub current: BTreeMap<String, u32>,
}

impl Codec {
    pub(crate) fn new<E: Serialize + DeserializeOwned + JsonSchema>(mut steps: Vec<Upcaster>) -> Result<Self, String> {
        let is_personal = schemars::schema_for!(E).to_value().to_string().contains("\"x-personal\"");
        let dropped = Vec::from_iter(steps.iter().filter_map(|step| Some((step.from, step.dropped?))));
        steps.retain(|step| step.dropped.is_none());
        let latest = |name: &str| steps.iter().filter(|step| step.to == name).map(|step| step.version + 1).max();
        let current = variant_names::<E>()?.iter().map(|name| (name.to_string(), latest(name).unwrap_or(1))).collect();
        let codec = Self { steps, dropped, reread: reread::<E>, is_personal, current };
        if let Some((kind, field)) = codec.dropped.iter().find(|(kind, _)| !codec.current.contains_key(*kind)) {
            return Err(format!("{field} is dropped from {kind}, which is no current event"));
        }
        for (index, step) in codec.steps.iter().enumerate() {
            let from = step.from;
            let version = step.version;
            if codec.steps[..index].iter().any(|other| (other.from, other.version) == (from, version)) {
                return Err(format!("there are two upcasters for {from} v{version}"));
            }
            if codec.current.get(from) == Some(&version) {
                return Err(format!("{from} v{version} is upcast, so no current event may have that name"));
            }
            if codec.step_from(step.to, version + 1).is_none() && codec.current.get(step.to) != Some(&(version + 1)) {
                return Err(format!("the upcaster for {from} v{version} leads to no current event"));
            }
        }
        Ok(codec)
    }

    /// Whether an older event may have this type.
    pub fn has_upcaster_from(&self, kind: &str) -> bool {
        self.steps.iter().any(|step| step.from == kind)
    }

    /// Today's schema version of an event type. `$Refused` and `$Unchanged` have only ever had the first.
    pub fn schema_of(&self, kind: &str) -> u32 {
        self.current.get(kind).copied().unwrap_or(1)
    }

    /// The types and schema versions that upcasters start from.
    pub fn older_types(&self) -> impl Iterator<Item = (&'static str, u32)> {
        self.steps.iter().map(|step| (step.from, step.version))
    }

    /// Whether events of this type and schema version are current, or upcasters lead on from them.
    pub fn knows(&self, kind: &str, schema: u32) -> bool {
        self.current.get(kind) == Some(&schema) || self.step_from(kind, schema).is_some()
    }

    pub(crate) fn drops(&self, kind: &str, field: &str) -> bool {
        self.dropped.contains(&(kind, field))
    }

    /// The data of an event in today's shape, once its type has read and written it.
    pub(crate) fn reread(&self, kind: &str, data: &str) -> Result<String, String> {
        (self.reread)(kind, data)
    }

    fn step_from(&self, kind: &str, version: u32) -> Option<&Upcaster> {
        self.steps.iter().find(|step| step.from == kind && step.version == version)
    }

    /// The event in today's shape. An unknown type or a newer version is an error, never skipped.
    pub fn upcast<'a>(&self, stored: &'a StoredEvent) -> Result<Cow<'a, StoredEvent>, String> {
        let mut event = Cow::Borrowed(stored);
        while event.kind != REFUSED && self.current.get(&event.kind) != Some(&event.schema) {
            let kind = &event.kind;
            let schema = event.schema;
            let step = self.step_from(kind, schema).ok_or_else(|| match self.current.get(kind) {
                Some(known) if *known < schema => format!("{kind} v{schema} is newer than this code's v{known}"),
                Some(known) => format!("no upcaster leads from {kind} v{schema} to v{known}"),
                None => format!("the event type {kind:?} is unknown to this code"),
            })?;
            let data = edited(&event.data, step.up)?;
            event = Cow::Owned(StoredEvent { kind: step.to.into(), schema: schema + 1, data });
        }
        Ok(event)
    }

    /// Like [`Codec::upcast`], but a value that was stored before its field became personal is marked as the stream's.
    pub fn upcast_in(&self, stream: &StreamId, stored: &StoredEvent) -> Result<StoredEvent, String> {
        let mut event = self.upcast(stored)?.into_owned();
        if self.is_personal && event.kind != REFUSED {
            let marked = stored_in(stream, || self.reread(&event.kind, &event.data))?;
            if marked.contains(&format!(r#"{{"$sealed":"{stream}{UNENCRYPTED}"#)) {
                event.data = marked;
            }
        }
        Ok(event)
    }

    /// Like [`Codec::decode`], with such values marked too.
    pub(crate) fn decode_in<E: DeserializeOwned>(&self, stream: &StreamId, stored: &StoredEvent) -> Result<E, String> {
        if self.is_personal { stored_in(stream, || self.decode(stored)) } else { self.decode(stored) }
    }

    /// The event in today's shape.
    pub fn decode<E: DeserializeOwned>(&self, stored: &StoredEvent) -> Result<E, String> {
        let event = self.upcast(stored)?;
        E::deserialize(VariantDeserializer { name: &event.kind, data: &event.data })
            .map_err(|error| format!("{} v{} does not read: {error}", stored.kind, stored.schema))
    }

    pub(crate) fn encode(&self, event: &impl Serialize) -> Result<StoredEvent, Unencoded> {
        let (kind, data) = split_variant(&json::text(event)?)?;
        if data.contains("null") {
            crate::finite::check(event)
                .map_err(|error| Unencoded::NotFinite { kind: kind.clone(), cause: error.to_string() })?;
        }
        let schema = *self.current.get(&kind).ok_or_else(|| format!("the event {kind} could not be read back"))?;
        let mut stored = StoredEvent { kind, schema, data };
        while let Some((step, down)) = self.steps.iter().find_map(|step| {
            (step.to == stored.kind && step.version + 1 == stored.schema).then_some(step).zip(step.down)
        }) {
            stored = StoredEvent { kind: step.from.into(), schema: step.version, data: edited(&stored.data, down)? };
        }
        Ok(stored)
    }
}

/// The fields of a variant of `T`, once that has read and written them.
fn reread<T: Serialize + DeserializeOwned>(name: &str, data: &str) -> Result<String, String> {
    guarded(|| {
        let value = T::deserialize(VariantDeserializer { name, data }).map_err(|error| error.to_string())?;
        Ok(split_variant(&json::text(&value)?)?.1)
    })
}

/// Why a new event has no stored form.
pub(crate) enum Unencoded {
    /// It holds a NaN or an infinity, which serde would write as `null`.
    NotFinite { kind: String, cause: String },
    /// Its `Serialize`, or a step down to an older schema, failed.
    Failed(String),
}

impl From<String> for Unencoded {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

impl std::fmt::Display for Unencoded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotFinite { kind, cause } => write!(f, "the new event {kind} cannot be stored: {cause}"),
            Self::Failed(cause) => f.write_str(cause),
        }
    }
}

pub(crate) fn edited(data: &str, edit: fn(&mut Value)) -> Result<String, String> {
    let original = json::Original::read(data)?;
    guarded(|| {
        let mut value = original.value.clone();
        edit(&mut value);
        original.write(&value)
    })
}

pub(crate) fn split_variant(text: &str) -> Result<(String, String), String> {
    if let Ok(name) = serde_json::from_str::<String>(text) {
        return Ok((name, "{}".into()));
    }
    match serde_json::from_str::<json::Fields>(text).map(|fields| fields.0).as_deref() {
        Ok([(name, data)]) => Ok((name.clone(), data.get().into())),
        _ => Err(NOT_AN_ENUM.into()),
    }
}

const NOT_AN_ENUM: &str = "commands and events must be enums without #[serde(tag)] or #[serde(untagged)]";

/// The names that serde accepts for `T`'s variants.
fn variant_names<T: DeserializeOwned>() -> Result<&'static [&'static str], String> {
    struct Probe<'a>(&'a mut Option<&'static [&'static str]>);
    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;
        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only a probe"))
        }
        fn deserialize_enum<V: Visitor<'de>>(
            self,
            _: &'static str,
            names: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = Some(names);
            self.deserialize_any(visitor)
        }
        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
        }
    }
    let mut names = None;
    let _ = T::deserialize(Probe(&mut names));
    names.ok_or_else(|| NOT_AN_ENUM.into())
}

/// One command or decision of an aggregate, as a route.
pub struct CommandRoute {
    /// The last segment of its path: `reverse-deposit`.
    pub path: String,
    /// The enum variant: `ReverseDeposit`.
    pub variant: String,
    /// The schema of its body. References point into `AggregateDef::root_schema`.
    pub body: Value,
}

/// A whole schema as that of a route's body: without the parts that only a root has.
pub fn body_schema(mut root: Value) -> Value {
    if let Some(fields) = root.as_object_mut() {
        fields.retain(|key, _| !["$defs", "$schema", "title"].contains(&key.as_str()));
    }
    root
}

/// The command enum's root schema, and a route for each variant. `()` has none.
pub(crate) fn routes<C: DeserializeOwned + JsonSchema + 'static>() -> Result<(Value, Vec<CommandRoute>), String> {
    let root = schemars::schema_for!(C).to_value();
    if TypeId::of::<C>() == TypeId::of::<()>() {
        return Ok((root, Vec::new()));
    }
    let forms = root["oneOf"].as_array().map_or(std::slice::from_ref(&root), Vec::as_slice);
    let route = |name: &&str| {
        let is_unit = |form: &Value| {
            form["const"] == *name || form["enum"].as_array().is_some_and(|all| all.iter().any(|one| one == name))
        };
        let form = forms.iter().find(|form| is_unit(form) || form["properties"].get(name).is_some())?;
        let mut body = form["properties"].get(name).cloned().unwrap_or_else(|| json!({"type": "object"}));
        if let (Some(body), Some(text)) = (body.as_object_mut(), form.get("description")) {
            body.insert("description".into(), text.clone());
        }
        Some(CommandRoute { path: kebab_case(name), variant: name.to_string(), body })
    };
    let routes = variant_names::<C>()?.iter().filter_map(route).collect();
    Ok((root, routes))
}

fn kebab_case(name: &str) -> String {
    let mut out = String::new();
    let mut after_lower = false;
    for c in name.chars() {
        if c.is_uppercase() && after_lower {
            out.push('-');
        }
        after_lower = c.is_lowercase() || c.is_numeric();
        out.push(if c == '_' { '-' } else { c.to_ascii_lowercase() });
    }
    out
}

/// Presents a name and JSON text to serde as one variant of an enum.
pub(crate) struct VariantDeserializer<'a> {
    pub name: &'a str,
    pub data: &'a str,
}

impl<'de> Deserializer<'de> for VariantDeserializer<'de> {
    type Error = serde_json::Error;
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_enum(self)
    }
    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> de::EnumAccess<'de> for VariantDeserializer<'de> {
    type Error = serde_json::Error;
    type Variant = Self;
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> serde_json::Result<(S::Value, Self)> {
        seed.deserialize(self.name.into_deserializer()).map(|name| (name, self))
    }
}

impl<'de> de::VariantAccess<'de> for VariantDeserializer<'de> {
    type Error = serde_json::Error;
    fn unit_variant(self) -> serde_json::Result<()> {
        serde_json::from_str::<json::Fields>(self.data).map(drop)
    }
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> serde_json::Result<S::Value> {
        seed.deserialize(&mut serde_json::Deserializer::from_str(self.data))
    }
    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> serde_json::Result<V::Value> {
        serde_json::Deserializer::from_str(self.data).deserialize_seq(visitor)
    }
    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> serde_json::Result<V::Value> {
        serde_json::Deserializer::from_str(self.data).deserialize_map(visitor)
    }
}

//! Reading an event that this store did not write as strictly as a request, and writing it as a command would have.

use super::{Codec, CommandRoute, StoredEvent, guarded, quoted, replace_markers};
use crate::{Aggregate, aggregate::UNSTATED_KEYS, codec, reading::Form, request, sample::any_value};
use serde::de::IgnoredAny;
use serde_json::{Value, value::RawValue};
use std::{collections::BTreeMap, sync::OnceLock};

/// The event enum's schema, and each variant's.
type Schemas = Result<(Value, Vec<CommandRoute>), String>;

type Restate = fn(&Restater, &Codec, &StoredEvent) -> Result<Restated, String>;

/// An event in today's shape, with its personal values marked.
pub struct Restated {
    pub event: StoredEvent,
    /// None if the aggregate does not implement `once_keys_of`.
    pub once_keys: Option<Vec<String>>,
}

pub(super) struct Restater {
    /// A command needs neither of these, so they are made when first asked for.
    schemas: OnceLock<Schemas>,
    forms: OnceLock<BTreeMap<String, Form>>,
    make_schemas: fn() -> Schemas,
    restate: Restate,
    pub may_have_needs: fn() -> bool,
}

impl Restater {
    pub fn of<A: Aggregate>() -> Self {
        Self {
            schemas: OnceLock::new(),
            forms: OnceLock::new(),
            make_schemas: codec::routes::<A::Event>,
            restate: restate::<A>,
            may_have_needs: may_have_needs::<A>,
        }
    }

    pub fn forms(&self) -> &BTreeMap<String, Form> {
        self.forms.get_or_init(|| {
            let Ok((root, variants)) = self.schemas.get_or_init(self.make_schemas) else { return BTreeMap::new() };
            variants.iter().map(|route| (route.variant.clone(), Form::in_schema(&route.body, root))).collect()
        })
    }

    pub fn restate(&self, codec: &Codec, event: &StoredEvent) -> Result<Restated, String> {
        guarded(|| (self.restate)(self, codec, event))
    }
}

fn restate<A: Aggregate>(restater: &Restater, codec: &Codec, event: &StoredEvent) -> Result<Restated, String> {
    let mut event = codec.upcast(event)?.into_owned();
    let unread = |cause: String| format!("{} does not read: {}", event.kind, without_values(&cause));
    event.data = request::compact(&event.data).map_err(|invalid| unread(invalid.0))?;
    let (root, variants) = restater.schemas.get_or_init(restater.make_schemas).as_ref()?;
    let plain = without_markers(&event.data)?;
    // No schema describes a forgotten value, or a type's alias.
    let variant = variants.iter().find(|variant| variant.variant == event.kind).filter(|_| !plain.has_forgotten);
    let strict =
        variant.map(|variant| request::parse_variant::<A::Event>(&event.kind, &plain.data, &variant.body, root));
    let typed = match strict.transpose().map_err(|invalid| unread(invalid.0))? {
        Some(typed) if plain.data == event.data => typed,
        // The markers name subjects, which the plain form lacks.
        _ => codec.decode(&event).map_err(|cause| without_values(&cause))?,
    };
    if variant.is_none() {
        let kept = without_markers(&super::text(&typed)?)?.data.parse::<Value>().unwrap_or_default();
        let kept = kept.as_object().and_then(|variant| variant.values().next()).unwrap_or(&Value::Null);
        lost_field(&plain.data.parse().unwrap_or_default(), kept)
            .map_or(Ok(()), |name| Err(unread(format!("unknown field {}", quoted(&name)))))?;
    }
    let once_keys = Some(A::once_keys_of(&typed)).filter(|keys| *keys != [UNSTATED_KEYS]);
    Ok(Restated { event: codec.encode(&typed).map_err(|cause| cause.to_string())?, once_keys })
}

/// False only if some command and some internal command show that neither method is implemented.
fn may_have_needs<A: Aggregate>() -> bool {
    let are_unstated = || {
        let public = any_value().is_some_and(|command| A::needs(&command).is_unstated);
        Ok(public && any_value().is_some_and(|command| A::needs_internal(&command).is_unstated))
    };
    guarded(are_unstated) != Ok(true)
}

/// Data with each personal value in its marker's place, and null for one that is forgotten.
struct Plain {
    data: String,
    has_forgotten: bool,
}

fn without_markers(data: &str) -> Result<Plain, String> {
    let mut has_forgotten = false;
    let data = replace_markers(data, "$sealed", &mut |_| Err("the key $sealed is reserved".into()))?;
    let data = replace_markers(&data, "$forgotten", &mut |inner| {
        has_forgotten = true;
        if inner == "true" { Ok("null".into()) } else { Err("$forgotten must be true".into()) }
    })?;
    let data = replace_markers(&data, "$clear", &mut |inner| {
        let marked = serde_json::from_str::<(IgnoredAny, &RawValue)>(inner);
        marked.map(|(_, value)| value.get().into()).map_err(|_| "$clear must hold [SUBJECT, VALUE]".into())
    })?;
    Ok(Plain { data, has_forgotten })
}

/// The name of a field that has a value in `given`, and is not in `kept`.
fn lost_field(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(name, value)| {
            kept.get(name).map_or_else(|| Some(name.clone()), |kept| lost_field(value, kept))
        }),
        Value::Array(items) => (0..).zip(items).find_map(|(index, item): (usize, _)| lost_field(item, &kept[index])),
        _ => None,
    }
}

/// Serde quotes a value that it does not expect, and any may be personal.
fn without_values(cause: &str) -> String {
    let start = if cause.starts_with("field ") { cause.find("\": ").map_or(0, |end| end + 3) } else { 0 };
    let (field, rest) = cause.split_at(start);
    let only_names = ["missing field", "unknown field", "duplicate field"].iter().any(|words| rest.starts_with(words));
    match rest.find(['"', '`']).zip(rest.rfind(['"', '`'])) {
        Some((first, last)) if !only_names => {
            format!("{field}{}…{}", &rest[..first], if first < last { &rest[last + 1..] } else { "" })
        }
        _ => cause.into(),
    }
}

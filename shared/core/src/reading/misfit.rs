//! Holding older events against today's form of their type.

use super::{
    examples::{ANY, CLEAR, Example, examples, integer_range},
    form::{Field, Form},
    place::{Place, Turn, lost_places},
};
use crate::{
    codec::{Codec, StoredEvent},
    erased::quietly,
};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// How today's code gets one field of an older event wrong.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misreading {
    /// It passes over the field's value.
    Lost(String),
    /// It gives the field another value where an event lacks it.
    OtherDefault(String),
    /// It reads the field by an alias, and writes it under a name for which older code would take its default.
    Aliased(String),
    /// It fails where an event lacks the field.
    Required(String),
    /// It fails on a value that the field could have.
    Retyped(String),
}

/// What the schema alone holds against a value.
enum Misfit {
    Unknown,
    Missing,
    Mistyped,
    /// An optional field is missing, and reads as this.
    Defaulted(String),
}

type Misfits = Vec<(Place, Misfit)>;

impl Form {
    /// Whether every value of the `older` form is one of this form too.
    pub fn covers(&self, older: &Self) -> bool {
        let fits = |example: &Example| {
            let misfits = misfits(&example.value, self, &Place::default());
            misfits.iter().all(|(_, misfit)| matches!(misfit, Misfit::Defaulted(_)))
        };
        examples(older).iter().all(fits)
    }
}

/// What today's code would get wrong in any event that an older type could write. `older` is that type's form, and
/// `today` has the form of each current type.
pub(crate) fn misreadings(
    codec: &Codec,
    kind: &str,
    schema: u32,
    older: &Form,
    today: &BTreeMap<String, Form>,
) -> BTreeSet<Misreading> {
    let mut found = BTreeSet::new();
    for example in examples(older) {
        let stored = StoredEvent { kind: kind.into(), schema, data: example.value.to_string() };
        // An upcaster may rightly fail on made-up values. Real events are tried too.
        if let Ok(event) = quietly(|| codec.upcast(&stored))
            && let Some(form) = today.get(&event.kind)
        {
            found.extend(misreadings_of(codec, &stored, &event, &example, older, form));
        }
    }
    found
}

fn misreadings_of(
    codec: &Codec,
    stored: &StoredEvent,
    event: &StoredEvent,
    example: &Example,
    older: &Form,
    form: &Form,
) -> Vec<Misreading> {
    let data: Value = event.data.parse().unwrap_or_default();
    let reread = &|json: &str| codec.reread(&event.kind, json);
    let was_optional = |place: &Place| {
        let without = misfits(&place.with(&data, None), older, &Place::default());
        without.iter().all(|(_, misfit)| matches!(misfit, Misfit::Defaulted(_)))
    };
    let misfits = misfits(&data, form, &Place::default());
    let unknown = misfits.iter().filter(|(_, misfit)| matches!(misfit, Misfit::Unknown)).map(|(place, _)| place);
    let aliases = Vec::from_iter(unknown.filter(|place| place.is_read(&data, reread)));
    let judge = |(place, misfit): &(Place, Misfit)| {
        let may_have_an_alias = aliases.iter().any(|alias| alias.is_beside(place));
        let name = place.to_string();
        match misfit {
            Misfit::Unknown if aliases.contains(&place) => {
                (stored == event && was_optional(place)).then_some(Misreading::Aliased(name))
            }
            Misfit::Unknown if is_let_go(codec, stored, event, place) => None,
            Misfit::Unknown => place.get(&data).filter(|value| !value.is_null()).map(|_| Misreading::Lost(name)),
            Misfit::Missing => (!may_have_an_alias).then_some(Misreading::Required(name)),
            // What an upcaster makes of a made-up value says little about its type.
            Misfit::Mistyped if stored != event => None,
            Misfit::Mistyped => (!place.is_accepted(&data, reread)).then_some(Misreading::Retyped(name)),
            Misfit::Defaulted(today) => {
                let differs = example.omitted.as_ref().is_some_and(|(own, older)| own == place && older != today);
                differs.then_some(Misreading::OtherDefault(name))
            }
        }
    };
    misfits.iter().filter_map(judge).collect()
}

/// The fields of a real event whose values today's code passes over. It fails if the event does not read.
pub(crate) fn lost_from_event(codec: &Codec, stored: &StoredEvent) -> Result<Vec<String>, String> {
    let event = codec.upcast(stored)?;
    let places = lost_places(&event.data, &|json| codec.reread(&event.kind, json))
        .map_err(|error| format!("{} v{} does not read: {error}", stored.kind, stored.schema))?;
    Ok(places.iter().filter(|place| !is_let_go(codec, stored, &event, place)).map(Place::to_string).collect())
}

/// Whether the app drops this field on purpose, or an upcaster has used its value and left it in place.
fn is_let_go(codec: &Codec, stored: &StoredEvent, event: &StoredEvent, place: &Place) -> bool {
    if codec.drops(&event.kind, &place.to_string()) {
        return true;
    }
    let data: Value = stored.data.parse().unwrap_or_default();
    let Some(value) = place.get(&data).filter(|_| stored != event) else { return false };
    let other_fields = |value: Value| {
        let stored = StoredEvent { data: place.with(&data, Some(value)).to_string(), ..stored.clone() };
        quietly(|| codec.upcast(&stored)).map(|event| place.with(&event.data.parse().unwrap_or_default(), None))
    };
    other_fields(value.clone()) != other_fields(another(value))
}

/// A different value, of the same type where that is easy.
fn another(value: &Value) -> Value {
    match value {
        Value::Bool(flag) => (!flag).into(),
        Value::Number(number) => if number.as_u64() == Some(1000) { 2000 } else { 1000 }.into(),
        Value::String(text) => format!("{text}1").into(),
        _ => Value::Null,
    }
}

fn misfits(value: &Value, form: &Form, at: &Place) -> Misfits {
    let inner = |turn: Turn, value, form| misfits(value, form, &at.then(turn));
    let fits = match (value, form) {
        _ if value.get(ANY).is_some() => true,
        (_, Form::OneOf(forms)) => return closest(forms.iter().map(|form| misfits(value, form, at)), at),
        (_, Form::Personal(form)) => {
            let marked = at.then(Turn::Key(CLEAR.into())).then(Turn::Index(1));
            return value.get(CLEAR).map_or_else(|| misfits(value, form, at), |pair| misfits(&pair[1], form, &marked));
        }
        (Value::Object(fields), Form::Object(..)) if fields.contains_key(CLEAR) => false,
        (Value::Object(_), Form::Object(fields, rest)) => return misfits_of_object(value, fields, rest.as_deref(), at),
        (Value::Array(items), Form::List(form)) => {
            return (0..).zip(items).flat_map(|(index, item)| inner(Turn::Index(index), item, form)).collect();
        }
        (Value::Array(items), Form::Tuple(forms)) if items.len() == forms.len() => {
            let pairs = (0..).zip(items.iter().zip(forms));
            return pairs.flat_map(|(index, (item, form))| inner(Turn::Index(index), item, form)).collect();
        }
        (Value::Number(number), Form::Integer(format)) => {
            let (least, greatest) = integer_range(format);
            number.as_i128().is_some_and(|number| (least.into()..=greatest.into()).contains(&number))
        }
        (_, Form::Values(values)) => values.contains(value),
        (_, Form::Any) | (Value::Null, Form::Null) | (Value::Bool(_), Form::Bool) => true,
        (Value::Number(_), Form::Number) | (Value::String(_), Form::Text) => true,
        _ => false,
    };
    if fits { Vec::new() } else { vec![(at.clone(), Misfit::Mistyped)] }
}

fn misfits_of_object(object: &Value, fields: &BTreeMap<String, Field>, rest: Option<&Form>, at: &Place) -> Misfits {
    let place = |name: &String| at.then(Turn::Key(name.clone()));
    let mut found = Vec::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        match fields.get(name).map(|field| &field.form).or(rest) {
            Some(form) => found.extend(misfits(value, form, &place(name))),
            None => found.push((place(name), Misfit::Unknown)),
        }
    }
    for (name, field) in fields.iter().filter(|(name, _)| object.get(name).is_none()) {
        let misfit = if field.optional { field.default.clone().map(Misfit::Defaulted) } else { Some(Misfit::Missing) };
        found.extend(misfit.map(|misfit| (place(name), misfit)));
    }
    found
}

/// The misfits of the choice that the value comes closest to. The nearer to the top a misfit is, the more it counts.
fn closest(choices: impl Iterator<Item = Misfits>, at: &Place) -> Misfits {
    let distance = |misfits: &Misfits| {
        let real = || misfits.iter().filter(|(_, misfit)| !matches!(misfit, Misfit::Defaulted(_)));
        [0, 1, usize::from(u8::MAX)]
            .map(|levels| real().filter(|(place, _)| place.depth() <= at.depth() + levels).count())
    };
    choices.min_by_key(distance).unwrap_or_default()
}

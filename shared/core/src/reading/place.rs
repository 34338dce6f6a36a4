//! A place in a JSON value, and asking a type whether it reads what stands there.
//!
//! A schema does not show an alias or a custom `Deserialize`. So the type itself is tried, with and without a value.

use serde_json::{Value, json};
use std::fmt;

/// Reads JSON as some type, and gives the JSON that the type makes of it.
pub(crate) type Reread<'a> = &'a dyn Fn(&str) -> Result<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Turn {
    Key(String),
    Index(usize),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Place(Vec<Turn>);

/// As a declaration names it: `lines.sku`, with no index and no marker of a personal value.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.0.iter().filter_map(|turn| match turn {
            Turn::Key(key) if !key.starts_with('$') => Some(key.as_str()),
            _ => None,
        });
        f.write_str(&keys.collect::<Vec<_>>().join("."))
    }
}

impl Place {
    pub(super) fn then(&self, turn: Turn) -> Self {
        Self(self.0.iter().cloned().chain([turn]).collect())
    }

    pub(super) fn under(&self, turn: Turn) -> Self {
        Self([turn].into_iter().chain(self.0.iter().cloned()).collect())
    }

    pub(super) fn depth(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_beside(&self, other: &Self) -> bool {
        self.0.split_last().map(|(_, parent)| parent) == other.0.split_last().map(|(_, parent)| parent)
    }

    pub(super) fn get<'a>(&self, whole: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(whole, |value, turn| match turn {
            Turn::Key(key) => value.get(key),
            Turn::Index(index) => value.get(index),
        })
    }

    /// Puts a value there, or takes a field out. It makes the objects and lists on the way that are missing.
    pub(super) fn set(&self, whole: &mut Value, new: Option<Value>) {
        let Some((turn, rest)) = self.0.split_first() else {
            *whole = new.unwrap_or_default();
            return;
        };
        match (turn, whole) {
            (Turn::Key(key), Value::Object(fields)) if rest.is_empty() && new.is_none() => drop(fields.remove(key)),
            (Turn::Key(key), Value::Object(fields)) => {
                Self(rest.into()).set(fields.entry(key).or_insert(Value::Null), new)
            }
            (Turn::Index(index), Value::Array(items)) => {
                items.resize(items.len().max(index + 1), Value::Null);
                Self(rest.into()).set(&mut items[*index], new);
            }
            (turn, other) => {
                *other = if let Turn::Key(_) = turn { json!({}) } else { json!([]) };
                self.set(other, new);
            }
        }
    }

    pub(super) fn with(&self, whole: &Value, new: Option<Value>) -> Value {
        let mut changed = whole.clone();
        self.set(&mut changed, new);
        changed
    }

    /// Whether the type looks at this field of `whole`. The field is also tried alone, since a made-up neighbour
    /// could fail first.
    pub(super) fn is_read(&self, whole: &Value, reread: Reread<'_>) -> bool {
        let nonsense = json!([[{"$nonsense": null}]]);
        [whole, &Value::Null].into_iter().any(|whole| {
            let with_nonsense = outcome(&self.with(whole, Some(nonsense.clone())), reread);
            let is_rejected = with_nonsense.as_ref().is_err_and(|error| error.starts_with("unknown "));
            !is_rejected && with_nonsense != outcome(&self.with(whole, None), reread)
        })
    }

    /// Whether the type takes the value that `whole` has here, with nothing beside it.
    pub(super) fn is_accepted(&self, whole: &Value, reread: Reread<'_>) -> bool {
        let alone = self.with(&Value::Null, self.get(whole).cloned());
        outcome(&alone, reread).err().is_none_or(|error| error.starts_with("missing field"))
    }
}

/// An error is cut before its line and column, which any change of the text would move.
fn outcome(value: &Value, reread: Reread<'_>) -> Result<String, String> {
    reread(&value.to_string()).map_err(|error| error.split(" at line ").next().unwrap_or_default().into())
}

/// The fields of real data that have a value, and that the type passes over. It fails if the data does not read.
pub(crate) fn lost_places(json: &str, reread: Reread<'_>) -> Result<Vec<Place>, String> {
    let kept = reread(json)?;
    if kept == json {
        return Ok(Vec::new());
    }
    let [given, kept] = [json, &kept].map(|json| json.parse::<Value>().unwrap_or_default());
    let mut missing = Vec::new();
    find_missing(&given, &kept, &Place::default(), &mut missing);
    missing.retain(|place| !place.is_read(&given, reread));
    Ok(missing)
}

/// Of fields that have the same name in each item of a list, it gives the first.
fn find_missing(given: &Value, kept: &Value, at: &Place, missing: &mut Vec<Place>) {
    match given {
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let place = at.then(Turn::Key(name.clone()));
                match kept.get(name) {
                    Some(kept) => find_missing(value, kept, &place, missing),
                    None if missing.iter().any(|known| known.to_string() == place.to_string()) => {}
                    None => missing.push(place),
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_missing(item, &kept[index], &at.then(Turn::Index(index)), missing);
            }
        }
        _ => {}
    }
}

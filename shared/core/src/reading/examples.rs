//! Made-up values that between them have every field, variant and omission that a form allows.

use super::{
    form::{Field, Form},
    place::{Place, Turn},
};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// The one key of the example for a value of which nothing is known. It fits every form.
pub(super) const ANY: &str = "$any";
pub(super) const CLEAR: &str = "$clear";

#[derive(Clone)]
pub(super) struct Example {
    pub value: Value,
    /// The optional field that it lacks, with the default that the field had.
    pub omitted: Option<(Place, String)>,
}

impl Example {
    fn of(value: Value) -> Self {
        Self { value, omitted: None }
    }

    /// The example as a part of `whole`.
    fn within(mut self, mut whole: Value, turn: Turn) -> Self {
        Place::default().then(turn.clone()).set(&mut whole, Some(self.value));
        self.omitted.iter_mut().for_each(|(place, _)| *place = place.under(turn.clone()));
        Self { value: whole, ..self }
    }
}

/// The first is the plainest. Each other differs from it in one place, so their number grows as the form does.
pub(super) fn examples(form: &Form) -> Vec<Example> {
    let values = match form {
        Form::Any => vec![json!({ANY: true})],
        Form::Null => vec![Value::Null],
        Form::Bool => vec![true.into()],
        Form::Integer(format) => {
            let (least, greatest) = integer_range(format);
            vec![1.into(), least.into(), greatest.into()]
        }
        Form::Number => vec![1.5.into()],
        Form::Text => vec!["1".into()],
        Form::Values(values) => values.clone(),
        Form::OneOf(forms) => return forms.iter().flat_map(examples).collect(),
        Form::List(item) => return in_turn(json!([]), vec![(Turn::Index(0), item)]),
        Form::Tuple(items) => return in_turn(json!([]), (0..).map(Turn::Index).zip(items).collect()),
        Form::Object(fields, rest) => return of_object(fields, rest.as_deref()),
        Form::Personal(inner) => {
            let marked = in_turn(json!([null]), vec![(Turn::Index(1), inner)]).into_iter();
            return marked.map(|example| example.within(json!({}), Turn::Key(CLEAR.into()))).collect();
        }
    };
    values.into_iter().map(Example::of).collect()
}

/// As far as 64 bits go.
pub(super) fn integer_range(format: &str) -> (i64, u64) {
    let bits = format.trim_start_matches(char::is_alphabetic).parse().unwrap_or(64u32).clamp(8, 64);
    if format.starts_with('u') {
        (0, u64::MAX >> (64 - bits))
    } else {
        (i64::MIN >> (64 - bits), u64::MAX >> (65 - bits))
    }
}

fn of_object(fields: &BTreeMap<String, Field>, rest: Option<&Form>) -> Vec<Example> {
    let named = fields.iter().map(|(name, field)| (Turn::Key(name.clone()), &field.form));
    let mut all = in_turn(Map::new().into(), named.chain(rest.map(|form| (Turn::Key("1".into()), form))).collect());
    for (name, field) in fields.iter().filter(|(_, field)| field.optional) {
        let place = Place::default().then(Turn::Key(name.clone()));
        let mut value = all[0].value.clone();
        place.set(&mut value, None);
        all.push(Example { value, omitted: field.default.clone().map(|default| (place, default)) });
    }
    all
}

/// `whole` with the plainest example of each part, and then with each further example of one part. There is at least one.
fn in_turn(mut whole: Value, parts: Vec<(Turn, &Form)>) -> Vec<Example> {
    let mut further = Vec::new();
    for (turn, form) in parts {
        let mut own = examples(form).into_iter();
        if let Some(plainest) = own.next() {
            whole = plainest.within(whole, turn.clone()).value;
        }
        further.extend(own.map(|example| (turn.clone(), example)));
    }
    let varied = further.into_iter().map(|(turn, example)| example.within(whole.clone(), turn));
    std::iter::once(Example::of(whole.clone())).chain(varied).collect()
}

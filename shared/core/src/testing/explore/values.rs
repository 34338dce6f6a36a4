//! Making the bodies of commands and messages.
//!
//! A domain's paths open where values meet: an id that exists, an amount that is just the balance. So they come from a
//! few small ones, and from what the run has stored.

use super::{
    random::Random,
    shape::{Bounds, Shape},
};
use crate::{StreamId, Timestamp};
use serde_json::{Map, Value};
use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

/// How far back a value is taken from. So a long run keeps meeting its own values, and does not slow down.
const RECENT: usize = 12;
/// A list has up to this many more items than it needs.
const FURTHER_ITEMS: usize = 2;
/// What is made of a schema that asks for more will not read.
const MAX_LENGTH: usize = 1000;
/// Texts that people do send, and that are no id.
const ODD_TEXTS: [&str; 3] = ["", "A b/é", " a"];
/// The largest that JSON's readers hold exactly.
const MAX_EXACT: f64 = 9_007_199_254_740_991.0;

/// The texts and numbers in some JSON.
#[derive(Default)]
pub(super) struct Scalars {
    by_field: BTreeMap<String, Vec<Value>>,
    texts: Vec<Value>,
    numbers: Vec<Value>,
}

impl Scalars {
    pub fn add(&mut self, field: &str, value: &Value) {
        match value {
            Value::Array(items) => return items.iter().for_each(|item| self.add(field, item)),
            Value::Object(fields) => return self.add_fields(fields),
            // A time would do for an id, and make a story hard to read.
            Value::String(text) if text.ends_with('Z') && text.parse::<Timestamp>().is_ok() => {}
            Value::String(_) => self.texts.push(value.clone()),
            Value::Number(_) => self.numbers.push(value.clone()),
            Value::Null | Value::Bool(_) => return,
        }
        self.by_field.entry(field.into()).or_default().push(value.clone());
    }

    fn add_fields(&mut self, fields: &Map<String, Value>) {
        for (name, value) in fields.iter().filter(|(name, _)| *name != "$sealed") {
            self.add(name, value);
        }
    }

    fn of_field(&self, field: &str) -> &[Value] {
        self.by_field.get(field).map_or(&[], Vec::as_slice)
    }
}

/// What one run's values are like.
pub(super) struct Style {
    ids: usize,
    /// The largest of its small numbers.
    small: usize,
    /// The chance of an empty text, a zero, a large number or a stated bound, in percent.
    oddness: usize,
}

impl Style {
    pub fn new(random: &mut Random) -> Self {
        Self {
            ids: random.one_of([2, 2, 3]),
            small: random.one_of([1, 2, 2, 3, 5]),
            oddness: random.one_of([0, 0, 0, 4, 15]),
        }
    }
}

/// The id of a run's stream at this index: `a`, `b`, and after `z`, `id26`.
pub(super) fn nth_id(index: usize) -> String {
    ('a'..='z').nth(index).map_or_else(|| format!("id{index}"), String::from)
}

pub(super) fn recent<T>(items: &[T]) -> &[T] {
    &items[items.len().saturating_sub(RECENT)..]
}

/// Makes one body.
pub(super) struct Maker<'a> {
    pub random: &'a mut Random,
    pub style: &'a Style,
    pub now: Timestamp,
    pub examples: &'a Scalars,
    pub events: &'a Scalars,
    /// These two are of the stream that the body is for.
    pub state: &'a Scalars,
    pub version: usize,
    /// The streams that have events, by aggregate, the oldest first.
    pub streams: &'a BTreeMap<&'static str, Vec<StreamId>>,
}

impl Maker<'_> {
    /// `field` is the name of the nearest field around the value.
    pub fn make(&mut self, shape: &Shape, field: &str) -> Value {
        match shape {
            Shape::Nothing => Value::Null,
            Shape::Values(values) => self.random.pick(values).cloned().unwrap_or_default(),
            Shape::Integer(_) if field.ends_with("version") && self.random.percent(80) => {
                (1 + self.random.below(self.version)).into()
            }
            Shape::Integer(bounds) => (self.number(field, *bounds).round() as i64).into(),
            Shape::Number(bounds) => self.fraction(field, *bounds).into(),
            Shape::Text(format, length) => self.formatted(format, field, length).into(),
            Shape::Stream => self.stream().into(),
            Shape::List(item, length) => (0..self.length(item, length)).map(|_| self.make(item, field)).collect(),
            Shape::Tuple(items) => items.iter().map(|item| self.make(item, field)).collect(),
            Shape::Object(fields) => {
                let mut object = Map::new();
                for own in fields {
                    if own.is_required || (!own.shape.is_nothing() && self.random.percent(60)) {
                        object.insert(own.name.clone(), self.make(&own.shape, &own.name));
                    }
                }
                object.into()
            }
            Shape::Map(keys, values) => {
                let entries = 0..self.length(values, &(0..=usize::MAX));
                Value::Object(entries.map(|_| (as_key(self.make(keys, field)), self.make(values, field))).collect())
            }
            Shape::OneOf(shapes) => self.random.pick(shapes).map_or(Value::Null, |shape| self.make(shape, field)),
            Shape::AllOf(shapes) => {
                shapes.iter().map(|shape| self.make(shape, field)).reduce(merged).unwrap_or_default()
            }
            Shape::WithExamples(shape, examples) => self.like(examples, Some(shape), field),
        }
    }

    /// One of the examples, or a value of the shape. A text has examples because few others would do.
    pub fn like(&mut self, examples: &[Value], shape: Option<&Shape>, field: &str) -> Value {
        let example = self.random.pick(examples);
        let chance = match example {
            Some(Value::String(_)) => 90,
            Some(Value::Number(_)) => 15,
            _ => 50,
        };
        match (example, shape) {
            (_, Some(shape)) if example.is_none() || !self.random.percent(chance) => self.make(shape, field),
            (Some(example @ (Value::Array(_) | Value::Object(_))), _) => {
                let (texts, numbers) = self.random.one_of([(0, 0), (50, 0), (100, 0), (50, 50), (0, 50)]);
                self.varied(example, field, texts, numbers)
            }
            _ => example.cloned().unwrap_or_default(),
        }
    }

    /// The example, with this chance of another value for each of its texts and numbers.
    fn varied(&mut self, example: &Value, field: &str, texts: usize, numbers: usize) -> Value {
        let unbounded = Bounds { least: None, most: None };
        match example {
            Value::Array(items) => items.iter().map(|item| self.varied(item, field, texts, numbers)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| (name.clone(), self.varied(value, name, texts, numbers))).collect()
            }
            Value::String(_) if self.random.percent(texts) => self.text(field).into(),
            Value::Number(_) if self.random.percent(numbers) => self.make(&Shape::Integer(unbounded), field),
            _ => example.clone(),
        }
    }

    fn length(&mut self, item: &Shape, allowed: &RangeInclusive<usize>) -> usize {
        let least = *allowed.start();
        let wanted =
            if self.is_odd() { least } else { least.max(1) + self.random.one_of([0, 0, 0, 1, 1, FURTHER_ITEMS]) };
        if item.is_nothing() { 0 } else { wanted.min(*allowed.end()).min(MAX_LENGTH) }
    }

    fn is_odd(&mut self) -> bool {
        self.random.percent(self.style.oddness)
    }
}

/// Texts.
impl Maker<'_> {
    fn formatted(&mut self, format: &str, field: &str, length: &RangeInclusive<usize>) -> String {
        let number = self.random.below(self.style.ids);
        let later = Duration::from_secs(self.random.one_of([0, 60, 3600, 86_400, 7 * 86_400]));
        let time = self.now + later;
        match format {
            "date-time" if self.is_odd() => Timestamp::from_millis(self.now.millis() - 86_400_000).to_string(),
            "date-time" => time.to_string(),
            "date" => time.to_string().chars().take(10).collect(),
            "uuid" => format!("00000000-0000-4000-8000-{number:012}"),
            "email" => format!("{}@example.com", nth_id(number)),
            "uri" => format!("https://example.com/{}", nth_id(number)),
            _ => {
                let text = String::from_iter(self.text(field).chars().take(*length.end()));
                format!("{text:a<0$}", (*length.start()).min(MAX_LENGTH))
            }
        }
    }

    fn text(&mut self, field: &str) -> String {
        if self.is_odd() {
            return self.random.one_of(ODD_TEXTS).into();
        }
        // A field such as `order`, `order_id` or `orders` is likely to name such a stream.
        let named = self.streams.get(field.trim_end_matches("_id")).or(self.streams.get(field.trim_end_matches('s')));
        if let Some(stream) = self.random.maybe(80, recent(named.map_or(&[], Vec::as_slice))) {
            return stream.id().into();
        }
        let sources = [
            (50, self.examples.of_field(field)),
            (30, self.state.of_field(field)),
            (15, recent(self.events.of_field(field))),
            (12, &self.state.texts),
            (5, recent(&self.events.texts)),
        ];
        let known = sources.into_iter().find_map(|(chance, values)| self.random.maybe(chance, values)?.as_str());
        known.map_or_else(|| self.id(), String::from)
    }

    /// One of the latest streams of some aggregate, or one of the first few ids.
    fn id(&mut self) -> String {
        let streams = self.streams.values().nth(self.random.below(self.streams.len())).map_or(&[][..], Vec::as_slice);
        let latest = &streams[streams.len().saturating_sub(self.style.ids)..];
        let first = nth_id(self.random.below(self.style.ids));
        self.random.maybe(70, latest).map_or(first, |stream| stream.id().into())
    }

    fn stream(&mut self) -> String {
        let aggregate = self.streams.iter().nth(self.random.below(self.streams.len()));
        let Some((name, streams)) = aggregate else { return String::new() };
        self.random.maybe(80, recent(streams)).map_or_else(|| format!("{name}-a"), ToString::to_string)
    }
}

/// Numbers.
impl Maker<'_> {
    fn number(&mut self, field: &str, Bounds { least, most }: Bounds) -> f64 {
        let small = if self.random.percent(4) { 0.0 } else { (1 + self.random.below(self.style.small)) as f64 };
        let sources = [
            (15, self.examples.of_field(field)),
            (30, &self.state.numbers),
            (20, recent(self.events.of_field(field))),
            (15, recent(&self.events.numbers)),
        ];
        let known = sources.into_iter().find_map(|(chance, values)| self.random.maybe(chance, values)?.as_f64());
        let mut number = known.map(f64::abs).filter(|known| *known != 0.0).unwrap_or(small);
        if self.is_odd() {
            let large = small.max(1.0) * 10_f64.powi(self.random.one_of([1, 2, 3, 4, 6]));
            number = self.random.one_of([0.0, -small, large, large, least.unwrap_or(large), most.unwrap_or(large)]);
        } else if least.is_some_and(|least| least < 0.0) && self.random.percent(50) {
            number = -number;
        }
        let least = least.unwrap_or(-MAX_EXACT).max(-MAX_EXACT);
        // Below a range such as 100 to 999, numbers keep their differences.
        let raised = if number < least && number > 0.0 { least + number - 1.0 } else { number };
        raised.max(least).min(most.unwrap_or(MAX_EXACT).min(MAX_EXACT))
    }

    fn fraction(&mut self, field: &str, bounds: Bounds) -> f64 {
        let part = self.number(field, bounds) * self.random.one_of([1.0, 1.0, 0.5, 0.1]);
        part.max(bounds.least.unwrap_or(f64::MIN))
    }
}

fn as_key(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

fn merged(one: Value, other: Value) -> Value {
    match (one, other) {
        (Value::Object(mut fields), Value::Object(more)) => {
            fields.extend(more);
            fields.into()
        }
        (_, other) => other,
    }
}

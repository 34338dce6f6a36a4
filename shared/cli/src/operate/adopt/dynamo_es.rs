//! The events table of `dynamo-es`. A Scan gives each of its aggregates' events in their order.

use super::{fields::NO_ACTOR, times::Times};
use crate::causes;
use aws_sdk_dynamodb::{Client, types::AttributeValue};
use foldbook::{
    Error,
    copy::{Entries, Entry},
};
use foldbook_core::{
    Version,
    erased::{Fields, RawEvent, quoted},
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use std::{cell::Cell, collections::HashMap};

struct Item(HashMap<String, AttributeValue>);

pub(super) struct Source<'a> {
    pub client: Client,
    pub table: &'a str,
    /// JSON Pointers into `{"payload": …, "metadata": …}`.
    pub time_from: &'a str,
    pub actor_from: Option<&'a str>,
    pub times: &'a Times,
    /// None until an event has been read.
    pub has_met_an_actor: Cell<Option<bool>>,
}

impl Item {
    fn text(&self, name: &str) -> Result<&str, String> {
        match self.0.get(name) {
            Some(AttributeValue::S(text) | AttributeValue::N(text)) => Ok(text),
            Some(AttributeValue::B(blob)) => str::from_utf8(blob.as_ref()).map_err(|error| format!("{name}: {error}")),
            _ => Err(format!("it has no {name}, and so is not an event of dynamo-es")),
        }
    }

    fn place(&self) -> String {
        let [name, sequence] = ["AggregateTypeAndId", "AggregateIdSequence"].map(|key| self.text(key).unwrap_or("?"));
        format!("{} sequence {sequence}", quoted(name))
    }
}

impl Source<'_> {
    pub fn entries(&self) -> Entries<'_> {
        let mut items = self.client.scan().table_name(self.table).consistent_read(true).into_paginator().items().send();
        let entry = |item: Result<_, _>| {
            let unread =
                |error| Error::Invalid(format!("cannot scan the table {}: {}", quoted(self.table), causes(&error)));
            item.map(Item).map(|item| Entry { place: item.place(), event: self.event(&item) }).map_err(unread)
        };
        let ending = stream::once(async { stream::iter(self.check_has_met_an_actor().err().map(Err)) }).flatten();
        stream::poll_fn(move |context| items.poll_next(context)).map(entry).chain(ending).boxed_local()
    }

    /// Some events may have no actor. If none has, the pointer is mistyped, and a later run could not add them.
    fn check_has_met_an_actor(&self) -> Result<(), Error> {
        let Some(pointer) = self.actor_from.filter(|_| self.has_met_an_actor.get() == Some(false)) else {
            return Ok(());
        };
        Err(Error::Invalid(format!("no event has an actor at {}: correct --actor-from, or omit it", quoted(pointer))))
    }

    fn event(&self, item: &Item) -> Result<RawEvent, String> {
        let (kind, data) =
            variant_in(item.text("Payload")?).unwrap_or((item.text("EventType")?.into(), item.text("Payload")?.into()));
        let parse =
            |json: &str| serde_json::from_str::<Value>(json).map_err(|error| format!("it is not JSON: {error}"));
        let whole = json!({"payload": parse(&data)?, "metadata": parse(item.text("Metadata")?)?});
        let found = |pointer| {
            whole
                .pointer(pointer)
                .filter(|value| !value.is_null())
                .map(|value| value.as_str().map_or_else(|| value.to_string(), String::from))
        };
        let time = found(self.time_from).ok_or_else(|| {
            format!("it has no time at {}; its metadata has {}", quoted(self.time_from), keys_of(&whole["metadata"]))
        })?;
        let sequence = item.text("AggregateIdSequence")?.parse().map_err(|_| "its sequence is not a whole number")?;
        let actor = self.actor_from.and_then(found);
        self.has_met_an_actor.update(|met| Some(met == Some(true) || actor.is_some()));
        Ok(RawEvent {
            stream: format!("{}-{}", snake_case(item.text("AggregateType")?), item.text("AggregateId")?),
            version: Some(Version::new(sequence)),
            time: self.times.read(&time)?,
            actor: actor.unwrap_or_else(|| NO_ACTOR.into()),
            schema: schema_of(item.text("EventVersion")?),
            kind,
            data,
        })
    }
}

/// A variant's name and fields, if the payload is an enum as serde writes one by default.
fn variant_in(payload: &str) -> Option<(String, String)> {
    if let Ok(name) = serde_json::from_str(payload) {
        return Some((name, "{}".into()));
    }
    let [(name, data)] = <[_; 1]>::try_from(serde_json::from_str::<Fields>(payload).ok()?.0).ok()?;
    name.starts_with(char::is_uppercase).then(|| (name, data.get().into()))
}

fn keys_of(object: &Value) -> String {
    json!(Vec::from_iter(object.as_object().into_iter().flat_map(|fields| fields.keys()))).to_string()
}

/// `1`, `1.0` and `1.0.0` are schema 1. What any other spelling stands for, only the app can say.
fn schema_of(version: &str) -> Option<u32> {
    version.trim_end_matches(".0").parse().ok().filter(|schema| *schema > 0)
}

/// `BankAccount` and `bank-account` become `bank_account`.
fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for (before, c) in " ".chars().chain(name.chars()).zip(name.chars()) {
        snake.extend((c.is_uppercase() && before.is_lowercase()).then_some('_'));
        snake.push(if c == '-' { '_' } else { c.to_ascii_lowercase() });
    }
    snake
}

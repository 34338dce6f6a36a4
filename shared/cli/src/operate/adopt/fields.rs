//! From the texts of a line's fields to an event.

use super::times::Times;
use foldbook_core::{
    Version,
    erased::{RawEvent, quoted},
};
use serde::de::IgnoredAny;
use std::{collections::BTreeMap, str::FromStr};

pub(super) const NO_ACTOR: &str = "system:adopted";
const REQUIRED: [&str; 4] = ["stream", "type", "data", "time"];
const OPTIONAL: [&str; 3] = ["actor", "schema", "version"];
/// How databases write a missing value into CSV.
const NULLS: [&str; 3] = ["", "null", "\\n"];
/// How PostgreSQL, and MySQL or SQL Server, start a column of bytes.
const STARTS_OF_HEX: [&str; 2] = ["\\x", "0x"];

/// A field's name as this module spells it. None if it is to be ignored.
pub(super) fn known_name(name: &str, ignored: &[String]) -> Result<Option<&'static str>, String> {
    let is_it = |other: &str| other.trim().eq_ignore_ascii_case(name.trim());
    if ignored.iter().any(|other| is_it(other)) {
        return Ok(None);
    }
    let all = || REQUIRED.into_iter().chain(OPTIONAL);
    let unknown = || {
        format!(
            "the field {} is none of {}: rename it, or give --ignore",
            quoted(name),
            Vec::from_iter(all()).join(", ")
        )
    };
    all().find(|known| is_it(known)).map(Some).ok_or_else(unknown)
}

/// One line's fields, by their known names.
#[derive(Default, PartialEq)]
pub(super) struct Fields(BTreeMap<&'static str, String>);

impl Fields {
    pub fn add(&mut self, name: &'static str, text: String) -> Result<(), String> {
        self.0.insert(name, text).map_or(Ok(()), |_| Err(format!("the field {name} comes twice")))
    }

    pub fn check_has_the_required(&self) -> Result<(), String> {
        REQUIRED.iter().find(|name| !self.0.contains_key(*name)).map_or(Ok(()), |name| Err(missing(name)))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(|text| text.trim())
            .filter(|text| !NULLS.iter().any(|null| null.eq_ignore_ascii_case(text)))
    }

    /// A column with gaps comes out of some tools as 1.0, 2.0.
    fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let read = |text: &str| {
            let whole = text.strip_suffix(".0").unwrap_or(text).parse();
            whole.map_err(|_| format!("the {name} {} is not a whole number", quoted(text)))
        };
        self.get(name).map(read).transpose()
    }

    pub fn data(&self) -> Result<String, String> {
        let text = self.get("data").unwrap_or("{}");
        let json = match STARTS_OF_HEX.iter().find_map(|start| text.strip_prefix(start)) {
            Some(digits) => {
                text_of_hex(digits).ok_or("the data is bytes that are not UTF-8 text: convert it to JSON")?
            }
            None => text.into(),
        };
        let not_json = |error| {
            format!(
                "the data is not JSON ({error} of the data). Convert XML or YAML first. \
                 In a cell that is in quotes, its own quotes must be doubled"
            )
        };
        serde_json::from_str::<IgnoredAny>(&json).map_err(not_json)?;
        Ok(json)
    }

    pub fn event(&self, times: &Times) -> Result<RawEvent, String> {
        self.check_has_the_required()?;
        let required = |name| self.get(name).ok_or_else(|| missing(name));
        if self.get("actor").is_some_and(|actor| actor.contains(['\r', '\n'])) {
            return Err("the actor has a line break, as when a stray quote has taken in the next rows".into());
        }
        Ok(RawEvent {
            stream: required("stream")?.into(),
            kind: required("type")?.into(),
            time: times.read(required("time")?)?,
            data: self.data()?,
            actor: self.get("actor").unwrap_or(NO_ACTOR).into(),
            schema: self.number("schema")?,
            version: self.number("version")?.map(Version::new),
        })
    }
}

fn text_of_hex(digits: &str) -> Option<String> {
    String::from_utf8(hex::decode(digits).ok()?).ok()
}

fn missing(name: &str) -> String {
    format!("the field {name} is missing")
}

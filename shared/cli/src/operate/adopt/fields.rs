//! From the texts of a line's fields to an event.

use foldbook_core::{
    Timestamp, Version,
    erased::{RawEvent, quoted},
};
use std::{collections::BTreeMap, str::FromStr};

pub(super) const NO_ACTOR: &str = "system:adopted";
const REQUIRED: [&str; 4] = ["stream", "type", "data", "time"];
const OPTIONAL: [&str; 3] = ["actor", "schema", "version"];
/// How databases write a missing value into CSV.
const NULLS: [&str; 3] = ["", "null", "\\n"];

/// How to read a time that does not say all that is needed.
#[derive(Debug, clap::Args)]
pub(super) struct Times {
    /// The offset of times that have none, such as Z or -05:00. A date alone is then its midnight
    #[arg(long, value_name = "OFFSET", allow_hyphen_values = true, value_parser = offset)]
    zone: Option<String>,
    /// The unit of times that are numbers, counted from 1970
    #[arg(long, value_name = "UNIT")]
    epoch: Option<Unit>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Unit {
    Seconds,
    Millis,
    Micros,
}

fn offset(text: &str) -> Result<String, String> {
    let reads = |zone: &String| {
        zone.starts_with(['+', '-', 'Z', 'z', 'U', 'u'])
            && format!("2000-01-01T00:00:00{zone}").parse::<Timestamp>().is_ok()
    };
    let found = [text.to_owned(), format!("{text}:00")].into_iter().find(reads);
    found.ok_or_else(|| {
        "give Z or an offset such as +02:00. For a zone with summer time, export times with their offsets".into()
    })
}

impl Times {
    pub fn utc_and_seconds() -> Self {
        Self { zone: Some("Z".into()), epoch: Some(Unit::Seconds) }
    }

    pub fn read(&self, text: &str) -> Result<Timestamp, String> {
        let text = text.trim();
        if let Some(number) =
            text.parse::<f64>().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
        {
            let unit = self.epoch.ok_or_else(|| format!("the time {text} is a number: give its unit with --epoch"))?;
            let millis = match unit {
                Unit::Seconds => (number * 1000.0).round(),
                Unit::Millis => number,
                Unit::Micros => number / 1000.0,
            };
            let time = Some(Timestamp::from_millis(millis as u64)).filter(|time| time.month().as_str() >= "1971");
            return time
                .ok_or_else(|| format!("the time {text} would be in 1970: is --epoch right, and is it no date?"));
        }
        // PostgreSQL writes an offset of whole hours as +02.
        let in_zone =
            |zone: &str| [format!("{text}{zone}"), format!("{text}:00{zone}"), format!("{text}T00:00:00{zone}")];
        let mut spellings =
            [format!("{text}:00")].into_iter().chain(self.zone.as_deref().into_iter().flat_map(in_zone));
        Timestamp::from_str(text).or_else(|invalid| {
            let hint = if self.zone.is_none() { ". If it only lacks the zone, give --zone" } else { "" };
            spellings.find_map(|spelling| spelling.parse().ok()).ok_or_else(|| format!("the time {invalid}{hint}"))
        })
    }
}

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
#[derive(Default)]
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

    pub fn event(&self, times: &Times) -> Result<RawEvent, String> {
        self.check_has_the_required()?;
        let required = |name| self.get(name).ok_or_else(|| missing(name));
        Ok(RawEvent {
            stream: required("stream")?.into(),
            kind: required("type")?.into(),
            time: times.read(required("time")?)?,
            data: self.get("data").unwrap_or("{}").into(),
            actor: self.get("actor").unwrap_or(NO_ACTOR).into(),
            schema: self.number("schema")?,
            version: self.number("version")?.map(Version::new),
        })
    }
}

fn missing(name: &str) -> String {
    format!("the field {name} is missing")
}

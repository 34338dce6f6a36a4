//! From a time as a database or a language prints it to an instant.

use foldbook_core::{Timestamp, erased::quoted};
use jiff::{
    civil::DateTime,
    fmt::{
        strtime::BrokenDownTime,
        temporal::{DateTimeParser, Pieces},
    },
    tz::{AmbiguousOffset, Offset, TimeZone},
};

/// How Go and JavaScript print a time. What they add after the offset says nothing more.
const FORMATS_WITH_OFFSET: [&str; 2] = ["%F %T%.f %z", "%a %b %d %Y %T GMT%z"];
/// Those of spreadsheets, Go's log and Java's `Date`, less the zone's abbreviation. None can mix up day and month.
const FORMATS_OF_CLOCKS: [&str; 5] = ["%F %T%.f", "%F %R", "%Y/%m/%d %T%.f", "%Y/%m/%d %R", "%a %b %d %T %Y"];
const NAMES_OF_UTC: [&str; 3] = ["Z", "UTC", "GMT"];

/// How to read a time that does not say all that is needed.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct Times {
    /// The zone of times that have no offset, such as Europe/Amsterdam, UTC or -05:00. A date alone is its midnight
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, value_parser = zone)]
    zone: Option<TimeZone>,
    /// Which instant to take for a time that occurs twice, or never, since the zone's clocks were changed
    #[arg(long, value_name = "WHICH", requires = "zone")]
    ambiguous_time: Option<Which>,
    /// The unit of times that are numbers, counted from 1970
    #[arg(long, value_name = "UNIT")]
    epoch: Option<Unit>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Which {
    Earlier,
    Later,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Unit {
    Seconds,
    Millis,
    Micros,
}

/// Names such as `EST` and `UTC+2` are refused: the first has no summer time, and the second lies west of Greenwich.
fn zone(text: &str) -> Result<TimeZone, String> {
    if NAMES_OF_UTC.iter().any(|name| name.eq_ignore_ascii_case(text)) {
        return Ok(TimeZone::UTC);
    }
    let found = match text.starts_with(['+', '-']) {
        true => DateTimeParser::new().parse_time_zone(text).ok(),
        false => TimeZone::get(text).ok().filter(|_| text.contains('/')),
    };
    found.ok_or_else(|| "give a zone such as Europe/Amsterdam, UTC, or an offset such as +02:00".into())
}

/// What a time says about its zone.
enum Stated<'a> {
    Offset(Offset),
    /// Such as `CET`. Several zones share one, so it only picks among the offsets of `--zone`.
    Abbreviation(&'a str),
    Nothing,
}

fn parse(text: &str) -> Option<(DateTime, Stated<'_>)> {
    // jiff would take second 60 for 59. A true leap second has been read before this.
    if text.contains(":60") {
        return None;
    }
    parse_iso_8601(text).or_else(|| parse_with_offset(text)).or_else(|| parse_clock(text))
}

fn parse_iso_8601(text: &str) -> Option<(DateTime, Stated<'_>)> {
    let pieces = Pieces::parse(text).ok()?;
    let clock = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    match pieces.to_numeric_offset() {
        Some(offset) => Some((clock, Stated::Offset(offset))),
        None => pieces.time_zone_annotation().is_none().then_some((clock, Stated::Nothing)),
    }
}

fn parse_with_offset(text: &str) -> Option<(DateTime, Stated<'_>)> {
    FORMATS_WITH_OFFSET.iter().find_map(|format| {
        let (time, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        let ends_a_word = matches!(text.as_bytes().get(length), None | Some(b' '));
        ends_a_word.then_some((time.to_datetime().ok()?, Stated::Offset(time.offset()?)))
    })
}

fn parse_clock(text: &str) -> Option<(DateTime, Stated<'_>)> {
    let is_abbreviation = |word: &&str| (3..=5).contains(&word.len()) && word.chars().all(|c| c.is_ascii_uppercase());
    let (abbreviations, words): (Vec<_>, Vec<_>) = text.split_whitespace().partition(is_abbreviation);
    let stated = match abbreviations[..] {
        [] => Stated::Nothing,
        [name] if NAMES_OF_UTC.contains(&name) => Stated::Offset(Offset::UTC),
        [name] => Stated::Abbreviation(name),
        _ => return None,
    };
    let clock = words.join(" ");
    Some((FORMATS_OF_CLOCKS.iter().find_map(|format| DateTime::strptime(format, &clock).ok())?, stated))
}

fn in_range(instant: Result<jiff::Timestamp, jiff::Error>) -> Result<Timestamp, String> {
    let millis = instant.ok().and_then(|instant| u64::try_from(instant.as_millisecond()).ok());
    millis.map(Timestamp::from_millis).ok_or_else(|| "is not between the years 1970 and 9999".into())
}

impl Times {
    pub fn read(&self, text: &str) -> Result<Timestamp, String> {
        let text = text.trim();
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if let Some(number) = text.parse().ok().filter(|_| is_number) {
            return self.since_1970(number).map_err(|cause| format!("the time {text} {cause}"));
        }
        text.parse().or_else(|_| self.printed(text)).map_err(|cause| format!("the time {} {cause}", quoted(text)))
    }

    fn since_1970(&self, number: f64) -> Result<Timestamp, &'static str> {
        let millis = match self.epoch.ok_or("is a number: give its unit with --epoch")? {
            Unit::Seconds => (number * 1000.0).round(),
            Unit::Millis => number,
            Unit::Micros => number / 1000.0,
        };
        let time = Some(Timestamp::from_millis(millis as u64)).filter(|time| time.month().as_str() >= "1971");
        time.ok_or("would be in 1970: is --epoch right, and is it no date?")
    }

    fn printed(&self, text: &str) -> Result<Timestamp, String> {
        let unread = "is not a date and time with the year first, such as 2026-03-31T23:59:59+07:00";
        let (clock, stated) = parse(text).ok_or(unread)?;
        let zone = || self.zone.as_ref().ok_or("has no offset: give --zone, such as UTC or Europe/Amsterdam");
        match stated {
            Stated::Offset(offset) => in_range(offset.to_timestamp(clock)),
            Stated::Abbreviation(name) => under_abbreviation(zone()?, clock, name),
            Stated::Nothing => self.in_zone(zone()?, clock),
        }
    }

    fn in_zone(&self, zone: &TimeZone, clock: DateTime) -> Result<Timestamp, String> {
        let instants = zone.to_ambiguous_timestamp(clock);
        let earlier = in_range(instants.earlier())?;
        let later = in_range(instants.later())?;
        let ask = |what| {
            Err(format!("{what}. Give --ambiguous-time earlier for {earlier}, or --ambiguous-time later for {later}"))
        };
        match (instants.offset(), self.ambiguous_time) {
            (AmbiguousOffset::Unambiguous { .. }, _) | (_, Some(Which::Earlier)) => Ok(earlier),
            (_, Some(Which::Later)) => Ok(later),
            (AmbiguousOffset::Fold { .. }, None) => ask("occurs twice, since the clocks went back"),
            (AmbiguousOffset::Gap { .. }, None) => {
                ask("never occurs, since the clocks went forward, unless --zone is wrong")
            }
        }
    }
}

fn under_abbreviation(zone: &TimeZone, clock: DateTime, name: &str) -> Result<Timestamp, String> {
    let instants = zone.to_ambiguous_timestamp(clock);
    let fits = |instant: &jiff::Timestamp| {
        zone.to_offset_info(*instant).abbreviation() == name && zone.to_datetime(*instant) == clock
    };
    let found = [instants.earlier(), instants.later()].into_iter().flatten().find(fits);
    in_range(Ok(found.ok_or_else(|| format!("is in {name}, which --zone did not have then: give a zone that did"))?))
}

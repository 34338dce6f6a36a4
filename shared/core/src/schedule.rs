//! Calendar rules: when a schedule comes round.

use crate::{Invalid, Timestamp, stream::quoted};
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{
    ZonedDateTime,
    tz::{TimeZone, TimeZoneDatabase},
};
use serde::{Deserialize, Serialize};
use std::fmt;

const MAX_RULE_BYTES: usize = 200;
const FIELDS: &str = "a rule has five fields: minute, hour, day, month and weekday, as in \"30 6 1 * *\"";

/// A cron rule on the clocks of a named zone. Each time that it gives is an *occurrence*.
///
/// A time that the change to summer time skips comes at the end of the gap. One that the change back repeats comes
/// once. A rule with `*` or a step in its minute or hour goes by the time that passes.
///
/// ```
/// # use foldbook_core::Schedule;
/// let monthly = Schedule::new("0 6 1 * *", "Europe/Berlin");
/// let next = monthly.next_after("2030-03-15T00:00:00Z".parse()?)?;
/// assert_eq!(next.to_string(), "2030-04-01T04:00:00.000Z");
/// # Ok::<(), foldbook_core::Invalid>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Schedule {
    rule: String,
    zone: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    skips_missed: bool,
}

/// The occurrence that a command is sent for. After an outage it can be long before the command's own time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scheduled {
    /// When it was due.
    pub time: Timestamp,
    /// The date of that time in the schedule's zone, as `2030-04-01`.
    pub date: String,
}

impl Scheduled {
    /// The month in the schedule's zone, as `2030-04`.
    pub fn month(&self) -> &str {
        self.date.get(..7).unwrap_or_default()
    }
}

impl Schedule {
    /// `rule` has five fields: minute, hour, day (`L` for the last), month and weekday (`MON`).
    /// `zone` is as in `Europe/Berlin`, or `UTC`.
    pub fn new(rule: &str, zone: &str) -> Self {
        let rule = Vec::from_iter(rule.split_whitespace()).join(" ");
        Self { rule, zone: zone.trim().into(), skips_missed: false }
    }

    /// After an outage, sends only the latest of the occurrences that were missed. By default each is sent, in order.
    pub fn skip_missed(self) -> Self {
        Self { skips_missed: true, ..self }
    }

    /// Says what is wrong with the rule or the zone. A `decide` can ask this of one that a caller has chosen.
    pub fn check(&self) -> Result<(), Invalid> {
        self.next_after(Timestamp::default()).map(drop)
    }

    /// The first occurrence that is later than `time`.
    pub fn next_after(&self, time: Timestamp) -> Result<Timestamp, Invalid> {
        let next = self.cron()?.find_next_occurrence(&self.on_its_clocks(time)?, false);
        next.map(instant).map_err(|_| self.bad_rule("no date fits it"))
    }

    /// What to send at `now`, if the first occurrence that has not been sent is `due`.
    #[doc(hidden)]
    pub fn occurrence(&self, due: Timestamp, now: Timestamp) -> Result<Scheduled, Invalid> {
        let mut time = due;
        if self.skips_missed {
            let latest = self.cron()?.find_previous_occurrence(&self.on_its_clocks(now)?, true);
            time = latest.map_or(due, instant).max(due);
        }
        Ok(Scheduled { time, date: self.on_its_clocks(time)?.date().to_string() })
    }

    fn on_its_clocks(&self, time: Timestamp) -> Result<ZonedDateTime, Invalid> {
        let second = jiff::Timestamp::from_second((time.millis() / 1000).cast_signed());
        Ok(second.unwrap_or(jiff::Timestamp::MAX).to_zoned_datetime(self.time_zone()?))
    }

    /// A short name such as `EST` is refused: it has no summer time, which few who write it mean.
    fn time_zone(&self) -> Result<TimeZone, Invalid> {
        let is_a_place = self.zone.contains('/') || self.zone.eq_ignore_ascii_case("UTC");
        let unknown = || Invalid(format!("{} is not a zone's name, such as Europe/Berlin or UTC", quoted(&self.zone)));
        TimeZoneDatabase::bundled().get(&self.zone).ok().filter(|_| is_a_place).ok_or_else(unknown)
    }

    fn cron(&self) -> Result<Cron, Invalid> {
        if self.rule.len() > MAX_RULE_BYTES {
            return Err(self.bad_rule(format!("it is over the limit of {MAX_RULE_BYTES} bytes")));
        }
        if self.rule.split(' ').count() != 5 {
            return Err(self.bad_rule(FIELDS));
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(&self.rule).map_err(|error| self.bad_rule(format!("{error}; {FIELDS}")))?;
        trap_in(&cron).map_or(Ok(cron), |trap| Err(self.bad_rule(trap)))
    }

    fn bad_rule(&self, cause: impl fmt::Display) -> Invalid {
        Invalid(format!("the rule {} is not valid: {cause}", quoted(&self.rule)))
    }
}

/// What cron takes, and then does otherwise than most who write it expect.
fn trap_in(Cron { pattern, .. }: &Cron) -> Option<String> {
    const SHORTEST: [u16; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    if !pattern.is_dom_wildcard() && !pattern.is_dow_wildcard() {
        return Some("it names a day and a weekday, which could mean either or both; MON#1 is the first Monday".into());
    }
    let days = pattern.days.values();
    let named_alone = days.iter().filter(|day| !pattern.days.from_wildcard && !days.contains(&day.saturating_sub(1)));
    let highest = *named_alone.max()?;
    let is_short = |month: &u16| (1..).zip(SHORTEST).any(|(number, length)| number == *month && length < highest);
    let month = pattern.months.values().into_iter().find(is_short)?;
    Some(format!("it would pass over month {month}, which can lack a day {highest}; L is a month's last day"))
}

fn instant(time: ZonedDateTime) -> Timestamp {
    Timestamp::from_millis(time.timestamp().as_millisecond().try_into().unwrap_or(0))
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.rule, self.zone)?;
        f.write_str(if self.skips_missed { ", skipping the missed" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin(rule: &str) -> Schedule {
        Schedule::new(rule, "Europe/Berlin")
    }

    /// The next three, in UTC, as `03-31T01:00`.
    fn after(schedule: &Schedule, start: &str) -> [String; 3] {
        let mut time = start.parse().unwrap();
        [(); 3].map(|()| {
            time = schedule.next_after(time).unwrap();
            time.to_string()[5..16].to_owned()
        })
    }

    #[test]
    fn a_time_that_summer_time_skips_or_repeats_comes_once() {
        let nightly = berlin("30 2 * * *");
        assert_eq!(after(&nightly, "2030-03-30T00:00:00Z"), ["03-30T01:30", "03-31T01:00", "04-01T00:30"]);
        assert_eq!(after(&nightly, "2030-10-26T00:00:00Z"), ["10-26T00:30", "10-27T00:30", "10-28T01:30"]);
        assert_eq!(after(&nightly, "2030-10-27T01:10:00Z")[0], "10-28T01:30");
        let twice = berlin("30 2,14 * * *");
        assert_eq!(after(&twice, "2030-10-27T00:00:00Z"), ["10-27T00:30", "10-27T13:30", "10-28T01:30"]);
    }

    #[test]
    fn an_hourly_rule_goes_by_the_time_that_passes() {
        let hourly = berlin("0 * * * *");
        assert_eq!(after(&hourly, "2030-10-26T23:00:00Z"), ["10-27T00:00", "10-27T01:00", "10-27T02:00"]);
        assert_eq!(after(&hourly, "2030-03-30T23:00:00.001Z"), ["03-31T00:00", "03-31T01:00", "03-31T02:00"]);
    }

    #[test]
    fn an_occurrence_has_the_date_of_its_zone() {
        let monthly = berlin("0 0 1 * *");
        let due = monthly.next_after("2030-01-15T00:00:00Z".parse().unwrap()).unwrap();
        let late = "2030-04-10T00:00:00Z".parse().unwrap();
        assert_eq!((due.month().as_str(), monthly.occurrence(due, late).unwrap().month()), ("2030-01", "2030-02"));
        let skipping = monthly.skip_missed();
        assert_eq!(skipping.occurrence(due, late).unwrap().date, "2030-04-01");
        assert_eq!(skipping.occurrence(due, Timestamp::default()).unwrap().time, due);
    }

    #[test]
    fn spellings_of_one_rule_agree() {
        let first = after(&berlin("0 6 * * 1"), "2030-01-01T00:00:00Z");
        for (rule, zone) in [(" 0  6\t* * MON\n", " Europe/Berlin "), ("00 06 ? * mon", "europe/berlin")] {
            assert_eq!(after(&Schedule::new(rule, zone), "2030-01-01T00:00:00Z"), first);
        }
    }

    #[test]
    fn a_bad_rule_or_zone_names_its_cause() {
        for (rule, zone, cause) in [
            ("0 6 1 *", "UTC", "five fields"),
            ("0 0 6 1 * *", "UTC", "five fields"),
            ("", "UTC", "five fields"),
            ("0 24 * * *", "UTC", "\"0 24 * * *\" is not valid"),
            ("*/0 * * * *", "UTC", "is not valid"),
            ("0 6 é * *", "UTC", "is not valid"),
            ("0 6 31 * *", "UTC", "pass over month 2"),
            ("0 6 15,30 * *", "UTC", "can lack a day 30"),
            ("0 6 1-7 * MON", "UTC", "either or both"),
            ("0 6 * * *", "Europe/Berln", "\"Europe/Berln\" is not a zone"),
            ("0 6 * * *", "EST", "not a zone"),
            ("0 6 * * *", "+01:00", "not a zone"),
        ] {
            let error = Schedule::new(rule, zone).check().unwrap_err().to_string();
            assert!(error.contains(cause), "{rule} in {zone}: {error}");
        }
        for rule in ["0 6 L * *", "0 6 15,L * *", "0 6 31 12 *", "0 6 25-31 * *", "0 6 */2 * *", "0 6 * * MON#1"] {
            berlin(rule).check().unwrap();
        }
    }
}

//! What ties a commit to its cause.

use crate::log::Commit;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub correlation: Option<String>,
    pub causation: Option<String>,
    pub traceparent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
    pub hops: u64,
}

impl Trace {
    pub fn after(cause: &Commit) -> Self {
        Self {
            correlation: Some(cause.correlation_id()),
            causation: Some(hex::encode(cause.id)),
            traceparent: cause.traceparent.clone(),
            tracestate: cause.tracestate.clone(),
            hops: cause.hops.saturating_add(1),
        }
    }

    /// Joins a sender's W3C trace. Its `tracestate` counts only beside a valid `traceparent`.
    pub fn join(&mut self, parent: Option<&str>, state: &str) {
        self.traceparent = parent.and_then(traceparent);
        self.tracestate = self.traceparent.as_ref().and_then(|_| tracestate(state));
    }
}

/// A W3C `traceparent` as version 00. As its standard asks, one that is malformed is dropped, and
/// of a later version only what 00 knows is passed on.
pub(crate) fn traceparent(text: &str) -> Option<String> {
    let text = text.trim().to_ascii_lowercase();
    let mut parts = text.splitn(5, '-');
    let mut hexadecimal =
        |length| parts.next().filter(|part| part.len() == length && part.bytes().all(|c| c.is_ascii_hexdigit()));
    let version = hexadecimal(2)?;
    let trace = hexadecimal(32)?;
    let parent = hexadecimal(16)?;
    let flags = hexadecimal(2)?;
    let is_zero = |id: &str| id.bytes().all(|c| c == b'0');
    match version {
        _ if is_zero(trace) || is_zero(parent) => None,
        "ff" => None,
        "00" => parts.next().is_none().then(|| text.clone()),
        _ => Some(format!("00-{trace}-{parent}-{:02x}", u8::from_str_radix(flags, 16).ok()? & SAMPLED)),
    }
}

const SAMPLED: u8 = 1;

/// W3C asks that at least this much of a `tracestate` be passed on.
const MAX_STATE_BYTES: usize = 512;
const MAX_STATE_ENTRIES: usize = 32;
/// When a `tracestate` is too long, entries over this size are dropped first.
const LARGE_ENTRY_BYTES: usize = 128;

/// A W3C `tracestate` without its malformed entries, and cut to size by whole entries as its standard asks.
fn tracestate(text: &str) -> Option<String> {
    let entries = text.split(',').map(str::trim).filter(|entry| is_state_entry(entry));
    let mut entries: Vec<&str> = entries.take(MAX_STATE_ENTRIES).collect();
    while entries.join(",").len() > MAX_STATE_BYTES {
        let large = entries.iter().rposition(|entry| entry.len() > LARGE_ENTRY_BYTES);
        entries.remove(large.unwrap_or(entries.len() - 1));
    }
    (!entries.is_empty()).then(|| entries.join(","))
}

fn is_state_entry(entry: &str) -> bool {
    let Some((key, value)) = entry.split_once('=') else { return false };
    let starts_a_key = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_key = key.starts_with(starts_a_key) && key.chars().all(|c| starts_a_key(c) || "_-*/@".contains(c));
    let is_value = value.chars().all(|c| matches!(c, ' '..='~') && c != '=');
    is_key && is_value && key.len() <= 256 && (1..=256).contains(&value.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::Head;

    const IDS: &str = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331";

    #[test]
    fn a_traceparent_is_passed_on_as_version_00_or_dropped() {
        for (text, flags) in [
            (format!("00-{IDS}-03"), Some("03")),
            (format!(" 00-{}-01 ", IDS.to_uppercase()), Some("01")),
            (format!("01-{IDS}-03-more"), Some("01")),
            (format!("00-{IDS}-01-more"), None),
            (format!("ff-{IDS}-01"), None),
            (format!("00-{IDS}-0g"), None),
            (format!("00-{IDS}"), None),
            (format!("00-{}-b7ad6b7169203331-01", "0".repeat(32)), None),
            (format!("00-{}-{}-01", &IDS[..32], "0".repeat(16)), None),
        ] {
            assert_eq!(traceparent(&text), flags.map(|flags| format!("00-{IDS}-{flags}")), "{text}");
        }
    }

    #[test]
    fn a_tracestate_counts_only_beside_a_valid_traceparent() {
        let mut trace = Trace::default();
        trace.join(Some(&format!("00-{IDS}-01")), "a=1");
        assert_eq!(trace.tracestate.as_deref(), Some("a=1"));
        trace.join(Some("nonsense"), "a=1");
        assert_eq!(trace, Trace::default());
    }

    #[test]
    fn what_follows_a_commit_names_it_as_its_cause_and_keeps_its_correlation() {
        let first = Commit { id: [1; 16], ..Commit::after(Head::default(), 1) };
        let id = Some("01".repeat(16));
        assert_eq!(
            Trace::after(&first),
            Trace { correlation: id.clone(), causation: id.clone(), hops: 1, ..Trace::default() }
        );
        let later = Trace::after(&Commit { correlation: Some("order-7".into()), hops: 4, ..first });
        assert_eq!(later, Trace { correlation: Some("order-7".into()), causation: id, hops: 5, ..Trace::default() });
    }

    #[test]
    fn a_tracestate_loses_its_malformed_entries() {
        assert_eq!(tracestate(" a=1 ,,B=2,c,d=,e=é,f=x=y,\t7@g=x y").unwrap(), "a=1,7@g=x y");
        assert_eq!(tracestate("nonsense"), None);
    }

    #[test]
    fn a_long_tracestate_loses_large_entries_first_and_then_the_last() {
        let entry = |key: &str, bytes| format!("{key}={}", "x".repeat(bytes));
        let small = ["b", "c", "d", "e", "f"].map(|key| entry(key, 110));
        assert_eq!(tracestate(&format!("{},{}", entry("a", 200), small.join(","))).unwrap(), small[..4].join(","));
        let many: Vec<_> = (0..40).map(|key| format!("{key}=x")).collect();
        assert_eq!(tracestate(&many.join(",")).unwrap(), many[..32].join(","));
    }
}

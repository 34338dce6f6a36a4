//! Format 2 adds to the feed with a single put, where format 1 wrote an entry and its streams' positions in one
//! transaction.
//!
//! A transaction's items land apart, so a put that followed one closely could add the same events again. The feed
//! therefore pauses until older code is gone, and a job then adds what it has missed. Its positions stay as they are.

use super::migration::{LONGEST_INVOCATION, Migration};
use foldbook_core::Timestamp;
use serde::Deserialize;
use serde_json::Value;

pub(super) const MIGRATION: Migration =
    Migration { to: 2, start: pause_the_feed, convert: |_| Ok(None), urgent: &[], after_older_code: resume_the_feed };

/// A store that c1a89e8 raised to format 2 went on with the feed of format 1 until the time in `opens`.
pub(super) fn may_still_have_older_writers(registry: &Value, now: Timestamp) -> bool {
    Timestamp::deserialize(&registry["format"]["opens"]).is_ok_and(|opens| now < opens + LONGEST_INVOCATION)
}

fn pause_the_feed(registry: &mut Value) {
    registry["feed_is_paused"] = true.into();
}

/// Maintenance starts a job for a feed that is incomplete. One that is under way has passed streams during the pause.
fn resume_the_feed(registry: &mut Value) {
    registry["feed_is_paused"] = false.into();
    for is_complete in registry["feeds"].as_object_mut().into_iter().flat_map(|feeds| feeds.values_mut()) {
        *is_complete = false.into();
    }
    if let Some(jobs) = registry["jobs"].as_object_mut() {
        jobs.retain(|_, job| job["scope"].get("feed").is_none());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn after_its_pause_the_feed_needs_a_new_scan() {
        let rebuild = json!({"scope": {"view": ["total", 2]}});
        let mut registry = json!({"feeds": {"1": true}, "jobs": {"a": {"scope": {"feed": 1}}, "b": rebuild}});
        pause_the_feed(&mut registry);
        assert_eq!(registry["feed_is_paused"], true);
        resume_the_feed(&mut registry);
        assert_eq!(registry, json!({"feed_is_paused": false, "feeds": {"1": false}, "jobs": {"b": rebuild}}));
    }
}

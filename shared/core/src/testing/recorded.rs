//! Checking that stored events still read.

use super::failing::or_fail;
use crate::{
    Aggregate,
    erased::{Codec, REFUSED, StoredEvent},
    reading::lost_from_event,
};

/// Checks that every event recorded earlier still reads with no value lost, and that the record has each current type.
///
/// `recorded` has one `{"type": …, "schema": …, "data": {…}}` a line. Keep it in a file that only
/// grows, and pass it with `include_str!`.
#[track_caller]
pub fn assert_events_still_read<A: Aggregate>(recorded: &str) {
    #[derive(serde::Deserialize)]
    struct Line {
        r#type: String,
        schema: u32,
        data: Box<serde_json::value::RawValue>,
    }
    let codec = or_fail(Codec::new::<A::Event>(A::upcasters()));
    let mut missing = codec.current.clone();
    let numbered = (1..).zip(recorded.trim_start_matches('\u{feff}').lines());
    for (number, line) in numbered.filter(|(_, line)| !line.trim().is_empty()) {
        let read = serde_json::from_str::<Line>(line).map_err(|error| error.to_string()).and_then(|line| {
            let stored = StoredEvent { kind: line.r#type, schema: line.schema, data: line.data.get().into() };
            missing.retain(|kind, schema| (kind, *schema) != (&stored.kind, stored.schema));
            if stored.kind == REFUSED { Ok(Vec::new()) } else { lost_from_event(&codec, &stored) }
        });
        let event = format!("the {} event on line {number}", A::NAME);
        let lost = or_fail(read.map_err(|cause| format!("{event} no longer reads: {cause}")));
        assert!(
            lost.is_empty(),
            "{event} loses the value of {}: move it with an upcaster, or declare it with Upcaster::drops",
            lost.join(" and ")
        );
    }
    assert!(
        missing.is_empty(),
        "add a line to the recorded {} events for each type and schema of {missing:?}",
        A::NAME
    );
}

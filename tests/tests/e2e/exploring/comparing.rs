//! Holding what a stack has stored against a run's own events, rows and messages.

use foldbook_core::{
    StreamId,
    erased::{NO_CHANGE, REFUSED, UNCHANGED},
    testing::trace::{Trace, TracedEntry},
};
use foldbook_tests::Stack;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Gives the types of the events that it has compared.
pub async fn assert_the_same(stack: &Stack, trace: &Trace, seed: u64) -> Vec<String> {
    assert_the_same_events(stack, trace, seed).await;
    assert_the_same_rows(stack, trace, seed).await;
    assert_the_same_messages(stack, trace, seed);
    trace.moves.iter().flat_map(|traced| &traced.entries).map(|entry| shown_kind(entry).into()).collect()
}

fn shown_kind(entry: &TracedEntry) -> &str {
    if entry.kind == REFUSED && entry.data.contains(NO_CHANGE) { UNCHANGED } else { &entry.kind }
}

async fn assert_the_same_events(stack: &Stack, trace: &Trace, seed: u64) {
    let mut count = 0;
    for (stream, entries) in entries_by_stream(trace) {
        let collection = stack.store.domain().aggregate(stream.aggregate()).unwrap().collection;
        count += entries.len();
        // The API shows no stream that has only records of steps. The gate has compared all of those.
        if entries.iter().all(|entry| entry.kind == REFUSED) {
            continue;
        }
        let stored = stack.api.items(&format!("/{collection}/{}/events", stream.id())).await;
        let told =
            |event: &Value| json!([event["version"], event["time"], event["actor"], event["type"], event["data"]]);
        let explored = entries.iter().map(|entry| {
            let data: Value = entry.data.parse().unwrap();
            let data = if shown_kind(entry) == UNCHANGED { json!({}) } else { data };
            json!([entry.version, entry.time, entry.actor, shown_kind(entry), data])
        });
        assert_eq!(Vec::from_iter(stored.iter().map(told)), Vec::from_iter(explored), "seed {}: {stream}", seed);
    }
    let commits = stack.scan("events").await;
    assert_eq!(commits.iter().map(|commit| commit["e"].as_l().unwrap().len()).sum::<usize>(), count, "seed {}", seed);
}

async fn assert_the_same_rows(stack: &Stack, trace: &Trace, seed: u64) {
    for (view, rows) in &trace.rows {
        for (key, row) in rows {
            let path = Vec::from_iter(
                key.split('/').map(|segment| String::from_iter(segment.bytes().map(|byte| format!("%{byte:02X}")))),
            );
            let mut served = stack.api.get(&format!("/views/{view}/{}", path.join("/"))).await;
            // The URL of the empty key is that of the listing.
            if let Some(items) = served.json["items"].as_array() {
                served.json = items.iter().find(|item| item["key"] == *key).cloned().unwrap_or_default();
            }
            // An exploration keeps no lines.
            served.json["data"].as_object_mut().map(|fields| fields.remove("lines"));
            assert_eq!(
                served.json["data"],
                row.parse::<Value>().unwrap(),
                "seed {}: {view} {key:?}: {}",
                seed,
                served.text
            );
        }
    }
    let items = stack.scan("views").await;
    let stored = items.iter().filter(|item| item["sk"].as_s().unwrap().starts_with("r/") && item.contains_key("b"));
    assert_eq!(stored.count(), trace.rows.values().map(Vec::len).sum::<usize>(), "seed {}: the number of rows", seed);
}

/// Each stream's are in order. The local topic has dropped repeats, as SNS does.
fn assert_the_same_messages(stack: &Stack, trace: &Trace, seed: u64) {
    let mut sent =
        Vec::from_iter(stack.published().iter().map(|event| json!([event["subject"], event["type"], event["data"]])));
    let mut explored = Vec::from_iter(
        trace.published.iter().map(|(stream, kind, data)| json!([stream, kind, data.parse::<Value>().unwrap()])),
    );
    for messages in [&mut sent, &mut explored] {
        messages.sort_by_key(|message| message[0].to_string());
    }
    assert_eq!(sent, explored, "seed {}", seed);
}

pub fn entries_by_stream(trace: &Trace) -> BTreeMap<&StreamId, Vec<&TracedEntry>> {
    let mut by_stream = BTreeMap::<_, Vec<_>>::new();
    trace
        .moves
        .iter()
        .flat_map(|traced| &traced.entries)
        .for_each(|entry| by_stream.entry(&entry.stream).or_default().push(entry));
    by_stream
}

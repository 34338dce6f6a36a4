//! What holds a store to an exploration's order: the table takes only the commits whose turn it is.
//!
//! The store's own relay, timers and inbox decide what to write. A write out of turn fails, and is tried again later, as after any outage.

use foldbook_core::testing::trace::TracedEntry;
use foldbook_tests::{Call, Fault, Stack};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

/// An entry as the table has it. Its data is none if that has a sealed value, which is compared at the end.
#[derive(Debug, PartialEq)]
pub struct Written {
    stream: String,
    version: u64,
    millis: u64,
    actor: String,
    kind: String,
    data: Option<String>,
}

impl Written {
    fn is(&self, entry: &TracedEntry) -> bool {
        let own = (self.stream.as_str(), self.version, self.millis, &self.actor, &self.kind);
        own == (entry.stream.as_str(), entry.version.get(), entry.time.millis(), &entry.actor, &entry.kind)
            && self.data.as_ref().is_none_or(|data| *data == entry.data)
    }
}

#[derive(Default)]
pub struct Turn {
    /// What one write may store. It is emptied by that write.
    pub entries: Vec<TracedEntry>,
    pub are_views_behind: bool,
    /// The writes that have been failed since this was last cleared.
    pub stopped: Vec<Vec<Written>>,
}

#[derive(Clone)]
pub struct Gate {
    turn: Arc<Mutex<Turn>>,
    /// Each stream's version.
    heads: Arc<Mutex<BTreeMap<String, u64>>>,
    events_table: String,
    views_table: String,
}

impl Gate {
    pub fn new(stack: &Stack) -> Self {
        Self {
            turn: Arc::default(),
            heads: Arc::default(),
            events_table: stack.table("events").into(),
            views_table: stack.table("views").into(),
        }
    }

    pub fn turn(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock().unwrap()
    }

    /// The fault for a call, if it is out of turn.
    pub fn check(&self, call: &Call) -> Option<Fault> {
        let denied = Fault::dynamodb("AccessDeniedException");
        let mut turn = self.turn();
        if !call.is_read() && turn.are_views_behind && call.body.contains(&self.views_table) {
            return Some(denied);
        }
        let written = self.entries_in(call);
        // The table itself refuses a write where a stream has moved on, and the store then decides again.
        let mut heads = self.heads.lock().unwrap();
        if written.is_empty()
            || written.iter().any(|own| heads.get(&own.stream).is_some_and(|head| own.version <= *head))
        {
            return None;
        }
        if written.len() == turn.entries.len() && written.iter().zip(&turn.entries).all(|(one, other)| one.is(other)) {
            turn.entries.clear();
            heads.extend(written.into_iter().map(|own| (own.stream, own.version)));
            return None;
        }
        turn.stopped.push(written);
        Some(denied)
    }

    /// What a call would add to the events table.
    pub fn entries_in(&self, call: &Call) -> Vec<Written> {
        if call.is_read() || !call.body.contains(&self.events_table) {
            return Vec::new();
        }
        let body = call.json();
        let puts = body["TransactItems"].as_array().into_iter().flatten().map(|item| &item["Put"]).chain([&body]);
        let commits = puts.filter(|put| put["TableName"] == *self.events_table).map(|put| &put["Item"]);
        let mut written = Vec::from_iter(commits.flat_map(entries_of));
        written.sort_by(|one, other| (&one.stream, one.version).cmp(&(&other.stream, other.version)));
        written
    }
}

/// By docs/stored-format.md.
fn entries_of(commit: &Value) -> impl Iterator<Item = Written> {
    let text = |value: &Value| value["S"].as_str().unwrap().to_owned();
    let number = |name: &str| commit[name]["N"].as_str().unwrap().parse::<u64>().unwrap();
    commit["e"]["L"].as_array().into_iter().flatten().zip(0..).map(move |(event, index)| Written {
        stream: text(&commit["s"]),
        version: number("v") + index,
        millis: number("t"),
        actor: text(&commit["a"]),
        kind: text(&event["L"][0]),
        data: Some(text(&event["L"][2])).filter(|data| !data.contains("$sealed")),
    })
}

//! What happened in a run: the table's true history, and all that callers were told.

use super::{
    Trouble,
    pots::{Fact, Pot, Pour},
};
use crate::Commit;
use aws_lambda_events::dynamodb::EventRecord;
use foldbook::Error;
use foldbook_core::{Tenant, Timestamp, erased::StoredEvent};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash},
    time::Duration,
};

pub const POTS: usize = 3;

/// Each pot's newest version.
pub type Heads = [u64; POTS];

/// One stored event. A recorded refusal has no fact.
pub struct Stored {
    pub fact: Option<Fact>,
    pub version: u64,
    /// The state after it.
    pub state: Pot,
    pub commit: [u8; 16],
    /// What its commit says, and when that truly landed.
    pub time: Timestamp,
    pub landed: Timestamp,
    /// Every pot's head just before its commit.
    pub beside: Heads,
}

/// A change to the events table, from its stream.
pub enum Change {
    Insert(Box<Commit>),
    Modify,
    Remove,
}

/// A request, which may be tried many times if it has a key.
#[derive(Clone, Debug)]
pub struct Operation {
    pub id: u32,
    pub commands: Vec<(usize, Vec<Fact>)>,
    pub keyed: bool,
    pub expected: Option<u64>,
}

/// Something that a caller did, between these heads of the table.
#[derive(Debug)]
pub struct Seen<T> {
    pub before: Heads,
    pub after: Heads,
    pub what: T,
}

/// One try of an operation. It has no answer if the process died; a good one is each command's version.
pub type Try = Seen<(u32, Option<Result<Vec<u64>, Error>>)>;

/// A decision with its home. It has a key, and may be tried many times.
#[derive(Clone, Copy, Debug)]
pub struct Pouring {
    pub home: usize,
    pub pour: Pour,
}

/// One try of a decision. It has no answer if the process died.
#[derive(Debug)]
pub struct PourTry {
    pub pouring: Pouring,
    pub answer: Option<Result<foldbook::Executed, Error>>,
}

/// One `GET` that was answered, with whether the pot had been forgotten before it began.
#[derive(Debug)]
pub struct Read {
    pub of: Target,
    pub pot: usize,
    pub status: u16,
    pub body: Value,
    pub forgotten: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    State,
    StateAt(u64),
    History,
    View(&'static str),
    /// A pot's own row, with this `min_version`.
    CurrentRow(&'static str, u64),
    /// A listing of the view `odd`.
    Listing(&'static str),
}

/// What one export wrote.
#[derive(Debug)]
pub struct Export {
    pub heads: Heads,
    pub has_footer: bool,
    pub succeeded: bool,
}

/// From when a pause of the watched tenant had returned, until its resume was begun.
#[derive(Debug)]
pub struct Pause {
    pub from: Timestamp,
    pub until: Timestamp,
    /// Whether a command that was sent in that time was stored.
    pub took_a_command: bool,
}

#[derive(Default)]
pub struct Journal {
    /// The watched tenant, whom all below is about, and then any neighbours.
    pub tenants: Vec<Tenant>,
    pub of_neighbours: Vec<Commit>,
    /// The neighbour whose removal has ended.
    pub removed: Option<Tenant>,
    /// The last neighbour's commits in the stack that it comes from, and whether an import of them has ended.
    pub of_the_source: Vec<Commit>,
    pub is_imported: bool,
    pub pauses: Vec<Pause>,
    /// The heads after each write to the table.
    pub moments: BTreeSet<Heads>,
    pub exports: Vec<Seen<Export>>,
    /// Processes that had more calls in flight than their bound.
    pub floods: Vec<String>,
    /// How long each request that ended in throttling had waited.
    pub throttled_requests: Vec<Duration>,
    /// Each with its pot, version and time.
    pub changes: Vec<(usize, u64, Timestamp, Change)>,
    pub events: [Vec<Stored>; POTS],
    pub operations: BTreeMap<u32, Operation>,
    pub tries: Vec<Try>,
    pub pourings: Vec<Pouring>,
    pub pour_tries: Vec<Seen<PourTry>>,
    /// In order: one reader makes them all.
    pub reads: Vec<Seen<Read>>,
    /// What a reader of each partition got.
    pub feed: BTreeMap<u32, Vec<foldbook::Event>>,
    /// The effect's calls: pot, version and key.
    pub payouts: Vec<(usize, u64, String)>,
    /// The operations that were sent to the inbox.
    pub payments: Vec<u32>,
    /// Whether forgetting each pot was ever asked for, and whether it was acknowledged.
    pub forgetting: [(bool, bool); POTS],
    pub work_messages: u64,
    /// All that is particular to an upkeep run.
    /// In a restore run.
    pub tills: super::restores::Notes,
    pub desks: super::upkeep::Notes,
    /// Calls whose bodies held a personal value.
    pub leaks: Vec<String>,
    /// Failures that no injected trouble explains.
    pub faults: Vec<String>,
    pub troubles: BTreeMap<Trouble, u64>,
    pub calls: u64,
    pub digest: DefaultHasher,
    pub trace: Option<Vec<String>>,
    last_id: u32,
}

/// None for a recorded refusal.
pub fn fact_in(event: &StoredEvent) -> Option<Fact> {
    let data: Value = serde_json::from_str(&event.data).unwrap();
    data.get("fact").map(|fact| serde_json::from_value(fact.clone()).unwrap())
}

impl Journal {
    pub fn new(tenants: Vec<Tenant>, tracing: bool) -> Self {
        Self { tenants, trace: tracing.then(Vec::new), ..Self::default() }
    }

    pub fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    pub fn heads(&self) -> Heads {
        self.events.each_ref().map(|events| events.len() as u64)
    }

    /// A pot's true state at a version, if it has come that far.
    pub fn state(&self, pot: usize, version: u64) -> Option<Pot> {
        match version.checked_sub(1) {
            Some(index) => self.events[pot].get(index as usize).map(|event| event.state.clone()),
            None => Some(Pot::default()),
        }
    }

    /// A pot's events, less recorded refusals.
    pub fn facts(&self, pot: usize) -> impl Iterator<Item = (&Stored, &Fact)> {
        self.events[pot].iter().filter_map(|event| Some((event, event.fact.as_ref()?)))
    }

    pub fn note_failure(&mut self, by: &str, error: &Error) {
        if !error.is_transient() {
            self.faults.push(format!("{by}: {error}"));
        }
    }

    pub fn note_record(&mut self, record: &EventRecord, now: Timestamp) {
        let key: Value = serde_dynamo::from_item(record.change.keys.clone()).unwrap();
        let (tenant, stream) = Tenant::split(key["s"].as_str().unwrap());
        let pot: usize = stream.trim_start_matches("pot-").parse().unwrap();
        let change = match record.event_name.as_str() {
            "INSERT" => Change::Insert(Commit::from_item(&record.change.new_image.clone().into()).into()),
            "REMOVE" => Change::Remove,
            _ => Change::Modify,
        };
        if tenant != self.tenants[0] {
            if let Change::Insert(commit) = change {
                self.of_neighbours.push(*commit);
            }
            return;
        }
        let beside = self.heads();
        let events = &mut self.events[pot];
        // A commit that is not at the head is left to the store's checker.
        if let Change::Insert(commit) = &change
            && commit.version.get() == events.len() as u64 + 1
        {
            commit.hash.hash(&mut self.digest);
            for at in commit.occurrences() {
                let fact = fact_in(at.event);
                let mut state = events.last().map(|last| last.state.clone()).unwrap_or_default();
                fact.iter().for_each(|fact| state.apply(fact));
                let version = at.version.get();
                events.push(Stored { fact, version, state, commit: commit.id, time: commit.time, landed: now, beside });
            }
        }
        self.changes.push((pot, key["v"].as_u64().unwrap(), now, change));
    }
}

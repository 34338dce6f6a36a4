//! A small domain for the tests of views, the feed and erasure. One command can add many events,
//! and each event adds its own version, so the right sum at any version is known.

use foldbook::{
    Request, Store,
    operate::{BuildAdmin, Rebuild},
};
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Instance, deadline};
use std::sync::Arc;
use tokio::sync::Notify;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub count: u64,
    pub held: bool,
    pub signed: Option<Personal<String>>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Add { times: u64 },
    Flag,
    Sign { name: Personal<String> },
    Hold { held: bool },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Added {},
    Flagged {},
    Signed { name: Personal<String> },
    Held { held: bool },
}

impl Aggregate for Tally {
    const NAME: &'static str = "tally";
    const COLLECTION: &'static str = "tallies";
    type Command = Command;
    type Internal = ();
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(match command {
            Command::Add { times } => vec![Event::Added {}; times as usize],
            Command::Flag => vec![Event::Flagged {}],
            Command::Sign { name } => vec![Event::Signed { name }],
            Command::Hold { held } => vec![Event::Held { held }],
        })
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        self.count += 1;
        match &event.data {
            Event::Signed { name } => self.signed = Some(name.clone()),
            Event::Held { held } => self.held = *held,
            Event::Added {} | Event::Flagged {} => {}
        }
    }

    fn may_forget(&self) -> Result<(), Refusal> {
        if self.held { Err(Refusal::new("legal-hold", "the tally is under a legal hold")) } else { Ok(()) }
    }
}

/// A row for each stream. It adds to itself, so an event that counts twice or never shows.
/// Version 3 has a bug: it panics on a flag.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Total<const V: u32> {
    sum: u64,
    code: u32,
    signed: Option<Personal<String>>,
}

impl<const V: u32> Projection for Total<V> {
    type Source = Tally;
    const NAME: &'static str = "total";
    const VERSION: u32 = V;

    fn project(event: &Recorded<Event>, tally: &Tally, rows: &mut Rows<Self>) {
        assert!(V != 3 || !matches!(event.data, Event::Flagged {}), "cannot count a flag");
        let version = event.version.get();
        let signed = tally.signed.clone();
        rows.update("", move |total| *total = Self { sum: total.sum + version, code: V, signed });
    }
}

/// What a [`Total`] holds at a version.
pub fn sum_at(version: u64) -> u64 {
    version * (version + 1) / 2
}

/// One row, `all`, that every stream feeds.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Everyone {
    events: u64,
    sum: u64,
}

impl Projection for Everyone {
    type Source = Tally;
    const NAME: &'static str = "everyone";
    const SHARED: bool = true;

    fn project(event: &Recorded<Event>, _: &Tally, rows: &mut Rows<Self>) {
        let version = event.version.get();
        rows.update("all", move |all| *all = Self { events: all.events + 1, sum: all.sum + version });
    }
}

/// A row for each event, such as `odd/003`, listed in the group `odd` or `even`, newest first.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    version: u64,
}

fn parity(version: u64) -> &'static str {
    if version.is_multiple_of(2) { "even" } else { "odd" }
}

impl Projection for Entry {
    type Source = Tally;
    const NAME: &'static str = "entries";

    fn project(event: &Recorded<Event>, _: &Tally, rows: &mut Rows<Self>) {
        let version = event.version.get();
        rows.put(format!("{}/{version:03}", parity(version)), Self { version });
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::new("newest", |entry: &Self| 999 - entry.version).grouped(|entry| parity(entry.version).into())]
    }
}

/// As a publisher it announces each flag, and as a saga it counts them in `tally-flags`.
#[derive(Serialize, JsonSchema)]
pub struct Flags {}

impl Publisher for Flags {
    type Source = Tally;
    const TYPE: &'static str = "tally.flagged.v1";

    fn publish(event: &Recorded<Event>, _: &Tally) -> Vec<Self> {
        Vec::from_iter(matches!(event.data, Event::Flagged {}).then_some(Self {}))
    }
}

impl Saga for Flags {
    type Source = Tally;
    const NAME: &'static str = "flags";

    fn react(event: &Recorded<Event>, _: &Tally, steps: &mut Steps) {
        if matches!(event.data, Event::Flagged {}) {
            steps.send::<Tally>("count", "flags", Command::Add { times: 1 });
        }
    }
}

/// The aggregate alone.
pub fn bare() -> App {
    App::new("tallies").aggregate::<Tally>()
}

/// The aggregate with one version of the view `total`.
pub fn with_total<const V: u32>() -> App {
    bare().projection::<Total<V>>()
}

/// Runs a command, and gives the stream's version.
pub async fn run(store: &Store, id: &str, command: Command) -> u64 {
    store.execute::<Tally>(id, command, Request::by(Caller::local())).await.unwrap().version.get()
}

/// Appends one commit of `times` events.
pub async fn add(store: &Store, id: &str, times: u64) -> u64 {
    run(store, id, Command::Add { times }).await
}

/// Works on a job until it has ended.
pub async fn finish(store: &Store, job: &str) {
    while BuildAdmin::of(store).advance(job, deadline()).await.unwrap().is_some() {}
}

/// Builds a new generation of a view.
pub async fn rebuild(store: &Store, view: &str, options: Rebuild) {
    finish(store, &BuildAdmin::of(store).start_rebuild(view, options).await.unwrap()).await;
}

/// Runs `work` until its instance has made `calls` calls to AWS, and then drops it, as a killed
/// process would be. Gives none if it was killed; the instance is then dead for good.
pub async fn killed_after<T>(instance: &Instance, mut calls: usize, work: impl Future<Output = T>) -> Option<T> {
    let dead = Arc::new(Notify::new());
    let kill = dead.clone();
    instance.faults.rule(move |_| {
        let Some(left) = calls.checked_sub(1) else {
            kill.notify_one();
            return Some(Fault::Hang);
        };
        calls = left;
        None
    });
    tokio::select! {
        biased;
        () = dead.notified() => None,
        done = Box::pin(work) => Some(done),
    }
}

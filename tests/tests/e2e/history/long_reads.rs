//! Rebuilds and feed pages read each commit a bounded number of times.

use crate::{
    running_sum::{Event, Tally, app, seed},
    tally::{self, Command, rebuild},
};
use foldbook::{
    Store,
    lambda::handlers,
    operate::{BuildAdmin, Rebuild},
};
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Head, Instance, Stack, column, deadline};
use std::time::Duration;
use tokio::time::Instant;

/// Its row is the state, which shows any event that was folded twice, never or out of order.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Trail {
    trail: i64,
}

impl Projection for Trail {
    type Source = Tally<100>;
    const NAME: &str = "trail";

    fn project(_: &Recorded<Event>, tally: &Tally<100>, rows: &mut Rows<Self>) {
        rows.put("", Self { trail: tally.trail });
    }
}

/// One stream that the relay has kept up with, so that its stored state and its snapshot are at its head.
async fn long_stream(commits: usize) -> Stack {
    let stack = Stack::new(|| app::<100>().projection::<Trail>()).await;
    seed(&stack, "a", Head::default(), commits, 1).await;
    stack.deliver(stack.records().await).await;
    stack.faults.take_items_read("events");
    stack
}

async fn assert_rebuilt(stack: &Stack) {
    assert_eq!(BuildAdmin::of(&stack.store).registry().await.unwrap().views["trail"].active, Some(2));
    let state = stack.store.load::<Tally<100>>("a", &Caller::local()).await.unwrap().unwrap().state;
    let rows = stack.scan("views").await;
    let row = rows.iter().find(|row| row["pk"].as_s().unwrap() == "trail@2#a").unwrap();
    assert_eq!(*row["b"].as_s().unwrap(), format!(r#"{{"trail":{}}}"#, state.trail));
}

async fn archive(stack: &Stack) -> usize {
    stack.clock.advance(Duration::from_hours(48));
    handlers::archive(&stack.store, 1, deadline()).await.unwrap().commits
}

fn objects_fetched(instance: &Instance) -> usize {
    instance.faults.take_calls().iter().filter(|call| call.operation == "S3 GET").count()
}

fn at_rate(rate: u32) -> Rebuild {
    Rebuild { rate: Some(rate), ..Rebuild::default() }
}

#[tokio::test]
async fn a_rebuild_reads_a_stream_of_several_scan_pages_once() {
    let stack = long_stream(3200).await;
    rebuild(&stack.store, "trail", Rebuild::default()).await;
    let read = stack.faults.take_items_read("events");
    assert!((3200..3210).contains(&read), "{read}");
    assert_rebuilt(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn a_rate_counts_every_read_and_those_of_the_archive_too() {
    for archived in [0, 799] {
        let stack = long_stream(800).await;
        if archived > 0 {
            assert_eq!(archive(&stack).await, archived);
        }
        let (started, _) = (Instant::now(), (objects_fetched(&stack), stack.faults.take_items_read("events")));
        rebuild(&stack.store, "trail", at_rate(50)).await;
        let read = stack.faults.take_items_read("events") as usize + objects_fetched(&stack) * archived;
        // The switch takes one more second.
        assert!(
            (800..810).contains(&read) && started.elapsed().as_secs() == 16 + 1,
            "{read} in {:?}",
            started.elapsed()
        );
        assert_rebuilt(&stack).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_outlasts_many_invocations_is_not_folded_from_its_start_in_each() {
    let stack = long_stream(800).await;
    let job = BuildAdmin::of(&stack.store).start_rebuild("trail", at_rate(10)).await.unwrap();
    let mut read = 0;
    for invocation in 0.. {
        assert!(invocation < 20, "the rebuild gets nowhere");
        let cold = stack.another().await;
        let left = BuildAdmin::of(&cold.store).advance(&job, Instant::now() + Duration::from_secs(10)).await.unwrap();
        read += cold.faults.take_items_read("events");
        if left.is_none() {
            break;
        }
    }
    assert!(read < 1100, "{read}");
    assert_rebuilt(&stack).await;
}

async fn feed(store: &Store, after: u64, limit: usize) -> Vec<u64> {
    let page = store.feed(0, after, limit, &Caller::local()).await.unwrap();
    page.items.iter().map(|event| event.position.unwrap()).collect()
}

#[tokio::test]
async fn a_feed_page_fetches_each_archive_object_once() {
    let stack = Stack::new(tally::bare).await;
    for id in ["a", "b"].repeat(30) {
        tally::add(&stack.store, id, 2).await;
        stack.relay().await;
    }
    let before = stack.api.items("/feed?after=5&limit=1000").await;
    assert_eq!(archive(&stack).await, 58);
    objects_fetched(&stack);
    assert_eq!(stack.api.items("/feed?after=5&limit=1000").await, before);
    assert_eq!((objects_fetched(&stack), before.len()), (2, 115));
}

#[tokio::test]
async fn a_feed_page_reads_only_the_entries_that_it_needs() {
    let stack = Stack::new(tally::bare).await;
    for _ in 0..12 {
        tally::add(&stack.store, "a", 10).await;
        stack.relay().await;
    }
    for (after, limit, entries) in [(0, 9, 1), (0, 10, 2), (15, 20, 3), (120, 10, 1)] {
        stack.faults.take_items_read("state");
        assert_eq!(feed(&stack.store, after, limit).await, Vec::from_iter((after + 1..=120).take(limit)));
        assert_eq!(stack.faults.take_items_read("state"), entries);
    }
}

#[tokio::test]
async fn a_page_opens_its_subjects_keys_side_by_side() {
    let stack = Stack::new(tally::bare).await;
    let names = Vec::from_iter((0..100).map(|number| format!("name {number}")));
    for (number, name) in names.iter().enumerate() {
        let name = Personal::new(name.clone()).about(format!("person-{number}").parse().unwrap());
        tally::run(&stack.store, "a", Command::Sign { name }).await;
    }
    stack.relay().await;
    for list in ["/feed", "/tallies/a/events"] {
        let cold = stack.another().await;
        cold.faults.always(Fault::Slow(Duration::from_millis(1)), |call| call.operation == "Decrypt");
        assert_eq!(column(&cold.api.items(list).await, "/data/name"), names);
        assert!((32..=64).contains(&cold.faults.take_most_in_flight()));
    }
}

#[tokio::test]
async fn a_state_in_the_past_is_read_from_the_milestone_before_it() {
    let stack = Stack::new(app::<100>).await;
    let (mut head, mut times) = (Head::default(), Vec::new());
    for _ in 0..5 {
        stack.clock.advance(Duration::from_secs(60));
        head = seed(&stack, "a", head, 130, 10).await;
        times.push(stack.clock.now());
    }
    stack.relay().await;
    let versions = [1999, 2000, 2001, 4005, 5999, 6001].map(|version| (format!("version={version}"), version));
    for (query, version) in versions.into_iter().chain([1, 3].map(|at| (format!("at={}", times[at]), 1300 * (at + 1))))
    {
        stack.faults.take_items_read("events");
        let state = stack.api.get(&format!("/tallies/a?{query}")).await.ok()["state"].clone();
        let trail = (0..version).fold(0, |trail, _| (trail * 31 + 1) % 1_000_003);
        assert_eq!((&state["sum"], &state["trail"]), (&version.into(), &trail.into()), "{query}");
        let read = stack.faults.take_items_read("events");
        assert!(read <= 120, "{query} read {read}");
    }
}

#[tokio::test]
async fn a_milestone_that_a_restore_has_lost_does_not_hide_the_one_before() {
    let stack = Stack::new(app::<100>).await;
    let kept = seed(&stack, "a", Head::default(), 15, 100).await;
    seed(&stack, "a", kept, 6, 100).await;
    stack.relay().await;
    // The same versions and times, with other commits.
    seed(&stack, "a", kept, 12, 50).await;
    stack.faults.take_calls();
    assert_eq!(stack.api.get("/tallies/a?version=2050").await.ok()["state"]["sum"], 2050);
    let mut queries = stack.faults.take_calls().into_iter().filter(|call| call.is("Query", "events"));
    assert!(queries.any(|call| call.body.contains(r#""N":"1001""#)), "it did not go on from version 1,000");
}

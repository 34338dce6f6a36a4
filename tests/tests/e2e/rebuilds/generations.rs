//! Rebuilding a view while it is written and read, and an operator's hold on its generations.

use crate::{
    processes::pass,
    tally::{self, Command, Everyone, Flags, add, finish, killed_after, rebuild, sum_at, with_total},
};
use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use foldbook::operate::{BuildAdmin, Built, GenerationAdmin, Rebuild};
use foldbook_core::{Call, Effect, EffectError, Steps, TryAgain};
use foldbook_tests::{Item, Stack, assert_views_match_history, deadline};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

const HOLD: Rebuild = Rebuild { hold: true, segments: None, rate: None };

/// The number of events in each stream, from the raw items.
async fn heads(stack: &Stack) -> BTreeMap<String, u64> {
    let mut heads = BTreeMap::new();
    for item in stack.scan("events").await {
        let id = item["s"].as_s().unwrap().strip_prefix("tally-").unwrap();
        *heads.entry(id.to_owned()).or_default() += item["e"].as_l().unwrap().len() as u64;
    }
    heads
}

async fn active(stack: &Stack, view: &str) -> Option<u32> {
    BuildAdmin::of(&stack.store).registry().await.unwrap().views[view].active
}

async fn sum(stack: &Stack, path: &str) -> u64 {
    stack.api.get(&format!("/views/total/{path}")).await.ok()["data"]["sum"].as_u64().unwrap()
}

#[tokio::test]
async fn a_rebuild_of_100_000_events_under_writes_killed_twice_equals_the_table_and_no_reader_steps_back() {
    let stack = Stack::new(|| with_total::<1>().publisher::<Flags>().saga::<Flags>()).await;
    for number in 0..500 {
        add(&stack.store, &(number % 100).to_string(), 200).await;
    }
    tally::run(&stack.store, "0", Command::Flag).await;
    stack.relay().await;
    // Its record is lost, so a message and a saga step are there for a rebuild to wrongly set off.
    tally::run(&stack.store, "unrelayed", Command::Flag).await;
    stack.records().await;
    assert!(heads(&stack).await.values().sum::<u64>() > 100_000);

    let (rebuilt, written, reads) = (Cell::new(false), Cell::new(0), Cell::new(0));
    let rebuilder = async {
        let (mut jobs, mut progress) = (Vec::new(), Vec::new());
        for calls in [110, 110, usize::MAX] {
            let (instance, before) = (stack.another().await, written.get());
            let options = Rebuild { segments: Some(5), ..Rebuild::default() };
            jobs.push(BuildAdmin::of(&instance.store).start_rebuild("total", options).await.unwrap());
            let job = jobs.last().unwrap();
            progress.push(BuildAdmin::of(&instance.store).progress(job).await.unwrap().unwrap().commits);
            let ended = killed_after(&instance, calls, finish(&instance.store, job)).await.is_some();
            assert_eq!(
                (ended, active(&stack, "total").await),
                if calls == 110 { (false, Some(1)) } else { (true, Some(2)) }
            );
            let side_effect = |call: &foldbook_tests::Call| {
                call.operation == "PublishBatch" || (!call.is_read() && call.body.contains(stack.table("events")))
            };
            assert!(!instance.faults.take_calls().iter().any(side_effect));
            // Writes and reads also fall between the lives, and after the switch.
            let read = reads.get();
            while written.get() < before + 4 || reads.get() < read + 8 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        assert!(jobs.iter().all(|job| *job == jobs[0]) && progress[2] > 0, "it did not resume: {progress:?}");
        rebuilt.set(true);
    };
    let writer = async {
        let mut random = StdRng::seed_from_u64(6);
        while !rebuilt.get() {
            add(&stack.store, &random.random_range(0..4).to_string(), random.random_range(1..4)).await;
            add(&stack.store, &format!("new{}", written.get()), 2).await;
            stack.relay().await;
            written.set(written.get() + 1);
        }
    };
    let reader = async {
        let mut seen = [0; 100];
        while !rebuilt.get() {
            // Every other read is of a stream that is being written.
            let id = (reads.get() / 2) % if reads.get() % 2 == 0 { 4 } else { 100 };
            let row = stack.api.get(&format!("/views/total/{id}")).await.ok();
            let version = row["version"].as_u64().unwrap();
            assert!(version >= seen[id].max(1000), "{id} stepped back from {} to {version}", seen[id]);
            assert_eq!(row["data"]["sum"], sum_at(version));
            seen[id] = version;
            reads.set(reads.get() + 1);
        }
    };
    tokio::join!(Box::pin(rebuilder), Box::pin(writer), Box::pin(reader));

    let heads = heads(&stack).await;
    assert_eq!(heads.len(), 102 + written.get());
    for (id, head) in &heads {
        assert_eq!(sum(&stack, id).await, sum_at(*head), "{id}");
    }
    assert_eq!((stack.published().len(), heads["flags"]), (1, 1));
}

#[tokio::test]
async fn a_held_generation_is_checked_switched_to_switched_back_from_and_removed() {
    let stack = Stack::new(with_total::<1>).await;
    add(&stack.store, "a", 3).await;
    stack.relay().await;
    assert!(
        GenerationAdmin::of(&stack.store)
            .switch("total")
            .await
            .unwrap_err()
            .to_string()
            .contains("no generation waiting")
    );
    assert!(
        GenerationAdmin::of(&stack.store)
            .start_switch_back("total", HOLD)
            .await
            .unwrap_err()
            .to_string()
            .contains("no earlier")
    );

    let job = BuildAdmin::of(&stack.store).start_rebuild("total", HOLD).await.unwrap();
    assert!(GenerationAdmin::of(&stack.store).switch("total").await.unwrap_err().to_string().contains("not complete"));
    stack.api.get("/views/total/a?generation=candidate").await.problem(503);
    finish(&stack.store, &job).await;
    assert_eq!(
        (GenerationAdmin::of(&stack.store).built("total", 2).await.unwrap(), active(&stack, "total").await),
        (Built::Held, Some(1))
    );
    add(&stack.store, "a", 1).await;
    stack.settle().await;
    assert_eq!(sum(&stack, "a?generation=candidate").await, sum_at(4));
    assert_eq!(GenerationAdmin::of(&stack.store).switch("total").await.unwrap(), 2);

    // The first generation misses these, and is not served again until it has them.
    add(&stack.store, "a", 1).await;
    add(&stack.store, "b", 2).await;
    stack.relay().await;
    let job = GenerationAdmin::of(&stack.store).start_switch_back("total", Rebuild::default()).await.unwrap();
    assert_eq!(GenerationAdmin::of(&stack.store).start_switch_back("total", Rebuild::default()).await.unwrap(), job);
    assert_eq!(active(&stack, "total").await, Some(2));
    finish(&stack.store, &job).await;
    assert_eq!(active(&stack, "total").await, Some(1));

    rebuild(&stack.store, "total", HOLD).await;
    assert_eq!(GenerationAdmin::of(&stack.store).discard("total").await.unwrap(), 3);
    let removed = GenerationAdmin::of(&stack.store).remove_old("total").await.unwrap();
    // Two rows are left, and the mark of the highest generation.
    assert_eq!((removed.generations, removed.items, stack.scan("views").await.len()), (vec![2, 3], 4, 3));
    assert_eq!((sum(&stack, "a").await, sum(&stack, "b").await), (sum_at(5), sum_at(2)));
    assert!(
        GenerationAdmin::of(&stack.store)
            .start_switch_back("total", HOLD)
            .await
            .unwrap_err()
            .to_string()
            .contains("no earlier")
    );
}

#[tokio::test]
async fn a_projection_that_fails_is_named_and_never_served() {
    let stack = Stack::new(with_total::<1>).await;
    add(&stack.store, "a", 2).await;
    tally::run(&stack.store, "a", Command::Flag).await;
    stack.relay().await;
    let new = stack.another_with(with_total::<1>().projection::<tally::Total<3>>()).await;
    rebuild(&new.store, "total", Rebuild::default()).await;
    let Built::Failed(failed) = GenerationAdmin::of(&new.store).built("total", 2).await.unwrap() else {
        panic!("it did not fail")
    };
    assert_eq!(failed[0].stream.as_str(), "tally-a");
    assert!(
        failed[0].parked.error.contains("version 3") && failed[0].parked.error.contains("cannot count a flag"),
        "{failed:?}"
    );

    add(&new.store, "a", 1).await;
    stack.relay_on(&new).await;
    let row = new.api.get("/views/total/a").await.ok();
    assert_eq!((&row["data"]["code"], &row["data"]["sum"]), (&1.into(), &sum_at(4).into()));
}

#[tokio::test(start_paused = true)]
async fn a_rate_caps_the_commits_read_each_second() {
    let stack = Stack::new(with_total::<1>).await;
    for number in 0..40 {
        add(&stack.store, &number.to_string(), 1).await;
    }
    // The clock is simulated, and moves only while the rebuild waits. The switch takes one more second.
    let started = tokio::time::Instant::now();
    rebuild(&stack.store, "total", Rebuild { rate: Some(5), ..Rebuild::default() }).await;
    assert_eq!((started.elapsed().as_secs(), active(&stack, "total").await), (8 + 1, Some(2)));
}

#[tokio::test]
async fn redoing_a_stream_mends_wrong_missing_and_surplus_rows() {
    let stack = Stack::ledger().await;
    stack.api.open_account("a", 10).await;
    stack.api.deposit("a", 5).await.ok();
    stack.relay().await;
    let mut items = stack.scan("views").await;
    items.retain(|item| item["pk"] == S("monthly-statement@1#a".into()));
    items.sort_by_key(|item| item["sk"].as_s().unwrap().clone());
    let [line, _, row] = &items[..] else { panic!("{items:?}") };
    let key = Item::from_iter(["pk", "sk"].map(|name| (name.to_owned(), line[name].clone())));
    stack.dynamodb().delete_item().table_name(stack.table("views")).set_key(Some(key)).send().await.unwrap();
    let put = || stack.dynamodb().put_item().table_name(stack.table("views")).set_item(Some(row.clone()));
    let wrong = row["b"].as_s().unwrap().replace("15", "99");
    put().item("b", S(wrong)).item("v", N("70".into())).send().await.unwrap();
    put().item("sk", S("r/1999-01".into())).send().await.unwrap();

    let stream = "account-a".parse().unwrap();
    let redone = GenerationAdmin::of(&stack.store).redo_stream("monthly-statement", &stream).await.unwrap();
    assert_eq!((redone.version.get(), redone.corrected), (3, 3));
    assert_eq!(GenerationAdmin::of(&stack.store).redo_stream("monthly-statement", &stream).await.unwrap().corrected, 0);
    stack.api.get("/views/monthly-statement/a/1999-01").await.problem(404);

    // A redo that gets to an event before the relay does not make it count twice.
    stack.api.deposit("a", 1).await.ok();
    GenerationAdmin::of(&stack.store).redo_stream("monthly-statement", &stream).await.unwrap();
    stack.api.get("/views/monthly-statement?prefix=a&min_version=4").await.ok();
    stack.api.deposit("a", 2).await.ok();
    stack.relay().await;
    assert_views_match_history(&stack.api, &["a"]).await;

    for (stream, cause) in [("account-none", "no stream"), ("transfer-a", "follows account")] {
        let error = GenerationAdmin::of(&stack.store)
            .redo_stream("monthly-statement", &stream.parse().unwrap())
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let shared = Stack::new(|| tally::bare().projection::<Everyone>()).await;
    let error =
        GenerationAdmin::of(&shared.store).redo_stream("everyone", &"tally-a".parse().unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("rebuild it whole"), "{error}");
}

/// An outside search index: the versions that it was sent, by generation.
#[derive(Clone, Default)]
struct Index(Arc<Mutex<BTreeMap<u32, Vec<u64>>>>);

impl Effect for Index {
    type Source = tally::Tally;
    const NAME: &'static str = "search";
    const REPLAYABLE: Option<u32> = Some(1);

    fn wants(_: &tally::Event) -> bool {
        true
    }

    async fn run(&self, call: Call<tally::Tally>) -> Result<Steps, EffectError> {
        self.0.lock().unwrap().entry(call.generation).or_default().push(call.event.version.get());
        Ok(Steps::default())
    }
}

#[tokio::test]
async fn a_replayable_effect_is_built_from_event_1_and_rebuilt_like_a_view() {
    let (stack, index) = (Stack::new(tally::bare).await, Index::default());
    add(&stack.store, "a", 3).await;
    stack.relay().await;
    stack.clock.advance(Duration::from_hours(48));
    let new = stack.another_with(tally::bare().effect(index.clone())).await;
    new.tick().await;
    let job = BuildAdmin::of(&new.store).start_rebuild("search", Rebuild::default()).await.unwrap();
    assert!(BuildAdmin::of(&new.store).advance(&job, deadline()).await.unwrap().is_none());
    add(&new.store, "a", 1).await;
    stack.relay_on(&new).await;
    assert_eq!(*index.0.lock().unwrap(), BTreeMap::from([(1, vec![1, 2, 3]), (2, vec![1, 2, 3, 4])]));
}

#[tokio::test]
async fn a_rebuild_waits_out_an_effects_delay_and_scans_no_more_meanwhile() {
    struct Throttled;
    impl Effect for Throttled {
        type Source = tally::Tally;
        const NAME: &'static str = "search";
        const REPLAYABLE: Option<u32> = Some(1);

        fn wants(_: &tally::Event) -> bool {
            true
        }

        async fn run(&self, call: Call<tally::Tally>) -> Result<Steps, EffectError> {
            let is_throttled = (call.generation, call.attempt) == (2, 1);
            if is_throttled { Err(TryAgain::after(Duration::from_hours(1)).into()) } else { Ok(Steps::default()) }
        }
    }
    let stack = Stack::new(|| tally::bare().effect(Throttled)).await;
    add(&stack.store, "a", 1).await;
    stack.relay().await;
    let job = BuildAdmin::of(&stack.store).start_rebuild("search", Rebuild::default()).await.unwrap();
    BuildAdmin::of(&stack.store).advance(&job, deadline()).await.unwrap();
    stack.faults.take_calls();
    pass(&stack, Duration::from_mins(30)).await;
    assert!(stack.faults.take_calls().iter().all(|call| call.operation != "Scan"));
    assert_eq!(active(&stack, "search").await, Some(1));
    pass(&stack, Duration::from_mins(40)).await;
    assert_eq!(active(&stack, "search").await, Some(2));
}

//! Snapshots and the cache change what a load costs, and never what it gives.

use crate::{
    running_sum::{Command, Tally, add, app, expected, seed},
    tables::{self, commit_key, read_units, snapshot, snapshot_key},
};
use aws_sdk_dynamodb::types::AttributeValue;
use foldbook_core::App;
use foldbook_tests::{Head, Instance, Stack};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

async fn state(instance: &Instance, id: &str) -> serde_json::Value {
    instance.api.get(&format!("/tallies/{id}")).await.ok()
}

/// More commits than a load's first page holds, so that it looks for the snapshot.
async fn snapshotted() -> Stack {
    let stack = Stack::new(app::<10>).await;
    seed(&stack, "a", Head::default(), 40, 1).await;
    stack.relay().await;
    assert_eq!(snapshot(&stack, "tally-a").await.unwrap()["head"]["version"], 40);
    stack
}

async fn three_ways_agree(steps: Vec<(Vec<i64>, bool)>) {
    let stack = Stack::new(app::<7>).await;
    let without_snapshots = async || stack.another_with(app::<0>()).await;
    seed(&stack, "a", Head::default(), 25, 1).await;
    stack.relay().await;
    let mut history = vec![1; 25];
    for (amounts, relay) in steps {
        add(&stack.api, "a", &amounts).await.ok();
        history.extend(amounts);
        if relay {
            stack.relay().await;
        }
        let cold = stack.another().await;
        assert_eq!(state(&cold, "a").await, expected("a", &history), "snapshot and tail");
        let from_the_start = |call: &foldbook_tests::Call| call.json()["ExpressionAttributeValues"][":v"]["N"] == "1";
        assert!(!cold.faults.take_calls().iter().any(from_the_start), "the snapshot was not used");
        assert_eq!(state(&stack, "a").await, expected("a", &history), "cache");
        assert_eq!(state(&without_snapshots().await, "a").await, expected("a", &history), "full fold");
    }
}

proptest! {
    #![proptest_config(Config { cases: 8, rng_seed: RngSeed::Fixed(4), failure_persistence: None, max_shrink_iters: 20, ..Config::default() })]
    #[test]
    fn snapshot_plus_tail_the_cache_and_a_full_fold_agree(steps in vec((vec(0..1000i64, 1..17), any::<bool>()), 2..9)) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(three_ways_agree(steps));
    }
}

#[tokio::test]
async fn a_key_retried_after_5000_commands_many_snapshots_and_a_restart_returns_its_first_answer() {
    let stack = Stack::new(app::<100>).await;
    let first = add(&stack.api.with("Idempotency-Key", "first"), "a", &[7, 8]).await.ok();
    let mut snapshots = std::collections::BTreeSet::new();
    for round in 0..20 {
        for command in 0..250 {
            let request = foldbook::Request::by(foldbook_core::Caller::local());
            let request = if command == 0 { request.idempotency_key(&format!("round-{round}")) } else { request };
            stack.store.execute::<Tally<100>>("a", Command::Add { amounts: vec![1] }, request).await.unwrap();
        }
        stack.relay().await;
        snapshots.insert(snapshot(&stack, "tally-a").await.unwrap()["head"]["version"].as_u64());
    }
    assert_eq!(snapshots.len(), 20);

    let restarted = stack.another().await;
    for instance in [&restarted, &*stack] {
        instance.faults.take_calls();
        let keyed = instance.api.with("Idempotency-Key", "first");
        assert_eq!(add(&keyed, "a", &[7, 8]).await.ok(), first);
        add(&keyed, "a", &[9]).await.refused("idempotency-key-reused");
        assert_eq!(add(&instance.api.with("Idempotency-Key", "round-9"), "a", &[1]).await.ok()["version"], 2253);
        assert!(instance.faults.take_calls().iter().all(|call| call.is_read()));
    }
    assert_eq!(state(&restarted, "a").await["version"], 5002);
}

#[tokio::test]
async fn two_instances_with_stale_caches_never_answer_wrongly() {
    let stack = Stack::new(app::<7>).await;
    let (mut random, mut seen) = (StdRng::seed_from_u64(4), std::collections::BTreeSet::new());
    // Fresh instances each round: one whose cache keeps missing soon stops trusting it.
    for id in (0..15).map(|round| round.to_string()) {
        let instances = [stack.another().await, stack.another().await];
        let mut history = Vec::new();
        for _ in 0..14 {
            let mut api = instances[random.random_range(0..2)].api.clone();
            let (amount, head) = (random.random_range(-12..10), history.len());
            let wanted = random.random_bool(0.4).then(|| head.saturating_sub(random.random_range(0..2)));
            if let Some(wanted) = wanted {
                api = api.with("If-Match", &format!("\"{wanted}\""));
            }
            let answer = add(&api, &id, &[amount]).await;
            seen.insert(answer.status);
            if wanted.is_some_and(|wanted| wanted != head) {
                assert!(answer.problem(412)["detail"].as_str().unwrap().ends_with(&format!("version {head}")));
            } else if history.iter().sum::<i64>() + amount < 0 {
                answer.refused("below-zero");
            } else {
                history.push(amount);
                assert_eq!(answer.ok()["version"], history.len());
            }
        }
        if !history.is_empty() {
            assert_eq!(state(&instances[0], &id).await, expected(&id, &history));
        }
    }
    assert_eq!(seen, [200, 412, 422].into());
}

#[tokio::test]
async fn a_state_too_large_to_snapshot_costs_only_time() {
    let stack = snapshotted().await;
    for _ in 0..12 {
        stack.api.post("/tallies/a/note", json!({"text": "x".repeat(40_000)})).await.ok();
    }
    let first = add(&stack.api.with("Idempotency-Key", "k"), "a", &[2]).await.ok();
    stack.relay().await;
    assert_eq!(snapshot(&stack, "tally-a").await.unwrap()["head"]["version"], 40);
    let cold = stack.another().await;
    assert_eq!(add(&cold.api.with("Idempotency-Key", "k"), "a", &[2]).await.ok(), first);
    let state = &state(&cold, "a").await["state"];
    assert_eq!((state["sum"].as_i64(), state["notes"].as_str().unwrap().len()), (Some(42), 480_000));
}

#[tokio::test]
async fn a_corrupt_or_deleted_snapshot_costs_only_time_and_is_made_again() {
    let stack = snapshotted().await;
    let sound = tables::get(&stack, "state", snapshot_key("tally-a")).await.unwrap();
    let body = sound["b"].as_s().unwrap();
    let wrong_digit = body.replace(r#"\"sum\":40"#, r#"\"sum\":41"#);
    assert_ne!(&wrong_digit, body);
    let wrong_place = body.replace(r#""head_commit":40"#, r#""head_commit":39"#);
    for corrupt in [AttributeValue::S(wrong_digit), AttributeValue::S(wrong_place), AttributeValue::S("{".into())]
        .into_iter()
        .chain([AttributeValue::Bool(true)])
    {
        let mut item = sound.clone();
        item.insert("b".into(), corrupt);
        tables::put(&stack, "state", item).await;
        assert_eq!(state(&stack.another().await, "a").await, expected("a", &[1; 40]));
    }
    tables::delete(&stack, "state", snapshot_key("tally-a")).await;
    assert_eq!(state(&stack.another().await, "a").await, expected("a", &[1; 40]));
    add(&stack.api, "a", &[1; 10]).await.ok();
    stack.relay().await;
    assert_eq!(snapshot(&stack, "tally-a").await.unwrap()["head"]["version"], 50);
}

#[tokio::test]
async fn a_snapshot_ahead_of_a_restored_table_costs_only_time() {
    let stack = snapshotted().await;
    add(&stack.api.with("Idempotency-Key", "lost"), "a", &[5; 10]).await.ok();
    stack.relay().await;
    assert_eq!(snapshot(&stack, "tally-a").await.unwrap()["head"]["version"], 50);
    tables::delete(&stack, "events", commit_key("tally-a", 41)).await;

    let mut history = vec![1; 40];
    assert_eq!(state(&stack.another().await, "a").await, expected("a", &history));
    // Another history reaches the snapshot's very version, and the lost commit's key is free again.
    add(&stack.another().await.api.with("Idempotency-Key", "lost"), "a", &[2; 10]).await.ok();
    history.extend([2; 10]);
    assert_eq!(state(&stack.another().await, "a").await, expected("a", &history));
}

#[tokio::test]
async fn a_snapshot_is_made_again_when_the_states_shape_changes() {
    let stack = snapshotted().await;
    let old = snapshot(&stack, "tally-a").await.unwrap();
    let released = stack.another_with(App::new("tally").aggregate::<Tally<10, 2>>()).await;
    add(&released.api, "a", &[1]).await.ok();
    stack.relay_on(&released).await;
    let new = snapshot(&stack, "tally-a").await.unwrap();
    assert_ne!(new["shape"], old["shape"]);
    assert_eq!(new["head"]["version"], 41);
    assert_eq!(state(&stack.another().await, "a").await, expected("a", &[1; 41]));
}

/// The read units of a cold, keyed command on a stream of `events`, with the longest tail that a
/// relay which keeps up can leave. All but the last 200 events are in commits of `size`.
async fn cold_units(events: usize, size: usize) -> usize {
    let stack = Stack::new(app::<100>).await;
    let head = seed(&stack, "a", Head::default(), (events - 200) / size, size).await;
    let head = seed(&stack, "a", head, 101, 1).await;
    let newest = stack.records().await.pop().unwrap();
    assert!(stack.deliver(vec![newest]).await.is_empty());
    stack.work().await;
    seed(&stack, "a", head, 99, 1).await;
    let cold = stack.another().await;
    assert_eq!(add(&cold.api.with("Idempotency-Key", "k"), "a", &[1]).await.ok()["version"], events + 1);
    let units = read_units(&stack, &cold.faults.take_calls()).await;
    println!("{events} events: {units} read units");
    units
}

#[tokio::test]
async fn a_snapshot_that_is_too_slow_for_the_relay_is_taken_by_a_worker_which_is_called_once() {
    let stack = Stack::new(app::<100>).await;
    let head = seed(&stack, "a", Head::default(), 101, 1).await;
    let has_a_snapshot = async || stack.scan("state").await.iter().any(|item| item["sk"].as_s().unwrap() == "snapshot");
    tokio::time::pause();
    stack
        .faults
        .always(foldbook_tests::Fault::Slow(std::time::Duration::from_secs(2)), |call| call.body.contains("snapshot#"));
    stack.relay_without_workers().await;
    seed(&stack, "a", head, 1, 1).await;
    stack.relay_without_workers().await;
    let messages = stack.work_messages().await;
    assert_eq!((has_a_snapshot().await, messages.len()), (false, 1));
    foldbook::lambda::handlers::work(&stack.store, &messages, foldbook_tests::deadline()).await;
    assert!(has_a_snapshot().await);
}

#[tokio::test]
async fn a_cold_command_on_100000_events_reads_at_most_twice_the_units_of_1000() {
    assert!(cold_units(100_000, 200).await <= 2 * cold_units(1000, 1).await);
}

#[tokio::test]
#[ignore = "writes 100,000 items: cargo test --workspace --test e2e 100000_commits -- --ignored --nocapture"]
async fn a_cold_command_on_100000_commits_reads_at_most_twice_the_units_of_1000() {
    assert!(cold_units(100_000, 1).await <= 2 * cold_units(1000, 1).await);
}

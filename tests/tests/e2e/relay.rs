//! The relay under everything that DynamoDB Streams and SNS may do to it.

use aws_lambda_events::dynamodb::Event;
use foldbook::lambda::handlers;
use foldbook_tests::{Fault, Stack, assert_views_match_history, column, money_moved};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::json;
use std::{collections::BTreeMap, time::Duration};
use tokio::time::Instant;

const ACCOUNTS: [&str; 3] = ["a", "b", "c"];

/// Moves money in and out of each account over several months, past zero in both directions.
async fn random_history(stack: &Stack, random: &mut StdRng) {
    for id in ACCOUNTS {
        stack.api.post(&format!("/accounts/{id}/open"), json!({"currency": "USD", "overdraft_limit": 9999})).await.ok();
    }
    for id in ACCOUNTS.iter().cycle().take(36) {
        stack.clock.advance(Duration::from_hours(48));
        let command = if random.random() { "deposit" } else { "withdraw" };
        stack.api.post(&format!("/accounts/{id}/{command}"), json!({"amount": random.random_range(1..100)})).await.ok();
    }
}

/// Each account's changes were published once, in order.
async fn assert_published_in_order(stack: &Stack) {
    stack.work().await;
    for id in ACCOUNTS {
        let versions: Vec<u64> = (2..=stack.api.account(id).await.0).collect();
        assert_eq!(column(&money_moved(&stack.published(), id), "/data/version"), versions, "account {id}");
    }
}

#[tokio::test]
async fn shuffled_repeated_withheld_and_delete_records_leave_the_views_right() {
    for seed in 0..4 {
        let (stack, mut random) = (Stack::ledger().await, StdRng::seed_from_u64(seed));
        random_history(&stack, &mut random).await;
        let records = stack.records().await;
        // Any later record brings a stream up to date, so only each stream's last must arrive.
        let last: BTreeMap<_, _> =
            records.iter().map(|record| (format!("{:?}", record.change.keys["s"]), record)).collect();
        let mut delivered: Vec<_> = last.into_values().cloned().collect();
        for record in &records {
            delivered.extend(std::iter::repeat_n(record.clone(), random.random_range(0..3)));
            if random.random_bool(0.2) {
                let mut delete = record.clone();
                delete.event_name = "REMOVE".into();
                delete.change.new_image = Default::default();
                delivered.push(delete);
            }
        }
        delivered.shuffle(&mut random);

        // Two relays run at once, each on its own share.
        let other = stack.another().await;
        for batch in delivered.chunks(10) {
            let (left, right) = batch.split_at(batch.len() / 2);
            let failed = tokio::join!(stack.deliver(left.to_vec()), other.deliver(right.to_vec()));
            assert!(failed.0.is_empty() && failed.1.is_empty(), "seed {seed}: {failed:?}");
        }
        assert_views_match_history(&stack.api, &ACCOUNTS).await;
        assert_published_in_order(&stack).await;
    }
}

#[tokio::test]
async fn a_publish_batch_that_fails_one_entry_loses_and_reorders_nothing() {
    let stack = Stack::ledger().await;
    random_history(&stack, &mut StdRng::seed_from_u64(1)).await;
    let mut batches = 0;
    stack.faults.rule(move |call| {
        batches += usize::from(call.operation == "PublishBatch");
        (call.operation == "PublishBatch" && [2, 5, 6].contains(&batches)).then_some(Fault::FailFirstEntry)
    });
    stack.settle().await;
    assert_eq!(stack.faults.injected(), 3);
    assert_published_in_order(&stack).await;
    assert_views_match_history(&stack.api, &ACCOUNTS).await;
}

#[tokio::test]
async fn lost_replies_to_the_relay_count_nothing_twice() {
    let (stack, mut random) = (Stack::ledger().await, StdRng::seed_from_u64(2));
    random_history(&stack, &mut random).await;
    stack.faults.rule(move |_| random.random_bool(0.15).then_some(Fault::LostReply));
    stack.relay().await;
    assert!(stack.faults.injected() > 0);
    stack.faults.heal();
    stack.settle().await;
    assert_views_match_history(&stack.api, &ACCOUNTS).await;
    assert_published_in_order(&stack).await;
}

#[tokio::test]
async fn only_the_stream_that_failed_is_reported_to_come_again() {
    let stack = Stack::ledger().await;
    random_history(&stack, &mut StdRng::seed_from_u64(3)).await;
    let records = stack.records().await;
    stack.faults.always(Fault::Unreachable, |call| call.table == "state" && call.body.contains("account-b"));
    let first_of_b = records[1].change.sequence_number.clone().unwrap();
    assert_eq!(stack.deliver(records.clone()).await, [first_of_b]);

    stack.faults.heal();
    assert!(stack.deliver(records[1..].to_vec()).await.is_empty());
    assert_views_match_history(&stack.api, &ACCOUNTS).await;
    assert_published_in_order(&stack).await;
}

#[tokio::test]
async fn a_relay_that_runs_out_of_time_returns_its_work() {
    let stack = Stack::ledger().await;
    random_history(&stack, &mut StdRng::seed_from_u64(4)).await;
    let mut batch = Event::default();
    batch.records = stack.records().await;
    stack.faults.always(Fault::Hang, |call| call.table == "views");
    let deadline = Instant::now() + Duration::from_millis(500);
    assert_eq!(handlers::relay(&stack.store, batch.clone(), deadline).await.batch_item_failures.len(), ACCOUNTS.len());

    stack.faults.heal();
    assert!(stack.deliver(batch.records).await.is_empty());
    stack.settle().await;
    assert_views_match_history(&stack.api, &ACCOUNTS).await;
    assert_published_in_order(&stack).await;
}

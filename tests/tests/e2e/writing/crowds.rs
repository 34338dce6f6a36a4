//! Many commands for one stream in one process wait their turn, and so cost one put each.

use crate::messaging::support::parked;
use foldbook_tests::{Fault, Stack};
use futures::future::join_all;
use serde_json::json;
use std::time::Duration;
use tokio::time::Instant;

fn puts(stack: &Stack) -> usize {
    stack.faults.take_calls().iter().filter(|call| call.is("PutItem", "events")).count()
}

#[tokio::test]
async fn sixty_transfers_into_one_account_and_out_of_it_cost_one_put_a_step() {
    let stack = Stack::ledger().await;
    stack.api.open_account("shop", 0).await;
    for id in 0..60 {
        stack.api.open_account(&id.to_string(), 5).await;
    }
    stack.relay().await;
    for (direction, balance) in [("in", 300), ("out", 0)] {
        for id in (0..60).map(|id| id.to_string()) {
            let (from, to) = if direction == "in" { (&*id, "shop") } else { ("shop", &*id) };
            let request = json!({"from": from, "to": to, "amount": 5});
            stack.api.post(&format!("/transfers/{direction}{id}/request"), request).await.ok();
        }
        puts(&stack);
        // On a busy machine the relay would cut a step short after a second, and a worker repeat it.
        tokio::time::pause();
        stack.relay().await;
        tokio::time::resume();
        assert_eq!(puts(&stack), 60 * 4, "a debit, a credit, a settling and a completion");
        assert_eq!((stack.api.account("shop").await.1, parked(&stack).await.len()), (balance, 0));
    }
}

#[tokio::test]
async fn sixty_four_clients_and_as_many_readers_on_one_account_cost_one_put_a_command() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 0).await;
    puts(&stack);
    let client = async || {
        for _ in 0..3 {
            stack.api.deposit("42", 1).await.ok();
            stack.api.get("/accounts/42").await.ok();
        }
    };
    join_all((0..64).map(|_| client())).await;
    assert_eq!((puts(&stack), stack.api.account("42").await), (192, (193, 192)));
}

#[tokio::test]
async fn batches_that_name_the_same_streams_in_either_order_do_not_wait_for_each_other_for_ever() {
    let stack = Stack::ledger().await;
    let deposit = |id| json!({"path": format!("/accounts/{id}/deposit"), "body": {"amount": 1}});
    join_all(["a", "b"].map(|id| stack.api.open_account(id, 0))).await;
    let orders = [["a", "b"], ["b", "a"]].into_iter().cycle().take(20);
    let answers = join_all(orders.map(|ids| stack.api.post("/batch", json!({"commands": ids.map(deposit)})))).await;
    answers.into_iter().for_each(|answer| drop(answer.ok()));
    assert_eq!(stack.faults.take_calls().iter().filter(|call| call.operation == "TransactWriteItems").count(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_loses_to_other_processes_for_longer_than_a_client_would_wait_does_not_park() {
    let stack = Stack::ledger().await;
    join_all([("payer", 5), ("shop", 0)].map(|(id, balance)| stack.api.open_account(id, balance))).await;
    stack.relay().await;
    stack.api.post("/transfers/t/request", json!({"from": "payer", "to": "shop", "amount": 5})).await.ok();
    let lost = json!({"__type": "com.amazonaws.dynamodb.v20120810#ConditionalCheckFailedException"});
    let busy_until = Instant::now() + Duration::from_secs(12);
    stack.faults.always(Fault::Reply(400, lost.to_string()), move |call| {
        call.is("PutItem", "events") && call.json()["Item"]["s"]["S"] == "account-shop" && Instant::now() < busy_until
    });
    stack.relay().await;
    assert!(stack.faults.injected() > 20);
    assert_eq!((stack.api.account("shop").await.1, parked(&stack).await.len()), (5, 0));
}

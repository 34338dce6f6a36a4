//! `adopt` on a stack that is in use, and on a source that still is.

use super::*;
use crate::{
    messaging::support::{crashing, payment},
    tenants::{staff, store_of, with_tenants},
};
use foldbook::{audit::Verifier, operate::InboxAdmin};
use foldbook_tests::{Call, Commit, Fault, Stack};
use std::{sync::Arc, time::Duration};
use tokio::sync::Notify;

#[tokio::test]
async fn a_payment_for_an_account_that_is_not_adopted_yet_can_follow_it() {
    let stack = Stack::ledger().await;
    stack.api.post("/dev/inbox", payment("early", "7", 5)).await.ok();
    let events = Vec::from_iter((0..20).map(|id: u8| opened(&id.to_string(), "")));
    let adopted = adopt(&stack.store, &events).await;
    assert_eq!((adopted.streams, adopted.problems), (20, vec![]));
    for _ in 0..2 {
        InboxAdmin::of(&stack.store).retry_message("/payments", "early").await.ok();
        assert_eq!(stack.api.account("7").await, (2, 5));
    }
}

#[tokio::test]
async fn an_id_that_is_opened_during_the_check_stops_the_run_and_keeps_its_claim() {
    let stack = Stack::ledger().await;
    let events = [opened("a", "ada@example.com"), opened("b", "")];
    // The account is opened once the first check has read the store, just before the tenant is paused.
    let other = stack.another().await;
    let checked = Arc::new(Notify::new());
    let signal = checked.clone();
    stack.faults.once(Fault::Slow(Duration::from_millis(1500)), move |call| {
        let is_the_first_write = !call.is_read();
        is_the_first_write.then(|| signal.notify_one()).is_some()
    });
    let interloper = async {
        checked.notified().await;
        assert_eq!(open_with(&other.api, "a", "eve@example.com").await, 200);
    };
    let (adopted, ()) = tokio::join!(adopt(&stack.store, &events), interloper);
    assert!(adopted.problems[0].contains("diverged"), "{:?}", adopted.problems);
    assert_eq!(stack.scan("events").await.len(), 1);
    assert_ne!(open_with(&stack.api, "c", "eve@example.com").await, 200);
    assert_eq!(open_with(&stack.api, "d", "ada@example.com").await, 200);
}

#[tokio::test]
async fn someone_who_is_erased_in_the_source_between_two_runs_is_erased_here() {
    let stack = Stack::ledger().await;
    adopt(&stack.store, &[opened("a", "ada@example.com")]).await;
    let data = json!({"owner": "jwt:ada", "currency": "USD", "overdraft_limit": 0, "holder": {"$forgotten": true}});
    let again = adopt(&stack.store, &[event("account-a", "AccountOpened", data, "1994-01-01")]).await;
    assert_eq!((again.erased, again.problems), (1, vec![]));
    let reader = stack.another().await;
    assert_eq!(reader.api.get("/accounts/a").await.ok()["state"]["holder"], json!({"forgotten": true}));
    assert_eq!(open_with(&reader.api, "b", "ada@example.com").await, 200);
}

#[tokio::test]
async fn one_file_gives_each_tenant_commit_ids_of_its_own() {
    let stack = with_tenants(ledger::app).await;
    for tenant in ["acme", "globex"] {
        adopt(&store_of(&stack.store, tenant), &[opened("a", "")]).await;
    }
    let ids = Vec::from_iter(stack.scan("events").await.iter().map(|item| Commit::from_item(item).id));
    assert!(ids.len() == 2 && ids[0] != ids[1]);
}

/// The calls of an adoption and of its job.
async fn calls_to_adopt(stack: &Stack, events: &[RawEvent]) -> usize {
    let operator = stack.another().await;
    let store = store_of(&operator.store, "acme");
    let job = adopt(&store, events).await.ending.job.unwrap();
    while foldbook::operate::BuildAdmin::of(&store).advance(&job, foldbook_tests::deadline()).await.unwrap().is_some() {
    }
    assert_eq!(staff(&stack.api, "acme").get("/views/account-summary/0").await.status, 200);
    operator.faults.take_calls().iter().filter(|call| call.operation != "Scan").count()
}

#[tokio::test]
async fn other_tenants_streams_cost_an_adoption_nothing_but_the_scan() {
    let (alone, beside) = (with_tenants(ledger::app).await, with_tenants(ledger::app).await);
    let others = Vec::from_iter((0..40).map(|id: u8| opened(&id.to_string(), "")));
    adopt(&store_of(&beside.store, "globex"), &others).await;
    beside.settle().await;
    let events = [opened("0", ""), deposited("0", 5, "2000-01-01")];
    assert!(calls_to_adopt(&beside, &events).await <= calls_to_adopt(&alone, &events).await);
}

#[tokio::test]
async fn the_calls_for_holders_grow_no_faster_than_their_number() {
    let mut calls = Vec::new();
    for count in [6, 60] {
        let holders = Vec::from_iter((0..count).map(|id: u8| opened(&id.to_string(), &format!("{id}@example.com"))));
        calls.push(calls_to_adopt(&with_tenants(ledger::app).await, &holders).await);
    }
    assert!(calls[1] <= 10 * calls[0], "{calls:?}");
}

#[tokio::test]
async fn only_a_source_with_all_that_a_killed_run_had_opens_its_tenant() {
    let stack = Stack::ledger().await;
    let mut events = vec![opened("a", ""), deposited("a", 1, "2000-01-01"), opened("b", ""), opened("c", "")];
    let is_of_b = |call: &Call| call.is("PutItem", "events") && call.body.contains("account-b");
    assert!(crashing(&stack, is_of_b, adopt(&stack.store, &events)).await.is_none());
    assert!(Verifier::of(&stack.store).verify(None, std::io::sink()).await.is_err());
    assert_eq!(adopt(&stack.store, &events[..2]).await.ending.paused.len(), 1);
    stack.api.deposit("a", 1).await.problem(503);
    events.rotate_right(2);
    assert!(adopt(&stack.store, &events).await.ending.paused.is_empty());
    stack.api.deposit("a", 1).await.ok();
}

//! A subscriber asks for integration events again.

use foldbook::audit::Health;
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Stack, column, money_moved};
use ledger::account::{Account, AccountEvent};
use serde_json::{Value, json};
use std::time::Duration;

const RESEND: &str = "/integration-events/resend";

fn ids(events: &[Value], account: &str) -> Vec<Value> {
    column(&money_moved(events, account), "/id")
}

#[tokio::test]
async fn one_streams_events_come_again_under_their_ids_once_for_each_key() {
    let stack = Stack::ledger().await;
    stack.api.open_account("a", 5).await;
    stack.api.open_account("b", 5).await;
    stack.relay().await;
    let (first, keyed) = (stack.published(), stack.api.with("Idempotency-Key", "k"));
    let asked = keyed.post(RESEND, json!({"stream": "account-a"})).await;
    assert_eq!(asked.status, 202, "{}", asked.text);
    stack.settle().await;
    assert_eq!(keyed.post(RESEND, json!({"stream": "account-a"})).await.json, asked.json);
    stack.settle().await;
    assert_eq!(stack.published()[first.len()..], money_moved(&first, "a"));

    for (wanted, status, cause) in [
        (json!({}), 400, "give a stream"),
        (json!({"from": "2026-03-10"}), 400, "with a zone"),
        (json!({"from": "2026-03-10T00:00:00Z", "to": "2026-03-09T00:00:00Z"}), 400, "after its end"),
        (json!({"stream": "account-a", "since": "2026-03-10T00:00:00Z"}), 400, "unknown field"),
        (json!({"stream": "account-z"}), 404, "no stream"),
    ] {
        let problem = stack.api.post(RESEND, wanted).await.problem(status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn a_long_resend_goes_on_in_parts_with_no_gap_and_in_order() {
    let stack = Stack::ledger().await;
    stack.api.open_account("long", 1).await;
    stack.clock.advance(Duration::from_secs(1));
    let from = stack.clock.now();
    for n in 0..110 {
        stack.api.open_account(&format!("s{n}"), 1).await;
        stack.api.deposit("long", 1).await.ok();
    }
    stack.relay().await;
    let first = stack.published();
    assert_eq!(stack.api.post(RESEND, json!({"from": from})).await.status, 202);

    tokio::time::pause();
    stack.faults.always(Fault::Slow(Duration::from_secs(1)), |call| call.operation == "PublishBatch");
    assert_eq!(stack.tick().await.tried("tasks"), 1);
    assert_eq!(Health::of(&stack.store).status(0).await.unwrap().tasks.len(), 1, "it has left a second part");
    stack.settle().await;
    let again = &stack.published()[first.len()..];
    assert_eq!(again.len(), first.iter().filter(|event| event["time"] == json!(from)).count());
    assert!(ids(again, "long").len() == 110 && ids(&first, "long").ends_with(&ids(again, "long")));
}

/// A later release's publisher, which cannot read one old event.
#[derive(Serialize, JsonSchema)]
struct Picky;

impl Publisher for Picky {
    type Source = Account;
    const TYPE: &str = "picky.v1";
    const SINCE: Option<&str> = Some("2020-01-01T00:00:00Z");

    fn publish(event: &Recorded<AccountEvent>, _: &Account) -> Vec<Self> {
        assert!((event.stream.id(), event.version.get()) != ("bad", 3), "this event is too old");
        Vec::new()
    }
}

#[tokio::test]
async fn a_stream_that_fails_is_parked_alone_and_nothing_is_sent_over_and_over() {
    let stack = Stack::ledger().await;
    for account in ["a", "bad", "z"] {
        stack.api.open_account(account, 1).await;
        stack.api.deposit(account, 1).await.ok();
    }
    stack.relay().await;
    let (first, later) = (stack.published(), stack.another_with(ledger::app().publisher::<Picky>()).await);
    assert_eq!(later.api.post(RESEND, json!({"from": "2026-01-01T00:00:00Z"})).await.status, 202);
    for _ in 0..5 {
        later.tick().await;
        stack.clock.advance(Duration::from_mins(15));
    }
    let again = &stack.published()[first.len()..];
    assert_eq!((ids(again, "a"), ids(again, "z")), (ids(&first, "a"), ids(&first, "z")));
    assert_eq!(ids(again, "bad"), ids(&first, "bad").split_last().unwrap().1);
    assert_eq!(Health::of(&later.store).status(0).await.unwrap().attention.len(), 1);
}

//! What a later release stores is kept by this one, as in a deploy or after a rollback.

use crate::tables;
use aws_sdk_dynamodb::types::AttributeValue::S;
use foldbook::{audit::Health, operate::BuildAdmin};
use foldbook_tests::{Item, Stack};
use serde_json::{Value, json};

async fn record(stack: &Stack, pk: &str, sk: &str) -> (Item, Value) {
    let key = Item::from([("pk".into(), S(pk.into())), ("sk".into(), S(sk.into()))]);
    let item = tables::get(stack, "state", key).await.unwrap();
    let body = item["b"].as_s().unwrap().parse().unwrap();
    (item, body)
}

async fn change(stack: &Stack, pk: &str, sk: &str, change: impl FnOnce(&mut Value)) {
    let (mut item, mut body) = record(stack, pk, sk).await;
    change(&mut body);
    item.insert("b".into(), S(body.to_string()));
    tables::put(stack, "state", item).await;
}

#[tokio::test]
async fn unknown_fields_jobs_and_consumers_outlive_a_rebuild_and_a_relay() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 5).await;
    stack.relay().await;
    let job = json!({"scope": {"tenant": "acme"}, "segments": 1, "rate": null, "started": "2026-03-10T12:00:00.000Z"});
    change(&stack, "registry", "registry", |registry| {
        registry["level"] = 2.into();
        registry["jobs"]["later"] = job.clone();
    })
    .await;
    change(&stack, "positions#account-42", "positions", |positions| {
        positions["lanes"] = json!(["slow"]);
        positions["c"]["lane:slow"] = json!([1, 2, 3]);
    })
    .await;

    stack.api.deposit("42", 1).await.ok();
    stack.relay().await;
    BuildAdmin::of(&stack.store).start_rebuild("account-summary", Default::default()).await.unwrap();
    stack.tick().await;

    let registry = record(&stack, "registry", "registry").await.1;
    assert_eq!(registry["views"]["account-summary"]["active"], 2);
    assert_eq!((&registry["level"], &registry["jobs"]["later"]["scope"]), (&json!(2), &job["scope"]));
    let positions = record(&stack, "positions#account-42", "positions").await.1;
    assert_eq!(positions["c"]["account-summary@2"][0], 3);
    assert_eq!((&positions["lanes"], &positions["c"]["lane:slow"]), (&json!(["slow"]), &json!([1, 2, 3])));
}

#[tokio::test]
async fn the_relay_stops_with_an_error_at_a_format_that_it_does_not_know() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 5).await;
    change(&stack, "registry", "registry", |registry| registry["format"]["level"] = 99.into()).await;
    stack.faults.take_calls();
    assert!(!stack.deliver(stack.records().await).await.is_empty());
    assert!(stack.faults.take_calls().iter().all(|call| call.is_read()));
    let error = Health::of(&stack.store).status(0).await.err().unwrap().to_string();
    assert!(error.contains("the store has format 99"), "{error}");
}

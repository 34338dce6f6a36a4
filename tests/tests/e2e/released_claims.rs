//! A store that format 1 wrote with what is no longer written: claims in an older spelling, the id `..`
//! and an invalid `traceparent`. The fixture is its export, and the master key of its made-up holders.

use foldbook::copy::Copier;
use foldbook_tests::Stack;
use serde_json::json;
use std::io::Cursor;

async fn opened() -> Stack {
    let stack = Stack::unstarted(ledger::app, |_| {}).await;
    let key = hex::decode(include_str!("../../fixtures/format-1-claims.key").trim()).unwrap();
    std::fs::write(stack.folder().join("master.key"), key).unwrap();
    let export = Cursor::new(include_str!("../../fixtures/format-1-claims.jsonl"));
    assert_eq!(
        Copier::of(&stack.store)
            .with_pending_work(foldbook::copy::PendingWork::Resume)
            .import(export)
            .await
            .unwrap()
            .keys_unusable,
        None
    );
    stack
}

#[tokio::test]
async fn its_claims_hold_in_every_spelling_until_they_are_released() {
    let stack = opened().await;
    let open = async |email: &str| {
        stack.api.post("/accounts/new/open", json!({"currency": "USD", "holder": {"name": "B", "email": email}})).await
    };
    for email in ["jos\u{e9}@x", "JOSE\u{301}@x", "zo\u{eb}@x", "Zoe\u{308}@x", "k\u{131}z@x"] {
        open(email).await.refused("email-taken");
    }
    stack.api.post("/accounts/decomposed/close", json!({})).await.ok();
    open("zo\u{eb}@x").await.ok();
}

#[tokio::test]
async fn its_keys_hold_its_streams_go_on_and_its_invalid_trace_is_not_published() {
    let stack = opened().await;
    let keyed = stack.api.caller("sam", "ledger/staff").with("Idempotency-Key", "may");
    assert_eq!(keyed.deposit("composed", 5).await.ok()["version"], 2);
    stack.settle().await;
    assert_eq!(Vec::from_iter(stack.published().iter().map(|event| event.get("traceparent"))), [None]);
    stack.api.post("/batch", json!({"commands": [{"path": "/accounts/../deposit", "body": {"amount": 1}}]})).await.ok();
}

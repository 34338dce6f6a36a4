//! The ledger from command to view and integration event.

use foldbook_tests::{Stack, column};
use serde_json::json;

#[tokio::test]
async fn account_42_from_opening_to_a_reversed_deposit() {
    let stack = Stack::ledger().await;
    let api = &stack.api;
    api.open_account("42", 100).await;
    api.withdraw("42", 30).await.ok();
    let answer = api.withdraw("42", 30).await;
    assert_eq!(answer.header("etag"), "\"4\"");
    let event = json!({"version": 4, "type": "Withdrew", "time": stack.clock.now(), "data": {"amount": 30}});
    assert_eq!(answer.ok(), json!({"stream": "account-42", "version": 4, "events": [event]}));
    assert_eq!(api.account("42").await, (4, 40));

    stack.relay().await;
    let summary = api.get("/views/account-summary/42").await.ok();
    assert_eq!((&summary["version"], &summary["data"]["balance"]), (&json!(4), &json!(40)));
    let statement = &api.get(&format!("/views/monthly-statement/42/{}", stack.clock.now().month())).await.ok()["data"];
    let figures = ["opening_balance", "total_in", "total_out", "closing_balance"].map(|name| &statement[name]);
    assert_eq!(figures, [0, 100, 60, 40]);
    assert_eq!(column(statement["lines"].as_array().unwrap(), "/amount"), [100, -30, -30]);
    assert!(api.items("/views/overdrawn-accounts").await.is_empty());
    assert_eq!(column(&stack.published(), "/data/balance"), [100, 70, 40]);

    let reversal = json!({"deposit_version": 2, "reason": "the cheque bounced"});
    api.post("/accounts/42/reverse-deposit", reversal.clone()).await.ok();
    api.post("/accounts/42/reverse-deposit", reversal).await.refused("already-reversed");
    assert_eq!(api.account("42").await, (5, -60));

    stack.relay().await;
    let overdrawn = api.items("/views/overdrawn-accounts").await;
    assert_eq!(column(&overdrawn, "/data/account"), ["42"]);
    assert_eq!(column(&overdrawn, "/data/balance"), [-60]);
    let history = api.items("/accounts/42/events?limit=2").await;
    assert_eq!(column(&history, "/type"), ["AccountOpened", "Deposited", "Withdrew", "Withdrew", "DepositReversed"]);
    assert_eq!(column(&stack.published(), "/data/amount"), [100, -30, -30, -100]);
    assert_eq!(column(&stack.published(), "/type"), ["ledger.money-moved.v1"; 4]);

    api.deposit("42", 60).await.ok();
    stack.relay().await;
    assert!(api.items("/views/overdrawn-accounts").await.is_empty());
}

#[tokio::test]
async fn the_counter_is_served_with_no_wiring() {
    let stack = Stack::new(counter::app).await;
    for by in [2, 3] {
        stack.api.post("/counters/visits/add", json!({"by": by})).await.ok();
    }
    stack.api.post("/counters/visits/add", json!({"by": u32::MAX})).await.refused("too-high");
    assert_eq!(stack.api.get("/counters/visits").await.ok()["state"], json!({"count": 5}));
}

#[tokio::test]
async fn a_transfer_completes_fails_or_is_refunded() {
    let stack = Stack::ledger().await;
    let api = &stack.api;
    api.open_account("a", 100).await;
    api.open_account("b", 0).await;
    api.post("/accounts/euro/open", json!({"currency": "eur"})).await.ok();
    for (id, to, amount, status, code) in [
        ("t1", "b", 30, "completed", None),
        ("t2", "b", 71, "failed", Some("insufficient-funds")),
        ("t3", "nobody", 5, "refunded", Some("not-open")),
        ("t4", "euro", 5, "refunded", Some("currency-mismatch")),
    ] {
        api.post(&format!("/transfers/{id}/request"), json!({"from": "a", "to": to, "amount": amount})).await.ok();
        stack.relay().await;
        let transfer = &api.get(&format!("/transfers/{id}")).await.ok()["state"];
        assert_eq!((transfer["status"].as_str(), transfer["code"].as_str()), (Some(status), code));
        assert_eq!((api.account("a").await.1, api.account("b").await.1), (70, 30));
    }
    api.get("/accounts/nobody").await.problem(404);
    api.withdraw("a", 70).await.ok();
    api.send("POST", "/accounts/a/close", "").await.unwrap().ok();
}

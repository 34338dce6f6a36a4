//! `adopt`, on the ledger.

use super::*;
use crate::tally::killed_after;
use foldbook::{
    audit::Verifier,
    copy::{Adoption, Copier},
};
use foldbook_tests::{Stack, assert_views_match_history, column};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

fn history() -> Vec<RawEvent> {
    vec![
        opened("a", "ada@example.com"),
        opened("b", ""),
        deposited("a", 10, "1995-06-01"),
        deposited("b", 7, "1995-07-01"),
        deposited("a", 20, "1999-12-31"),
        event("account-a", "Withdrew", json!({"amount": 1}), "2001-01-01"),
    ]
}

#[tokio::test]
async fn history_keeps_its_times_and_is_sealed_and_shown_and_causes_nothing() {
    let stack = Stack::ledger().await;
    assert_eq!(adopt(&stack.store, &history()).await.new_events, 6);
    stack.settle().await;
    for (day, balance) in [("1995-05-31", 0), ("1995-06-02", 10), ("2000-01-01", 30)] {
        assert_eq!(stack.api.get(&format!("/accounts/a?at={day}T00:00:00Z")).await.ok()["state"]["balance"], balance);
    }
    assert_views_match_history(&stack.api, &["a", "b"]).await;
    let feed = stack.api.items("/feed").await;
    assert_eq!(
        (column(&feed, "/actor"), stack.published().len()),
        (vec![json!("clerk"); 6], 0),
        "a saga or the outbox ran"
    );
    assert!(!format!("{:?}", stack.scan("events").await).contains("ada@"));
    assert_eq!(stack.api.get("/accounts/a").await.ok()["state"]["holder"]["email"], "ada@example.com");
    assert_ne!(open_with(&stack.api, "c", "ADA@example.com").await, 200);

    stack.api.post("/accounts/a/deposit", json!({"amount": 1})).await.ok();
    stack.settle().await;
    assert_eq!(column(&stack.published(), "/data/balance"), [30]);
    assert_eq!(Verifier::of(&stack.store).verify(None, std::io::sink()).await.unwrap().problem_count, 0);

    let (mut file, copy) = (Vec::new(), Stack::ledger().await.beside(&stack));
    Copier::of(&stack.store).export(true, &mut file).await.unwrap();
    Copier::of(&copy.store).import(std::io::Cursor::new(file)).await.unwrap();
    assert_eq!(copy.scan("events").await.iter().filter(|item| item.contains_key("o")).count(), 6);
}

#[tokio::test]
async fn each_flaw_names_its_line_and_nothing_is_written() {
    let stack = Stack::ledger().await;
    assert_eq!(open_with(&stack.api, "live", "eve@example.com").await, 200);
    let with_data = |data| event("account-a", "Deposited", data, "2002-01-01");
    let with_holder = |holder: Value, field: &str| {
        let mut data = json!({"owner": "x", "currency": "USD", "overdraft_limit": 0, "holder": holder});
        data[field] = "x".into();
        event("account-c", "AccountOpened", data, "2002-01-01")
    };
    let flaws = [
        (event("account-a", "deposited", json!({}), "2002-01-01"), "is unknown; account has AccountClosed"),
        (event("wallet-a", "Deposited", json!({}), "2002-01-01"), "no aggregate"),
        (deposited("a", 1, "1996-01-01"), "time goes back in account-a"),
        (deposited("a", 1, "2999-01-01"), "in the future"),
        (at_version(6, deposited("a", 1, "2002-01-01")), "version 6 comes where 5 is due"),
        (at_version(4, deposited("a", 1, "2002-01-01")), "is a repeat"),
        (at_version(2, deposited("c", 1, "2002-01-01")), "it starts at version 2"),
        (opened("c", "Ada@example.com"), "which account-a takes too, at line 1"),
        (opened("c", "eve@example.com"), "which account-live holds in the store"),
        (opened("live", ""), "have diverged"),
        (with_data(json!({"amount": 1, "refrence": "x"})), "unknown field \"refrence\""),
        (with_data(json!({"amount": "ten"})), "amount"),
        (with_holder(json!("Ada <ada@example.com>"), "owner"), "invalid type: string …"),
        (with_holder(json!({"$clear": [null, "ada@example.com"]}), "owner"), "invalid type: string …"),
        (with_holder(json!({"$forgotten": true}), "iban"), "unknown field \"iban\""),
        (with_holder(json!({"$forgotten": false}), "owner"), "must be true"),
        (with_data(json!({"amount": 1, "reference": {"$sealed": "x"}})), "reserved"),
        (with_data(json!({"amount": 1, "reference": "x".repeat(400_000)})), "over the limit"),
    ];
    for (flawed, cause) in flaws {
        stack.faults.take_calls();
        let problems = adopt(&stack.store, &[history(), vec![flawed]].concat()).await.problems;
        assert!(
            matches!(&problems[..], [one] if one.starts_with("line 7: ") && one.contains(cause)),
            "{cause}: {problems:?}"
        );
        assert!(!problems[0].contains("@example") && stack.faults.take_calls().iter().all(|call| call.is_read()));
    }
    let tried = adopt_with(&stack.store, &history(), Adoption { dry_run: true, ..Adoption::default() }).await;
    assert_eq!((tried.streams, tried.new_events, tried.types["Deposited"]), (2, 6, 3));
    assert!(stack.faults.take_calls().iter().all(|call| call.is_read()));
}

#[tokio::test]
async fn another_run_adds_only_what_is_new_and_notices_a_changed_past() {
    let (stack, mut events) = (Stack::ledger().await, history());
    adopt(&stack.store, &events).await;
    // The address passes from one account to another, which comes first in the source.
    let emptied = event("account-a", "Withdrew", json!({"amount": 29}), "2003-01-01");
    events.extend([
        opened("c", "ada@example.com"),
        emptied,
        event("account-a", "AccountClosed", json!({}), "2003-01-01"),
    ]);
    let again = adopt(&stack.store, &events).await;
    assert_eq!((again.new_events, again.problems), (3, vec![]));
    let only_the_end = [at_version(2, deposited("b", 7, "1995-07-01")), at_version(3, deposited("b", 5, "2004-01-01"))];
    assert_eq!(adopt(&stack.store, &only_the_end).await.new_events, 1);
    events.push(only_the_end[1].clone());

    stack.api.post("/accounts/b/deposit", json!({"amount": 100})).await.ok();
    let after_the_cut_over = adopt(&stack.store, &events).await;
    assert_eq!(
        (after_the_cut_over.new_events, after_the_cut_over.streams_ahead, after_the_cut_over.problem_count),
        (0, 1, 0)
    );
    let late = [events.clone(), vec![deposited("b", 1, "2005-01-01")]].concat();
    events[2] = deposited("a", 11, "1995-06-01");
    for diverged in [late, events] {
        assert!(adopt(&stack.store, &diverged).await.problems[0].contains("have diverged"));
    }
    assert_eq!(stack.api.account("b").await.1, 112);
    assert_ne!(open_with(&stack.api, "d", "ada@example.com").await, 200);
}

#[tokio::test]
async fn killed_at_random_and_run_again_it_ends_equal_to_one_clean_run() {
    let mut events =
        Vec::from_iter((0..6).map(|id| opened(&id.to_string(), if id == 0 { "a@example.com" } else { "" })));
    events.extend((1..=30).map(|number| deposited(&(number % 6).to_string(), number, "2000-01-01")));
    let ending = async |stack: &Stack| {
        stack.settle().await;
        assert_views_match_history(&stack.api, &["0", "1", "2", "3", "4", "5"]).await;
        assert_eq!(Verifier::of(&stack.store).verify(None, std::io::sink()).await.unwrap().problem_count, 0);
        let mut feed = stack.api.items("/feed").await;
        feed.iter_mut().for_each(|event| drop(event["position"].take()));
        feed.sort_by_key(Value::to_string);
        (feed, stack.published().len(), open_with(&stack.api, "x", "a@example.com").await)
    };
    let clean = Stack::ledger().await;
    adopt(&clean.store, &events).await;
    let due = ending(&clean).await;
    for seed in 0..3 {
        let (stack, mut dice, mut kills) = (Stack::ledger().await, StdRng::seed_from_u64(seed), 0);
        while let instance = stack.another().await
            && killed_after(&instance, dice.random_range(12..56), adopt(&instance.store, &events)).await.is_none()
        {
            kills += 1;
            stack.relay().await;
        }
        assert!(kills > 1, "seed {seed}");
        assert_eq!(ending(&stack).await, due, "seed {seed}");
    }
}

#[tokio::test]
async fn what_was_done_once_in_history_cannot_be_done_again() {
    let (stack, reversal) = (Stack::ledger().await, json!({"deposit_version": 2, "amount": 10, "reason": "r"}));
    adopt(&stack.store, &[history(), vec![event("account-a", "DepositReversed", reversal, "2002-01-01")]].concat())
        .await;
    let again = stack.api.post("/accounts/a/reverse-deposit", json!({"deposit_version": 2, "reason": "again"})).await;
    assert_eq!(again.problem(422)["code"], "already-reversed");
}

#[tokio::test(start_paused = true)]
async fn a_rate_caps_the_commits_written_each_second() {
    let (stack, started) = (Stack::ledger().await, tokio::time::Instant::now());
    adopt_with(&stack.store, &history(), Adoption { rate: Some(2), ..Adoption::default() }).await;
    assert_eq!(started.elapsed().as_secs(), 3);
}

#[tokio::test]
async fn a_unique_value_goes_to_its_last_holder_and_a_clash_names_both_lines() {
    let stack = Stack::new(|| foldbook_core::App::new("shop").aggregate::<decisions::products::Product>()).await;
    let sku = |id, kind| event(&format!("product-{id}"), kind, json!({"shop": "s", "sku": "A"}), "1999-01-01");
    let mut events = vec![sku("mug", "SkuAdded"), sku("cup", "SkuAdded")];
    stack.faults.take_calls();
    let problems = adopt_with(&stack.store, &events, unchecked()).await.problems;
    assert!(matches!(&problems[..], [one] if one.contains("line 1") && one.contains("line 2")), "{problems:?}");
    assert!(stack.faults.take_calls().iter().all(|call| call.is_read()));

    events.push(sku("mug", "SkuRemoved"));
    assert_eq!(adopt_with(&stack.store, &events, unchecked()).await.new_events, 3);
    assert_eq!(stack.api.get("/unique-values/sku?value=A&within=s").await.ok()["id"], "cup");
    let taken = stack.api.post("/products/jug/add-skus", json!({"shop": "s", "skus": ["A"]})).await;
    assert_eq!(taken.json["code"], "sku-taken");
}

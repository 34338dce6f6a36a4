//! Timers fire once, and not at all when cancelled.

use super::{shop, support::*};
use foldbook::{Request, audit::Health, lambda::handlers};
use foldbook_core::Caller;
use foldbook_tests::{Fault, Stack, deadline};
use futures::future::join;
use serde_json::json;
use std::time::Duration;

const OUTAGE: Duration = Duration::from_secs(3 * 86_400);

async fn shop() -> Stack {
    Stack::new(|| shop::app().saga::<shop::Expiry>()).await
}

async fn order(stack: &Stack, id: &str) {
    stack.api.post(&format!("/orders/{id}/add"), json!({"amount": 1})).await.ok();
}

#[tokio::test]
async fn a_scheduled_transfer_that_falls_due_in_an_outage_runs_once_afterwards() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 100).await;
    stack.api.open_account("2", 0).await;
    transfer(&stack, "t", json!({"from": "1", "to": "2", "amount": 30, "execute_at": "2026-03-11T00:00:00Z"})).await;
    stack.relay().await;
    stack.clock.set("2026-03-10T23:59:59.999Z");
    assert_eq!(stack.tick().await.tried("timers"), 0);
    assert_eq!(state(&stack, "/transfers/t").await["status"], "scheduled");
    let before = stack.clock.now();

    stack.clock.advance(OUTAGE);
    assert!(Health::of(&stack.store).check(Some(before)).await.unwrap().complete);
    assert_eq!(Health::of(&stack.store).check(None).await.unwrap().timers[0].timer, "transfer-debit/start");
    assert!(!Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap());

    stack.faults.take_calls();
    join(stack.tick(), stack.another().await.tick()).await;
    assert!(stack.faults.take_calls().iter().all(|call| call.operation != "Scan"));
    stack.settle().await;
    assert_eq!(state(&stack, "/transfers/t").await["status"], "completed");
    assert_eq!(stack.api.account("2").await, (2, 30));
    assert!(is_complete(&stack).await);
}

#[tokio::test]
async fn a_timer_fires_once_wherever_maintenance_dies() {
    let stack = shop().await;
    for step in 0.. {
        order(&stack, &step.to_string()).await;
        stack.relay().await;
        stack.clock.advance(OUTAGE);
        // The calls before the timer is read only look for work.
        let (worker, mut countdown, mut found) = (stack.another().await, after_calls(step), false);
        let is_last = move |call: &foldbook_tests::Call| {
            found |= call.is("GetItem", "state") && call.body.contains("timer#");
            found && call.json()["IndexName"].is_null() && countdown(call)
        };
        let survived = crashing(&worker, is_last, handlers::tick(&worker.store, deadline())).await.is_some();
        stack.tick().await;
        assert_eq!(state(&stack, &format!("/orders/{step}")).await["expiries"], 1, "crash at call {step}");
        if survived {
            return assert!(step > 3);
        }
    }
}

#[tokio::test]
async fn a_cancelled_timer_has_no_effect_even_if_the_relay_has_not_seen_the_cancellation() {
    let stack = shop().await;
    for id in ["relayed", "unrelayed", "unpaid"] {
        order(&stack, id).await;
    }
    let setting = stack.records().await;
    stack.deliver(setting.clone()).await;
    stack.api.post("/orders/relayed/pay", json!({})).await.ok();
    stack.relay().await;
    stack.api.post("/orders/unrelayed/pay", json!({})).await.ok();
    stack.deliver(setting).await;

    stack.clock.advance(OUTAGE);
    stack.tick().await;
    stack.settle().await;
    for (id, expiries) in [("relayed", 0), ("unrelayed", 0), ("unpaid", 1)] {
        assert_eq!(state(&stack, &format!("/orders/{id}")).await["expiries"], expiries, "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_relay_that_stalls_before_setting_a_timer_cannot_revive_it_once_it_is_cancelled() {
    let (stack, add) = (shop().await, shop::Command::Add { amount: 1 });
    let send = async |command| stack.store.execute::<shop::Order>("1", command, Request::by(Caller::local())).await;
    send(add).await.unwrap();
    let (stalled, setting) = (stack.another().await, stack.records().await);
    stalled.faults.once(Fault::Slow(Duration::from_secs(2)), |call| call.body.contains("timer#"));
    let meanwhile = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        send(shop::Command::Pay).await.unwrap();
        stack.relay().await;
    };
    join(stalled.deliver(setting), meanwhile).await;
    assert_eq!(stalled.faults.injected(), 1);
    stack.clock.advance(OUTAGE);
    assert_eq!(stack.tick().await.tried("timers"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_falls_due_while_its_saga_catches_up_still_heeds_a_cancellation() {
    let stack = shop().await;
    let send = async |command| stack.store.execute::<shop::Order>("1", command, Request::by(Caller::local())).await;
    send(shop::Command::Add { amount: 1 }).await.unwrap();
    stack.relay().await;
    stack.clock.advance(shop::TIME_TO_PAY);
    // Maintenance comes for the first timer, and stalls as it replaces that with this one's.
    send(shop::Command::Add { amount: 1 }).await.unwrap();
    let stalled = stack.another().await;
    stalled
        .faults
        .once(Fault::Slow(Duration::from_secs(2)), |call| call.is("PutItem", "state") && call.body.contains("timer#"));
    let meanwhile = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        send(shop::Command::Pay).await.unwrap();
        stack.clock.advance(OUTAGE);
    };
    join(stalled.tick(), meanwhile).await;
    assert_eq!(stalled.faults.injected(), 1);
    stack.settle().await;
    assert_eq!(state(&stack, "/orders/1").await["expiries"], 0);
}

#[tokio::test]
async fn setting_a_timer_again_replaces_it() {
    let stack = shop().await;
    let mut fired = Vec::new();
    for half in 0..5 {
        if half < 2 {
            order(&stack, "1").await;
        }
        stack.relay().await;
        stack.clock.advance(shop::TIME_TO_PAY / 2);
        fired.push(stack.tick().await.tried("timers"));
    }
    assert_eq!(fired, [0, 0, 1, 0, 0]);
}

#[tokio::test]
async fn a_failing_timer_is_not_hidden_by_many_that_are_upcoming() {
    let stack = shop().await;
    order(&stack, "failing").await;
    stack.relay().await;
    stack.clock.advance(shop::TIME_TO_PAY / 2);
    for id in 0..60 {
        order(&stack, &id.to_string()).await;
    }
    stack.relay().await;
    stack.clock.advance(shop::TIME_TO_PAY / 2 - Duration::from_secs(1));
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), |call| call.is("PutItem", "events"));
    for minutes in [1, 1, 1, 1, 1, 2, 3, 3, 5, 9] {
        stack.clock.advance(Duration::from_mins(minutes));
        assert_eq!(stack.tick().await.tried("timers"), 1);
    }
    assert_eq!(stack.tick().await.concerns, 1);
    let due = Health::of(&stack.store).check(None).await.unwrap().timers;
    assert_eq!(Vec::from_iter(due.iter().map(|timer| timer.stream.as_str())), ["order-failing"]);

    let failing = Health::of(&stack.store).status(0).await.unwrap().attention.remove(0);
    assert_eq!((failing.kind, failing.fix.join(" ")), ("stuck-timer", "parked retry order-failing".into()));
    let (parked, order) = (foldbook::operate::ParkedAdmin::of(&stack.store), "order-failing".parse().unwrap());
    let left = parked.retry_parked(&order, foldbook_tests::deadline()).await.unwrap();
    assert!(left[0].consumer.starts_with("timer:") && left[0].parked.attempts == 11, "{left:?}");
    stack.faults.heal();
    assert_eq!(parked.retry_parked(&order, foldbook_tests::deadline()).await.unwrap(), []);
    assert!(Health::of(&stack.store).status(0).await.unwrap().timers_due.is_empty());
}

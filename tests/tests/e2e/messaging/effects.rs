//! An effect against a mock payment API.

use super::{shop, support::*};
use axum::http::{HeaderMap, StatusCode};
use foldbook::{Error, operate::ParkedAdmin};
use foldbook_core::Version;
use foldbook_tests::{Stack, deadline};
use serde_json::json;
use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

/// What the payment API has seen. Like a real one, it charges once for each idempotency key.
#[derive(Default)]
struct Payments {
    down: bool,
    calls: usize,
    /// Key and amount.
    charges: Vec<(String, String)>,
}

async fn shop_with_payments() -> (Stack, Arc<Mutex<Payments>>) {
    let payments = Arc::new(Mutex::new(Payments::default()));
    let shared = payments.clone();
    let charge = move |headers: HeaderMap, amount: String| async move {
        let (mut payments, key) = (shared.lock().unwrap(), headers["idempotency-key"].to_str().unwrap());
        payments.calls += 1;
        if payments.down {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        let known = payments.charges.iter().position(|charge| charge.0 == key);
        payments.charges.extend(known.is_none().then(|| (key.to_owned(), amount)));
        Ok(format!("charge-{}", known.unwrap_or(payments.charges.len() - 1)))
    };
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", axum::routing::post(charge))).into_future());
    (Stack::new(move || shop::app().effect(shop::ChargeCard(url.clone()))).await, payments)
}

async fn buy(stack: &Stack, order: &str, amount: i64) {
    stack.api.post(&format!("/orders/{order}/add"), json!({"amount": amount})).await.ok();
    stack.api.post(&format!("/orders/{order}/pay"), json!({})).await.ok();
}

#[tokio::test]
async fn a_crash_at_any_step_after_the_call_charges_once() {
    let (stack, payments) = shop_with_payments().await;
    for step in 0.. {
        buy(&stack, &step.to_string(), 40).await;
        let (records, worker) = (stack.records().await, stack.another().await);
        let (seen, mut countdown) = (payments.clone(), after_calls(step));
        let after_charge = move |call: &_| seen.lock().unwrap().charges.len() > step && countdown(call);
        assert_eq!(stack.deliver(records).await, [""; 0]);
        let messages = stack.work_messages().await;
        let work = foldbook::lambda::handlers::work(&worker.store, &messages, deadline());
        let survived = crashing(&worker, after_charge, work).await.is_some();
        assert_eq!(payments.lock().unwrap().charges.len(), step + 1);

        stack.settle().await;
        assert_eq!(payments.lock().unwrap().charges.len(), step + 1, "crash at call {step}");
        assert_eq!(state(&stack, &format!("/orders/{step}")).await["charges"], json!([format!("charge-{step}")]));
        if survived {
            break;
        }
    }
    let payments = payments.lock().unwrap();
    assert!(payments.calls > payments.charges.len(), "no crash made the effect call again");
    assert!(payments.charges.iter().all(|charge| charge.1 == "40"));
}

#[tokio::test]
async fn a_failing_call_is_parked_and_retried_with_backoff() {
    let (stack, payments) = shop_with_payments().await;
    payments.lock().unwrap().down = true;
    buy(&stack, "1", 40).await;
    stack.relay().await;
    assert_eq!(parked(&stack).await, ["order-1 effect:charge-card 2"]);
    let mut calls = Vec::new();
    for _ in 0..7 {
        stack.clock.advance(std::time::Duration::from_secs(1));
        stack.tick().await;
        stack.work().await;
        calls.push(payments.lock().unwrap().calls);
    }
    assert_eq!(calls, [1, 2, 2, 2, 2, 3, 3], "the waits are two seconds, then four");

    payments.lock().unwrap().down = false;
    assert!(ParkedAdmin::of(&stack.store).retry_parked(&stream("order-1"), deadline()).await.unwrap().is_empty());
    assert_eq!(state(&stack, "/orders/1").await["charges"], json!(["charge-0"]));
}

#[tokio::test]
async fn a_skip_passes_one_commit_and_records_who_and_why() {
    let (stack, payments) = shop_with_payments().await;
    buy(&stack, "1", shop::UNLUCKY).await;
    buy(&stack, "1", 7).await;
    stack.relay().await;
    let order = stream("order-1");
    let skip = async |version| {
        ParkedAdmin::of(&stack.store)
            .skip(&order, "effect:charge-card", Version::new(version), "ann", "paid cash")
            .await
    };
    assert!(matches!(skip(4).await, Err(Error::Invalid(cause)) if cause.contains("at version 2")));
    skip(2).await.unwrap();
    assert!(skip(2).await.is_err(), "a repeat must not skip the next commit");

    stack.settle().await;
    assert_eq!(payments.lock().unwrap().charges.iter().map(|charge| &charge.1).collect::<Vec<_>>(), ["20"]);
    assert!(parked(&stack).await.is_empty() && is_complete(&stack).await);
    let [kept] = &ParkedAdmin::of(&stack.store).skips(&order).await.unwrap()[..] else { panic!("there was one skip") };
    assert_eq!([&kept.signature.by, &kept.signature.reason], ["ann", "paid cash"]);
    assert!(kept.error.contains("the effect has a bug"), "{}", kept.error);
}

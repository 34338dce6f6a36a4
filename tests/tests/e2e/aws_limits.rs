//! What real AWS does and no emulator: it limits open files, throttles, and cancels transactions.
//! Time is simulated in all of these.

use crate::{
    messaging::support::{message, payment, receive},
    tally::{self, Command, Tally, add, with_total},
};
use foldbook::{
    Batch, Error, Executed, Request,
    lambda::handlers,
    operate::{BuildAdmin, Rebuild},
};
use foldbook_core::Caller;
use foldbook_tests::{Call, Fault, Gateway, Identity, Instance, Stack, deadline};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::Instant;

const SERVICE: Identity = Identity::Iam("arn:aws:iam::123456789012:user/service");

/// Fails the calls that `matches` for so many seconds from now.
fn fail_for(instance: &Instance, seconds: u64, fault: Fault, matches: fn(&Call) -> bool) {
    let until = Instant::now() + Duration::from_secs(seconds);
    instance.faults.always(fault, move |call| matches(call) && Instant::now() < until);
}

fn throttle(instance: &Instance, seconds: u64) {
    fail_for(instance, seconds, Fault::dynamodb("ThrottlingException"), |call| !call.table.is_empty());
}

/// As the deployed command function, which has 28 seconds.
async fn post(instance: &Instance, route: &str, body: Value) -> Value {
    let router = foldbook::http::router(instance.store.clone());
    let payload = Gateway::HttpApi.payload(&SERVICE, &format!("POST {route}"), &body.to_string());
    let answer = handlers::gateway(&instance.store, &router, payload, false, Instant::now() + Duration::from_secs(28));
    serde_json::from_str(answer.await["body"].as_str().unwrap()).unwrap()
}

async fn two_streams(instance: &Instance) -> Result<Vec<Executed>, Error> {
    let batch = Batch::default().with::<Tally>("a", Command::Flag).with::<Tally>("b", Command::Flag);
    instance.store.batch(batch, Request::by(Caller::local())).await
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_with_slow_puts_keeps_few_calls_in_flight_and_none_times_out() {
    let stack = Stack::new(|| tally::bare().projection::<tally::Entry>()).await;
    for id in 0..40 {
        add(&stack.store, &id.to_string(), 40).await;
    }
    stack.relay().await;
    // The last put waits for far longer than an attempt may take.
    stack.faults.always(Fault::Slow(Duration::from_secs(1)), |call| call.is("PutItem", "views"));
    tally::rebuild(&stack.store, "entries", Rebuild::default()).await;
    assert_eq!(stack.faults.take_most_in_flight(), 128);
    assert_eq!(stack.faults.injected(), 1600 + 1, "each row, and the generation's mark");
}

#[tokio::test(start_paused = true)]
async fn a_command_rides_out_throttling_within_its_deadline_and_past_it_says_that_nothing_was_written() {
    let stack = Stack::ledger().await;
    post(&stack, "/accounts/1/open", json!({"currency": "USD"})).await;
    // The instance's cache is stale, and the wait must not use up its time against other writers.
    post(&stack.another().await, "/accounts/1/deposit", json!({"amount": 1})).await;
    for (seconds, version) in [(15, 3), (2, 4)] {
        throttle(&stack, seconds);
        assert_eq!(post(&stack, "/accounts/1/deposit", json!({"amount": 1})).await["version"], version);
    }
    throttle(&stack, 60);
    assert_eq!(post(&stack, "/accounts/1/deposit", json!({"amount": 1})).await["code"], "unavailable");
}

#[tokio::test(start_paused = true)]
async fn the_inbox_and_the_relay_ride_out_throttling() {
    let stack = Stack::ledger().await;
    post(&stack, "/accounts/1/open", json!({"currency": "USD"})).await;
    throttle(&stack, 40);
    assert_eq!(receive(&stack, vec![message("m", payment("p", "1", 10))]).await, [""; 0]);
    throttle(&stack, 40);
    assert_eq!(stack.deliver(stack.records().await).await, [""; 0]);
    assert_eq!(stack.published()[0]["data"]["balance"], 10);
}

#[tokio::test(start_paused = true)]
async fn a_job_pauses_and_repeats_its_page() {
    let stack = Stack::new(with_total::<1>).await;
    add(&stack.store, "a", 3).await;
    for (fault, seconds) in [(Fault::dynamodb("ThrottlingException"), 100), (Fault::Unreachable, 5)] {
        let job = BuildAdmin::of(&stack.store).start_rebuild("total", Rebuild::default()).await.unwrap();
        fail_for(&stack, seconds, fault, |call| call.is("PutItem", "views") && call.body.contains("total@"));
        assert!(BuildAdmin::of(&stack.store).advance(&job, deadline()).await.unwrap().is_none());
    }
    assert_eq!(BuildAdmin::of(&stack.store).registry().await.unwrap().views["total"].active, Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_in_progress_is_asked_again_after_more_than_five_seconds() {
    let stack = Stack::new(tally::bare).await;
    let is_transaction: fn(&Call) -> bool = |call| call.operation == "TransactWriteItems";
    stack.faults.once(Fault::Hang, is_transaction);
    fail_for(&stack, 8, Fault::dynamodb("TransactionInProgressException"), is_transaction);
    assert_eq!(two_streams(&stack).await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_with_one_permanent_reason_fails_at_once() {
    let stack = Stack::new(tally::bare).await;
    let reasons = json!([{"Code": "TransactionConflict"}, {"Code": "ValidationError"}]);
    let cancelled = json!({"__type": "TransactionCanceledException", "CancellationReasons": reasons});
    stack.faults.always(Fault::Reply(400, cancelled.to_string()), |call| call.operation == "TransactWriteItems");
    assert!(matches!(two_streams(&stack).await, Err(Error::Rejected(_))));
    assert_eq!(stack.faults.injected(), 1);
}

#[tokio::test]
async fn what_aws_says_reaches_rust_callers_and_no_http_caller() {
    use foldbook::http::{AppRoutes, Route, axum::extract::State};
    let stack = Stack::ledger().await;
    let load = async |store: &foldbook::Store| {
        store.load::<ledger::account::Account>("42", &foldbook_core::Caller::local()).await.map(drop)
    };
    let own = Route::get("/own", async move |State(store)| load(&store).await);
    let instance = stack.another_with(ledger::app().route(own)).await;
    let denied = json!({"__type": "AccessDeniedException", "message": "role/secret-role may not"});
    instance.faults.always(Fault::Reply(400, denied.to_string()), |_| true);
    for path in ["/accounts/42", "/own"] {
        let problem = instance.api.get(path).await.problem(500);
        assert!(problem["code"] == "misconfigured" && !problem.to_string().contains("secret-role"), "{problem}");
    }
    assert!(load(&instance.store).await.unwrap_err().to_string().contains("secret-role"));
}

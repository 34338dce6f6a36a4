//! An exploration has no store, and must not drift from one. So its runs are made again on the real parts, in the same order.

mod comparing;
mod gate;
mod replaying;
mod workshop;

use axum::{Router, extract::Path, http::HeaderMap, http::StatusCode, routing::post};
use foldbook_core::{
    prelude::*,
    testing::{Exploration, explore},
};
use marketplace::{
    payouts::{Bank, Transfer},
    seller::{Seller, SellerEvent, SellerStep},
};
use replaying::{Answers, Replay};
use std::{collections::BTreeSet, ops::Range};
use tickets::{
    order::{Order, OrderStep},
    services::{ChargeCard, SendConfirmation},
};

/// How many runs of each app. `REPLAYED_SEEDS` names another number.
fn seeds(count: u64) -> Range<u64> {
    0..std::env::var("REPLAYED_SEEDS").map_or(count, |count| count.parse().unwrap())
}

/// `wanted` are the kinds of move and event that these seeds must have, or the test would say nothing of them.
async fn assert_the_store_agrees(
    app: impl Fn() -> App + Clone + Send + Sync + 'static,
    exploration: Exploration,
    (answers, variables): (&Answers, &[(&str, &str)]),
    seeds: Range<u64>,
    wanted: &[&str],
) {
    let exploration = exploration.callers([Caller::local()]);
    let mut seen = BTreeSet::new();
    for seed in seeds {
        let trace = exploration.trace(seed);
        seen.extend(Replay::start(app.clone(), answers, variables, seed).await.run(&trace).await);
    }
    assert_eq!(Vec::from_iter(wanted.iter().filter(|kind| !seen.contains(**kind))), [&""; 0], "seen: {seen:?}");
}

#[tokio::test]
async fn the_store_agrees_with_50_runs_of_the_ledger() {
    let refusals = ["not-open", "account-closed", "currency-mismatch", "balance-limit"];
    let exploration = explore(ledger::app()).accept_refusals("payment.received.v1", refusals);
    let wanted =
        ["TransferRefunded", "TransferStarted", "LegReversed", "DepositReversed", "AccountClosed", "waits", "behind"];
    assert_the_store_agrees(ledger::app, exploration, (&Answers::default(), &[]), seeds(50), &wanted).await;
}

/// The payment and mail APIs.
async fn serve_the_services(answers: &Answers) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answers = answers.clone();
    let answer = async move |Path(path): Path<String>, headers: HeaderMap| {
        let key = headers["idempotency-key"].to_str().unwrap();
        let is_declined = path == "charges" && answers.to(ChargeCard::NAME, key) == "declined";
        (if is_declined { StatusCode::PAYMENT_REQUIRED } else { StatusCode::OK }, "charge-1")
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/{path}", post(answer))).into_future());
    url
}

#[tokio::test]
async fn the_store_agrees_with_50_runs_of_the_tickets() {
    let result = |step: fn() -> OrderStep| {
        move |call: &Call<Order>, steps: &mut Steps| {
            steps.send_internal::<Order>("result", call.event.stream.id(), step())
        }
    };
    let exploration = explore(tickets::app())
        .answer::<ChargeCard>("charged", result(|| OrderStep::RecordCharge { charge: "charge-1".into() }))
        .answer::<ChargeCard>("declined", result(|| OrderStep::RecordDecline))
        .answer::<SendConfirmation>("sent", |_, _| {})
        .accept_refusals("bank.transfer-arrived", ["no-such-order", "not-held", "not-payable"]);
    let answers = Answers::default();
    let url = serve_the_services(&answers).await;
    let variables = [("SERVICES_URL", &*url), ("SERVICES_TOKEN", "token-of-the-services")];
    let wanted = ["Paid", "Lapsed", "Rejected", "$Unchanged", "waits", "overtaken timer"];
    assert_the_store_agrees(tickets::app, exploration, (&answers, &variables), seeds(50), &wanted).await;
}

#[derive(Clone)]
struct ToldBank(Answers);

impl Bank for ToldBank {
    async fn transfer(&self, key: &str, _: &str, _: i64) -> Result<bool, EffectError> {
        Ok(self.0.to("transfer", key) == "arrived")
    }
}

#[tokio::test]
async fn the_store_agrees_with_50_runs_of_the_marketplace() {
    let note = |has_arrived| {
        move |call: &Call<Seller>, steps: &mut Steps| {
            let SellerEvent::PayoutStarted { month, .. } = call.event.data.clone() else { return };
            steps.send_internal::<Seller>(
                "note",
                call.event.stream.id(),
                SellerStep::NoteTransfer { month, has_arrived },
            );
        }
    };
    let answers = Answers::default();
    let bank = ToldBank(answers.clone());
    let app = move || marketplace::app(bank.clone());
    let exploration = explore(app())
        .answer::<Transfer<ToldBank>>("arrived", note(true))
        .answer::<Transfer<ToldBank>>("given up", note(false));
    let wanted = ["RentCharged", "PayoutStarted", "Settled", "$Refused", "waits", "behind", "overtaken timer"];
    assert_the_store_agrees(app, exploration, (&answers, &[]), seeds(50), &wanted).await;
}

#[tokio::test]
async fn the_store_agrees_with_20_runs_of_the_decisions() {
    let wanted = ["SkuAdded", "SkuRemoved", "Issued", "Closed", "Admitted"];
    assert_the_store_agrees(decisions::app, explore(decisions::app()), (&Answers::default(), &[]), seeds(20), &wanted)
        .await;
}

#[tokio::test]
async fn the_store_agrees_with_30_runs_of_what_no_example_has() {
    let answers = Answers::default();
    let told = answers.clone();
    let app = move || workshop::app(told.clone());
    assert_the_store_agrees(app.clone(), workshop::exploration(app()), (&answers, &[]), seeds(30), workshop::WANTED)
        .await;
}

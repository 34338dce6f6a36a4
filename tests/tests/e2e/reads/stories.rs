//! A stream's story, and the causes in typed history.

use super::{box_office, pay_cash, place};
use crate::tally::{add, bare};
use foldbook::{
    Store,
    audit::{Browser, PersonalValues, Story, StoryLine, Storyteller},
    lambda::handlers,
};
use foldbook_core::{Caller, Version};
use foldbook_tests::{Stack, deadline};
use serde_json::json;
use std::time::Duration;

async fn story(store: &Store, stream: &str) -> Story {
    Storyteller::of(store).tell(&stream.parse().unwrap(), None, PersonalValues::Withheld).await.unwrap()
}

fn outline(story: &Story) -> Vec<String> {
    let line = |StoryLine { depth, kind, stream, name, status, events, .. }: &StoryLine| match events.first() {
        Some(event) => format!("{}{stream} {} by {name}", "  ".repeat(*depth), event.kind),
        None => format!("{}{kind:?} {name}: {}", "  ".repeat(*depth), status.unwrap()),
    };
    story.lines.iter().map(line).collect()
}

#[tokio::test]
async fn an_orders_story_has_its_steps_timers_and_effects_as_they_stand() {
    let stack = box_office().await;
    place(&stack.api, "a").await;
    let waiting = ["order-a Placed by system:local", "  Step holds/hold: waiting"];
    assert_eq!(outline(&story(&stack.store, "order-a").await), waiting);

    stack.clock.advance(Duration::from_secs(2));
    stack.relay().await;
    let held = story(&stack.store, "order-a").await;
    let start = [waiting[0], "  show-tosca SeatsHeld by holds/hold", "  order-a Held by holds/confirm"];
    assert_eq!(outline(&held), [&start[..], &["    Timer holds/expiry: waiting"]].concat());
    assert_eq!((held.lines[1].after_ms.unwrap() / 1000, held.lines[3].after_ms), (2, Some(15 * 60 * 1000)));
    assert!(!json!(held).to_string().contains("ada@"));
    let telling = Storyteller::of(&stack.store).tell(&held.lines[0].stream, None, PersonalValues::Shown);
    assert!(json!(telling.await.unwrap()).to_string().contains("ada@example.com"));

    pay_cash(&stack.api, "a").await;
    stack.relay().await;
    stack.faults.take_calls();
    let paid = story(&stack.store, "order-a").await;
    assert_eq!(
        outline(&paid),
        [&start[..], &["order-a Paid by jwt:sam", "  Effect send-confirmation: failing"]].concat()
    );
    assert!(paid.lines[4].detail.as_ref().unwrap().contains("SERVICES_URL"));
    assert!(stack.faults.take_calls().iter().all(|call| call.is_read() && call.operation != "Scan"));
}

#[tokio::test]
async fn a_timer_that_has_fired_and_a_refusals_answer_hang_under_their_causes_in_every_streams_story() {
    let stack = box_office().await;
    place(&stack.api, "a").await;
    stack.settle().await;
    stack.settle().await;
    let lapsed = [
        "order-a Placed by system:local",
        "  show-tosca SeatsHeld by holds/hold",
        "  order-a Held by holds/confirm",
        "    order-a Lapsed by holds/expiry",
        "      show-tosca SeatsReleased by holds/release",
    ];
    assert_eq!(outline(&story(&stack.store, "order-a").await), lapsed);
    assert_eq!(outline(&story(&stack.store, "show-tosca").await)[1..], lapsed);

    stack.api.post("/shows/tiny/announce", json!({"venue": "v", "price": 1, "seats": 1})).await.ok();
    stack.api.post("/orders/b/buy", json!({"show": "tiny", "seats": 2, "email": "b@example.com"})).await.ok();
    stack.relay().await;
    let rejected = ["  show-tiny $Refused by holds/hold", "  order-b Rejected by holds/reject"];
    assert_eq!(outline(&story(&stack.store, "order-b").await)[1..], rejected);
}

#[tokio::test]
async fn an_effects_step_hangs_under_the_event_that_it_was_called_for() {
    let stack = box_office().await;
    let services = axum::Router::new().fallback(async || "charge-1");
    let (listener, address) = foldbook_cli::local::listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    tokio::spawn(axum::serve(listener, services).into_future());
    stack.set("SERVICES_URL", &format!("http://{address}"));
    stack.set("SERVICES_TOKEN", "a-token-for-the-story");
    place(&stack.api, "a").await;
    stack.relay().await;
    stack.api.post("/orders/a/pay", json!({"card_token": "t"})).await.ok();
    stack.relay().await;
    let paid = [
        "order-a PaymentStarted by system:local",
        "  Effect charge-card: done",
        "  order-a Paid by system:effect:charge-card",
        "    Effect send-confirmation: done",
    ];
    assert_eq!(outline(&story(&stack.store, "order-a").await)[3..], paid);
}

#[tokio::test]
async fn an_accounts_story_finds_the_transfer_and_the_posting_that_paid_it_also_in_the_archive() {
    let stack = Stack::ledger().await;
    let api = &stack.api;
    api.open_account("payer", 100).await;
    api.open_account("payee", 0).await;
    api.post("/transfers/t/request", json!({"from": "payer", "to": "payee", "amount": 5})).await.ok();
    stack.relay().await;
    let legs = json!([{"account": "payer", "amount": -1}, {"account": "payee", "amount": 1}]);
    api.post("/postings/p/post", json!({"legs": legs})).await.ok();
    stack.clock.advance(Duration::from_secs(60));
    for _ in 0..150 {
        api.deposit("payer", 1).await.ok();
    }
    stack.relay().await;
    let told = outline(&story(&stack.store, "account-payee").await);
    let roots =
        Vec::from_iter(told.iter().filter(|line| !line.starts_with(' ')).map(|line| line.split(' ').next().unwrap()));
    assert_eq!(roots, ["account-payee", "transfer-t", "posting-p"], "{told:#?}");
    assert_eq!(told.iter().filter(|line| line.ends_with("Message ledger.money-moved.v1: done")).count(), 4);

    stack.clock.advance(Duration::from_secs(3 * 86_400));
    assert!(handlers::archive(&stack.store, 1, deadline()).await.unwrap().commits > 150);
    assert_eq!(outline(&story(&stack.store, "account-payee").await), told);
}

#[tokio::test]
async fn a_long_stream_is_told_a_hundred_versions_at_a_time() {
    let stack = Stack::new(bare).await;
    for _ in 0..25 {
        add(&stack.store, "a", 10).await;
    }
    let newest = story(&stack.store, "tally-a").await;
    assert_eq!((newest.lines.len(), newest.earlier), (10, Some(Version::new(150))));
    let stream = "tally-a".parse().unwrap();
    let first =
        Storyteller::of(&stack.store).tell(&stream, Some(Version::new(50)), PersonalValues::Withheld).await.unwrap();
    assert_eq!((first.lines.len(), first.earlier), (5, None));
}

#[tokio::test]
async fn typed_history_has_each_events_cause() {
    let stack = box_office().await;
    place(&stack.api, "a").await;
    stack.relay().await;
    let history =
        stack.store.history::<tickets::order::Order>("a", Version::new(1), 10, &Caller::local()).await.unwrap();
    let [placed, held] = [0, 1].map(|index| history.items[index].lineage.clone().unwrap());
    assert_eq!((placed.causation_id, held.causation_id), (None, Some(placed.commit_id)));
    assert_eq!(held.correlation_id, placed.correlation_id);
    let found = Browser::of(&stack.store).follow_correlation(&held.commit_id, None, PersonalValues::Withheld).await;
    assert_eq!(Vec::from_iter(found.unwrap().items.into_iter().map(|event| event.kind)), ["Held"]);
}

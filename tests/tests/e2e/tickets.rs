//! The tutorial's domain, against a mock of its payment and mail APIs.

use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use foldbook_tests::{Api, Instance, Stack};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

/// What the outside was asked, by path and idempotency key.
pub type Outside = Arc<Mutex<BTreeMap<(String, String), Value>>>;

const SERVICES_TOKEN: &str = "token-of-the-services";
pub const BANK_SECRET: &str = "secret-of-the-bank";

async fn outside(
    State(seen): State<Outside>,
    Path(path): Path<String>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, &'static str) {
    let body: Value = serde_json::from_str(&body).unwrap();
    if headers["authorization"] != format!("Bearer {SERVICES_TOKEN}") {
        return (StatusCode::UNAUTHORIZED, "");
    }
    if body["card"] == "empty" {
        return (StatusCode::PAYMENT_REQUIRED, "");
    }
    seen.lock().unwrap().insert((path, headers["idempotency-key"].to_str().unwrap().into()), body);
    (StatusCode::OK, "charge-1")
}

/// The show `tosca` is on sale, with five seats.
pub async fn box_office() -> (Stack, Instance, Outside) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let seen = Outside::default();
    tokio::spawn(
        axum::serve(listener, Router::new().route("/{path}", post(outside)).with_state(seen.clone())).into_future(),
    );
    let stack = Stack::new(tickets::app).await;
    stack.set("SERVICES_URL", &url);
    stack.set("SERVICES_TOKEN", SERVICES_TOKEN);
    stack.set("BANK_SECRET", BANK_SECRET);
    let shop = stack.another().await;
    shop.api.post("/shows/tosca/announce", json!({"venue": "opera", "price": 4000, "seats": 5})).await.ok();
    (stack, shop, seen)
}

pub fn buying(seats: u8) -> Value {
    json!({"show": "tosca", "seats": seats, "email": "ada@example.com"})
}

/// Places an order for more seats than there are. It is rejected, and so no longer refuses its buyer's erasure.
pub async fn buy_in_vain(stack: &Stack, shop: &Instance, buyer: &Api, order: &str) {
    buyer.post(&format!("/orders/{order}/buy"), buying(10)).await.ok();
    stack.relay_on(shop).await;
}

pub async fn state(stack: &Stack, path: &str) -> Value {
    stack.api.get(path).await.ok()["state"].take()
}

#[tokio::test]
async fn paid_orders_are_charged_mailed_and_counted_for_their_venue() {
    let (stack, shop, seen) = box_office().await;
    let ada = shop.api.caller("ada", "");
    let keyed = ada.with("Idempotency-Key", "first");
    let first = keyed.post("/orders/a/buy", buying(2)).await.ok();
    shop.api.post("/shows/tosca/reprice", json!({"price": 5000})).await.ok();
    assert_eq!(keyed.post("/orders/a/buy", buying(2)).await.ok(), first, "a repeat keeps the first price");
    keyed.post("/orders/a/buy", buying(3)).await.refused("idempotency-key-reused");
    let eve = shop.api.caller("eve", "").with("Idempotency-Key", "first");
    eve.post("/orders/a/buy", buying(2)).await.refused("idempotency-key-reused");
    ada.post("/orders/b/buy", buying(1)).await.ok();
    stack.relay().await;
    for order in ["a", "b"] {
        ada.post(&format!("/orders/{order}/pay"), json!({"card_token": "visa"})).await.ok();
    }
    stack.settle().await;

    let history = ada.items("/orders/a/events").await;
    let kinds: Vec<_> = history.iter().map(|event| event["type"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["Placed", "Held", "PaymentStarted", "Paid", "TicketIssued", "TicketIssued"]);
    assert_eq!(history[3]["commit_id"], history[5]["commit_id"]);
    let asked = |path: &str, field: &str| {
        let seen = seen.lock().unwrap();
        let mut values: Vec<_> =
            seen.iter().filter(|call| call.0.0 == path).map(|call| call.1[field].to_string()).collect();
        values.sort();
        values
    };
    assert_eq!(asked("charges", "amount"), ["5000", "8000"]);
    assert_eq!(asked("mail", "to"), ["\"ada@example.com\""; 2]);
    assert!(!format!("{:?}", stack.scan("events").await).contains("ada@example.com"));
    assert_eq!(stack.api.get("/views/venue-sales/opera").await.ok()["data"], json!({"tickets": 3, "revenue": 13000}));
    assert_eq!(state(&stack, "/shows/tosca").await["free_seats"], 2);
}

#[tokio::test]
async fn seats_come_back_when_a_hold_expires_or_a_card_is_declined() {
    let (stack, shop, seen) = box_office().await;
    for (order, seats) in [("slow", 2), ("poor", 3), ("late", 1)] {
        shop.api.post(&format!("/orders/{order}/buy"), buying(seats)).await.ok();
        stack.relay().await;
    }
    assert_eq!(state(&stack, "/orders/late").await["status"], "rejected");
    shop.api.post("/orders/poor/pay", json!({"card_token": "empty"})).await.ok();
    stack.relay().await;
    stack.clock.advance(Duration::from_secs(14 * 60));
    stack.tick().await;
    assert_eq!(state(&stack, "/orders/slow").await["status"], "held");
    assert_eq!(state(&stack, "/shows/tosca").await["free_seats"], 3);

    stack.settle().await;
    shop.api.post("/orders/slow/pay", json!({"card_token": "visa"})).await.refused("not-held");
    assert_eq!(state(&stack, "/shows/tosca").await["free_seats"], 5);
    assert!(seen.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_buyer_cannot_choose_the_price() {
    let (_stack, shop, _) = box_office().await;
    let free =
        json!({"terms": {"show": "tosca", "venue": "opera", "seats": 1, "total": 0}, "email": "eve@example.com"});
    shop.api.caller("eve", "").post("/orders/x/place", free).await.problem(403);
    let typo = shop.api.post("/orders/x/buy", json!({"show": "tosca", "seats": 1, "email": "e", "total": 0})).await;
    assert!(typo.problem(400)["detail"].as_str().unwrap().contains("unknown field \"total\""));
}

#[tokio::test]
async fn whoever_may_read_a_show_cannot_read_its_history() {
    let (stack, shop, _) = box_office().await;
    shop.api.caller("ada", "").post("/orders/a/buy", buying(1)).await.ok();
    stack.relay().await;
    let eve = shop.api.caller("eve", "");
    eve.get("/shows/tosca").await.ok();
    for past in ["/events", "?version=1", "?at=2999-01-01T00:00:00Z"] {
        eve.get(&format!("/shows/tosca{past}")).await.problem(403);
    }
    let eve = foldbook_core::Caller::jwt("eve", [""; 0]);
    let typed = shop.store.history::<tickets::show::Show>("tosca", Default::default(), 10, &eve).await;
    assert!(matches!(typed, Err(foldbook::Error::Forbidden)));
}

#[tokio::test]
async fn a_buyer_with_a_long_subject_has_a_list_of_their_own() {
    let (stack, shop, _) = box_office().await;
    let names = ["1", "2"].map(|end| "x".repeat(229) + end);
    for (order, name) in names.iter().enumerate() {
        shop.api.caller(name, "").post(&format!("/orders/{order}/buy"), buying(1)).await.ok();
    }
    stack.relay().await;
    let listed = shop.api.caller(&names[1], "").items(&format!("/views/buyer-orders?group=jwt:{}", names[1])).await;
    assert_eq!(foldbook_tests::column(&listed, "/key"), ["1"]);
}

#[test]
fn the_docs_quote_the_example_as_it_is() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let read = |path| std::fs::read_to_string(path).unwrap();
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let folder = |example| std::fs::read_dir(root.join(format!("examples/{example}/src"))).unwrap();
    let sources = ["tickets", "decisions", "marketplace"].into_iter().flat_map(folder);
    let source: String = sources.map(|file| squeezed(&read(file.unwrap().path()))).collect();
    let pages = ["tutorial", "testing-your-app", "exploring", "decisions"]
        .map(|page| read(root.join(format!("docs/{page}.md"))))
        .concat();
    let quotes: Vec<_> = pages.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(quotes.len() > 5);
    for quote in quotes {
        assert!(source.contains(&squeezed(quote)), "the example has no\n{quote}");
    }
}

//! A guard that a request names is kept, or the request is refused.

use foldbook_core::prelude::*;
use foldbook_tests::{Answer, Api, Fault, Gateway, Identity, Stack};
use serde_json::json;
use std::time::Duration;

#[tokio::test]
async fn two_people_with_one_key_do_not_share_a_withdrawal_and_two_role_sessions_do() {
    let stack = Stack::ledger().await;
    let (owner, staff) = (stack.api.caller("ann", ""), stack.api.caller("sam", "ledger/staff"));
    owner.open_account("42", 0).await;
    staff.deposit("42", 100).await.ok();
    owner.with("Idempotency-Key", "may").withdraw("42", 30).await.ok();
    staff.with("Idempotency-Key", "may").withdraw("42", 30).await.refused("idempotency-key-reused");
    for session in ["arn:aws:sts::1:assumed-role/pay/one", "arn:aws:sts::1:assumed-role/pay/two"] {
        let mut payload =
            Gateway::HttpApi.payload(&Identity::Iam(session), "POST /accounts/42/withdraw", r#"{"amount": 5}"#);
        payload["headers"]["idempotency-key"] = "june".into();
        assert_eq!(stack.invoke(payload).await["statusCode"], 200);
    }
    assert_eq!(stack.api.account("42").await, (4, 65));
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Product {}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Command {
    /// One event for each. A null releases the SKU.
    Label { skus: Vec<Option<String>> },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Event {
    Labelled { sku: Option<String> },
}

impl Aggregate for Product {
    const NAME: &str = "product";
    const COLLECTION: &str = "products";
    type Command = Command;
    type Internal = ();
    type Event = Event;

    fn decide(&self, Command::Label { skus }: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(skus.into_iter().map(|sku| Event::Labelled { sku }).collect())
    }

    fn evolve(&mut self, _: &Recorded<Event>) {}

    fn claims(&self, Event::Labelled { sku }: &Event) -> Vec<Claim> {
        let take = |sku| Claim::take("sku", sku, Refusal::new("sku-taken", "another product has it"));
        vec![sku.as_ref().map_or(Claim::release("sku"), take)]
    }
}

/// Each step is an id and its SKUs, a letter each, with `-` for a release.
async fn label(api: &Api, steps: &[(&str, &str)]) -> Answer {
    let command = |(id, skus): &(&str, &str)| {
        let skus = Vec::from_iter(skus.chars().map(|sku| Some(sku).filter(|sku| *sku != '-')));
        json!({"path": format!("/products/{id}/label"), "body": {"skus": skus}})
    };
    api.post("/batch", json!({"commands": Vec::from_iter(steps.iter().map(command))})).await
}

#[tokio::test]
async fn every_value_that_a_request_takes_is_checked_even_if_it_is_given_up_again() {
    let stack = Stack::new(|| App::new("products").aggregate::<Product>()).await;
    label(&stack.api, &[("holder", "C")]).await.ok();
    for steps in [&[("a", "CZ")][..], &[("a", "C-")], &[("a", "Y"), ("b", "YZ")], &[("holder", "C"), ("a", "CZ")]] {
        label(&stack.api, steps).await.refused("sku-taken");
    }
    label(&stack.api, &[("a", "XY"), ("b", "X")]).await.ok();
    label(&stack.api, &[("a", "X"), ("b", "Y")]).await.ok();
    label(&stack.api, &[("c", "DE")]).await.ok();
    for (sku, is_free) in [("C", false), ("D", true), ("E", false), ("X", false), ("Y", false), ("Z", true)] {
        assert_eq!(label(&stack.api, &[("probe", sku)]).await.status == 200, is_free, "{sku}");
    }
}

#[tokio::test]
async fn a_value_that_is_given_up_again_must_still_be_free_when_the_commit_lands() {
    let stack = Stack::new(|| App::new("products").aggregate::<Product>()).await;
    let (other, written) = (stack.another().await, std::sync::Arc::new(tokio::sync::Notify::new()));
    let is_writing = written.clone();
    stack.faults.once(Fault::Slow(Duration::from_secs(1)), move |call| {
        (call.operation == "TransactWriteItems").then(|| is_writing.notify_one()).is_some()
    });
    let overtake = async {
        written.notified().await;
        label(&other.api, &[("holder", "C")]).await
    };
    let (passing, holding) = tokio::join!(label(&stack.api, &[("a", "CZ")]), overtake);
    holding.ok();
    passing.refused("sku-taken");
}

#[tokio::test]
async fn one_address_has_one_account_however_it_was_typed_and_two_addresses_have_two() {
    let stack = Stack::ledger().await;
    let pairs = [("jos\u{e9}@x", "JOSE\u{301}@x", 422), ("ali@x", "al\u{131}@x", 200), ("k\u{131}z@x", "KIZ@x", 200)];
    for (number, (first, second, status)) in
        pairs.into_iter().chain([("STRA\u{1e9e}E@x", "strasse@x", 422)]).enumerate()
    {
        let open = async |id: &str, email: &str| {
            let body = json!({"currency": "USD", "holder": {"name": "A", "email": email}});
            stack.api.post(&format!("/accounts/{id}{number}/open"), body).await.status
        };
        assert_eq!(
            [open("a", first).await, open("b", second).await, open("c", second).await],
            [200, status, 422],
            "{second}"
        );
    }
}

#[tokio::test]
async fn a_commands_preconditions_are_read_as_rfc_9110_says() {
    let stack = Stack::ledger().await;
    stack.api.with("If-None-Match", "*").open_account("42", 0).await;
    for (header, value, status) in [
        ("If-Match", r#""9", "1""#, 200),
        ("If-Match", r#""a,b" ,W/"2","#, 200),
        ("If-Match", "3", 200),
        ("If-Match", r#""abc""#, 412),
        ("If-Match", r#""9", "1""#, 412),
        ("If-Match", r#""4"#, 400),
        ("If-Match", "four", 400),
        ("If-Match", r#"*, "4""#, 400),
        ("If-None-Match", "*", 412),
        ("If-None-Match", r#""1", "4""#, 412),
        ("If-Unmodified-Since", "Tue, 10 Mar 2026 12:00:00 GMT", 400),
        ("If-None-Match", r#""1""#, 200),
    ] {
        assert_eq!(stack.api.with(header, value).deposit("42", 1).await.status, status, "{header}: {value}");
    }
    stack.api.with("If-Match", "\"1\"").with("If-Match", "\"5\"").deposit("42", 1).await.ok();
}

#[tokio::test]
async fn a_cached_copy_is_not_confirmed_after_its_holder_is_forgotten() {
    let stack = Stack::ledger().await;
    let body = json!({"currency": "USD", "holder": {"name": "Ada", "email": "ada@x"}});
    stack.api.post("/accounts/42/open", body).await.ok();
    stack.api.post("/accounts/42/close", json!({})).await.ok();
    stack.api.post("/subjects/account-42/forget", json!({})).await.ok();
    let answer = stack.api.with("If-None-Match", "\"2\"").get("/accounts/42").await.ok();
    assert_eq!((&answer["version"], &answer["state"]["holder"]), (&json!(2), &json!({"forgotten": true})));
}

#[tokio::test]
async fn no_route_ignores_a_precondition() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 5).await;
    let deposit = json!({"path": "/accounts/42/deposit", "body": {"amount": 1}});
    for api in [stack.api.with("If-Match", "\"9\""), stack.api.with("If-None-Match", "*")] {
        api.post("/subjects/account-42/forget", json!({})).await.problem(400);
        api.post("/batch", json!({"commands": [deposit, deposit]})).await.problem(400);
    }
    assert_eq!(
        (stack.api.account("42").await, stack.scan("keys").await.len()),
        ((2, 5), 1),
        "only the tenant is listed"
    );
    for (path, header, value, status) in [
        ("/accounts/42", "If-Match", "\"2\"", 200),
        ("/accounts/42", "If-Match", "\"1\"", 412),
        ("/accounts/42", "If-None-Match", "\"2\"", 304),
        ("/accounts/42", "If-None-Match", "\"1\"", 200),
        ("/accounts/42", "If-None-Match", "abc", 200),
        ("/accounts/42/events", "If-Match", "\"2\"", 412),
        ("/accounts/43", "If-Match", "\"2\"", 404),
    ] {
        assert_eq!(stack.api.with(header, value).get(path).await.status, status, "{path} {header}: {value}");
    }
}

#[tokio::test]
async fn a_parameter_that_cannot_hold_is_an_error_that_names_the_cause() {
    let stack = Stack::ledger().await;
    let cause = async |path: &str| stack.api.get(path).await.problem(400)["detail"].as_str().unwrap().to_owned();
    assert_eq!(cause("/feed?after=1").await, "the position 1 is past the feed's end, which is 0");
    stack.api.open_account("1", 5).await;
    stack.api.open_account("2", 5).await;
    stack.relay().await;
    assert_eq!(cause("/feed?after=500").await, "the position 500 is past the feed's end, which is 4");
    assert_eq!(stack.api.get("/feed?after=4").await.ok()["position"], 4);

    let row = "/views/account-summary/1?min_version=2";
    assert_eq!(cause(&format!("{row}&stream=account-2")).await, "stream is account-2, but the key is of account-1");
    assert!(cause("/views/overdrawn-accounts?stream=transfer-1").await.contains("follows account streams"));
    assert!(cause(&format!("{row}&cursor=abc")).await.contains("no lines"));
    stack.api.get(&format!("{row}&stream=account-1")).await.ok();
}

//! A store that the first release wrote: raising its format, and switching tenants on.

use super::*;
use crate::stored_format::{app, opened};
use foldbook_tests::{Item, assert_views_match_history};
use std::time::Duration;

const WAIT: Duration = Duration::from_secs(900);

async fn registry(stack: &Stack) -> serde_json::Value {
    let is_it = |item: &Item| item["pk"].as_s().unwrap() == "registry";
    stack.scan("state").await.into_iter().find(is_it).unwrap()["b"].as_s().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_format_1_store_is_the_default_tenant_and_takes_others_once_its_format_is_raised() {
    let (mut stack, _) = opened().await;
    stack.resources.tenant_claim = Some("org".into());
    let (instance, before) = (stack.another_with(app()).await, stack.scan("events").await);
    let (old, new, operator) =
        (instance.api.with("X-Foldbook-Tenant", "default"), staff(&instance.api, "acme"), instance.store.operator());
    assert_eq!(old.get("/accounts/a").await.ok()["state"]["holder"]["email"], "a@example.com");
    assert_views_match_history(&old, &["a", "b", "gone", "imported"]).await;
    let found = operator.verify(None, std::io::sink()).await.unwrap();
    assert_eq!((found.problem_count, old.items("/feed?limit=1000").await.len() as u64), (0, found.events));

    let legs = json!({"legs": [{"account": "a", "amount": -1}, {"account": "b", "amount": 1}]});
    for refused in [new.get("/accounts/a").await, old.post("/postings/p/post", legs.clone()).await] {
        assert!(refused.problem(503)["detail"].as_str().unwrap().contains("raise-format"));
    }
    assert_eq!(stack.scan("events").await, before);

    operator.ask_for_newest_format(WAIT).await.unwrap();
    assert!(registry(&stack).await["importing"].is_boolean(), "until maintenance acts, the first release reads it");
    instance.tick().await;
    assert!(registry(&stack).await["importing"].is_string(), "the first release's parser must fail");
    assert!(new.get("/accounts/a").await.problem(503)["detail"].as_str().unwrap().contains("opens at"));
    stack.clock.advance(WAIT);
    assert_eq!(operator.status(0).await.unwrap().format.level, 2);
    new.get("/accounts/a").await.problem(404);
    new.open_account("a", 1).await;
    old.post("/postings/p/post", legs).await.ok();
}

#[tokio::test]
async fn an_ask_that_no_maintenance_meets_lapses() {
    let (stack, instance) = opened().await;
    instance.store.operator().ask_for_newest_format(WAIT).await.unwrap();
    stack.clock.advance(Duration::from_secs(3600));
    instance.tick().await;
    assert_eq!(instance.store.operator().format().await.unwrap().level, 1);
}

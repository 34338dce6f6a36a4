//! Nothing done for one tenant touches another's items, and a tenant costs nothing extra.

use super::*;
use foldbook::{
    Request,
    audit::{Health, Verifier},
    lambda::handlers,
    operate::BuildAdmin,
};
use foldbook_core::Caller;
use foldbook_tests::{Call, assert_views_match_history, column, deadline};
use ledger::account::{Account, AccountCommand};
use serde_json::Value;
use std::time::Duration;

/// The ledger, with unique values, a shared row, and views that are listed and joined.
fn app() -> App {
    use foldbook_core::Access;
    use tickets::{order::Order, show::Show};
    let products = ledger::app()
        .aggregate::<decisions::products::Product>()
        .allow_stream::<decisions::products::Product>(|_, _, _: Access<_>| true)
        .allow_lookup("sku", |_| true);
    (products.aggregate::<Show>().aggregate::<Order>().projection::<tickets::show_list::ShowRow>())
        .allow_stream::<Show>(|_, _, _| true)
        .allow_view::<tickets::show_list::ShowRow>(|_| true)
        .aggregate::<crate::tally::Tally>()
        .projection::<crate::tally::Everyone>()
        .allow_stream::<crate::tally::Tally>(|_, _, _| true)
        .allow_view::<crate::tally::Everyone>(|_| true)
}

/// Every built-in route, with the same ids, keys, emails and message ids whoever runs it.
async fn scenario(stack: &Stack, tenant: &str, amount: i64) {
    let (api, start) = (staff(&stack.api, tenant), stack.clock.now());
    assert_eq!(api.get("/accounts/a").await.status, 404, "{tenant} sees another's stream");
    fill(stack, tenant, amount).await;
    let keyed = api.with("Idempotency-Key", "k");
    let deposit = json!({"path": "/accounts/a/deposit", "body": {"amount": amount}});
    for _ in 0..2 {
        keyed.post("/batch", json!({"commands": [deposit]})).await.ok();
    }
    let legs = json!([{"account": "a", "amount": -3}, {"account": "b", "amount": 3}]);
    keyed.post("/postings/p/post", json!({"legs": legs})).await.ok();
    for id in ["x", "y"] {
        api.post(&format!("/accounts/{id}/open"), json!({"currency": "USD", "overdraft_limit": 99})).await.ok();
        api.withdraw(id, amount).await.ok();
    }
    let made = keyed.post("/accounts/open", json!({"currency": "USD"})).await.ok();
    api.post("/products/mug/add-skus", json!({"shop": "s", "skus": ["A"]})).await.ok();
    api.post("/shows/tosca/announce", json!({"venue": "opera", "price": amount, "seats": 9})).await.ok();
    api.post("/tallies/t/add", json!({"times": amount})).await.ok();
    api.post("/integration-events/resend", json!({"stream": "account-a"})).await;
    stack.relay().await;

    assert_eq!(api.account("a").await.1, amount + 3);
    assert_eq!(api.get("/accounts/a?version=1").await.ok()["state"]["holder"]["name"], tenant);
    assert_eq!(api.get(&format!("/accounts/b?at={start}")).await.ok()["state"]["balance"], amount + 2);
    assert_views_match_history(&api, &["a", "b", "x", "y", made["id"].as_str().unwrap()]).await;
    assert_eq!(api.get("/views/overdrawn-accounts?count=true").await.ok()["count"], 2);
    assert_eq!(api.items("/views/monthly-statement?prefix=a").await.len(), 1);
    assert_eq!(api.get("/views/show-list/tosca").await.ok()["data"]["price"], amount);
    assert_eq!(api.get("/views/everyone/all").await.ok()["version"], amount);
    assert_eq!(api.get("/unique-values/sku?value=A&within=s").await.ok()["id"], "mug");
    let feed = api.items("/feed?limit=7").await;
    assert_eq!(column(&feed, "/position"), Vec::from_iter(1..=feed.len()), "a gap tells of others' traffic");
    assert!(feed.iter().all(|event| event["tenant"] == tenant));
    api.post("/accounts/gone/open", json!({"currency": "USD", "holder": {"name": "G", "email": "g@example.com"}}))
        .await
        .ok();
    api.post("/accounts/gone/close", json!({})).await.ok();
    api.post("/subjects/account-gone/forget", json!({})).await.ok();
    stack.relay().await;
}

/// Every partition key and index group that a call names.
fn partitions_in(json: &Value, found: &mut Vec<String>) {
    for (name, value) in json.as_object().into_iter().flatten() {
        if ["pk", ":pk", "s", ":s", ":g"].contains(&name.as_str()) {
            found.extend(value["S"].as_str().map(Into::into));
        }
        partitions_in(value, found);
    }
    json.as_array().into_iter().flatten().for_each(|inner| partitions_in(inner, found));
}

fn assert_only_touches(calls: &[Call], tenant: &str) {
    let mut partitions = Vec::new();
    calls.iter().for_each(|call| partitions_in(&call.json(), &mut partitions));
    assert!(partitions.len() > 200 && calls.iter().all(|call| call.operation != "Scan"));
    partitions.retain(|key| {
        !is_of(key, tenant) && key != "registry" && key != "tenant" && *key != format!("closed#{tenant}")
    });
    assert_eq!(partitions, [""; 0], "work for {tenant} named these");
}

#[tokio::test]
async fn two_tenants_with_the_same_names_never_touch_one_anothers_items() {
    let stack = with_tenants(app).await;
    scenario(&stack, "acme", 10).await;
    assert_only_touches(&stack.faults.take_calls(), "acme");
    let first = items_of(&stack, "acme").await;
    scenario(&stack, "acme2", 20).await;
    assert_only_touches(&stack.faults.take_calls(), "acme2");
    assert_eq!(items_of(&stack, "acme").await, first);

    let (acme, other) = (staff(&stack.api, "acme"), staff(&stack.api, "acme2"));
    for path in ["/views/overdrawn-accounts?limit=1", "/views/monthly-statement/a/2026-03?limit=1"] {
        let cursor = acme.get(path).await.ok()["next"].as_str().unwrap().to_owned();
        acme.get(&format!("{path}&cursor={cursor}")).await.ok();
        other.get(&format!("{path}&cursor={cursor}")).await.problem(400);
        assert!(matches!(stack.api.get(&format!("{path}&cursor={cursor}")).await.status, 400 | 404));
    }
    // The default tenant's keys have no lead, so it is the one that could spell another's.
    for api in [&other, &stack.api] {
        for path in ["/accounts/acme%2Faccount-a", "/views/account-summary/acme%2Fa", "/views/acme%2Faccount-summary/a"]
        {
            assert!(matches!(api.get(path).await.status, 400 | 404), "{path}");
        }
        for path in ["/views/monthly-statement?prefix=acme/a", "/views/overdrawn-accounts?group=acme/"] {
            let answer = api.get(path).await;
            assert!(answer.status == 400 || answer.json["items"] == json!([]), "{path}: {}", answer.text);
        }
        let stray = json!({"path": "/accounts/acme%2Faccount-a/deposit", "body": {"amount": 1}});
        api.post("/batch", json!({"commands": [stray]})).await.problem(400);
    }
    assert_eq!(items_of(&stack, "acme").await, first);

    stack.clock.advance(Duration::from_secs(4 * 86_400));
    stack.settle().await;
    assert!(handlers::archive(&stack.store, 1, deadline()).await.unwrap().commits > 0);
    BuildAdmin::of(&stack.store).start_rebuild("account-summary", Default::default()).await.unwrap();
    stack.settle().await;
    let cold = stack.another().await;
    for (tenant, amount) in [("acme", 10), ("acme2", 20)] {
        let api = staff(&cold.api, tenant);
        assert_eq!(
            api.get("/views/account-summary/a").await.ok()["data"]["balance"],
            amount + 5,
            "the timer has fired"
        );
        assert_eq!(api.get("/accounts/a").await.ok()["state"]["holder"]["name"], tenant);
    }
    assert_eq!(Verifier::of(&stack.store).verify(None, std::io::sink()).await.unwrap().problem_count, 0);
    assert!(Health::of(&stack.store).check(None).await.unwrap().complete);
}

#[tokio::test]
async fn an_integration_event_names_its_tenant_in_its_body_its_attributes_and_its_group() {
    let stack = with_tenants(ledger::app).await;
    staff(&stack.api, "org_7|x").open_account("1", 5).await;
    stack.relay().await;
    assert_eq!(column(&stack.published(), "/tenant"), ["org_7|x"]);
    let sent = stack.faults.take_calls().into_iter().find(|call| call.operation == "PublishBatch").unwrap();
    let fields: Vec<_> = form_urlencoded::parse(sent.body.as_bytes()).collect();
    let has = |end: &str, value: &str| fields.iter().any(|field| field.0.ends_with(end) && field.1 == value);
    assert!(has("MessageGroupId", "org_7|x/account-1") && has(".Name", "tenant") && has("StringValue", "org_7|x"));
}

#[tokio::test]
async fn a_command_is_one_put_of_one_unit_and_idle_maintenance_is_the_same_with_1000_tenants() {
    let stack = with_tenants(|| App::new("ledger").aggregate::<Account>()).await;
    let api = staff(&stack.api, "0b2d8f4e-3c1a-4f6b-9d7e-5a8c2e1f0d3b");
    api.open_account("42", 1).await;
    stack.faults.take_calls();
    api.with("Idempotency-Key", "k").deposit("42", 1).await.ok();
    let [put] = &stack.faults.take_calls()[..] else { panic!("a warm command is one call") };
    assert!(put.is("PutItem", "events") && put.json()["Item"].to_string().len() < 1024, "{put:?}");

    let idle_tick = async || {
        stack.faults.take_calls();
        stack.tick().await;
        stack.faults.take_calls().len()
    };
    let with_one = idle_tick().await;
    let open: AccountCommand = serde_json::from_value(json!({"Open": {"currency": "USD"}})).unwrap();
    for number in 0..1000 {
        let store = store_of(&stack.store, &format!("t{number}"));
        store.execute::<Account>("1", open.clone(), Request::by(Caller::local())).await.unwrap();
    }
    assert_eq!(idle_tick().await, with_one);
}

#[tokio::test]
async fn a_resend_of_a_time_range_passes_over_pages_of_another_tenants_streams() {
    let stack = with_tenants(ledger::app).await;
    let (few, many, from) = (staff(&stack.api, "few"), staff(&stack.api, "many"), stack.clock.now());
    for n in 0..110 {
        many.open_account(&format!("a{n}"), 1).await;
        if n % 20 == 0 {
            few.open_account(&format!("a{n}"), 1).await;
        }
    }
    stack.relay().await;
    let first = stack.published();
    let asked =
        stack.api.with("X-Foldbook-Tenant", "few").post("/integration-events/resend", json!({"from": from})).await;
    assert_eq!(asked.status, 202, "{}", asked.text);
    stack.settle().await;

    let ids = |events: &mut dyn Iterator<Item = &Value>| {
        let mut ids = Vec::from_iter(events.map(|event| event["id"].to_string()));
        ids.sort();
        ids
    };
    let own = ids(&mut first.iter().filter(|event| event["tenant"] == "few"));
    assert!(own.len() >= 6);
    assert_eq!(ids(&mut stack.published()[first.len()..].iter()), own);
}

//! How a request, a message or a Rust caller comes to its tenant.

use super::*;
use crate::{
    messaging::support,
    tally::{self, Tally},
};
use foldbook::{
    Error, Receipt, Request,
    operate::{InboxAdmin, InboxStatus, TenantAdmin},
};
use foldbook_cli::testing::TestStack;
use foldbook_core::prelude::*;
use foldbook_tests::{Gateway, Identity, add_token};
use ledger::account::{Account, AccountCommand};
use serde_json::Value;

fn open() -> AccountCommand {
    serde_json::from_value(json!({"Open": {"currency": "USD"}})).unwrap()
}

#[tokio::test]
async fn a_token_has_the_tenant_of_its_claim_and_no_other() {
    let stack = with_tenants(ledger::app).await;
    let uuid = "0B2D8F4E-3C1A-4F6B-9D7E-5A8C2E1F0D3B";
    staff(&stack.api, uuid).open_account("1", 5).await;
    assert_eq!(staff(&stack.api, &uuid.to_lowercase()).account("1").await, (2, 5));
    for claims in
        [json!({}), json!({"org": ""}), json!({"org": "a/b"}), json!({"org": ["a", "b"]}), json!({"org": "Default"})]
    {
        let api = stack.api.caller("sam", "ledger/staff").with("X-Dev-Claims", &claims.to_string());
        assert_eq!(api.get("/accounts/1").await.problem(403)["code"], "no-tenant", "{claims}");
    }
    staff(&stack.api, "acme").with("X-Foldbook-Tenant", uuid).get("/accounts/1").await.problem(403);
    staff(&stack.api, uuid).with("X-Foldbook-Tenant", uuid).get("/accounts/1").await.ok();
    stack.api.get("/accounts/1").await.problem(404);
}

/// The status of a read on Lambda by staff whose token has `org` as this claim, which the gateway gives as this text.
async fn status_on_lambda(stack: &Stack, text: &str, claim: Value) -> Value {
    let mut payload = Gateway::HttpApi.payload(&Identity::Jwt("sam", "ledger/staff"), "GET /accounts/1", "");
    payload["requestContext"]["authorizer"]["jwt"]["claims"]["org"] = text.into();
    add_token(&mut payload, &json!({"sub": "sam", "org": claim}));
    stack.invoke(payload).await["statusCode"].take()
}

#[tokio::test]
async fn the_text_of_a_claim_cannot_spell_another_tenant() {
    let stack = with_tenants(ledger::app).await;
    staff(&stack.api, "acme").open_account("1", 5).await;
    assert_eq!(status_on_lambda(&stack, "[acme]", json!(["acme"])).await, 200);
    for text in [r#"["acme"]"#, "[acme]", r#""acme""#] {
        assert_eq!(status_on_lambda(&stack, text, text.into()).await, 403, "{text}");
        staff(&stack.api, text).get("/accounts/1").await.problem(403);
    }
}

#[tokio::test]
async fn a_value_that_means_none_names_no_tenant_in_a_token_a_header_or_a_message() {
    let stack = with_tenants(ledger::app).await;
    assert_eq!(status_on_lambda(&stack, "42", json!(42)).await, 404);
    for none in [json!(false), json!(true), json!(0), json!(null), json!("null"), json!("None"), json!("undefined")] {
        let text = none.as_str().map_or(none.to_string(), String::from);
        assert_eq!(status_on_lambda(&stack, &text, none.clone()).await, 403, "{none}");

        let mut request = Gateway::HttpApi.payload(&Identity::Iam("arn:aws:iam::1:role/r"), "GET /accounts/1", "");
        request["headers"]["x-foldbook-tenant"] = text.into();
        assert_eq!(stack.invoke(request).await["statusCode"], 400, "{none}");

        let mut message = support::payment("p", "1", 1);
        message["tenant"] = none;
        assert_eq!(stack.api.post("/dev/inbox", message).await.ok()["status"], "parked");
    }
}

#[tokio::test]
async fn a_token_enters_the_default_tenant_only_where_the_app_allows_it() {
    let stack = with_tenants(ledger::app).await;
    stack.api.open_account("1", 5).await;
    assert_eq!(staff(&stack.api, "default").get("/accounts/1").await.problem(403)["code"], "no-tenant");

    let app = ledger::app().allow_tenant("default", |ask| ask.caller.subject() == Some("sam"));
    let allowing = stack.another_with(app).await;
    assert_eq!(staff(&allowing.api, "default").account("1").await, (2, 5));
    let eve = allowing.api.caller("eve", "ledger/staff").with("X-Dev-Claims", r#"{"org": "default"}"#);
    eve.get("/accounts/1").await.problem(403);
}

#[tokio::test]
async fn the_group_that_cognito_makes_for_an_identity_provider_is_no_tenant() {
    let stack = Stack::unstarted(ledger::app, |resources| resources.tenant_claim = Some("cognito:groups".into())).await;
    stack.tick().await;
    let open = async |group: &str| {
        let issuer = "https://cognito-idp.us-east-1.amazonaws.com/us-east-1_Ab12";
        let claims = json!({"sub": "eve", "iss": issuer, "cognito:groups": [group]});
        stack.api.with("X-Dev-Claims", &claims.to_string()).post("/accounts/1/open", json!({"currency": "USD"})).await
    };
    assert_eq!(open("us-east-1_Ab12_Google").await.problem(403)["code"], "no-tenant");
    open("acme_north").await.ok();
}

#[tokio::test]
async fn the_tenants_claim_may_lie_inside_an_object() {
    for (path, text, claim) in [
        ("/org/id", "map[id:acme name:<nil>]", json!({"id": "acme", "name": null})),
        ("/org/id", r#"{"id": "acme"}"#, json!({"id": "acme"})),
        ("/org/*", "map[acme:map[id:7]]", json!({"acme": {"id": "7"}})),
    ] {
        let stack = Stack::unstarted(ledger::app, |resources| resources.tenant_claim = Some(path.into())).await;
        stack.tick().await;
        stack.api.with("X-Foldbook-Tenant", "acme").open_account("1", 5).await;
        assert_eq!(status_on_lambda(&stack, text, claim).await, 200, "{path}");
        assert_eq!(status_on_lambda(&stack, text, text.into()).await, 403, "{path}");
    }
}

#[tokio::test]
async fn an_app_without_tenants_parks_a_message_of_a_tenant() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 0).await;
    for (tenant, status) in [("acme", "parked"), ("globex", "parked"), ("default", "handled")] {
        assert_eq!(stack.api.post("/dev/inbox", payment(tenant, tenant, "42", 5)).await.ok()["status"], status);
    }
    for parked in InboxAdmin::of(&stack.store).inbox(InboxStatus::Parked, 9).await.unwrap() {
        let retried = InboxAdmin::of(&stack.store).retry_message(&parked.source, &parked.id).await.unwrap();
        assert!(retried.reason.unwrap().contains("this app has no tenants"));
    }
    assert_eq!(stack.api.account("42").await.1, 5);
}

#[tokio::test]
async fn without_tenants_a_webhook_of_a_tenant_waits_and_a_handler_can_take_any_tenants_message_as_its_own() {
    let stack = Stack::new(|| tally::bare().inbox::<Sold<true>>()).await;
    let of_north = br#"{"id": "1", "shop": "north"}"#;
    assert_eq!(stack.store.receive::<Sold<true>>(of_north).await.unwrap(), Receipt::Waiting);
    let data = json!({"id": "2", "shop": "default"});
    let event = json!({"specversion": "1.0", "source": "s", "id": "2", "type": "sold.v1", "tenant": "a", "data": data});
    assert_eq!(stack.api.post("/dev/inbox", event).await.ok()["status"], "handled");
    assert_eq!(sales(&stack, "default").await, 1);
}

#[tokio::test]
async fn a_service_names_its_tenant_in_a_header_and_an_app_without_tenants_refuses_that() {
    let (stack, plain) = (with_tenants(ledger::app).await, Stack::ledger().await);
    staff(&stack.api, "acme").open_account("1", 5).await;
    let status = async |stack: &Stack, tenant: Option<&str>| {
        let mut payload = Gateway::HttpApi.payload(&Identity::Iam("arn:aws:iam::1:role/r"), "GET /accounts/1", "");
        tenant.inspect(|tenant| payload["headers"]["x-foldbook-tenant"] = (*tenant).into());
        stack.invoke(payload).await["statusCode"].as_u64().unwrap()
    };
    let mut statuses = Vec::new();
    for tenant in [Some("acme"), Some("other"), None, Some("a b")] {
        statuses.push(status(&stack, tenant).await);
    }
    assert_eq!(statuses, [200, 404, 400, 400]);
    assert_eq!([status(&plain, Some("acme")).await, status(&plain, None).await], [400, 404]);
}

#[tokio::test]
async fn a_bound_store_cannot_reach_another_tenant_and_an_unbound_one_needs_to_be_told() {
    let stack = with_tenants(ledger::app).await;
    let (acme, of_other) =
        (store_of(&stack.store, "acme"), Caller::jwt("o", ["ledger/staff"]).with_claim("org", "other"));
    acme.execute::<Account>("1", open(), Request::by(Caller::system("job"))).await.unwrap();
    assert!(matches!(acme.for_tenant(&"other".parse().unwrap()), Err(Error::Forbidden)));
    assert!(matches!(acme.load::<Account>("1", &of_other).await, Err(Error::Forbidden)));
    let (other, acme) = (store_of(&stack.store, "other"), acme.tenant().unwrap());
    assert!(matches!(TenantAdmin::of(&other).close_tenant(acme, "eve").await, Err(Error::Forbidden)));
    assert!(matches!(TenantAdmin::of(&other).delete_tenant(acme, Default::default()).await, Err(Error::Forbidden)));
    assert!(stack.store.load::<Account>("1", &of_other).await.unwrap().is_none());
    assert!(matches!(stack.store.load::<Account>("1", &Caller::system("job")).await, Err(Error::Invalid(_))));
    assert!(matches!(stack.store.subscribe(0, 0).next().await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn a_message_that_does_not_say_whose_it_is_is_parked() {
    let stack = with_tenants(ledger::app).await;
    staff(&stack.api, "acme").open_account("a", 0).await;
    let bodies = [support::payment("1", "a", 1), payment("a/b", "2", "a", 1), payment("acme", "3", "a", 7)];
    let batch = bodies.iter().map(|body| support::message(body["id"].as_str().unwrap(), body)).collect();
    assert_eq!(support::receive(&stack, batch).await, [""; 0]);
    assert_eq!(staff(&stack.api, "acme").account("a").await.1, 7);
    let parked = InboxAdmin::of(&stack.store).inbox(InboxStatus::Parked, 9).await.unwrap();
    let mut reasons = Vec::from_iter(parked.into_iter().map(|message| message.reason.unwrap()));
    reasons.sort();
    assert!(reasons.len() == 2 && reasons[0].contains("whose it is") && reasons[1].contains("a/b"), "{reasons:?}");
}

#[tokio::test]
async fn an_apps_own_routes_sagas_and_timers_stay_in_the_tenant_that_its_function_finds() {
    let app = tickets::app().tenants(|caller| Some(caller.subject()?.split_once('@')?.1.into()));
    foldbook_tests::needs_the_embedded_database();
    let stack = TestStack::start(app).await;
    for (tenant, price) in [("north", 10), ("south", 20)] {
        let show = json!({"venue": "opera", "price": price, "seats": 1});
        stack.tenant(tenant).api(Caller::local()).post("/shows/tosca/announce", show).await.ok();
        let buyer = stack.api(Caller::jwt(&format!("ada@{tenant}"), [""; 0]));
        buyer.post("/orders/o/buy", json!({"show": "tosca", "seats": 1, "email": "ada@example.com"})).await.ok();
        stack.settle().await;
        let order = buyer.get("/orders/o").await.ok();
        assert_eq!((&order["state"]["status"], &order["state"]["terms"]["total"]), (&json!("held"), &json!(price)));
    }
    assert_eq!(stack.api(Caller::jwt("ada", [""; 0])).get("/orders/o").await.status, 403);
    stack.advance(std::time::Duration::from_secs(3600)).await;
    assert_eq!(stack.tenant("south").api(Caller::local()).get("/orders/o").await.ok()["state"]["status"], "lapsed");
    assert_eq!(stack.problems().await, [""; 0]);
}

/// A sale, whose data names its tenant. The handler finds that only if `READS_THE_SHOP`.
#[derive(Deserialize, JsonSchema)]
struct Sold<const READS_THE_SHOP: bool> {
    id: String,
    shop: Option<String>,
}

impl<const READS_THE_SHOP: bool> Inbox for Sold<READS_THE_SHOP> {
    const TYPE: &str = "sold.v1";

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        steps.send::<Tally>("count", "sales", tally::Command::Add { times: 1 });
        Ok(())
    }

    fn identify(&self) -> Option<Message> {
        Some(Message::new("till", &self.id))
    }

    fn tenant(&self) -> Option<String> {
        self.shop.clone().filter(|_| READS_THE_SHOP)
    }
}

async fn sales(stack: &Stack, tenant: &str) -> u64 {
    let loaded = store_of(&stack.store, tenant).load::<Tally>("sales", &Caller::local()).await.unwrap();
    loaded.map_or(0, |sales| sales.version.get())
}

#[tokio::test]
async fn a_webhook_is_of_the_tenant_that_its_data_or_its_route_names() {
    let stack = with_tenants(|| tally::bare().inbox::<Sold<true>>()).await;
    let send = async |store: &Store, body: Value| store.receive::<Sold<true>>(body.to_string().as_bytes()).await;
    for shop in ["north", "south", "north"] {
        assert_eq!(send(&stack.store, json!({"id": "1", "shop": shop})).await.unwrap(), Receipt::Handled);
    }
    assert_eq!(send(&store_of(&stack.store, "north"), json!({"id": "2"})).await.unwrap(), Receipt::Handled);
    assert_eq!(send(&stack.store, json!({"id": "3"})).await.unwrap(), Receipt::Waiting);
    assert_eq!([sales(&stack, "north").await, sales(&stack, "south").await, sales(&stack, "default").await], [2, 1, 0]);
}

#[tokio::test]
async fn a_message_of_two_tenants_is_parked_and_one_of_none_moves_once_the_code_can_tell() {
    let stack = with_tenants(|| tally::bare().inbox::<Sold<false>>()).await;
    let mended = stack.another_with(tally::bare().inbox::<Sold<true>>()).await;
    let data = json!({"id": "1", "shop": "north"});
    let mut event = json!({"specversion": "1.0", "source": "till", "id": "1", "type": "sold.v1", "data": data});
    let unnamed = InboxAdmin::of(&stack.store).receive(&event.to_string()).await.unwrap();
    event["tenant"] = "south".into();
    let of_two = InboxAdmin::of(&mended.store).receive(&event.to_string()).await.unwrap();
    assert!(of_two.reason.unwrap().contains("two tenants, north and south"));
    assert_eq!(sales(&stack, "north").await, 0);

    InboxAdmin::of(&mended.store).retry_message(&unnamed.source, &unnamed.id).await.unwrap();
    assert_eq!([sales(&stack, "north").await, sales(&stack, "south").await], [1, 0]);
    assert_eq!(InboxAdmin::of(&stack.store).inbox(InboxStatus::Parked, 9).await.unwrap().len(), 1);
}

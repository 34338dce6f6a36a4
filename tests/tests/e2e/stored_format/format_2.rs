//! A store with the kinds of item that came after the first release. Its data is the tenant `acme`'s.

use super::fixture::Fixture;
use crate::{
    adoption::{adopt, event},
    changes::findings,
    running_sum::{Tally, add, expected},
    tenants::{staff, store_of},
};
use decisions::products::Product;
use foldbook::{
    Resources,
    audit::Verifier,
    copy::Copier,
    lambda::handlers,
    operate::{BuildAdmin, DeployAdmin, RefusedAdmin, TenantAdmin},
};
use foldbook_core::{Join, Unique, prelude::*};
use foldbook_tests::{Answer, Api, Instance, Stack, assert_views_match_history, column, deadline};
use serde_json::json;
use std::time::Duration;
use tickets::{
    show::{Show, ShowEvent, ShowStep},
    show_list::ShowRow,
};

pub(super) const FIXTURE: Fixture = Fixture("format-2");

/// One row of shares, with a part from each product.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Stock {
    seats: u32,
    products: u32,
}

impl Projection for Stock {
    type Source = Show;
    const NAME: &str = "stock";
    const SHARED: bool = true;

    fn project(event: &Recorded<ShowEvent>, _: &Show, rows: &mut Rows<Self>) {
        if let ShowEvent::Announced { seats, .. } = event.data {
            rows.update("all", move |stock| stock.seats += seats);
        }
    }

    fn joins() -> Vec<Join<Self>> {
        vec![
            Join::shares(4, |stock: &mut Self, share| stock.seats += share.seats),
            Join::parts::<Product, ()>(|_, _, parts| parts.put("all", ()), |stock, ()| stock.products += 1),
        ]
    }
}

/// A capped effect, whose step is refused.
struct Sponsor;

impl Effect for Sponsor {
    type Source = Show;
    const NAME: &str = "sponsor";
    const MAX_CONCURRENCY: Option<u32> = Some(1);

    fn wants(event: &ShowEvent) -> bool {
        matches!(event, ShowEvent::Announced { .. })
    }

    async fn run(&self, call: Call<Show>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        steps.send_internal::<Show>(
            "hold",
            call.event.stream.id(),
            ShowStep::Hold { order: "press".into(), seats: 200 },
        );
        Ok(steps)
    }
}

pub(super) fn app() -> App {
    let app = ledger::app().aggregate::<Tally<500>>().aggregate::<Product>().aggregate::<Show>();
    app.projection::<ShowRow>().projection::<Stock>().effect(Sponsor)
}

pub(super) fn with_tenants(resources: &mut Resources) {
    resources.tenant_claim = Some("org".into());
}

pub(super) async fn opened() -> (Stack, Instance) {
    FIXTURE.open(Stack::unstarted(app, with_tenants).await).await
}

/// A trusted service's requests for `acme`.
pub(super) fn acme(instance: &Instance) -> Api {
    instance.api.with("X-Foldbook-Tenant", "acme")
}

async fn post(api: &Api) -> Answer {
    let legs = json!({"legs": [{"account": "a", "amount": -3}, {"account": "old", "amount": 3}]});
    api.with("Idempotency-Key", "posting").post("/postings/p/post", legs).await
}

#[test]
fn the_fixture_holds_every_new_kind_of_item() {
    FIXTURE
        .assert_holds("events.o state:at state:slot state:refused state:unique state:feed state:archive keys:closed");
    let text = FIXTURE.text();
    let marks = [
        r#""acme/account-a""#,
        r#""i/"#,
        r#""p/"#,
        "tenant=acme/",
        "import_under_way",
        r#"\"u\":"#,
        "errand-pending#",
        "parked#",
    ];
    assert_eq!(Vec::from_iter(marks.into_iter().filter(|mark| !text.contains(mark))), [""; 0]);
    assert!(FIXTURE.check_hashes() > 10);
}

#[tokio::test]
async fn the_stored_format_still_reads() {
    let (_stack, instance) = opened().await;
    let (api, store) = (&acme(&instance), store_of(&instance.store, "acme"));
    let found = Verifier::of(&instance.store).verify(None, std::io::sink()).await.unwrap();
    assert_eq!(found.problem_count, 0, "{found:?}");
    assert_eq!(api.items("/feed?limit=1000").await.len() as u64, found.events);
    assert_eq!(api.get("/accounts/a").await.ok()["state"]["holder"]["email"], "a@example.com");
    assert_eq!(api.get("/accounts/old?version=2").await.ok()["state"]["balance"], 5);
    assert_eq!(api.get("/tallies/t?version=1001").await.ok(), expected("t", &[1; 1001]));

    assert_eq!(api.get("/views/stock/all").await.ok()["data"], json!({"seats": 10, "products": 1}));
    assert_eq!(column(post(api).await.ok()["others"].as_array().unwrap(), "/version"), [3, 3]);
    let holder = async |sku| store.holder(&Unique::new("sku", sku).within("s"), &Caller::local()).await.unwrap();
    assert_eq!([holder("A").await, holder("B").await], [Some("product-mug".parse().unwrap()), None]);
    assert_eq!(staff(&instance.api, "gone").get("/accounts/a").await.problem(403)["code"], "tenant-removed");
    assert_eq!(Verifier::of(&instance.store).verify(None, std::io::sink()).await.unwrap().commits, found.commits);

    // The tick builds the listings, which the fixture's generations do not record.
    instance.tick().await;
    assert_views_match_history(api, &["a", "old"]).await;
    assert_eq!(column(&api.items("/views/show-list?listing=price&group=opera&limit=1").await, "/data/price"), [10, 20]);
    assert_eq!(column(&api.items("/views/show-list?listing=seats-left").await, "/data/free_seats"), [3, 7]);
}

#[tokio::test]
async fn stored_work_still_goes_on() {
    let (stack, instance) = opened().await;
    let api = &acme(&instance);
    assert_eq!(RefusedAdmin::of(&instance.store).refused_steps(10).await.unwrap().len(), 1);
    assert_eq!(instance.tick().await.tried("tasks"), 1, "the resend that was asked for");
    handlers::work(&instance.store, &stack.work_messages().await, deadline()).await;
    assert_eq!(
        RefusedAdmin::of(&instance.store).refused_steps(10).await.unwrap().len(),
        2,
        "the effect that waited for a worker"
    );
    assert_eq!(column(&stack.published(), "/data/amount"), [9, -3]);

    api.deposit("a", 1).await.ok();
    BuildAdmin::of(&instance.store).start_reconcile(Default::default()).await.unwrap();
    instance.tick().await;
    let found = Verifier::of(&instance.store).verify(None, std::io::sink()).await.unwrap();
    assert_eq!((found.problem_count, api.items("/feed?limit=1000").await.len() as u64), (0, found.events));
}

#[tokio::test]
async fn it_gets_its_manifest_at_the_upgrade() {
    let (stack, _) = opened().await;
    let fewer = || ledger::app().aggregate::<Tally<500>>().aggregate::<Show>().projection::<ShowRow>().effect(Sponsor);
    let lacks_products = "Refused: the store has streams of the aggregate product, and this build lacks it";
    assert!(findings(&stack, fewer()).await.contains(&lacks_products.into()), "the sample alone shows that");

    let instance = stack.deploy(app().built_from("upgraded")).await;
    assert_views_match_history(&acme(&instance), &["a", "old"]).await;
    assert!(stack.scan("state").await.iter().any(|item| item["sk"].as_s().unwrap() == "manifest"));
    let refused = DeployAdmin::of(&stack.another_with(fewer()).await.store).compare().await.unwrap();
    assert_eq!((refused.refused, refused.streams), (true, 0));
    assert_eq!(findings(&stack, app().built_from("upgraded")).await, [""; 0]);
}

#[tokio::test]
async fn a_stored_export_still_imports() {
    let stack = Stack::unstarted(app, with_tenants).await;
    Copier::of(&stack.store)
        .with_pending_work(foldbook::copy::PendingWork::Resume)
        .allowing_missing_keys(true)
        .import(FIXTURE.export())
        .await
        .unwrap();
    assert_eq!(acme(&stack).account("old").await, (3, 8));
    assert_eq!(RefusedAdmin::of(&stack.store).refused_steps(10).await.unwrap().len(), 1);
    acme(&stack).post("/products/cup/add-skus", json!({"shop": "s", "skus": ["A"]})).await.refused("sku-taken");
}

async fn leave_every_kind_of_item(stack: &Stack) {
    let api = &acme(stack);
    let gone = "gone".parse().unwrap();
    let announce = async |id, price, seats| {
        api.post(&format!("/shows/{id}/announce"), json!({"venue": "opera", "price": price, "seats": seats}))
            .await
            .ok();
        stack.relay().await;
    };
    let opened = json!({"owner": "x", "currency": "USD", "overdraft_limit": 0});
    let history = [
        event("account-old", "AccountOpened", opened, "1995-03-01"),
        event("account-old", "Deposited", json!({"amount": 5}), "1995-03-02"),
    ];
    adopt(&store_of(&stack.store, "acme"), &history).await;
    api.post("/accounts/a/open", json!({"currency": "USD", "holder": {"name": "Ada", "email": "a@example.com"}}))
        .await
        .ok();
    api.deposit("a", 9).await.ok();
    staff(&stack.api, "gone").open_account("a", 0).await;
    TenantAdmin::of(&stack.store).close_tenant(&gone, "operator").await.unwrap();
    stack.settle().await;
    stack.clock.set("2026-03-13T00:00:00Z");
    TenantAdmin::of(&stack.store).delete_tenant(&gone, Duration::ZERO).await.unwrap();
    handlers::archive(&stack.store, 1, deadline()).await.unwrap();

    post(api).await.ok();
    for amounts in [&[1; 1000][..], &[1]] {
        add(api, "t", amounts).await.ok();
        stack.relay().await;
    }
    api.post("/products/mug/add-skus", json!({"shop": "s", "skus": ["A", "B"]})).await.ok();
    api.post("/products/mug/remove-sku", json!({"shop": "s", "sku": "B"})).await.ok();
    announce("tosca", 20, 3).await;
    for _ in 0..3 {
        stack.work().await;
        stack.relay().await;
    }
    // No worker takes this one's effect.
    announce("aida", 10, 7).await;
    assert_eq!(api.post("/integration-events/resend", json!({"stream": "account-a"})).await.status, 202);
}

#[tokio::test]
#[ignore = "how the fixture was made: cargo test --workspace --test e2e write_the_fixture -- --ignored"]
async fn write_the_fixture_if_there_is_none() {
    let (stack, mut export) = (Stack::unstarted(app, with_tenants).await, Vec::new());
    stack.tick().await;
    leave_every_kind_of_item(&stack).await;
    Copier::of(&stack.store).export(false, &mut export).await.unwrap();
    FIXTURE.write_if_missing(&stack, export).await;
}

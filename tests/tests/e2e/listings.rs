//! Listings: their orders, ranges, counts and cursors.

use foldbook::{Error, Request, Select};
use foldbook_core::prelude::*;
use foldbook_tests::{Api, Fault, Stack, column};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Shelf {}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Command {
    Set { changes: Vec<Change> },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Event {
    Changed { changes: Vec<Change> },
}

/// Adds to a row's number and sets its group, or with no group removes the row.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Change {
    key: String,
    group: Option<String>,
    by: i64,
}

impl Aggregate for Shelf {
    const NAME: &str = "shelf";
    const COLLECTION: &str = "shelves";
    type Command = Command;
    type Internal = ();
    type Event = Event;

    fn decide(&self, Command::Set { changes }: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(vec![Event::Changed { changes }])
    }

    fn evolve(&mut self, _: &Recorded<Event>) {}
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct Item<const SHARED: bool, const VERSION: u32 = 1> {
    group: String,
    number: i64,
}

fn time_of(number: i64) -> Timestamp {
    Timestamp::from_millis((1_000_000 - number) as u64)
}

impl<const IS_SHARED: bool, const CODE: u32> Projection for Item<IS_SHARED, CODE> {
    type Source = Shelf;
    const NAME: &str = if IS_SHARED { "shared" } else { "own" };
    const SHARED: bool = IS_SHARED;
    const VERSION: u32 = CODE;

    fn project(event: &Recorded<Event>, _: &Shelf, rows: &mut Rows<Self>) {
        let Event::Changed { changes } = event.data.clone();
        for Change { key, group, by } in changes {
            // Both views then have the same keys.
            let key = if IS_SHARED { format!("{}/{key}", event.stream.id()) } else { key };
            match group {
                Some(group) => rows.update(key, move |item| *item = Self { group, number: item.number + by }),
                None => rows.remove(key),
            }
        }
    }

    fn listings() -> Vec<ListedBy<Self>> {
        let all = [
            ListedBy::new("number", |item: &Self| item.number).grouped(|item| item.group.clone()),
            ListedBy::new("text", |item: &Self| item.number.to_string()).grouped(|item| item.group.clone()),
            ListedBy::new("time", |item: &Self| time_of(item.number)).only(|item| item.group == "a"),
            ListedBy::new("new", |item: &Self| item.number),
        ];
        all.into_iter().take(2 + CODE as usize).collect()
    }
}

fn own() -> App {
    App::new("shelves").aggregate::<Shelf>().projection::<Item<false>>()
}

async fn set(stack: &Stack, shelf: &str, changes: Vec<Change>) {
    stack.store.execute::<Shelf>(shelf, Command::Set { changes }, Request::by(Caller::local())).await.unwrap();
}

fn in_a(key: impl ToString, by: i64) -> Change {
    Change { key: key.to_string(), group: Some("a".into()), by }
}

/// Random changes, delivered twice over, shuffled and with failing writes. Gives what a plain fold makes of them.
async fn after_random_changes(stack: &Stack, dice: &mut StdRng) -> BTreeMap<String, Item<false>> {
    let mut model = BTreeMap::<String, Item<false>>::new();
    for _ in 0..3 {
        for _ in 0..20 {
            let shelf = dice.random_range(0..3).to_string();
            let key = dice.random_range(0..4).to_string();
            let group = [None, Some("a"), Some("a"), Some("b")][dice.random_range(0..4)].map(String::from);
            let by = dice.random_range(-2..=2) * 5;
            let whole_key = format!("{shelf}/{key}");
            let number = model.remove(&whole_key).map_or(0, |item| item.number) + by;
            model.extend(group.clone().map(|group| (whole_key, Item { group, number })));
            set(stack, &shelf, vec![Change { key, group, by }]).await;
        }
        let mut records = stack.records().await;
        records.extend(records.clone());
        records.shuffle(dice);
        let mut trouble = StdRng::seed_from_u64(dice.random());
        let fails = Fault::dynamodb("ValidationException");
        stack.faults.rule(move |call| (call.table == "views" && trouble.random_bool(0.1)).then(|| fails.clone()));
        for batch in records.chunks(7) {
            stack.deliver(batch.to_vec()).await;
        }
        stack.faults.heal();
        stack.deliver(records).await;
        stack.settle().await;
    }
    model
}

/// Checks a listing and each of its ranges. `rows` are those in it, with their orders.
async fn check<O: Ord + Clone + ToString>(stack: &Stack, path: &str, mut rows: Vec<(O, &String)>, bounds: [O; 2]) {
    rows.sort();
    let [least, most] = bounds.map(Some);
    for (from, to) in [(&None, &None), (&least, &None), (&None, &most), (&least, &most), (&most, &most)] {
        let end = |name, bound: &Option<O>| {
            bound.iter().map(|bound| format!("&{name}={}", bound.to_string())).collect::<String>()
        };
        let path = format!("{path}{}{}", end("from", from), end("to", to));
        let is_within = |order: &O| from.iter().all(|from| order >= from) && to.iter().all(|to| order <= to);
        let mut keys: Vec<_> = rows.iter().filter(|row| is_within(&row.0)).map(|row| json!(row.1)).collect();
        assert_eq!(stack.api.get(&format!("{path}&count=true")).await.ok(), json!({"count": keys.len()}), "{path}");
        for order in ["asc", "desc"] {
            assert_eq!(
                column(&stack.api.items(&format!("{path}&order={order}&limit=3")).await, "/key"),
                keys,
                "{path}"
            );
            keys.reverse();
        }
    }
}

#[tokio::test]
async fn every_listing_range_and_count_equals_a_plain_fold_and_sort() {
    for seed in 0..2 {
        let stack = Stack::new(|| own().projection::<Item<true>>()).await;
        let model = after_random_changes(&stack, &mut StdRng::seed_from_u64(seed)).await;
        assert!(stack.faults.injected() > 0 && model.len() > 4);
        for view in ["own", "shared"] {
            for group in ["a", "b"] {
                let rows = || model.iter().filter(|(_, item)| item.group == group);
                let path = |listing| format!("/views/{view}?listing={listing}&group={group}");
                check(&stack, &path("number"), rows().map(|(key, item)| (item.number, key)).collect(), [-5, 5]).await;
                let texts = rows().map(|(key, item)| (item.number.to_string(), key)).collect();
                check(&stack, &path("text"), texts, ["-5", "10"].map(String::from)).await;
            }
            let times =
                model.iter().filter(|(_, item)| item.group == "a").map(|(key, item)| (time_of(item.number), key));
            check(&stack, &format!("/views/{view}?listing=time"), times.collect(), [5, -5].map(time_of)).await;
        }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Many {
    number: i64,
}

impl Projection for Many {
    type Source = Shelf;
    const NAME: &str = "many";

    fn project(event: &Recorded<Event>, _: &Shelf, rows: &mut Rows<Self>) {
        let Event::Changed { changes } = &event.data;
        changes.iter().for_each(|change| rows.put(&change.key, Self { number: change.by }));
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::new("number", |row: &Self| row.number)]
    }
}

#[tokio::test]
async fn ten_thousand_rows_are_paged_once_each_way_and_counted_up_to_the_bound() {
    let stack = Stack::new(|| App::new("shelves").aggregate::<Shelf>().projection::<Many>()).await;
    for shelf in 0..10 {
        set(&stack, &shelf.to_string(), (0..1000).map(|key| in_a(key, key % 50 - 25)).collect()).await;
    }
    stack.relay().await;
    let path = "/views/many?listing=number";
    let rising = stack.api.items(&format!("{path}&limit=999")).await;
    let places = |rows: &[Value]| {
        Vec::from_iter(rows.iter().map(|row| (row["data"]["number"].as_i64(), row["key"].as_str().map(String::from))))
    };
    assert!(rising.len() == 10_000 && places(&rising).is_sorted_by(|a, b| a < b));
    let mut falling = stack.api.items(&format!("{path}&limit=999&order=DESC")).await;
    falling.reverse();
    assert!(falling == rising);

    stack.faults.take_items_read("views");
    stack.api.get(&format!("{path}&from=0&order=desc&limit=10")).await.ok();
    assert_eq!(stack.faults.take_items_read("views"), 11);

    assert_eq!(stack.api.get(&format!("{path}&count=true")).await.ok(), json!({"count": 10_000}));
    set(&stack, "one-more", vec![in_a(0, 0)]).await;
    stack.relay().await;
    assert_eq!(stack.api.get(&format!("{path}&count=true")).await.ok(), json!({"count": 10_000, "more": true}));
}

#[tokio::test]
async fn a_bad_query_names_its_cause() {
    let stack = Stack::new(own).await;
    set(&stack, "s", vec![in_a(1, 1), in_a(2, 2)]).await;
    stack.relay().await;
    let page = stack.api.get("/views/own?listing=number&group=a&limit=1").await.ok();
    let with_cursor = |query: &str| format!("{query}&cursor={}", page["next"].as_str().unwrap());
    for (query, cause) in [
        ("listing=price".into(), r#"no listing "price"; it has number, text, time"#),
        ("order=desc".into(), "the listing number has groups"),
        ("listing=number&count=true".into(), "has groups"),
        ("listing=time&group=a".into(), "has no groups"),
        (
            "listing=number&group=a&from=1.5".into(),
            r#"from must be a whole number of up to 64 bits for this listing, not "1.5""#,
        ),
        ("listing=number&group=a&to=18446744073709551616".into(), "to must be a whole number"),
        ("listing=time&to=2026-03-31".into(), "to must be a date and time with a zone"),
        (format!("listing=text&group=a&from={}", "a".repeat(201)), "up to 200 bytes"),
        ("listing=number&group=a&from=2&to=1".into(), "from is greater than to"),
        ("listing=number&order=up".into(), "order must be asc or desc"),
        ("listing=number&prefix=s".into(), "do not apply to a list by prefix"),
        ("prefix=s&count=true".into(), "takes no prefix"),
        ("listing=number&min_version=1".into(), "can lag"),
        (with_cursor("listing=text&group=a"), "cursor is not"),
        (with_cursor("listing=number&group=b"), "cursor is not"),
        (with_cursor("listing=number&group=a&order=desc"), "cursor is not"),
        (with_cursor("listing=number&group=a&from=0"), "cursor is not"),
        (with_cursor("prefix=s"), "cursor is not"),
    ] {
        let problem = stack.api.get(&format!("/views/own?{query}")).await.problem(400);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{query}: {problem}");
    }
}

#[tokio::test]
async fn rust_selects_in_the_listings_own_type_and_a_rule_sees_its_name() {
    let stack = Stack::new(|| own().allow_view::<Item<false>>(|ask| ask.listing == Some("number"))).await;
    set(&stack, "s", vec![in_a(1, -1), in_a(2, 2), in_a(3, 30)]).await;
    stack.relay().await;
    let ada = Caller::jwt("ada", ["openid"]);
    let numbers = Select::listing("number").in_group("a");
    let page = stack.store.rows::<Item<false>>(numbers.clone().to(2).descending(), &ada).await.unwrap();
    assert_eq!(Vec::from_iter(page.items.iter().map(|row| row.data.number)), [2, -1]);
    let count = async |select| stack.store.count::<Item<false>>(select, &ada).await;
    assert_eq!(count(numbers.clone().from(0u8)).await.unwrap().count, 2);
    assert!(matches!(count(numbers.from("0")).await, Err(Error::Invalid(_))));
    assert!(matches!(count(Select::listing("time")).await, Err(Error::Forbidden)));
}

#[tokio::test]
async fn a_query_that_names_no_listing_gets_the_first_and_a_rule_sees_that_name() {
    let stack = Stack::new(|| own().allow_view::<Item<false>>(|ask| ask.listing != Some("number"))).await;
    set(&stack, "s", vec![in_a(1, 10), in_a(2, 9)]).await;
    stack.relay().await;
    assert_eq!(column(&stack.api.items("/views/own?group=a&limit=1").await, "/data/number"), [9, 10]);
    let ada = stack.api.caller("ada", "");
    ada.get("/views/own?group=a").await.problem(403);
    assert_eq!(ada.items("/views/own?listing=text&group=a").await.len(), 2);
    assert_eq!(ada.items("/views/own?prefix=s").await.len(), 2);
}

#[tokio::test]
async fn a_further_listing_is_one_put_and_a_new_one_waits_for_its_generation() {
    let stack = Stack::new(own).await;
    set(&stack, "s", vec![in_a(1, 1)]).await;
    stack.relay().await;
    assert_eq!(stack.faults.take_calls().iter().filter(|call| call.is("PutItem", "views")).count(), 3);

    let newer = stack.another_with(own().projection::<Item<false, 2>>()).await;
    assert_eq!(newer.api.get("/views/own?listing=new").await.problem(503)["code"], "view-not-ready");
    newer.tick().await;
    assert_eq!(column(&newer.api.items("/views/own?listing=new").await, "/key"), ["s/1"]);
}

/// The view `own` at the same version as [`Item`], with other listings.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Relisted {
    group: String,
    number: i64,
}

impl Projection for Relisted {
    type Source = Shelf;
    const NAME: &str = "own";

    fn project(event: &Recorded<Event>, _: &Shelf, rows: &mut Rows<Self>) {
        let Event::Changed { changes } = &event.data;
        changes.iter().for_each(|change| rows.put(&change.key, Self { group: "a".into(), number: change.by }));
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::new("text", |item: &Self| item.number.to_string()).grouped(|item| item.group.clone())]
    }
}

fn relisted() -> App {
    App::new("shelves").aggregate::<Shelf>().projection::<Relisted>()
}

async fn assert_being_built(api: &Api, path: &str) {
    for query in ["limit=9", "count=true"] {
        assert_eq!(api.get(&format!("{path}{query}")).await.problem(503)["code"], "view-not-ready", "{path}");
    }
}

#[tokio::test]
async fn listings_that_change_under_one_version_are_built_again_and_so_after_a_rollback() {
    let stack = Stack::new(own).await;
    let path = "/views/own?group=a&";
    set(&stack, "s", vec![in_a(1, 9)]).await;
    stack.relay().await;

    let newer = stack.another_with(relisted()).await;
    assert_being_built(&newer.api, path).await;
    set(&stack, "s", vec![in_a(2, 10)]).await;
    newer.deliver(stack.records().await).await;
    let row = newer.api.get("/views/own/s/2").await.ok();
    assert_eq!((&row["data"]["number"], row.get("stale")), (&json!(10), None));
    assert_being_built(&newer.api, path).await;

    // The older code's index lacks the second row, though that code built the generation.
    let older = stack.another_with(own()).await;
    assert_being_built(&older.api, path).await;
    older.tick().await;
    assert_eq!(column(&older.api.items(&format!("{path}limit=9")).await, "/data/number"), [9, 10]);

    newer.tick().await;
    assert_eq!(column(&newer.api.items(&format!("{path}limit=9")).await, "/data/number"), [10, 9]);
}

#[tokio::test]
async fn a_stale_generation_does_not_answer_for_a_listing_that_it_lacks() {
    let stack = Stack::new(own).await;
    set(&stack, "s", vec![in_a(1, 9)]).await;
    stack.relay().await;
    let only_newer = App::new("shelves").aggregate::<Shelf>().projection::<Item<false, 2>>();
    let newer = stack.another_with(only_newer).await;
    let kept = newer.api.get("/views/own?listing=time").await.ok();
    assert_eq!((&kept["items"][0]["key"], &kept["stale"]), (&json!("s/1"), &json!(true)));
    assert_being_built(&newer.api, "/views/own?listing=new&").await;
}

#[tokio::test]
async fn index_keys_that_name_no_listing_are_built_again() {
    let (_stack, instance) = crate::stored_format::opened().await;
    assert_being_built(&instance.api, "/views/overdrawn-accounts?").await;
    assert_eq!(instance.api.get("/views/overdrawn-accounts/a").await.ok()["data"]["balance"], -34);
    instance.tick().await;
    assert_eq!(column(&instance.api.items("/views/overdrawn-accounts").await, "/key"), ["a"]);
}

#[tokio::test]
async fn the_tickets_example_lists_shows_by_price_and_a_buyers_orders_newest_first() {
    let (stack, shop, _) = crate::tickets::box_office().await;
    for (show, price) in [("a", 900), ("b", 10_000), ("c", 2500)] {
        shop.api
            .post(&format!("/shows/{show}/announce"), json!({"venue": "hall", "price": price, "seats": 5}))
            .await
            .ok();
        let buy = json!({"show": show, "seats": 1, "email": "ann@example.com"});
        shop.api.caller("ann", "").post(&format!("/orders/{show}/buy"), buy).await.ok();
        stack.clock.advance(std::time::Duration::from_secs(1));
    }
    stack.relay().await;
    let ann = shop.api.caller("ann", "");
    assert_eq!(
        column(&ann.items("/views/show-list?listing=price&group=hall").await, "/data/price"),
        [900, 2500, 10_000]
    );
    let orders = "/views/buyer-orders?listing=placed&group=jwt:ann&order=desc";
    assert_eq!(column(&ann.items(orders).await, "/key"), ["c", "b", "a"]);
    shop.api.caller("bob", "").get(orders).await.problem(403);

    let unnamed = "/views/buyer-orders?group=jwt:ann&limit=1";
    let next = ann.get(unnamed).await.ok()["next"].take();
    let next = next.as_str().unwrap();
    assert_eq!(ann.get(&format!("{unnamed}&cursor={next}")).await.ok()["items"][0]["key"], "b");
    let (_tag, untagged) = next.split_once('.').unwrap();
    ann.get(&format!("{unnamed}&cursor={untagged}")).await.problem(400);
    shop.api.get(&format!("/views/buyer-orders?group=jwt:bob&cursor={next}")).await.problem(400);
}

#[tokio::test]
async fn any_text_serves_as_a_key_or_a_group_also_in_a_rebuild() {
    let stack = Stack::new(|| own().projection::<Item<true>>()).await;
    let long = "é".repeat(400);
    let texts = [format!("{long}1"), format!("{long}2"), "a//b".into(), "a\nb".into(), "a/".into(), "a".into()];
    let change = |text: &String| Change { key: text.clone(), group: Some(format!("{long}{text}")), by: 1 };
    set(&stack, "1", texts.iter().map(change).collect()).await;
    stack.relay().await;
    for _ in 0..2 {
        assert_eq!(crate::messaging::support::parked(&stack).await, [""; 0]);
        let store = &stack.store;
        let caller = Caller::local();
        for text in &texts {
            let key = format!("1/{text}");
            let group = format!("{long}{text}");
            assert_eq!(store.row::<Item<true>>(&key, &caller).await.unwrap().unwrap().data.group, group);
            let listed = store.rows::<Item<false>>(Select::listing("text").in_group(&group), &caller).await.unwrap();
            assert_eq!(Vec::from_iter(listed.items.into_iter().map(|row| row.key)), [key]);
        }
        assert_eq!(stack.api.items("/views/own?prefix=1&limit=1").await.len(), texts.len());
        crate::tally::rebuild(&stack.store, "own", Default::default()).await;
    }
}

#[tokio::test]
async fn a_range_starts_after_a_microsecond_and_a_blank_end_is_none() {
    let stack = Stack::new(own).await;
    set(&stack, "1", vec![in_a("x", 0)]).await;
    stack.relay().await;
    let found = async |range: &str| stack.api.items(&format!("/views/own?{range}")).await.len();
    let at = |micros| format!("1970-01-01T00:16:40.{micros:06}Z");
    assert_eq!(found(&format!("listing=time&from={}", at(0))).await, 1);
    assert_eq!(found(&format!("listing=time&from={}", at(1))).await, 0);
    assert_eq!(found(&format!("listing=time&from={}&to={}", at(1), at(2))).await, 0);
    for listing in ["text&group=a", "number&group=a", "time", "time&group="] {
        assert_eq!(found(&format!("listing={listing}&from=&to=")).await, 1, "{listing}");
    }
}

//! A caller reads its own write with the relay down, and a row has an ETag.

use crate::tally::{Command, Entry, add, run, sum_at, with_total};
use foldbook_core::prelude::*;
use foldbook_tests::{Api, Fault, Stack, assert_views_match_history, column};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

#[tokio::test]
async fn with_the_relay_stopped_1000_writes_are_each_read_back_and_equal_a_fold() {
    let stack = Stack::new(|| with_total::<1>().projection::<Entry>()).await;
    let mut random = StdRng::seed_from_u64(1);
    add(&stack.store, "0", 7).await;
    stack.relay().await;
    let reader = stack.another().await;
    for _ in 0..1000 {
        let id = random.random_range(0..20).to_string();
        let version = add(&stack.store, &id, random.random_range(1..4)).await;
        let row = reader.api.get(&format!("/views/total/{id}?min_version={version}")).await.ok();
        assert_eq!((&row["version"], &row["data"]["sum"]), (&json!(version), &json!(sum_at(version))));
    }
    assert!(reader.faults.take_calls().iter().all(|call| call.is_read()));
    assert_eq!(reader.api.get("/views/total/0").await.ok()["version"], 7);
    assert_eq!(reader.api.get("/views/entries/0/odd/009?min_version=9").await.ok()["data"]["version"], 9);
    reader.api.get("/views/entries/0/odd/008?min_version=9").await.problem(404);
}

#[tokio::test]
async fn a_row_that_is_ahead_of_its_position_counts_no_event_twice() {
    let stack = Stack::new(with_total::<1>).await;
    add(&stack.store, "a", 2).await;
    stack.relay().await;
    add(&stack.store, "a", 3).await;
    stack.faults.always(Fault::dynamodb("ValidationException"), |call| {
        call.is("PutItem", "state") && call.body.contains("positions#")
    });
    assert_eq!(stack.deliver(stack.records().await).await.len(), 1);
    add(&stack.store, "a", 1).await;
    assert_eq!(stack.api.get("/views/total/a").await.ok()["version"], 5);
    assert_eq!(stack.api.get("/views/total/a?min_version=6").await.ok()["data"]["sum"], sum_at(6));
}

#[tokio::test]
async fn a_statement_pages_through_stored_lines_and_on_through_the_missing_ones() {
    let stack = Stack::ledger().await;
    let api = &stack.api;
    api.open_account("a", 0).await;
    for amount in 1..=9 {
        api.deposit("a", amount).await.ok();
        if amount == 4 {
            stack.relay().await;
        }
    }
    let path = format!("/views/monthly-statement/a/{}", &stack.clock.now().to_string()[..7]);
    for limit in [1, 2, 3, 4, 9, 100] {
        let lines = api.pages(&format!("{path}?min_version=10&limit={limit}"), "/data/lines").await;
        assert_eq!(column(&lines, "/amount"), Vec::from_iter(1..=9), "{limit}");
    }
    let folded = api.get(&format!("{path}?min_version=10")).await;
    stack.relay().await;
    let stored = api.get(&path).await;
    assert_eq!((folded.header("etag"), &folded.text), (stored.header("etag"), &stored.text));
    assert_views_match_history(api, &["a"]).await;
}

#[tokio::test]
async fn a_write_is_read_back_while_a_deploy_has_its_view_built_again() {
    let stack = Stack::new(with_total::<1>).await;
    add(&stack.store, "a", 2).await;
    stack.relay().await;
    let newer = stack.another_with(with_total::<2>().projection::<Entry>()).await;
    foldbook::operate::DeployAdmin::of(&newer.store).admit().await.unwrap();
    add(&newer.store, "a", 1).await;
    assert_eq!(newer.api.get("/views/total/a").await.ok()["stale"], true);
    let row = newer.api.get("/views/total/a?min_version=3").await.ok();
    assert_eq!(row, json!({"key": "a", "version": 3, "data": {"sum": sum_at(3), "code": 2, "signed": null}}));
    newer.api.get("/views/entries/a/odd/003").await.problem(503);
    newer.api.get("/views/entries/a/odd/003?min_version=3").await.ok();
}

#[tokio::test]
async fn what_cannot_be_folded_is_never_passed_off_as_current() {
    let stack = Stack::new(with_total::<3>).await;
    add(&stack.store, "ahead", 1).await;
    run(&stack.store, "panics", Command::Flag).await;
    for _ in 0..11 {
        add(&stack.store, "long", 1000).await;
    }
    let detail = async |path: &str| stack.api.get(path).await.problem(503)["detail"].clone();
    let details = tokio::join!(
        detail("/views/total/ahead?min_version=2"),
        detail("/views/total/panics?min_version=1"),
        detail("/views/total/long?min_version=10001"),
        detail("/views/total?prefix=ahead&min_version=1"),
    );
    let expected = [
        "tally-ahead is at version 1, not yet 2",
        "the view total has reached version 0 of tally-panics, not yet 1",
        "the view total has reached version 0 of tally-long, not yet 10001",
        "the view total has reached version 0 of tally-ahead, not yet 1",
    ];
    assert_eq!(<[Value; 4]>::from(details), expected);
    assert_eq!(stack.api.get("/views/total/long?min_version=10000").await.ok()["data"]["sum"], sum_at(10_000));
}

/// Whether the answer still has this tag, and the tag that it has.
async fn revalidate(api: &Api, path: &str, tag: &str) -> (u16, String) {
    let answer = api.with("If-None-Match", tag).get(path).await;
    assert_eq!(answer.text.is_empty(), answer.status == 304);
    (answer.status, answer.header("etag").into())
}

#[tokio::test]
async fn an_etag_covers_a_rows_parts_and_lookups_and_a_looked_up_row_is_current_too() {
    let stack = super::box_office().await;
    let api = &stack.api;
    super::place(api, "a").await;
    stack.relay().await;
    let (page, guests) = ("/views/order-page/a", "/views/guest-list/tosca");
    let (page_tag, guests_tag) = (revalidate(api, page, "1").await.1, revalidate(api, guests, "1").await.1);
    assert_eq!(revalidate(api, page, &format!("\"x\", W/{page_tag}")).await, (304, page_tag.clone()));
    api.with("If-Match", &page_tag).get(page).await.ok();
    api.with("If-Match", &guests_tag).get(page).await.problem(412);

    let version = api.post("/shows/tosca/reprice", json!({"price": 5})).await.ok()["version"].clone();
    assert_eq!(revalidate(api, page, &page_tag).await.0, 304);
    let current = format!("{page}?stream=show-tosca&min_version={version}");
    assert_eq!(api.with("If-None-Match", &page_tag).get(&current).await.ok()["data"]["show"]["price"], 5);
    stack.relay().await;
    assert_eq!(revalidate(api, page, &page_tag).await.0, 200);

    assert_eq!(revalidate(api, guests, &guests_tag).await.0, 304);
    super::pay_cash(api, "a").await;
    stack.relay_without_workers().await;
    assert_eq!(revalidate(api, guests, &guests_tag).await.0, 200);
}

#[tokio::test]
async fn an_etag_changes_when_a_personal_value_is_forgotten() {
    let stack = Stack::new(with_total::<1>).await;
    run(&stack.store, "a", Command::Sign { name: Personal::new("Ada".into()) }).await;
    let path = "/views/total/a?min_version=1";
    let signed = stack.api.get(path).await;
    assert_eq!(signed.json["data"]["signed"], "Ada");
    assert_eq!(revalidate(&stack.api, path, signed.header("etag")).await.0, 304);
    stack.api.post("/subjects/tally-a/forget", json!({})).await.ok();
    let forgotten = stack.api.with("If-None-Match", signed.header("etag")).get(path).await.ok();
    assert_eq!(forgotten["data"]["signed"], json!({"forgotten": true}));
}

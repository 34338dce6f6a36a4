//! Views: their versions over deploys, their shapes, and the ways to read them.

use crate::tally::{self, Entry, Everyone, Total, add, finish, killed_after, rebuild, sum_at, with_total};
use foldbook::{
    Batch, Request,
    operate::{GenerationAdmin, Rebuild},
};
use foldbook_core::{App, Caller};
use foldbook_tests::{Fault, Instance, Stack, column};
use futures::future::join_all;
use ledger::{
    account::{Account, AccountCommand},
    fields::Amount,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::json;
use std::time::Duration;

async fn deploy(stack: &Stack, app: App) -> Instance {
    stack.another_with(app).await
}

/// More commits than a relay builds a first generation from on its own.
async fn with_history(app: fn() -> App) -> Stack {
    let stack = Stack::new(app).await;
    for _ in 0..201 {
        add(&stack.store, "long", 1).await;
    }
    add(&stack.store, "a", 3).await;
    stack.relay().await;
    stack
}

/// Which version of the code wrote the row of `a`, the row's version, and whether it is marked stale.
async fn served(instance: &Instance) -> (u64, u64, bool) {
    let row = instance.api.get("/views/total/a").await.ok();
    let version = row["version"].as_u64().unwrap();
    assert_eq!(row["data"]["sum"], sum_at(version));
    (row["data"]["code"].as_u64().unwrap(), version, row["stale"] == true)
}

async fn write(stack: &Stack, instance: &Instance) {
    add(&instance.store, "a", 1).await;
    stack.relay_on(instance).await;
}

#[tokio::test]
async fn a_new_view_is_a_503_until_it_has_all_history() {
    let stack = with_history(tally::bare).await;
    let new = deploy(&stack, with_total::<1>()).await;
    write(&stack, &new).await;
    let answer = new.api.get("/views/total/a").await;
    assert_eq!(answer.header("retry-after"), "1");
    assert_eq!(answer.problem(503)["detail"], "the view total is being built");
    new.tick().await;
    assert_eq!(served(&new).await, (1, 4, false));
    assert_eq!(new.api.get("/views/total/long").await.ok()["data"]["sum"], sum_at(201));
}

#[tokio::test]
async fn with_both_versions_registered_the_old_stays_current_and_one_can_switch_back() {
    let stack = with_history(with_total::<1>).await;
    let both = deploy(&stack, with_total::<1>().projection::<Total<2>>()).await;
    write(&stack, &both).await;
    assert_eq!(served(&both).await, (1, 4, false));
    both.tick().await;
    write(&stack, &both).await;
    assert_eq!(served(&both).await, (2, 5, false));

    finish(
        &both.store,
        &GenerationAdmin::of(&both.store).start_switch_back("total", Rebuild::default()).await.unwrap(),
    )
    .await;
    write(&stack, &both).await;
    assert_eq!(both.tick().await.jobs, 0, "the version that was declined builds itself again");
    assert_eq!(served(&both).await, (1, 6, false));
    rebuild(&both.store, "total", Rebuild::default()).await;
    assert_eq!(served(&both).await, (2, 6, false));
}

#[tokio::test]
async fn a_replaced_version_is_served_as_stale_and_so_is_the_newer_after_a_rollback() {
    let stack = with_history(with_total::<1>).await;
    let new = deploy(&stack, with_total::<2>()).await;
    write(&stack, &new).await;
    assert_eq!(served(&new).await, (1, 3, true));
    new.tick().await;
    assert_eq!(served(&new).await, (2, 4, false));
    let error = GenerationAdmin::of(&new.store).start_switch_back("total", Rebuild::default()).await.unwrap_err();
    assert!(error.to_string().contains("needs version 1"), "{error}");

    // A relay of the old code handles an event, as in a rolling deploy. The new code makes up for it.
    write(&stack, &stack).await;
    stack.clock.advance(std::time::Duration::from_secs(1));
    assert_eq!(served(&new).await, (2, 4, true));
    let typed = async || new.store.row::<crate::tally::Total<2>>("a", &foldbook_core::Caller::local()).await.map(drop);
    assert!(matches!(typed().await, Err(foldbook::Error::ViewNotReady(cause)) if cause.contains("stale")));
    new.tick().await;
    typed().await.unwrap();
    assert_eq!(served(&new).await, (2, 5, false));

    write(&stack, &stack).await;
    stack.tick().await;
    assert_eq!(served(&stack).await, (2, 5, true));
    finish(
        &stack.store,
        &GenerationAdmin::of(&stack.store).start_switch_back("total", Rebuild::default()).await.unwrap(),
    )
    .await;
    assert_eq!(served(&stack).await, (1, 6, false));
}

#[tokio::test]
async fn a_shared_row_counts_each_event_once_under_repeated_concurrent_and_killed_delivery() {
    let stack = Stack::new(|| tally::bare().projection::<Everyone>()).await;
    let (mut random, mut heads) = (StdRng::seed_from_u64(3), [0; 6]);
    for number in 0..48 {
        heads[number % 6] = add(&stack.store, &(number % 6).to_string(), random.random_range(1..4)).await;
    }
    let records = stack.records().await;
    let mut killed = 0;
    for (round, batch) in records.chunks(8).enumerate() {
        let mut relays = Vec::new();
        for number in 0..4 {
            let relay = stack.another().await;
            let mut batch = batch.to_vec();
            batch.extend(records[..round * 8].iter().filter(|_| random.random_bool(0.2)).cloned());
            batch.shuffle(&mut random);
            relay.faults.once(Fault::LostReply, |call| call.operation == "TransactWriteItems");
            let calls = if number == 0 { random.random_range(8..16) } else { usize::MAX };
            relays.push(async move { killed_after(&relay, calls, relay.deliver(batch)).await });
        }
        killed += join_all(relays).await.iter().filter(|ended| ended.is_none()).count();
    }
    assert!(killed > 0 && stack.deliver(records).await.is_empty());
    let all = json!({"events": heads.iter().sum::<u64>(), "sum": heads.map(sum_at).iter().sum::<u64>()});
    assert_eq!(stack.api.get("/views/everyone/all").await.ok()["data"], all);
    rebuild(&stack.store, "everyone", Rebuild::default()).await;
    assert_eq!(stack.api.get("/views/everyone/all").await.ok()["data"], all);
}

#[tokio::test]
async fn rows_are_listed_by_prefix_and_by_index_in_pages_with_no_scan() {
    let stack = Stack::new(|| with_total::<1>().projection::<Entry>()).await;
    add(&stack.store, "a", 5).await;
    add(&stack.store, "ab", 2).await;
    stack.relay().await;
    stack.faults.take_calls();
    let keys = async |query: &str| column(&stack.api.items(&format!("/views/entries?limit=2&{query}")).await, "/key");
    assert_eq!(keys("prefix=a").await, ["a/even/002", "a/even/004", "a/odd/001", "a/odd/003", "a/odd/005"]);
    assert_eq!(keys("prefix=a/odd/").await, ["a/odd/001", "a/odd/003", "a/odd/005"]);
    assert_eq!(keys("group=odd").await, ["a/odd/005", "a/odd/003", "a/odd/001", "ab/odd/001"]);
    assert!(keys("group=none").await.is_empty());
    assert!(stack.faults.take_calls().iter().all(|call| call.operation != "Scan"));
    for path in ["entries?prefix=a&group=odd", "entries?prefix=a&cursor=!", "entries?prefix=a/%0A", "total"] {
        stack.api.get(&format!("/views/{path}")).await.problem(400);
    }
    stack.api.get("/views/entries?generation=candidate").await.problem(404);
    stack.api.get("/views/entries?group=odd&min_version=1&stream=tally-a").await.problem(400);
}

#[tokio::test]
async fn min_version_waits_for_a_shared_row_and_otherwise_says_how_far_it_is() {
    let stack = Stack::new(|| with_total::<1>().projection::<Everyone>()).await;
    add(&stack.store, "a", 2).await;
    stack.relay().await;
    add(&stack.store, "a", 1).await;
    let path = "/views/everyone/all?min_version=3&stream=tally-a";
    let problem = stack.api.get(path).await.problem(503);
    assert_eq!(problem["detail"], "the view everyone has reached version 2 of tally-a, not yet 3");

    // The relay runs only once the query has looked at the position and found it behind.
    let reader = stack.another().await;
    let relay = async {
        while !reader.faults.take_calls().iter().any(|call| call.body.contains("positions#tally-a")) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        stack.relay().await;
    };
    let (answer, ()) = tokio::join!(reader.api.get(path), relay);
    assert_eq!(answer.ok()["data"]["sum"], sum_at(3));
    stack.api.get("/views/everyone/all?min_version=3").await.problem(400);
}

#[tokio::test]
async fn a_statement_of_50_000_lines_is_built_and_pages() {
    let app = || App::new("ledger").aggregate::<Account>().projection::<ledger::monthly_statement::MonthlyStatement>();
    let stack = Stack::new(app).await;
    stack.api.open_account("a", 0).await;
    let deposit = AccountCommand::Deposit { amount: Amount::new(1).unwrap(), reference: None };
    for round in 1..=1000 {
        let batch = (0..50).fold(Batch::default(), |batch, _| batch.with::<Account>("a", deposit.clone()));
        stack.store.batch(batch, Request::by(Caller::local())).await.unwrap();
        if round % 100 == 0 {
            stack.relay().await;
            stack.faults.take_calls();
        }
    }
    let path = "/views/monthly-statement/a/2026-03?limit=1000";
    let first = stack.api.get(path).await.ok();
    assert_eq!(first["data"]["lines"].as_array().unwrap().len(), 1000);
    assert_eq!((&first["data"]["total_in"], &first["data"]["closing_balance"]), (&json!(50_000), &json!(50_000)));
    assert!(
        column(&stack.api.pages(path, "/data/lines").await, "/balance").into_iter().eq((1..=50_000).map(|n| json!(n)))
    );
}

#[tokio::test]
async fn queries_read_the_registry_once_a_second_and_none_steps_back_at_a_switch() {
    let stack = with_history(with_total::<1>).await;
    let reader = stack.another().await;
    let registry_reads = || reader.faults.take_calls().iter().filter(|call| call.body.contains("registry")).count();
    for _ in 0..20 {
        served(&reader).await;
    }
    assert_eq!(registry_reads(), 1);

    // The generation that is left gets no more writes, so a reader that still served it would miss this one.
    rebuild(&stack.store, "total", Rebuild::default()).await;
    let before = served(&stack).await.1;
    write(&stack, &stack).await;
    assert_eq!(served(&reader).await.1, before + 1);
}

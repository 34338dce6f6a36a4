//! Views and publishers that go, and come back.

use super::{club::*, concerns, findings, problems};
use crate::messaging::support::crashing;
use foldbook::{audit::Health, operate::ParkedAdmin};
use foldbook_core::{App, Version};
use foldbook_tests::{Fault, Instance, Stack, column};
use serde_json::Value;
use std::time::Duration;

const DAY: Duration = Duration::from_hours(24);

fn with_a_view() -> App {
    club::<Member>("with").projection::<Card>()
}

async fn views(instance: &Instance) -> Vec<(&'static str, Option<u32>)> {
    let status = Health::of(&instance.store).status(0).await.unwrap();
    status.views.iter().map(|view| (view.state, view.generation)).collect()
}

async fn rows(stack: &Stack) -> usize {
    stack.scan("views").await.iter().filter(|item| item.contains_key("b")).count()
}

#[tokio::test]
async fn a_removed_view_is_retired_and_after_a_week_gone() {
    let stack = Stack::new(with_a_view).await;
    for id in ["ann", "bob"] {
        pay(&stack.api, id, 1).await.ok();
    }
    stack.relay().await;
    let without = stack.deploy(club::<Member>("without")).await;
    stack.clock.advance(6 * DAY);
    without.tick().await;
    assert_eq!((views(&without).await, rows(&stack).await), (vec![("retired", Some(1))], 2));
    assert_eq!(concerns(&without).await, [""; 0]);

    stack.clock.advance(DAY);
    assert!(crashing(&without, |call| call.is("DeleteItem", "views"), without.tick()).await.is_none());
    without.tick().await;
    assert_eq!((views(&without).await, rows(&stack).await), (vec![], 0));

    let again = stack.deploy(with_a_view()).await;
    assert_eq!(again.api.get("/views/card/ann").await.ok()["data"]["paid"], 1);
    assert_eq!(views(&again).await, [("ready", Some(2))]);
}

#[tokio::test]
async fn a_view_that_returns_within_the_week_only_catches_up() {
    let stack = Stack::new(with_a_view).await;
    let without = stack.deploy(club::<Member>("without")).await;
    pay(&without.api, "ann", 5).await.ok();
    stack.relay_on(&without).await;
    let again = stack.deploy(with_a_view()).await;
    stack.clock.advance(8 * DAY);
    again.tick().await;
    assert_eq!(again.api.get("/views/card/ann").await.ok()["data"]["paid"], 5);
    assert_eq!(views(&again).await, [("ready", Some(1))]);
}

#[tokio::test]
async fn verify_names_a_row_that_a_changed_view_would_write_otherwise() {
    let stack = Stack::new(with_a_view).await;
    pay(&stack.api, "ann", 5).await.ok();
    pay(&stack.api, "bob", 50).await.ok();
    stack.relay().await;
    let changed = stack.another_with(club::<Member>("changed").projection::<Card<30>>()).await;
    assert_eq!(problems(&changed).await, ["member-bob wrong-row"]);
}

#[tokio::test]
async fn a_publisher_that_returns_sends_what_it_missed_in_order_while_another_has_gone_on() {
    let one = || club::<Member>("one").publisher::<Paid<false>>();
    let both = || club::<Member>("both").publisher::<Paid<false>>().publisher::<Paid<true>>();
    let stack = Stack::new(one).await;
    for (amount, code) in (0..).zip([one(), both(), one(), both(), both()]) {
        stack.clock.advance(DAY);
        let instance = stack.deploy(code).await;
        pay(&instance.api, "ann", amount).await.ok();
        stack.relay_on(&instance).await;
    }
    let sent_by = |kind: &str| {
        let own = Vec::from_iter(stack.published().into_iter().filter(|message| message["type"] == kind));
        Value::from(column(&own, "/data/amount")).to_string()
    };
    assert_eq!([sent_by("first.v1"), sent_by("second.v1")], ["[0,1,2,3,4]", "[1,2,3,4]"]);
    assert!(
        !format!("{:?}", stack.scan("state").await).contains(r#"\"publisher:second.v1\":["#),
        "they are joined again"
    );
}

#[tokio::test]
async fn a_rollback_past_a_saga_that_replaced_another_does_not_repeat_its_work() {
    let first = || club::<Member>("first").saga::<Count<USUAL>>();
    let stack = Stack::new(first).await;
    stack.deploy(club::<Member>("neither")).await;
    let successor = stack.deploy(club::<Member>("successor").saga::<Count<RENAMED>>()).await;
    pay(&successor.api, "ann", 40).await.ok();
    stack.relay_on(&successor).await;

    for _ in 0..2 {
        let back = stack.deploy(first()).await;
        pay(&back.api, "ann", 1).await.ok();
        stack.relay_on(&back).await;
        assert_eq!((counted(&back.api).await, concerns(&back).await), (40.into(), vec!["unfit-code"]));
    }
    let again = stack.deploy(club::<Member>("successor").saga::<Count<RENAMED>>()).await;
    assert_eq!((counted(&again.api).await, concerns(&again).await), (42.into(), vec![]));
}

#[tokio::test]
async fn work_that_a_rollback_has_left_parked_holds_up_no_fix_and_can_be_given_up() {
    let stack = Stack::new(|| club::<Member>("first")).await;
    let second = stack.deploy(club::<Member>("second").saga::<Count<USUAL>>()).await;
    pay(&second.api, "ann", 1).await.ok();
    second.faults.always(Fault::dynamodb("AccessDeniedException"), |call| call.is("PutItem", "events"));
    stack.relay_on(&second).await;
    let lacks_it = "saga:count has parked work on member-ann, and this build lacks it";
    assert_eq!(findings(&stack, club::<Member>("fix")).await, [format!("Refused: {lacks_it}")]);

    stack.deploy(club::<Member>("first")).await;
    let fix = stack.deploy(club::<Member>("fix")).await;
    assert_eq!(concerns(&fix).await, ["parked-work"]);
    let ann = "member-ann".parse().unwrap();
    ParkedAdmin::of(&fix.store).skip(&ann, "saga:count", Version::new(1), "sam", "not wanted").await.unwrap();
    assert_eq!(concerns(&fix).await, [""; 0]);
}

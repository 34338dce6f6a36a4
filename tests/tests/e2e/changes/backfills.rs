//! A rule for unique values that comes after its events.

use super::{club::*, findings, problems};
use crate::messaging::support::{after_calls, crashing};
use foldbook::{
    Batch, Request,
    operate::{DeployAdmin, RefusedAdmin},
};
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Instance, Stack};
use serde_json::json;
use std::time::Duration;

fn lawless() -> App {
    club::<Member>("lawless")
}

fn strict() -> App {
    club::<Member<true>>("strict")
}

async fn admitted(stack: &Stack, app: App) -> Instance {
    let instance = stack.another_with(app).await;
    assert!(!DeployAdmin::of(&instance.store).admit().await.unwrap().refused);
    instance
}

#[tokio::test]
async fn no_value_is_given_out_until_a_backfill_that_is_killed_again_and_again_has_ended() {
    let stack = Stack::new(lawless).await;
    for number in 0..20 {
        let name = format!("m{number}");
        join(&stack.api, &name, &name, &name).await.ok();
    }
    stack.api.post("/members/m1/leave", json!({"badge": "m1"})).await.ok();
    stack.api.post("/subjects/member-m2/forget", json!({})).await.ok();
    let next = admitted(&stack, strict()).await;
    pay(&next.api, "m0", 1).await.ok();
    next.api.get("/unique-values/badge?value=m0").await.problem(503);

    let mut deaths = 0;
    while join(&next.api, "new", "new", "new").await.status == 503 {
        let worker = stack.another_with(strict()).await;
        deaths += usize::from(crashing(&worker, after_calls(40 + 30 * deaths), worker.tick()).await.is_none());
        stack.clock.advance(Duration::from_hours(1));
        assert!(deaths < 30);
    }
    assert!(deaths > 1);
    join(&next.api, "a", "m19", "a").await.refused("badge-taken");
    join(&next.api, "a", "a", "m19").await.refused("email-taken");
    // The one was released, and the other's holder is forgotten.
    join(&next.api, "a", "m1", "m2").await.ok();
    assert_eq!(problems(&next).await, [""; 0]);
}

#[tokio::test]
async fn a_clash_is_reported_once_and_never_shows_a_personal_value() {
    let stack = Stack::new(lawless).await;
    join(&stack.api, "ann", "1", "twin").await.ok();
    join(&stack.api, "bob", "2", "twin").await.ok();
    let next = stack.deploy(strict()).await;
    DeployAdmin::of(&next.store).backfill("email").await.unwrap();
    let clashes = json!(RefusedAdmin::of(&next.store).refused_steps(10).await.unwrap());
    assert_eq!((clashes.as_array().unwrap().len(), &clashes[0]["step"]), (1, &json!("email")));
    assert!(!format!("{:?}", stack.scan("state").await).contains("twin"));
    assert_eq!(findings(&stack, strict()).await, [""; 0], "it is no reason for another backfill");
}

#[tokio::test]
async fn a_rule_that_returns_after_a_rollback_learns_what_changed_meanwhile() {
    let stack = Stack::new(strict).await;
    join(&stack.api, "ann", "1", "ann").await.ok();
    stack.relay().await;
    let back = stack.deploy(lawless()).await;
    back.api.post("/members/ann/leave", json!({"badge": "1"})).await.ok();
    join(&back.api, "bob", "1", "bob").await.ok();
    let again = stack.deploy(strict()).await;
    assert_eq!(again.api.get("/unique-values/badge?value=1").await.ok()["id"], "bob");
    assert_eq!(RefusedAdmin::of(&again.store).refused_steps(10).await.unwrap().len(), 0);
    assert_eq!(findings(&stack, strict()).await, [""; 0]);
}

#[tokio::test]
async fn verify_names_a_value_that_is_free_and_should_not_be() {
    let stack = Stack::new(strict).await;
    join(&stack.another_with(lawless()).await.api, "ann", "1", "ann").await.ok();
    assert_eq!(problems(&stack).await, ["member-ann wrong-holder"; 2]);
    for rule in ["badge", "email"] {
        assert_eq!(DeployAdmin::of(&stack.store).backfill(rule).await.unwrap(), 1);
    }
    assert_eq!(problems(&stack).await, [""; 0]);
}

#[tokio::test]
async fn a_stream_that_does_not_fold_is_reported_and_holds_up_no_other() {
    let stack = Stack::new(lawless).await;
    join(&stack.api, "ann", "1", "ann").await.ok();
    let next = admitted(&stack, strict()).await;
    let stranger = stack.another_with(club::<Misreader>("other")).await;
    stranger.api.post("/members/odd/pay", json!({"cents": 1})).await.ok();
    next.tick().await;
    join(&next.api, "bob", "1", "bob").await.refused("badge-taken");
    let reported = json!(RefusedAdmin::of(&next.store).refused_steps(10).await.unwrap());
    assert_eq!(foldbook_tests::column(reported.as_array().unwrap(), "/stream"), ["member-odd"; 2]);
}

/// Its `claims` depends on the state, which each command of a batch changes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Wearer(Option<String>);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Swap {
    Wear { badge: String },
}

impl Aggregate for Wearer {
    const NAME: &str = "wearer";
    const COLLECTION: &str = "wearers";
    type Command = Swap;
    type Internal = ();
    type Event = Swap;

    fn decide(&self, swap: Swap, _: &Context<Self>) -> Decision<Swap> {
        Ok(vec![swap])
    }

    fn evolve(&mut self, Recorded { data: Swap::Wear { badge }, .. }: &Recorded<Swap>) {
        self.0 = Some(badge.clone());
    }

    fn claims(&self, Swap::Wear { badge }: &Swap) -> Vec<Claim> {
        let released = self.0.iter().map(|old| Unique::new("badge", old).release());
        released.chain([Unique::new("badge", badge).take(Refusal::new("badge-taken", "no"))]).collect()
    }
}

#[tokio::test]
async fn a_value_that_a_batch_has_taken_and_released_stays_free() {
    let stack = Stack::new(|| club::<Wearer>("first")).await;
    let wear = |badge: &str| Swap::Wear { badge: badge.into() };
    let batch = Batch::default().with::<Wearer>("ann", wear("x")).with::<Wearer>("ann", wear("y"));
    stack.store.batch(batch, Request::by(Caller::local())).await.unwrap();
    assert_eq!(problems(&stack).await, [""; 0]);
    DeployAdmin::of(&stack.store).backfill("badge").await.unwrap();
    stack.api.post("/wearers/bob/wear", json!({"badge": "x"})).await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_backfill_does_not_take_a_value_that_its_stream_has_just_released() {
    let stack = Stack::new(strict).await;
    let request = || Request::by(Caller::local());
    let earlier = stack.another_with(lawless()).await;
    let joining = Deed::Join { badge: "1".into(), email: Personal::new("ann@example.com".into()) };
    earlier.store.execute::<Member>("ann", joining, request()).await.unwrap();

    let slow = stack.another().await;
    slow.faults.once(Fault::Slow(Duration::from_secs(2)), |call| !call.is_read());
    let leave = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        stack.store.execute::<Member<true>>("ann", Deed::Leave { badge: "1".into() }, request()).await.unwrap();
    };
    let admin = DeployAdmin::of(&slow.store);
    tokio::join!(admin.backfill("badge"), leave).0.unwrap();
    assert_eq!(slow.faults.injected(), 1);
    assert_eq!(stack.store.holder(&Unique::new("badge", "1"), &Caller::local()).await.unwrap(), None);
}

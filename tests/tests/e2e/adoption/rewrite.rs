//! `rewrite`, from a first release of an app that stored addresses in the clear to a second that seals them.

use foldbook::{
    Store,
    audit::Verifier,
    copy::{Adoption, Copier, PendingWork, Rewritten},
    operate::TenantAdmin,
};
use foldbook_core::{PastEvent, prelude::*};
use foldbook_tests::{Stack, column};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{marker::PhantomData, time::Duration};

const DAY: Duration = Duration::from_secs(86_400);

trait Address: Clone + Send + Sync + Serialize + DeserializeOwned + JsonSchema + 'static {}
impl Address for String {}
impl Address for Personal<String> {}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "")]
struct Member<A> {
    points: i64,
    #[serde(skip)]
    address: PhantomData<A>,
}

impl<A> PartialEq for Member<A> {
    fn eq(&self, other: &Self) -> bool {
        self.points == other.points
    }
}

impl<A> Default for Member<A> {
    fn default() -> Self {
        Self { points: 0, address: PhantomData }
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Deed<A> {
    Join { address: A, name: Personal<String> },
    Earn { points: i64 },
}

impl<A: Address> Aggregate for Member<A> {
    const NAME: &str = "member";
    const COLLECTION: &str = "members";
    type Command = Deed<A>;
    type Internal = Deed<A>;
    type Event = Deed<A>;

    fn decide(&self, deed: Deed<A>, _: &Context<Self>) -> Decision<Deed<A>> {
        Ok(vec![deed])
    }

    fn decide_internal(&self, deed: Deed<A>, _: &Context<Self>) -> Decision<Deed<A>> {
        Ok(vec![deed])
    }

    fn evolve(&mut self, event: &Recorded<Deed<A>>) {
        self.points += if let Deed::Earn { points } = event.data { points } else { 0 };
    }
}

/// A point at once for joining, and a thousand a day later.
struct Welcome<A>(PhantomData<A>);

impl<A: Address> Saga for Welcome<A> {
    type Source = Member<A>;
    const NAME: &str = "welcome";

    fn react(event: &Recorded<Deed<A>>, _: &Member<A>, steps: &mut Steps) {
        if let Deed::Join { .. } = event.data {
            steps.send::<Member<A>>("gift", event.stream.id(), Deed::Earn { points: 1 });
            steps.set_timer::<Member<A>>("bonus", event.time + DAY, event.stream.id(), Deed::Earn { points: 1000 });
        }
    }
}

/// Has Ada's twin join a day after her, so that a timer holds her address and name.
struct Twin<A>(PhantomData<A>);

impl<A: Address> Saga for Twin<A> {
    type Source = Member<A>;
    const NAME: &str = "twin";

    fn react(event: &Recorded<Deed<A>>, _: &Member<A>, steps: &mut Steps) {
        if event.stream.id() == "ada" {
            steps.set_timer::<Member<A>>("join", event.time + DAY, "twin", event.data.clone());
        }
    }
}

/// Drops 13 points, splits 20 in two, and moves 5 to Ada.
fn mend(mut event: PastEvent) -> Vec<PastEvent> {
    match event.data["points"].as_i64() {
        Some(13) => return Vec::new(),
        Some(20) => {
            event.data["points"] = 10.into();
            return vec![event; 2];
        }
        Some(5) => event.stream = "member-ada".into(),
        _ => {}
    }
    vec![event]
}

fn app<A: Address>() -> App {
    let rename = |mut event: PastEvent| {
        event.stream += "2";
        vec![event]
    };
    App::new("club")
        .aggregate::<Member<A>>()
        .saga::<Welcome<A>>()
        .transformation("mend", mend)
        .transformation("rename", rename)
}

async fn earn(stack: &Stack, id: &str, points: i64) -> u16 {
    stack.clock.advance(Duration::from_secs(1));
    let api = stack.api.with("Idempotency-Key", &format!("earn-{points}"));
    api.post(&format!("/members/{id}/earn"), json!({"points": points})).await.status
}

async fn old_and_new() -> (Stack, Stack) {
    let (old, new) = (Stack::new(app::<String>).await, Stack::new(app::<Personal<String>>).await);
    for id in ["ada", "bob", "eve"] {
        old.api.post(&format!("/members/{id}/join"), json!({"address": format!("CLEAR-{id}"), "name": id})).await.ok();
    }
    old.relay().await;
    for (id, points) in [("ada", 2), ("bob", 5), ("bob", 13), ("ada", 20)] {
        earn(&old, id, points).await;
    }
    old.relay().await;
    new.clock.advance(Duration::from_secs(60));
    (old, new)
}

async fn rewrite(from: &Store, into: &Store, through: Option<&str>, leave_unfinished: bool) -> (Rewritten, Vec<Value>) {
    let (terms, mut report) = (Adoption { through, leave_unfinished, ..Adoption::default() }, Vec::new());
    let rewritten = Copier::of(into)
        .with_pending_work(PendingWork::Resume)
        .rewrite(&Copier::of(from), terms, &mut report)
        .await
        .unwrap();
    (rewritten, serde_json::Deserializer::from_slice(&report).into_iter().map(Result::unwrap).collect())
}

async fn points(stack: &Stack, id: &str) -> Vec<Value> {
    column(&stack.api.items(&format!("/members/{id}/events")).await[1..], "/data/points")
}

#[tokio::test]
async fn a_field_that_was_clear_is_sealed_and_can_be_forgotten() {
    let (old, new) = old_and_new().await;
    old.api.post("/subjects/member-eve/forget", json!({})).await.ok();
    old.faults.take_calls();
    assert_eq!(rewrite(&old.store, &new.store, None, false).await.0.adopted.problems, [""; 0]);
    assert!(old.faults.take_calls().iter().all(|call| call.is_read()));
    new.relay().await;
    for table in ["events", "state", "views", "keys"] {
        assert!(!format!("{:?}", new.scan(table).await).contains("CLEAR-"), "{table}");
    }
    let joined = async |id| new.api.items(&format!("/members/{id}/events")).await[0]["data"].clone();
    let forgotten = json!({"address": {"forgotten": true}, "name": {"forgotten": true}});
    assert_eq!(
        [joined("ada").await, joined("eve").await],
        [json!({"address": "CLEAR-ada", "name": "ada"}), forgotten.clone()]
    );
    new.api.post("/subjects/member-ada/forget", json!({})).await.ok();
    assert_eq!(joined("ada").await, forgotten);

    let renamed = Stack::new(app::<Personal<String>>).await;
    renamed.clock.advance(DAY);
    rewrite(&old.store, &renamed.store, Some("rename"), false).await;
    assert_eq!(renamed.api.items("/members/eve2/events").await[0]["data"], forgotten);
}

#[tokio::test]
async fn a_timers_command_is_sealed_under_the_new_stores_keys() {
    fn twins<A: Address>() -> App {
        App::new("club").aggregate::<Member<A>>().saga::<Twin<A>>()
    }
    let (old, new) = (Stack::new(twins::<String>).await, Stack::new(twins::<Personal<String>>).await);
    let ada = json!({"address": "CLEAR-ada", "name": "CLEAR-name"});
    old.api.post("/members/ada/join", ada.clone()).await.ok();
    old.relay().await;
    assert!(format!("{:?}", old.scan("state").await).contains("CLEAR-ada"));

    assert_eq!(rewrite(&old.store, &new.store, None, false).await.0.timers_pending, 1);
    assert!(!format!("{:?}", new.scan("state").await).contains("CLEAR-"));
    new.clock.advance(DAY);
    new.settle().await;
    assert_eq!(new.api.items("/members/twin/events").await[0]["data"], ada);
}

#[tokio::test]
async fn events_are_dropped_split_and_moved_and_keys_and_timers_go_along() {
    let (old, new) = old_and_new().await;
    let (rewritten, report) = rewrite(&old.store, &new.store, Some("mend"), false).await;
    assert_eq!((rewritten.streams_renumbered, rewritten.keys_dropped, rewritten.timers_pending), (2, 2, 3));
    let bob = &report.iter().find(|line| line["stream"]["name"] == "member-bob").unwrap()["stream"];
    assert_eq!(
        [&bob["old"]["version"], &bob["new"]["member-bob"]["version"], &bob["new"]["member-ada"]["version"]],
        [4, 2, 6]
    );
    assert_eq!(rewrite(&old.store, &new.store, Some("mend"), false).await.0.adopted.new_events, 0);
    assert!(rewrite(&old.store, &new.store, None, false).await.0.adopted.problems[0].contains("diverged"));

    new.relay().await;
    assert_ne!(earn(&new, "ada", 2).await, 200, "its key has been used");
    new.clock.advance(DAY);
    new.settle().await;
    assert_eq!(points(&new, "ada").await, [1, 2, 5, 10, 10, 1000]);
    assert_eq!(points(&new, "bob").await, [1, 1000]);
    assert_eq!(Verifier::of(&new.store).verify(None, std::io::sink()).await.unwrap().problem_count, 0);
}

#[tokio::test]
async fn unfinished_side_effects_and_a_store_that_is_not_empty_stop_it() {
    let (old, new) = old_and_new().await;
    old.api.post("/members/late/join", json!({"address": "x", "name": "x"})).await.ok();
    let problems = rewrite(&old.store, &new.store, None, false).await.0.adopted.problems;
    assert!(problems[0].starts_with("member-late: saga:welcome has come only to version 0"), "{problems:?}");
    assert!(new.scan("events").await.is_empty());

    let (rewritten, report) = rewrite(&old.store, &new.store, None, true).await;
    assert_eq!((rewritten.adopted.unfinished, rewritten.adopted.streams), (1, 4));
    assert!(report.iter().any(|line| line["unfinished"]["stream"] == "member-late"));
    earn(&new, "other", 1).await;
    assert!(rewrite(&old.store, &new.store, None, true).await.0.adopted.problems[0].contains("must be empty"));
}

/// The members of the first release, under another name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Fan;

impl Aggregate for Fan {
    const NAME: &str = "fan";
    const COLLECTION: &str = "fans";
    type Command = Deed<String>;
    type Internal = Deed<String>;
    type Event = Deed<String>;

    fn decide(&self, deed: Deed<String>, _: &Context<Self>) -> Decision<Deed<String>> {
        Ok(vec![deed])
    }

    fn decide_internal(&self, deed: Deed<String>, context: &Context<Self>) -> Decision<Deed<String>> {
        self.decide(deed, context)
    }

    fn evolve(&mut self, _: &Recorded<Deed<String>>) {}
}

impl Saga for Fan {
    type Source = Self;
    const NAME: &str = "welcome";

    fn react(_: &Recorded<Deed<String>>, _: &Self, _: &mut Steps) {}
}

#[tokio::test]
async fn a_renamed_aggregate_takes_its_subjects_and_timers_along() {
    let to_fans = |mut event: PastEvent| {
        event.stream = event.stream.replace("member-", "fan-");
        vec![event]
    };
    let old = old_and_new().await.0;
    let fans = move || App::new("club").aggregate::<Fan>().transformation("fans", to_fans);
    let new = Stack::new(move || fans().saga::<Fan>()).await.beside(&old);
    let rewrite = async |into: &Store| {
        let terms = Adoption { through: Some("fans"), ..Adoption::default() };
        Copier::of(into).rewrite(&Copier::of(&old.store), terms, std::io::sink()).await.unwrap()
    };
    let problems = rewrite(&new.another_with(fans()).await.store).await.adopted.problems;
    assert!(problems[0].contains("needs the saga welcome, which is gone"), "{problems:?}");
    let rewritten = rewrite(&new.store).await;
    assert_eq!((rewritten.adopted.problems, rewritten.timers_pending), (vec![], 3));

    new.clock.advance(DAY);
    new.settle().await;
    let last_points = async || new.api.items("/fans/eve/events").await.pop().unwrap()["data"]["points"].clone();
    assert_eq!(last_points().await, 1, "the old store may still fire the timer");
    TenantAdmin::of(&new.store).resume(&Tenant::default(), false).await.unwrap();
    new.settle().await;
    assert_eq!(last_points().await, 1000);
    new.api.post("/subjects/fan-eve/forget", json!({})).await.ok();
    assert_eq!(new.api.items("/fans/eve/events").await[0]["data"]["name"], json!({"forgotten": true}));
}

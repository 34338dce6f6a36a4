//! Decisions that sagas, timers, effects and the inbox send.

use super::jars::{self, Event, Jar, Mix, add, amount};
use foldbook_core::{prelude::*, testing::given_on};
use foldbook_tests::{Fault, Stack, column};
use serde_json::json;
use std::time::Duration;

/// Takes 1 from the jar `bank`, and puts it in the home.
fn from_the_bank() -> Mix {
    Mix { own: 1, add: vec![("bank".into(), -1)], ..Mix::default() }
}

struct Follows;

impl Saga for Follows {
    type Source = Jar;
    const NAME: &str = "follows";

    fn react(event: &Recorded<Event>, _: &Jar, steps: &mut Steps) {
        if event.stream.id() == "start" {
            steps.decide("now", "by-saga", from_the_bank());
            steps.set_decision_timer("later", event.time + Duration::from_secs(60), "by-timer", from_the_bank());
        }
    }

    fn refused(_: &str, _: &Refusal, _: &Recorded<Event>, _: &Jar, steps: &mut Steps) {
        steps.send::<Jar>("note", "refusals", jars::Command::Add { amount: 1 });
    }
}

struct Calls;

impl Effect for Calls {
    type Source = Jar;
    const NAME: &str = "calls";

    fn wants(Event::Added { amount }: &Event) -> bool {
        *amount == 77
    }

    async fn run(&self, _: Call<Jar>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        steps.decide("draw", "by-effect", from_the_bank());
        Ok(steps)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Asked {}

impl Inbox for Asked {
    const TYPE: &str = "asked.v1";

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        steps.decide("draw", "by-inbox", from_the_bank());
        Ok(())
    }
}

fn app() -> App {
    jars::app().saga::<Follows>().effect(Calls).inbox::<Asked>()
}

#[tokio::test]
async fn each_sender_has_its_decision_take_effect_once() {
    let stack = Stack::new(app).await;
    add(&stack, "bank", 10).await;
    add(&stack, "start", 77).await;
    // The saga's and then the effect's first try does its steps and cannot save its positions, so the second repeats them.
    let records = stack.records().await;
    let saves = |call: &foldbook_tests::Call| call.body.contains("positions#jar-start") && !call.is_read();
    stack.faults.always(Fault::dynamodb("ValidationException"), saves);
    stack.deliver(records.clone()).await;
    stack.faults.heal();
    stack.deliver(records.clone()).await;
    stack.faults.always(Fault::dynamodb("ValidationException"), move |call| {
        saves(call) && !call.body.contains("claimed_until")
    });
    stack.work().await;
    assert_eq!((stack.faults.injected() > 0, amount(&stack, "bank").await), (true, 8));
    stack.faults.heal();
    assert_eq!(stack.another().await.deliver(records).await, [""; 0]);
    stack.settle().await;
    let message = json!({"specversion": "1.0", "source": "s", "id": "1", "type": "asked.v1", "data": {}});
    for _ in 0..2 {
        stack.api.post("/dev/inbox", message.clone()).await.ok();
        stack.settle().await;
    }
    for id in ["by-saga", "by-timer", "by-effect", "by-inbox"] {
        assert_eq!(amount(&stack, id).await, 1, "{id}");
    }
    assert_eq!(amount(&stack, "bank").await, 6);
}

#[tokio::test]
async fn a_refused_decision_is_recorded_at_home_and_stays_refused() {
    let stack = Stack::new(app).await;
    add(&stack, "start", 1).await;
    let records = stack.records().await;
    stack.faults.always(Fault::dynamodb("ValidationException"), |call| {
        call.body.contains("positions#jar-start") && !call.is_read()
    });
    stack.deliver(records.clone()).await;
    stack.faults.heal();
    add(&stack, "bank", 10).await;
    stack.deliver(records).await;
    stack.settle().await;
    assert_eq!([amount(&stack, "bank").await, amount(&stack, "refusals").await], [10, 1]);
    assert_eq!(column(&stack.api.items("/jars/bank/events").await, "/type"), ["Added"]);
    add(&stack, "by-saga", 0).await;
    assert_eq!(column(&stack.api.items("/jars/by-saga/events").await, "/type"), ["$Refused", "Added"]);
}

#[test]
fn a_sagas_decisions_are_tested_with_no_database() {
    given_on::<Jar>("start", [Event::Added { amount: 1 }])
        .saga::<Follows>()
        .decides("now", "by-saga", from_the_bank())
        .sets_decision_timer("later", "2026-01-15T12:01:00Z", "by-timer", from_the_bank())
        .and_no_more();
}

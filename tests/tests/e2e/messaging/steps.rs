//! The corners of sagas: steps that change nothing, compensations, and joining a running app.

use super::{shop, support::*};
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Stack, column};
use serde_json::json;
use std::time::Duration;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Lamp {
    on: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Command {
    On,
    Off,
    Fail,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Event {
    Switched { on: bool },
}

impl Aggregate for Lamp {
    const NAME: &str = "lamp";
    const COLLECTION: &str = "lamps";
    type Command = Command;
    type Internal = ();
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        match (command, self.on) {
            (Command::Fail, _) => Err(Refusal::new("failed", "it always does")),
            (Command::On, true) | (Command::Off, false) => Ok(Vec::new()),
            (_, on) => Ok(vec![Event::Switched { on: !on }]),
        }
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        let Event::Switched { on } = event.data;
        self.on = on;
    }
}

/// Switches on the lamp that has the order's id.
struct Light<const HAS_START: bool>;

impl<const HAS_START: bool> Saga for Light<HAS_START> {
    type Source = shop::Order;
    const NAME: &str = "light";
    const SINCE: Option<&str> = if HAS_START { Some("2026-03-11T00:00:00Z") } else { None };

    fn react(event: &Recorded<shop::Event>, _: &shop::Order, steps: &mut Steps) {
        steps.send::<Lamp>("on", event.stream.id(), Command::On);
    }
}

/// Sets a timer, and takes it back when the step after it is refused.
struct Regret;

impl Saga for Regret {
    type Source = shop::Order;
    const NAME: &str = "regret";

    fn react(event: &Recorded<shop::Event>, _: &shop::Order, steps: &mut Steps) {
        if let shop::Event::Added { amount } = event.data {
            steps.set_timer::<shop::Order>("late", event.time, event.stream.id(), shop::Step::Expire);
            steps.send::<Lamp>("try", "1", if amount == shop::UNLUCKY { Command::Fail } else { Command::On });
        }
    }

    fn refused(_: &str, _: &Refusal, _: &Recorded<shop::Event>, _: &shop::Order, steps: &mut Steps) {
        steps.cancel_timer("late");
    }
}

fn app() -> App {
    shop::app().aggregate::<Lamp>()
}

/// Delivers the new records but fails to save the positions, and gives a delivery that repeats it all.
async fn deliver_and_forget(stack: &Stack) -> impl Future<Output = Vec<String>> {
    let records = stack.records().await;
    let is_save = |call: &foldbook_tests::Call| !call.is_read() && call.body.contains("positions#order");
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), is_save);
    assert!(!stack.deliver(records.clone()).await.is_empty());
    stack.faults.heal();
    stack.deliver(records)
}

#[tokio::test]
async fn a_step_that_changed_nothing_changes_nothing_when_it_is_repeated() {
    let stack = Stack::new(|| app().saga::<Light<false>>()).await;
    stack.api.post("/lamps/1/on", json!({})).await.ok();
    stack.api.post("/orders/1/pay", json!({})).await.ok();
    let repeat = deliver_and_forget(&stack).await;
    stack.api.post("/lamps/1/off", json!({})).await.ok();
    assert_eq!(repeat.await, [""; 0]);
    assert_eq!(column(&stack.api.items("/lamps/1/events").await, "/type"), ["Switched", "$Unchanged", "Switched"]);
    assert_eq!(state(&stack, "/lamps/1").await["on"], false);
}

#[tokio::test]
async fn a_compensation_cancels_the_timer_of_its_own_event_for_good() {
    let stack = Stack::new(|| app().saga::<Regret>()).await;
    stack.api.post("/orders/kept/add", json!({"amount": 1})).await.ok();
    stack.api.post("/orders/regretted/add", json!({"amount": shop::UNLUCKY})).await.ok();
    assert_eq!(deliver_and_forget(&stack).await.await, [""; 0]);
    stack.settle().await;
    assert_eq!(state(&stack, "/orders/kept").await["expiries"], 1);
    assert_eq!(state(&stack, "/orders/regretted").await["expiries"], 0);
}

#[tokio::test]
async fn a_saga_added_later_starts_at_its_deploy_unless_it_says_where_to_start() {
    for (code, lit) in [(app().saga::<Light<false>>(), [404, 404, 200]), (app().saga::<Light<true>>(), [404, 200, 200])]
    {
        let stack = Stack::new(app).await;
        for id in ["old", "recent"] {
            stack.api.post(&format!("/orders/{id}/pay"), json!({})).await.ok();
            stack.relay().await;
            stack.clock.advance(Duration::from_hours(24));
        }
        let next = stack.deploy(code).await;
        next.api.post("/orders/new/pay", json!({})).await.ok();
        stack.relay_on(&next).await;
        assert_eq!(parked(&next).await, [""; 0]);
        for (id, status) in ["old", "recent", "new"].into_iter().zip(lit) {
            assert_eq!(next.api.get(&format!("/lamps/{id}")).await.status, status, "{id}");
        }
    }
}

#[tokio::test]
async fn a_saga_that_returns_after_a_rollback_catches_up_on_quiet_streams() {
    let stack = Stack::new(|| app().saga::<Light<false>>()).await;
    stack.api.post("/orders/1/pay", json!({})).await.ok();
    stack.relay_on(&stack.another_with(app()).await).await;
    stack.api.get("/lamps/1").await.problem(404);
    stack.tick().await;
    assert_eq!(state(&stack, "/lamps/1").await["on"], true);
}

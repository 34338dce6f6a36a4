//! Code that runs although no deploy has admitted it.

use super::{club::*, concerns};
use crate::{
    messaging::support::parked,
    running_sum::{Command, add},
};
use foldbook::{Store, lambda::handlers, operate::ParkedAdmin};
use foldbook_core::{App, Effect, EffectError, Steps};
use foldbook_tests::{Fault, Instance, Stack, deadline};
use std::time::Duration;

fn first() -> App {
    club::<Member>("first").saga::<Count<USUAL>>()
}

async fn paid_once() -> Stack {
    let stack = Stack::new(first).await;
    pay(&stack.api, "ann", 40).await.ok();
    stack.relay().await;
    stack
}

async fn started(stack: &Stack, app: App) -> Instance {
    let instance = stack.another_with(app).await;
    handlers::start(&instance.store).await.unwrap();
    instance
}

#[tokio::test]
async fn code_that_would_lose_a_value_stops_that_aggregate_alone() {
    let stack = paid_once().await;
    let unfit = started(&stack, club::<Misreader>("unfit")).await;
    unfit.api.get("/members/ann").await.problem(500);
    unfit.api.post("/members/ann/pay", serde_json::json!({"cents": 1})).await.problem(500);
    add(&unfit.api, "other", &[1]).await.ok();
    unfit.tick().await;
    assert!(concerns(&stack).await.contains(&"unfit-code"));

    let back = stack.deploy(first()).await;
    assert_eq!(back.api.get("/members/ann").await.ok()["state"]["paid"], 40);
    assert_eq!(concerns(&back).await, [""; 0]);
}

#[tokio::test]
async fn a_renamed_saga_does_not_run_and_catches_up_once_it_is_declared() {
    let stack = paid_once().await;
    let unfit = started(&stack, club::<Member>("unfit").saga::<Count<RENAMED>>()).await;
    pay(&unfit.api, "bob", 2).await.ok();
    stack.relay_on(&unfit).await;
    unfit.tick().await;
    assert_eq!(counted(&unfit.api).await, 40);
    assert_eq!(concerns(&unfit).await, ["unfit-code"]);

    let declared = stack.deploy(club::<Member>("declared").saga::<Count<DECLARED>>()).await;
    assert_eq!(counted(&declared.api).await, 42);
    assert_eq!(concerns(&declared).await, [""; 0]);
}

#[tokio::test]
async fn a_step_that_was_sent_is_not_sent_again_under_another_name() {
    let stack = paid_once().await;
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), |call| {
        call.is("PutItem", "events") && call.body.contains("tally-last")
    });
    pay(&stack.api, "ann", 2).await.ok();
    stack.relay().await;
    assert_eq!(parked(&stack).await, ["member-ann saga:count 2"]);

    let unfit = started(&stack, club::<Member>("unfit").saga::<Count<RENAMED_STEP>>()).await;
    stack.clock.advance(Duration::from_hours(1));
    unfit.tick().await;
    assert_eq!(counted(&unfit.api).await, 42);
    let error = &ParkedAdmin::of(&unfit.store).parked(1).await.unwrap()[0].parked.error;
    assert!(error.contains(r#"its step "all" has been sent to tally-all"#), "{error}");
}

/// The same steps as the saga's.
struct Charge(&'static str);

impl Effect for Charge {
    type Source = Member;
    const NAME: &str = "charge";

    fn wants(_: &Deed) -> bool {
        true
    }

    async fn run(&self, _: foldbook_core::Call<Member>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        steps.send::<Till>(self.0, "all", Command::Add { amounts: vec![10] });
        steps.send::<Till>("last", "last", Command::Add { amounts: vec![10] });
        Ok(steps)
    }
}

/// No check can run an effect, so every build is unchecked in this.
#[tokio::test]
async fn nor_is_a_step_that_an_effect_has_sent() {
    let stack = Stack::new(|| club::<Member>("first").effect(Charge("fee"))).await;
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), |call| {
        call.is("PutItem", "events") && call.body.contains("tally-last")
    });
    pay(&stack.api, "ann", 2).await.ok();
    stack.relay().await;
    for (sources, step, waiting) in [("renamed", "commission", 1), ("named back", "fee", 0)] {
        stack.clock.advance(Duration::from_hours(1));
        let next = stack.deploy(club::<Member>(sources).effect(Charge(step))).await;
        stack.relay_on(&next).await;
        assert_eq!((counted(&next.api).await, parked(&next).await.len()), (10.into(), waiting));
    }
}

#[tokio::test]
async fn sound_code_is_admitted_by_its_first_tick() {
    let stack = Stack::new(|| club::<Member>("first").projection::<Card>()).await;
    pay(&stack.api, "ann", 40).await.ok();
    stack.relay().await;
    let next = started(&stack, club::<Member>("next").projection::<Card<30>>()).await;
    next.tick().await;
    assert_eq!(next.api.get("/views/card/ann").await.ok()["data"]["paid"], 30);
}

#[tokio::test]
async fn another_app_or_another_claim_serves_nothing() {
    let mut stack = Stack::unstarted(first, |resources| resources.tenant_claim = Some("org".into())).await;
    stack.tick().await;
    let other_app = Store::new(App::new("other").built_from("other"), stack.platform(&stack.faults)).unwrap();
    stack.resources.tenant_claim = Some("email".into());
    let other_claim = Store::new(first(), stack.platform(&stack.faults)).unwrap();
    for (store, cause) in [(other_app, "of the app \"club\""), (other_claim, "could enter another tenant")] {
        assert!(handlers::start(&store).await.unwrap_err().to_string().contains(cause));
        assert!(handlers::tick(&store, deadline()).await.unwrap_err().to_string().contains(cause));
    }
}

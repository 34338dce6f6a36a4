//! A refused step that nothing answers must not read as healthy.

use super::support::{after_calls, crashing};
use foldbook::{
    audit::Health,
    copy::{Adoption, Copier},
    operate::RefusedAdmin,
};
use foldbook_core::prelude::*;
use foldbook_tests::Stack;
use serde_json::json;
use tickets::show::{Show, ShowEvent, ShowStep};

/// No show has this many seats.
fn too_many() -> ShowStep {
    ShowStep::Hold { order: "press".into(), seats: 200 }
}

struct Press<const ACCEPTS: bool>;

impl<const ACCEPTS: bool> Saga for Press<ACCEPTS> {
    type Source = Show;
    const NAME: &str = if ACCEPTS { "easygoing" } else { "press" };

    fn react(event: &Recorded<ShowEvent>, _: &Show, steps: &mut Steps) {
        if !ACCEPTS {
            steps.set_timer::<Show>("later", event.time, event.stream.id(), too_many());
        }
        steps.send_internal::<Show>("now", "other", too_many());
    }

    fn refused(_: &str, _: &Refusal, _: &Recorded<ShowEvent>, _: &Show, steps: &mut Steps) {
        if ACCEPTS {
            steps.accept_refusal();
        }
    }
}

struct Sponsor;

impl Effect for Sponsor {
    type Source = Show;
    const NAME: &str = "sponsor";

    fn wants(_: &ShowEvent) -> bool {
        true
    }

    async fn run(&self, _: Call<Show>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        steps.send_internal::<Show>("hold", "other", too_many());
        Ok(steps)
    }
}

fn app() -> App {
    App::new("shows").aggregate::<Show>().saga::<Press<false>>().saga::<Press<true>>().effect(Sponsor)
}

async fn announced() -> Stack {
    let stack = Stack::new(app).await;
    stack.api.post("/shows/tosca/announce", json!({"venue": "opera", "price": 1, "seats": 5})).await.ok();
    stack
}

async fn listed(stack: &Stack) -> Vec<String> {
    let steps = Health::of(&stack.store).status(10).await.unwrap().refused_steps;
    let mut lines: Vec<_> =
        steps.iter().map(|s| format!("{}/{} for {} by {}: {}", s.sender, s.step, s.cause, s.stream, s.code)).collect();
    lines.sort();
    lines
}

const UNANSWERED: [&str; 3] = [
    "effect:sponsor/hold for show-tosca by show-other: sold-out",
    "saga:press/now for show-tosca by show-other: sold-out",
    "timer:press/later for show-tosca by show-tosca: sold-out",
];

#[tokio::test]
async fn each_shows_until_it_is_dismissed_and_a_repeat_does_not_bring_it_back() {
    let stack = announced().await;
    let records = stack.records().await;
    stack.deliver(records.clone()).await;
    stack.settle().await;
    assert_eq!(listed(&stack).await, UNANSWERED);
    assert!(!Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap());

    for step in RefusedAdmin::of(&stack.store).refused_steps(10).await.unwrap() {
        assert_eq!(
            RefusedAdmin::of(&stack.store)
                .dismiss_refused(&step.id, "sam", "seated by hand")
                .await
                .unwrap()
                .dismissed
                .unwrap()
                .by,
            "sam"
        );
    }
    assert!(Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap());

    // Without their positions, the consumers run everything again.
    let positions =
        stack.scan("state").await.into_iter().filter(|item| item["pk"].as_s().unwrap() == "positions#show-tosca");
    for item in positions {
        let delete = stack.dynamodb().delete_item().table_name(stack.table("state"));
        delete.key("pk", item["pk"].clone()).key("sk", item["sk"].clone()).send().await.unwrap();
    }
    stack.faults.take_calls();
    stack.deliver(records).await;
    assert!(stack.faults.take_calls().iter().any(|call| call.body.contains("refused#")));
    assert_eq!(listed(&stack).await, [""; 0]);
    assert!(
        RefusedAdmin::of(&stack.store)
            .dismiss_refused("nothing", "sam", "why")
            .await
            .unwrap_err()
            .to_string()
            .contains("no refused step")
    );
}

#[tokio::test]
async fn none_is_lost_or_doubled_wherever_the_relay_is_killed() {
    for calls in 0.. {
        let stack = announced().await;
        let (records, dying) = (stack.records().await, stack.another().await);
        let ended = crashing(&dying, after_calls(calls), dying.deliver(records.clone())).await;
        stack.deliver(records).await;
        stack.settle().await;
        assert_eq!(listed(&stack).await, UNANSWERED, "after {calls} calls");
        if ended.is_some() {
            break;
        }
    }
}

#[tokio::test]
async fn a_rewrite_takes_them_along_and_a_second_run_brings_a_dismissal() {
    let (old, new) = (announced().await, Stack::new(app).await);
    old.settle().await;
    new.clock.advance(std::time::Duration::from_secs(3600));
    let source = RefusedAdmin::of(&old.store);
    let rewrite =
        async || Copier::of(&new.store).rewrite(&Copier::of(&old.store), Adoption::default(), std::io::sink()).await;
    assert_eq!(rewrite().await.unwrap().adopted.problems, [""; 0]);
    assert_eq!(listed(&new).await, UNANSWERED);

    let first = source.refused_steps(1).await.unwrap().remove(0);
    source.dismiss_refused(&first.id, "sam", "seated by hand").await.unwrap();
    assert_eq!(rewrite().await.unwrap().adopted.problems, [""; 0]);
    let left = listed(&new).await;
    assert_eq!((left.len(), left), (2, listed(&old).await));
}

#[tokio::test]
async fn a_month_is_not_complete_while_a_step_for_it_is_refused_however_late() {
    let stack = announced().await;
    let month_end = stack.clock.now();
    stack.clock.advance(std::time::Duration::from_secs(86_400));
    stack.settle().await;
    let found = Health::of(&stack.store).check(Some(month_end)).await.unwrap();
    assert_eq!((found.complete, found.attention.len()), (false, UNANSWERED.len()));
}

//! An effect's attempts, delays and timers, and a message's timers.

use super::{desks::*, *};
use crate::messaging::support::is_complete;
use foldbook::operate::{InboxAdmin, ParkedAdmin};
use foldbook_core::{TryAgain, prelude::*};

async fn calling(phone: &Phone) -> Stack {
    let own = phone.clone();
    let stack = Stack::new(move || app().effect(own.clone())).await;
    send(&stack.store, "a", Do::Call).await;
    stack
}

#[tokio::test]
async fn an_effect_knows_its_attempt_and_gives_up_with_steps() {
    let phone = Phone::new(|call, steps| match call.attempt {
        ..4 => Err("down".into()),
        _ => {
            steps.send_internal::<Desk>("give-up", "a", note("given up"));
            Ok(())
        }
    });
    let stack = calling(&phone).await;
    send(&stack.store, "a", Do::Call).await;
    pass(&stack, 5 * MINUTE).await;
    assert_eq!((phone.attempts(), notes(&stack.store, "a").await.len()), (vec![1, 2, 3, 4, 1, 2, 3, 4], 2));
    assert!(is_complete(&stack).await);
}

#[tokio::test]
async fn a_step_that_fails_does_not_count_against_a_call_that_has_succeeded() {
    let phone = Phone::new(|call, steps| {
        let desk = if call.event.stream.id() == "a" { "b" } else { "not an id" };
        steps.send_internal::<Desk>("result", desk, note("charged"));
        Ok(())
    });
    let stack = calling(&phone).await;
    send(&stack.store, "mistaken", Do::Call).await;
    mood(&stack.store, "b", "broken").await;
    pass(&stack, Duration::from_secs(6)).await;
    assert_eq!(phone.attempts(), [1; 6]);
}

#[tokio::test]
async fn a_delay_is_kept_and_raises_no_alarm_for_a_day() {
    let phone = Phone::new(|_, _| Err(TryAgain::after(7 * HOUR).into()));
    let stack = calling(&phone).await;
    let start = stack.clock.now();
    pass(&stack, HOUR).await;
    // Neither a further event nor a reconcile brings the call forward.
    send(&stack.store, "a", Do::Call).await;
    stack.reconcile().await;
    pass(&stack, 22 * HOUR).await;
    assert_eq!(*phone.calls.lock().unwrap(), [0, 1, 2, 3].map(|made| (made + 1, start + 7 * made * HOUR)));
    assert_eq!(
        (concerns(&stack.store).await, waiting(&stack.store).await),
        (vec![], strings(&["consumer desk-a effect:phone"]))
    );
    pass(&stack, 6 * HOUR).await;
    assert_eq!((concerns(&stack.store).await, phone.attempts().len()), (vec!["parked-work"], 5));
    ParkedAdmin::of(&stack.store).retry_parked(&"desk-a".parse().unwrap(), foldbook_tests::deadline()).await.unwrap();
    assert_eq!(phone.attempts(), [1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn an_effect_sets_and_cancels_timers_with_one_call() {
    let phone = Phone::new(|call, steps| {
        steps.branch("x", |steps| steps.send_internal::<Desk>("note", "no1", note("refused")));
        steps.branch("y", |steps| steps.send_internal::<Desk>("note", "b", note("told")));
        match call.state.notes.len() {
            0 => steps.set_timer::<Desk>("later", call.time + HOUR, call.event.stream.id(), note("later")),
            _ => steps.cancel_timer("later"),
        }
        Ok(())
    });
    let stack = calling(&phone).await;
    for command in [Do::Call, note("paid"), Do::Call] {
        send(&stack.store, "c", command).await;
    }
    pass(&stack, 2 * HOUR).await;
    assert_eq!([notes(&stack.store, "a").await, notes(&stack.store, "c").await], [["later"], ["paid"]]);
    assert_eq!((phone.attempts(), notes(&stack.store, "b").await.len()), (vec![1; 3], 3));
    assert_eq!(concerns(&stack.store).await, ["refused-step"; 3]);
}

#[tokio::test]
async fn each_message_has_timers_of_its_own() {
    let stack = Stack::new(app).await;
    for id in ["one", "two", "one"] {
        let body = letter(id, json!({"desks": ["a"], "at": stack.clock.now() + HOUR}));
        assert_eq!(InboxAdmin::of(&stack.store).receive(&body).await.unwrap().reason, None);
        pass(&stack, MINUTE).await;
    }
    assert_eq!(notes(&stack.store, "a").await, [""; 0]);
    pass(&stack, 2 * HOUR).await;
    assert_eq!(notes(&stack.store, "a").await, ["one", "two"]);
}

#[tokio::test]
async fn a_decision_that_only_steps_may_send_has_no_route() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Copy {}
    impl JointDecision for Copy {
        type Home = Desk;
        const NAME: &str = "copy";
        const INTERNAL: bool = true;

        fn decide(&self, _: &Desk, joint: &mut Joint<'_>) -> Result<(), Halt> {
            joint.send::<Desk>(joint.stream.id(), note("copied"));
            Ok(())
        }
    }
    let phone = Phone::new(|call, steps| {
        steps.set_decision_timer("copy", call.time, "a", Copy {});
        Ok(())
    });
    let stack = Stack::new(move || app().decision::<Copy>().effect(phone.clone())).await;
    stack.api.post("/desks/a/copy", json!({})).await.problem(404);
    assert!(!stack.api.get("/openapi.json").await.ok().to_string().contains("/copy"));
    send(&stack.store, "a", Do::Call).await;
    pass(&stack, MINUTE).await;
    assert_eq!(notes(&stack.store, "a").await, ["copied"]);
}

#[tokio::test]
async fn a_skip_ends_the_delay_for_the_events_behind_it() {
    let phone = Phone::new(|_, _| Err(TryAgain::after(7 * HOUR).into()));
    let stack = calling(&phone).await;
    send(&stack.store, "a", Do::Call).await;
    stack.relay().await;
    let desk = "desk-a".parse().unwrap();
    ParkedAdmin::of(&stack.store).skip(&desk, "effect:phone", Version::new(1), "sam", "a test").await.unwrap();
    pass(&stack, MINUTE).await;
    assert_eq!((phone.attempts(), concerns(&stack.store).await), (vec![1, 1], vec![]));
}

//! A branch that is refused, fails or hangs holds up nothing else.

use super::{desks::*, *};
use crate::messaging::support::{after_calls, crashing, is_complete, parked};
use foldbook::operate::RefusedAdmin;
use foldbook_core::{prelude::*, testing::given};
use foldbook_tests::Fault;
use marketplace::{
    checkout::{Order, OrderCommand},
    seller::{EARNINGS, Seller, SellerCommand},
};

struct NoBank;

impl marketplace::payouts::Bank for NoBank {
    async fn transfer(&self, _: &str, _: &str, _: i64) -> Result<bool, EffectError> {
        Err("no payout is due in this test".into())
    }
}

async fn state<A: Aggregate>(stack: &Stack, id: &str) -> A {
    stack.store.load::<A>(id, &Caller::local()).await.unwrap().unwrap().state
}

#[tokio::test]
async fn a_checkout_of_50_sellers_ends_right_at_its_deadline() {
    let stack = Stack::new(|| marketplace::app(NoBank)).await;
    let request = || Request::by(Caller::local());
    let refusing = Vec::from_iter((0..20).map(|number| format!("closed{number}")));
    let accepting = Vec::from_iter((0..28).map(|number| format!("open{number}")));
    let sellers = [refusing.clone(), accepting.clone(), strings(&["failing", "silent"])].concat();
    for seller in &sellers {
        stack.store.execute::<Seller>(seller, SellerCommand::Open, request()).await.unwrap();
    }
    for seller in &refusing {
        stack.store.execute::<Seller>(seller, SellerCommand::Close, request()).await.unwrap();
    }
    stack.relay().await;
    let is_to_it =
        |call: &foldbook_tests::Call| call.is("PutItem", "events") && call.body.contains("\"seller-failing\"");
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), is_to_it);
    let placed = stack.clock.now();
    let place = OrderCommand::Place { sellers: sellers.into_iter().collect() };
    stack.store.execute::<Order>("1", place, request()).await.unwrap();
    pass(&stack, Duration::ZERO).await;
    assert_eq!(state::<Order>(&stack, "1").await.awaited.len(), 30);

    let answer = async |seller: &str| {
        let answer = OrderCommand::Answer { seller: seller.into(), accepts: true };
        stack.store.execute::<Order>("1", answer, request()).await.unwrap();
    };
    for seller in &accepting {
        answer(seller).await;
    }
    pass(&stack, Duration::ZERO).await;
    for seller in &accepting {
        assert_eq!(state::<Seller>(&stack, seller).await.balance, EARNINGS, "{seller} has waited");
    }
    pass(&stack, HOUR).await;
    assert_eq!((concerns(&stack.store).await, parked(&stack).await), (vec!["stuck-timer"], vec![]));
    assert!(state::<Seller>(&stack, "failing").await.asked_by.is_empty());

    stack.faults.heal();
    pass(&stack, 15 * MINUTE).await;
    assert!(state::<Seller>(&stack, "failing").await.asked_by.contains("1"));
    answer("failing").await;
    pass(&stack, 47 * HOUR).await;
    let order = state::<Order>(&stack, "1").await;
    assert_eq!((order.ended, order.accepted.len()), (Some(placed + 48 * HOUR), 29));
    assert!(state::<Seller>(&stack, "silent").await.asked_by.is_empty());
    assert!(is_complete(&stack).await && concerns(&stack.store).await.is_empty());
}

#[tokio::test]
async fn a_failing_branch_holds_up_only_its_own_later_events() {
    let stack = Stack::new(app).await;
    mood(&stack.store, "b", "broken").await;
    send(&stack.store, "hub", fan("first", &["a", "b", "no1", "c"])).await;
    pass(&stack, MINUTE).await;
    // It would take the second now, before the first is tried again.
    mood(&stack.store, "b", "yes").await;
    send(&stack.store, "hub", fan("second", &["a", "b"])).await;
    stack.relay().await;
    assert_eq!(
        [notes(&stack.store, "a").await, notes(&stack.store, "b").await],
        [strings(&["first", "second"]), vec![]]
    );
    assert_eq!(waiting(&stack.store).await, ["branch desk-hub clerk@b", "timer desk-hub clerk/bell"]);
    assert!(!is_complete(&stack).await);

    mood(&stack.store, "b", "broken").await;
    pass(&stack, 10 * MINUTE).await;
    assert_eq!(notes(&stack.store, "hub").await, ["no1 refused note", "bell"]);
    mood(&stack.store, "b", "yes").await;
    pass(&stack, 15 * MINUTE).await;
    assert_eq!(
        (notes(&stack.store, "b").await, notes(&stack.store, "log").await.len()),
        (strings(&["first", "second"]), 6)
    );
    assert!(is_complete(&stack).await && waiting(&stack.store).await.is_empty());
}

#[tokio::test]
async fn a_branch_that_hangs_is_set_aside() {
    let stack = Stack::new(app).await;
    stack.faults.always(Fault::dynamodb("ThrottlingException"), |call| {
        call.is("PutItem", "events") && call.body.contains("\"desk-slow\"")
    });
    let desks = Vec::from_iter((0..11).map(|number| number.to_string()).chain(["slow".into()]));
    send(&stack.store, "hub", Do::Fan { text: "first".into(), desks }).await;
    send(&stack.store, "hub", fan("second", &["0"])).await;
    stack.relay_without_workers().await;
    foldbook::lambda::handlers::work(&stack.store, &stack.work_messages().await, foldbook_tests::deadline()).await;
    assert_eq!(notes(&stack.store, "0").await, ["first", "second"]);
    assert!(waiting(&stack.store).await.contains(&"branch desk-hub clerk@slow".into()));
    stack.faults.heal();
    pass(&stack, Duration::ZERO).await;
    assert_eq!(notes(&stack.store, "slow").await, ["first"]);
}

#[tokio::test]
async fn a_branch_runs_once_wherever_its_retry_dies() {
    let stack = Stack::new(app).await;
    for step in 0.. {
        let desk = &format!("d{step}");
        mood(&stack.store, desk, "later").await;
        send(&stack.store, &format!("hub{step}"), fan("once", &[desk])).await;
        stack.relay().await;
        mood(&stack.store, desk, "yes").await;
        stack.clock.advance(MINUTE);
        let worker = stack.another().await;
        let mut countdown = after_calls(step);
        let is_last =
            move |call: &foldbook_tests::Call| !call.is_read() && call.operation != "ListObjectsV2" && countdown(call);
        let survived = crashing(&worker, is_last, worker.tick()).await.is_some();
        pass(&stack, 10 * MINUTE).await;
        assert_eq!(notes(&stack.store, desk).await, ["once"], "crash at write {step}");
        if survived {
            return assert!(step >= 3);
        }
    }
}

#[tokio::test]
async fn a_long_chain_of_refusals_parks_nothing_and_holds_back_no_timer() {
    let stack = Stack::new(app).await;
    send(&stack.store, "twenty", Do::Chain { length: 20 }).await;
    send(&stack.store, "endless", Do::Chain { length: usize::MAX }).await;
    pass(&stack, 10 * MINUTE).await;
    assert_eq!(notes(&stack.store, "twenty").await, ["refused 19", "bell"]);
    assert_eq!(notes(&stack.store, "endless").await, ["bell"]);
    let kept = RefusedAdmin::of(&stack.store).refused_steps(10).await.unwrap();
    assert_eq!((kept.len(), kept[0].step.as_str(), parked(&stack).await), (1, "100", vec![]));
}

#[tokio::test]
async fn a_timer_that_two_answers_set_fails_in_plain_sight() {
    let stack = Stack::new(app).await;
    send(&stack.store, "hub", fan("remind", &["no1", "no2"])).await;
    stack.relay().await;
    let attention = Health::of(&stack.store).status(0).await.unwrap().attention;
    assert!(attention[0].what.contains("two branches set the timer \"remind\""), "{attention:?}");
}

#[test]
fn a_mistake_in_branches_fails_the_test_of_its_saga() {
    struct Mistaken;
    impl Saga for Mistaken {
        type Source = Desk;
        const NAME: &str = "mistaken";

        fn react(event: &Recorded<Do>, _: &Desk, steps: &mut Steps) {
            let Do::Note { text } = &event.data else { return };
            let ring = |steps: &mut Steps| steps.set_timer::<Desk>("bell", event.time, "a", Do::Stop);
            steps.branch("a", ring);
            match text.as_str() {
                "join" => steps.send::<Desk>("done", "a", Do::Stop),
                "nested" => steps.branch("b", |steps| steps.branch("c", |_| {})),
                "twice" => steps.branch("a", |_| {}),
                "timer" => steps.branch("b", ring),
                _ => (0..1000).for_each(|number| steps.branch(&number.to_string(), |_| {})),
            }
        }
    }
    for (mistake, cause) in [
        ("join", "would not wait for it"),
        ("nested", "may not have a branch of its own"),
        ("twice", "branch name \"a\" must be unique"),
        ("timer", "step name \"bell\" must be unique"),
        ("many", "1001 branches are over the limit of 1000"),
    ] {
        let failure = std::panic::catch_unwind(|| drop(given::<Desk>([note(mistake)]).saga::<Mistaken>())).unwrap_err();
        assert!(failure.downcast_ref::<String>().unwrap().contains(cause), "{mistake}");
    }
}

//! A slow consumer delays only itself: effects, backlogs and near timers go to workers.

use super::{
    shop::{self, Command, Event, Expiry, ItemAdded, Order, TIME_TO_PAY, Total},
    support::{crashing, parked, state},
};
use crate::{
    tables,
    tally::{self, Tally},
    tenants::store_of,
};
use aws_sdk_dynamodb::types::AttributeValue::S;
use foldbook::{
    Request,
    audit::Health,
    lambda::handlers,
    operate::{BuildAdmin, ParkedAdmin},
};
use foldbook_cli::local::WORK_QUEUE;
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Stack, column, deadline};
use futures::future::{join, join_all};
use serde_json::json;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, sleep};

const CALL: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Calls {
    begun: Vec<String>,
    under_way: u32,
    most_at_once: u32,
}

/// An outside service that takes three seconds. `CAP` 0 is no cap.
struct Slow<const CAP: u32>(Arc<Mutex<Calls>>);

impl<const CAP: u32> Effect for Slow<CAP> {
    type Source = Order;
    const NAME: &str = "slow";
    const MAX_CONCURRENCY: Option<u32> = if CAP == 0 { None } else { Some(CAP) };

    fn wants(event: &Event) -> bool {
        matches!(event, Event::Paid {})
    }

    async fn run(&self, call: Call<Order>) -> Result<Steps, EffectError> {
        {
            let mut calls = self.0.lock().unwrap();
            calls.begun.push(format!("{} {}", call.event.stream.id(), call.event.version));
            calls.under_way += 1;
            calls.most_at_once = calls.most_at_once.max(calls.under_way);
        }
        sleep(CALL).await;
        self.0.lock().unwrap().under_way -= 1;
        Ok(Steps::default())
    }
}

async fn shop<const CAP: u32>() -> (Stack, Arc<Mutex<Calls>>) {
    let calls = Arc::<Mutex<Calls>>::default();
    let noted = calls.clone();
    let app =
        move || shop::app().projection::<Total<false>>().publisher::<ItemAdded>().effect(Slow::<CAP>(noted.clone()));
    (Stack::new(app).await, calls)
}

async fn send(stack: &Stack, order: &str, command: Command) {
    stack.store.execute::<Order>(order, command, Request::by(Caller::local())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_relay_leaves_an_effect_to_one_worker_and_raises_no_alarm() {
    let ((stack, calls), started) = (shop::<0>().await, Instant::now());
    for command in [Command::Pay, Command::Add { amount: 5 }, Command::Pay] {
        send(&stack, "1", command).await;
        stack.relay_without_workers().await;
    }
    assert!(started.elapsed() < CALL && calls.lock().unwrap().begun.is_empty());
    let row = stack.store.row::<Total<false>>("1", &Caller::local()).await.unwrap().unwrap();
    assert_eq!((json!(row.data), stack.published().len()), (json!({"total": 5}), 1));
    assert!(
        Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap() && parked(&stack).await.is_empty()
    );

    let (bodies, workers) = (stack.work_messages().await, [stack.another().await, stack.another().await]);
    join_all(workers.iter().map(|worker| handlers::work(&worker.store, &bodies, deadline()))).await;
    stack.work().await;
    assert_eq!(calls.lock().unwrap().begun, ["1 1", "1 3"]);
    stack.clock.advance(Duration::from_secs(3600));
    assert_eq!(stack.tick().await.tried("parked"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lost_message_is_sent_again_and_work_that_no_worker_takes_shows_as_stuck() {
    let (stack, calls) = shop::<0>().await;
    send(&stack, "1", Command::Pay).await;
    stack.relay_without_workers().await;
    for minute in 1..=6 {
        assert_eq!((stack.work_messages().await.len(), parked(&stack).await.len()), (1, 0), "minute {minute}");
        stack.clock.advance(Duration::from_secs(60));
        stack.tick().await;
    }
    assert_eq!(parked(&stack).await.len(), 1);
    assert!(calls.lock().unwrap().begun.is_empty(), "maintenance made the call itself");
    stack.work().await;
    assert_eq!((parked(&stack).await.len(), calls.lock().unwrap().begun.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_and_a_topic_that_hangs_go_to_a_worker_which_keeps_the_order() {
    for (messages, hangs) in [(40, false), (2, true)] {
        let (stack, _) = shop::<0>().await;
        for amount in 0..messages {
            send(&stack, "1", Command::Add { amount }).await;
        }
        stack.faults.always(Fault::Hang, move |call| hangs && call.operation == "PublishBatch");
        let started = Instant::now();
        stack.relay_without_workers().await;
        assert!(stack.published().is_empty() && started.elapsed() < Duration::from_secs(2));
        stack.faults.heal();
        stack.work().await;
        assert_eq!(column(&stack.published(), "/data/amount"), Vec::from_iter(0..messages));
    }
}

#[tokio::test(start_paused = true)]
async fn an_effect_s_cap_holds_over_all_workers() {
    let (stack, calls) = shop::<2>().await;
    for order in 0..7 {
        send(&stack, &order.to_string(), Command::Pay).await;
    }
    stack.relay_without_workers().await;
    let workers = join_all((0..7).map(|_| stack.another())).await;
    for _ in 0..10 {
        let bodies = stack.work_messages().await;
        join_all(bodies.chunks(1).zip(&workers).map(|(body, worker)| handlers::work(&worker.store, body, deadline())))
            .await;
        sleep(Duration::from_secs(5)).await;
    }
    let calls = calls.lock().unwrap();
    assert_eq!((calls.begun.len(), calls.most_at_once), (7, 2));
}

#[tokio::test(start_paused = true)]
async fn a_near_timer_is_fired_by_a_message_at_its_time() {
    let stack = Stack::new(|| shop::app().saga::<Expiry>()).await;
    let version = async || stack.store.load::<Order>("1", &Caller::local()).await.unwrap().unwrap().version.get();
    send(&stack, "1", Command::Add { amount: 1 }).await;
    stack.relay_without_workers().await;
    stack.clock.advance(TIME_TO_PAY - Duration::from_secs(70));
    stack.tick().await;
    for (seconds, due_version) in [(69, 1), (1, 2)] {
        sleep(Duration::from_secs(seconds)).await;
        stack.clock.advance(Duration::from_secs(seconds));
        stack.work().await;
        assert_eq!(version().await, due_version);
    }
    assert_eq!(stack.tick().await.tried("timers"), 0);
}

/// Notes each call's generation and version. With `FLAKY`, every third call of all fails.
#[derive(Clone, Default)]
struct Index<const FLAKY: bool>(Arc<Mutex<Vec<(u32, u64)>>>);

impl<const FLAKY: bool> Effect for Index<FLAKY> {
    type Source = Tally;
    const NAME: &str = "search";
    const REPLAYABLE: Option<u32> = Some(1);

    fn wants(_: &tally::Event) -> bool {
        true
    }

    async fn run(&self, call: Call<Tally>) -> Result<Steps, EffectError> {
        sleep(CALL).await;
        let mut calls = self.0.lock().unwrap();
        calls.push((call.generation, call.event.version.get()));
        if FLAKY && calls.len().is_multiple_of(3) { Err("the index is busy".into()) } else { Ok(Steps::default()) }
    }
}

impl<const FLAKY: bool> Index<FLAKY> {
    async fn stack(&self) -> Stack {
        let index = self.clone();
        Stack::new(move || tally::bare().effect(index.clone())).await
    }

    fn versions(&self, generation: u32) -> Vec<u64> {
        self.0.lock().unwrap().iter().filter(|call| call.0 == generation).map(|call| call.1).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_with_more_work_than_fits_a_turn_is_done_over_several_with_no_repeat() {
    let index = Index::<false>::default();
    let stack = index.stack().await;
    tally::add(&stack.store, "a", 100).await;
    tally::add(&stack.store, "a", 1).await;
    stack.relay_without_workers().await;
    stack.work().await;
    assert_eq!(index.versions(1), Vec::from_iter(1..=101));
}

#[tokio::test(start_paused = true)]
async fn a_failure_inside_a_commit_is_tried_again_from_its_event() {
    let index = Index::<true>::default();
    let stack = index.stack().await;
    tally::add(&stack.store, "a", 6).await;
    stack.relay_without_workers().await;
    for _ in 0..3 {
        stack.work().await;
        stack.clock.advance(Duration::from_secs(60));
        stack.tick().await;
    }
    assert_eq!(index.versions(1), [1, 2, 3, 3, 4, 5, 5, 6]);
    assert!(parked(&stack).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn during_a_rebuild_each_generation_of_an_effect_gets_one_call_for_an_event() {
    let index = Index::<false>::default();
    let stack = index.stack().await;
    BuildAdmin::of(&stack.store).start_rebuild("search", Default::default()).await.unwrap();
    tally::add(&stack.store, "a", 1).await;
    stack.relay_without_workers().await;
    stack.work().await;
    assert_eq!([index.versions(1), index.versions(2)], [[1], [1]]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_fires_on_time_while_a_worker_has_its_saga() {
    let stack = Stack::new(|| shop::app().saga::<Expiry>()).await;
    send(&stack, "1", Command::Add { amount: 1 }).await;
    stack.relay_without_workers().await;
    stack.clock.advance(TIME_TO_PAY - Duration::from_secs(1));
    stack.tick().await;
    // A long gap hands the saga off, and its worker dies with the claim.
    for _ in 0..300 {
        send(&stack, "1", Command::Echo).await;
    }
    stack.deliver(stack.records().await.split_off(299)).await;
    let (mut bodies, worker) = (stack.work_messages().await, stack.another().await);
    bodies.retain(|body| body.contains("saga:expiry"));
    let work = handlers::work(&worker.store, &bodies, deadline());
    assert!(crashing(&worker, |call| call.is("Query", "events"), work).await.is_none());

    sleep(Duration::from_secs(1)).await;
    stack.clock.advance(Duration::from_secs(1));
    stack.work().await;
    assert_eq!(state(&stack, "/orders/1").await["expiries"], 1);
}

#[tokio::test(start_paused = true)]
async fn work_that_merely_waits_for_a_worker_hides_no_failure() {
    let stack = Stack::new(|| shop::app().projection::<Total<true>>().effect(Slow::<0>(Arc::default()))).await;
    for order in 0..120 {
        send(&stack, &order.to_string(), Command::Pay).await;
    }
    stack.relay_without_workers().await;
    // Its next try now comes after theirs.
    stack.clock.advance(Duration::from_secs(61));
    send(&stack, "bad", Command::Add { amount: shop::UNLUCKY }).await;
    stack.relay_without_workers().await;
    let listed = ParkedAdmin::of(&stack.store).parked(1).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|work| work.stream.id())), ["bad"]);
}

/// The tenant `loud` has paid so many orders so many times each, and after that `quiet` has paid one once.
async fn flooded<const CAP: u32>(orders: usize, times: usize) -> (Stack, Arc<Mutex<Calls>>) {
    let calls = Arc::<Mutex<Calls>>::default();
    let noted = calls.clone();
    let stack = Stack::unstarted(
        move || shop::app().effect(Slow::<CAP>(noted.clone())),
        |resources| {
            resources.tenant_claim = Some("org".into());
        },
    );
    let stack = stack.await;
    stack.tick().await;
    for (tenant, orders, times) in [("loud", orders, times), ("quiet", 1, 1)] {
        let store = store_of(&stack.store, tenant);
        for order in (0..orders).cycle().take(orders * times) {
            store
                .execute::<Order>(&format!("{tenant}{order}"), Command::Pay, Request::by(Caller::local()))
                .await
                .unwrap();
        }
        stack.relay_without_workers().await;
        stack.clock.advance(Duration::from_secs(1));
    }
    (stack, calls)
}

#[tokio::test(start_paused = true)]
async fn a_tenants_flood_does_not_keep_another_tenants_message_at_the_back_of_the_queue() {
    let (stack, _) = flooded::<0>(30, 1).await;
    let mut groups = stack.faults.take_calls();
    groups.retain(|call| call.operation == "SendMessage");
    let mut groups = Vec::from_iter(groups.iter().map(|call| call.json()["MessageGroupId"].take()));
    groups.dedup();
    assert_eq!(groups, ["loud/effect:slow", "quiet/effect:slow"]);

    let receive = aws_sdk_sqs::Client::new(&stack.sdk_config()).receive_message().queue_url(WORK_QUEUE);
    let batch = receive.max_number_of_messages(10).send().await.unwrap().messages.unwrap();
    let quiet = batch.iter().filter(|message| message.body().unwrap().contains("quiet"));
    assert_eq!((batch.len(), quiet.count(), stack.work_messages().await.len()), (10, 1, 21));
}

#[tokio::test(start_paused = true)]
async fn tenants_take_turns_at_an_effect_s_slots() {
    for in_one_process in [false, true] {
        let (stack, calls) = flooded::<1>(8, 5).await;
        let (quiet, loud): (Vec<_>, Vec<_>) =
            stack.work_messages().await.into_iter().partition(|body| body.contains("quiet"));
        let workers = join_all((0..5).map(|_| stack.another())).await;
        let worker = |number: usize| &workers[if in_one_process { 0 } else { number }].store;
        let flood = join_all(loud.chunks(2).zip(1..).map(|(bodies, n)| handlers::work(worker(n), bodies, deadline())));
        let latecomer = async {
            sleep(CALL / 2).await;
            handlers::work(worker(0), &quiet, deadline()).await;
        };
        join(flood, latecomer).await;

        // It waits for the call under way, and for the one place that the flood has in the line.
        let turn = calls.lock().unwrap().begun.iter().position(|call| call.starts_with("quiet"));
        assert!(turn.is_some_and(|turn| turn <= 2), "{:?}", calls.lock().unwrap().begun);
        for _ in 0..40 {
            sleep(Duration::from_secs(5)).await;
            stack.work().await;
        }
        let calls = calls.lock().unwrap();
        assert_eq!((calls.begun.len(), calls.most_at_once), (41, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn maintenance_gets_to_a_tenants_lost_message_behind_more_than_a_tick_s_worth_of_another_s() {
    let (stack, _) = flooded::<0>(1, 1).await;
    stack.work_messages().await;
    // Copies of a waiting stream's positions are much quicker to make than 500 commits.
    let positions =
        stack.scan("state").await.into_iter().find(|item| item["pk"] == S("positions#loud/order-loud0".into()));
    let mut positions = positions.unwrap();
    for order in 1..=500 {
        positions.insert("pk".into(), S(format!("positions#loud/order-loud{order}")));
        tables::put(&stack, "state", positions.clone()).await;
    }
    stack.clock.advance(Duration::from_secs(60));
    assert_eq!(stack.tick().await.tried("parked"), 502);
    assert!(stack.work_messages().await.iter().take(500).any(|body| body.contains("quiet")));
}

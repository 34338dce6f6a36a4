//! A consumer that fails on one stream holds up nothing else.

use super::{shop, support::*};
use foldbook::{
    Error,
    audit::Health,
    operate::{GenerationAdmin, ParkedAdmin},
};
use foldbook_core::Version;
use foldbook_tests::{Stack, column, deadline};
use serde_json::json;

#[tokio::test]
async fn a_panic_parks_one_view_on_one_stream_until_its_code_is_mended() {
    let stack = Stack::new(|| shop::app().projection::<shop::Total<true>>().publisher::<shop::ItemAdded>()).await;
    let amounts = [("1", 1), ("1", shop::UNLUCKY), ("1", 2), ("2", 5)];
    for (order, amount) in amounts {
        stack.api.post(&format!("/orders/{order}/add"), json!({"amount": amount})).await.ok();
    }
    assert_eq!(stack.deliver(stack.records().await).await, [""; 0]);
    let total = async |order: &str| stack.api.get(&format!("/views/total/{order}")).await.ok()["data"]["total"].take();
    assert_eq!([total("1").await, total("2").await], [1, 5]);
    assert_eq!((stack.published().len(), stack.api.items("/feed?after=0").await.len()), (4, 4));
    assert_eq!(parked(&stack).await, ["order-1 total@1 2"]);

    let order = stream("order-1");
    let status = Health::of(&stack.store).status(100).await.unwrap();
    assert!(
        status.healthy == Some(false) && status.parked[0].parked.error.contains("the view has a bug"),
        "{status:?}"
    );
    assert_eq!((status.lag.len(), status.lag["total@1"].events), (1, 2));
    for consumer in ["total@1", "total", "feed/1", "stream"] {
        let skipped = ParkedAdmin::of(&stack.store).skip(&order, consumer, Version::new(2), "ann", "in a hurry").await;
        assert!(matches!(skipped, Err(Error::Invalid(cause)) if cause.contains("cannot skip")), "{consumer}");
    }
    assert_eq!(ParkedAdmin::of(&stack.store).retry_parked(&order, deadline()).await.unwrap().len(), 1);
    assert!(matches!(
        ParkedAdmin::of(&stack.store).retry_parked(&stream("odrer-1"), deadline()).await,
        Err(Error::NotFound(_))
    ));

    let mended = shop::app().projection::<shop::Total<false>>().publisher::<shop::ItemAdded>();
    let mended = stack.another_with(mended).await;
    stack.clock.advance(std::time::Duration::from_secs(60));
    assert_eq!(mended.tick().await.tried("parked"), 1);
    assert_eq!(total("1").await, 16);
    assert!(Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap());
}

#[tokio::test]
async fn the_hop_limit_parks_a_saga_that_feeds_itself() {
    let stack = Stack::new(|| shop::app().saga::<shop::Loop>()).await;
    stack.api.post("/orders/1/echo", json!({})).await.ok();
    stack.relay().await;
    assert_eq!(parked(&stack).await, ["order-1 saga:loop 33"]);
    assert!(ParkedAdmin::of(&stack.store).parked(1).await.unwrap()[0].parked.error.contains("is it a loop?"));

    ParkedAdmin::of(&stack.store)
        .skip(&stream("order-1"), "saga:loop", Version::new(33), "ann", "a loop")
        .await
        .unwrap();
    stack.settle().await;
    assert_eq!(column(&stack.api.items("/orders/1/events").await, "/type"), ["Echoed"; 33]);
    assert!(is_complete(&stack).await);
}

#[tokio::test]
async fn a_consumer_stays_parked_until_it_has_done_all_that_came_while_it_rested() {
    let stack = Stack::new(|| shop::app().publisher::<shop::ItemAdded>()).await;
    stack.faults.sns_down(true);
    let mut deliveries = Vec::new();
    for amount in [1, 2] {
        stack.api.post("/orders/1/add", json!({"amount": amount})).await.ok();
        let records = stack.records().await;
        assert_eq!(stack.deliver(records.clone()).await, [""; 0]);
        deliveries.push(records);
    }
    stack.faults.heal();
    stack.clock.advance(std::time::Duration::from_secs(60));
    stack.deliver(deliveries.remove(0)).await;
    assert_eq!(parked(&stack).await, ["order-1 outbox 2"]);
    stack.tick().await;
    assert_eq!(column(&stack.published(), "/data/amount"), [1, 2]);
    assert_eq!(parked(&stack).await, [""; 0]);
}

#[tokio::test]
async fn discarding_a_view_that_the_code_no_longer_has_clears_its_parked_work() {
    let stack = Stack::new(|| shop::app().projection::<shop::Total<true>>()).await;
    stack.api.post("/orders/1/add", json!({"amount": shop::UNLUCKY})).await.ok();
    stack.relay().await;
    let without = stack.another_with(shop::app()).await;
    assert_eq!(parked(&without).await, ["order-1 total@1 1"]);
    assert!(GenerationAdmin::of(&without.store).discard("total").await.is_err(), "the deployed code may still have it");
    without.tick().await;
    GenerationAdmin::of(&without.store).discard("total").await.unwrap();
    stack.clock.advance(std::time::Duration::from_secs(60));
    without.tick().await;
    assert_eq!(parked(&without).await, [""; 0]);
}

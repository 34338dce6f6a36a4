//! The whole app in many orders.

use crate::{
    checkout::{Order, OrderEvent},
    payouts::{Bank, Transfer},
    rent::nights,
    seller::{EARNINGS, Seller, SellerEvent, SellerStep},
};
use foldbook_core::{
    prelude::*,
    testing::{Exploration, World, explore},
};

/// An exploration calls no effect.
struct NoBank;

impl Bank for NoBank {
    async fn transfer(&self, _: &str, _: &str, _: i64) -> Result<bool, EffectError> {
        Err("there is no bank".into())
    }
}

fn note(has_arrived: bool) -> impl Fn(&Call<Seller>, &mut Steps) {
    move |call, steps| {
        let SellerEvent::PayoutStarted { month, .. } = call.event.data.clone() else { return };
        steps.send_internal::<Seller>("note", call.event.stream.id(), SellerStep::NoteTransfer { month, has_arrived });
    }
}

fn exploration() -> Exploration {
    explore(crate::app(NoBank))
        .answer::<Transfer<NoBank>>("arrived", note(true))
        .answer::<Transfer<NoBank>>("given up", note(false))
        .at_rest(each_order_ends_once)
        .at_rest(each_seller_has_what_it_has_earned)
        .after_each::<Seller>(no_rent_is_charged_for_a_night_after_closing)
}

fn each_order_ends_once(world: &World) {
    let endings = world.events::<Order>().filter(|event| matches!(event.data, OrderEvent::Ended));
    let mut ended = Vec::from_iter(endings.map(|event| event.stream.id()));
    ended.sort();
    assert_eq!(ended, Vec::from_iter(world.states::<Order>().into_keys()), "the endings are not one for each order");
    for (id, seller) in world.states::<Seller>() {
        assert!(seller.asked_by.is_empty(), "{id} is left waiting for {:?}", seller.asked_by);
    }
}

fn each_seller_has_what_it_has_earned(world: &World) {
    let orders = world.states::<Order>();
    let sales = orders.values().flat_map(|order| &order.accepted);
    for id in sales.clone().map(String::as_str).chain(world.states::<Seller>().into_keys()) {
        let earned: i64 = sales.clone().filter(|seller| *seller == id).map(|_| EARNINGS).sum();
        let taken = world.events::<Seller>().filter(|event| event.stream.id() == id).map(|event| match event.data {
            SellerEvent::RentCharged { amount, .. } | SellerEvent::PayoutStarted { amount, .. } => amount,
            _ => 0,
        });
        assert_eq!(
            world.state::<Seller>(id).balance + taken.sum::<i64>(),
            earned,
            "{id} has other money than it has earned"
        );
    }
}

fn no_rent_is_charged_for_a_night_after_closing(event: &Recorded<SellerEvent>, seller: &Seller) {
    if let (SellerEvent::RentCharged { night, .. }, Some(closed)) = (&event.data, seller.closed) {
        let first_free = nights().next_after(closed).unwrap().to_string();
        assert!(night[..] < first_free[..10], "{} has closed at {closed}, and pays for {night}", event.stream);
    }
}

#[test]
fn no_order_of_events_loses_a_sale_or_overcharges_a_seller() {
    exploration().run();
}

#[test]
fn a_shop_that_has_just_closed_pays_no_rent() {
    let story = exploration().replay(
        r#"
        {"send":{"by":"jwt:ada","to":"seller-a","command":"Open","body":{}}}
        {"fall-behind":"seller-a"}
        {"send":{"by":"jwt:bob","to":"seller-a","command":"Close","body":{}}}
        {"due":{"schedule":"rent"}}
        "#,
    );
    assert!(story.ends_with("sends ChargeRent to seller-a\n       nothing changes\n"), "{story}");
}

#[test]
fn a_seller_who_accepts_and_closes_before_it_is_asked_is_paid() {
    let story = exploration().replay(
        r#"
        {"send":{"by":"jwt:ada","to":"seller-a","command":"Open","body":{}}}
        {"send":{"by":"jwt:bob","to":"order-a","command":"Place","body":{"sellers":["a"]}}}
        {"send":{"by":"jwt:ada","to":"order-a","command":"Answer","body":{"seller":"a","accepts":true}}}
        {"send":{"by":"jwt:ada","to":"seller-a","command":"Close","body":{}}}
        {"step":{"saga":"checkout","on":"order-a","branch":"a"}}
        {"step":{"saga":"checkout","on":"order-a","branch":"a"}}
        {"step":{"saga":"checkout","on":"order-a","branch":"a"}}
        {"wait":"2030-01-01T00:00:00Z"}
        "#,
    );
    assert!(story.contains(r#"PayoutStarted {"month":"2030-01","amount":5000}"#), "{story}");
}

//! The whole app in many orders.

use crate::{
    checkout::{Order, OrderEvent},
    payouts::{Bank, Transfer},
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
        .at_rest(no_rent_is_charged_for_a_night_after_closing)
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

fn no_rent_is_charged_for_a_night_after_closing(world: &World) {
    for closing in world.events::<Seller>().filter(|event| matches!(event.data, SellerEvent::Closed)) {
        let next = crate::rent::nights().next_after(closing.time).unwrap().to_string();
        for event in world.events::<Seller>().filter(|event| event.stream == closing.stream) {
            let is_late = matches!(&event.data, SellerEvent::RentCharged { night, .. } if night[..] >= next[..10]);
            assert!(!is_late, "{} has closed at {}, and pays for a later night", event.stream, closing.time);
        }
    }
}

#[test]
fn no_order_of_events_loses_a_sale_or_overcharges_a_seller() {
    exploration().run();
}

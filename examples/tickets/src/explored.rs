//! The whole app in many orders. docs/tutorial.md ends with it.

use crate::{
    bank::TransferArrived,
    order::{Order, OrderStep, Status},
    services::{ChargeCard, SendConfirmation},
    show::{Show, ShowEvent},
};
use foldbook_core::testing::{Exploration, World, explore};

fn exploration() -> Exploration {
    explore(crate::app())
        .answer::<ChargeCard>("charged", |call, steps| {
            let result = OrderStep::RecordCharge { charge: call.key.clone() };
            steps.send_internal::<Order>("result", call.event.stream.id(), result);
        })
        .answer::<ChargeCard>("declined", |call, steps| {
            steps.send_internal::<Order>("result", call.event.stream.id(), OrderStep::RecordDecline);
        })
        .answer::<SendConfirmation>("sent", |_, _| {})
        // The box office's route sends this.
        .internal_example::<Order>(OrderStep::RecordPayment { reference: "cash".into(), amount: 2 })
        // A transfer that no order can take is kept, for an operator to send back.
        .accept_refusals("bank.transfer-arrived", ["no-such-order", "not-held", "not-payable"])
        .at_rest(no_seat_is_sold_twice)
        .at_rest(nobody_pays_without_a_seat)
}

fn no_seat_is_sold_twice(world: &World) {
    for (id, show) in world.states::<Show>() {
        let announced = world.events::<Show>().find_map(|event| match event.data {
            ShowEvent::Announced { seats, .. } if event.stream.id() == id => Some(seats),
            _ => None,
        });
        let orders = world.states::<Order>().into_values();
        let paid = orders.filter(|order| order.terms.show == id && order.status == Status::Paid);
        let sold: u32 = paid.map(|order| u32::from(order.terms.seats)).sum();
        assert_eq!(Some(sold + show.free_seats), announced, "the sold and free seats of {id} are not its seats");
    }
}

fn nobody_pays_without_a_seat(world: &World) {
    for (id, order) in world.states::<Order>() {
        let charges = world.answered::<ChargeCard>("charged").filter(|event| event.stream.id() == id).count();
        let transfers = world.handled::<TransferArrived>().iter().filter(|transfer| transfer.order == id).count();
        let has_seats = order.status == Status::Paid && world.states::<Show>().contains_key(&*order.terms.show);
        assert!(charges + transfers <= usize::from(has_seats), "the order {id} has a payment with no seats for it");
    }
}

#[test]
fn no_order_of_events_loses_a_seat_or_a_payment() {
    exploration().run();
}

#[test]
fn the_readme_has_its_diagram() {
    let diagram = exploration().seeds(0..200).run().diagram();
    assert!(include_str!("../README.md").contains(&diagram), "the README should show\n{diagram}");
}

#[test]
fn an_id_that_cannot_be_one_parks_nothing() {
    let story = exploration().replay(
        r#"
        {"send":{"by":"jwt:bob","to":"order-b","command":"Place","body":{"email":"a","terms":{"seats":1,"show":"","total":1,"venue":"a"}}}}
        {"message":{"type":"bank.transfer-arrived","id":"1","data":{"amount":1,"order":" a","transfer_id":"a"}}}
        "#,
    );
    assert!(story.contains("refused, bad-show") && story.contains("refused, no-such-order"), "{story}");
}

//! Holds an order's seats, and gives them back if it is not paid in time.

use crate::{
    order::{Order, OrderEvent, OrderStep},
    show::{Show, ShowStep},
};
use foldbook_core::prelude::*;
use std::time::Duration;

const HOLD: Duration = Duration::from_secs(15 * 60);

pub struct Holds;

impl Saga for Holds {
    type Source = Order;
    const NAME: &str = "holds";

    fn react(event: &Recorded<OrderEvent>, order: &Order, steps: &mut Steps) {
        let id = event.stream.id();
        let show = &order.terms.show;
        let seats = order.terms.seats;
        match event.data {
            OrderEvent::Placed { .. } => {
                steps.send_internal::<Show>("hold", show, ShowStep::Hold { order: id.into(), seats });
                steps.send_internal::<Order>("confirm", id, OrderStep::ConfirmHold);
            }
            OrderEvent::Held => steps.set_timer::<Order>("expiry", event.time + HOLD, id, OrderStep::Expire),
            OrderEvent::PaymentStarted { .. } | OrderEvent::Paid { .. } => steps.cancel_timer("expiry"),
            OrderEvent::Lapsed { .. } => {
                steps.send_internal::<Show>("release", show, ShowStep::Release { order: id.into(), seats });
            }
            _ => {}
        }
    }

    fn refused(_step: &str, refusal: &Refusal, event: &Recorded<OrderEvent>, _: &Order, steps: &mut Steps) {
        steps.send_internal::<Order>("reject", event.stream.id(), OrderStep::Reject { reason: refusal.detail.clone() });
    }
}

//! A checkout asks each of its sellers, and ends when all have answered or after 48 hours.

use crate::seller::{Seller, SellerStep};
use foldbook_core::prelude::*;
use std::{collections::BTreeSet, time::Duration};

const TIME_TO_ANSWER: Duration = Duration::from_secs(48 * 60 * 60);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum OrderCommand {
    Place { sellers: BTreeSet<String> },
    Answer { seller: String, accepts: bool },
}

#[derive(Serialize, Deserialize)]
pub enum OrderStep {
    TimeOut,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum OrderEvent {
    Placed { sellers: BTreeSet<String> },
    Answered { seller: String, accepts: bool },
    Ended,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub is_placed: bool,
    pub awaited: BTreeSet<String>,
    pub accepted: BTreeSet<String>,
    pub ended: Option<Timestamp>,
}

impl Aggregate for Order {
    const NAME: &str = "order";
    const COLLECTION: &str = "orders";
    type Command = OrderCommand;
    type Internal = OrderStep;
    type Event = OrderEvent;

    fn decide(&self, command: OrderCommand, _: &Context<Self>) -> Decision<OrderEvent> {
        let is_an_id = |seller: &String| StreamId::of::<Seller>(seller).is_ok();
        match command {
            OrderCommand::Place { .. } if self.is_placed => Err(Refusal::new("placed", "this order id is taken")),
            OrderCommand::Place { sellers } if (1..=100).contains(&sellers.len()) && sellers.iter().all(is_an_id) => {
                Ok(vec![OrderEvent::Placed { sellers }])
            }
            OrderCommand::Place { .. } => Err(Refusal::new("bad-sellers", "an order names 1 to 100 sellers by id")),
            OrderCommand::Answer { seller, accepts } if self.ended.is_none() && self.awaited.contains(&seller) => {
                let is_the_last = self.awaited.len() == 1;
                let answered = OrderEvent::Answered { seller, accepts };
                Ok(if is_the_last { vec![answered, OrderEvent::Ended] } else { vec![answered] })
            }
            OrderCommand::Answer { .. } => Err(Refusal::new("not-awaited", "the order awaits no such answer")),
        }
    }

    fn decide_internal(&self, OrderStep::TimeOut: OrderStep, _: &Context<Self>) -> Decision<OrderEvent> {
        Ok(if self.ended.is_none() { vec![OrderEvent::Ended] } else { vec![] })
    }

    fn evolve(&mut self, event: &Recorded<OrderEvent>) {
        match event.data.clone() {
            OrderEvent::Placed { sellers } => *self = Self { is_placed: true, awaited: sellers, ..Self::default() },
            OrderEvent::Answered { seller, accepts } => {
                self.awaited.remove(&seller);
                self.accepted.extend(accepts.then_some(seller));
            }
            OrderEvent::Ended => self.ended = Some(event.time),
        }
    }
}

pub struct Checkout;

impl Saga for Checkout {
    type Source = Order;
    const NAME: &str = "checkout";

    fn react(event: &Recorded<OrderEvent>, order: &Order, steps: &mut Steps) {
        let id = event.stream.id();
        let tell = |steps: &mut Steps, name, seller: &str, step| {
            steps.branch(seller, |steps| steps.send_internal::<Seller>(name, seller, step));
        };
        match &event.data {
            OrderEvent::Placed { sellers } => {
                steps.set_timer::<Order>("deadline", event.time + TIME_TO_ANSWER, id, OrderStep::TimeOut);
                sellers.iter().for_each(|seller| tell(steps, "ask", seller, SellerStep::Ask { order: id.into() }));
            }
            OrderEvent::Answered { seller, accepts } => {
                tell(steps, "settle", seller, SellerStep::Settle { order: id.into(), is_sold: *accepts });
            }
            OrderEvent::Ended => {
                steps.cancel_timer("deadline");
                for seller in &order.awaited {
                    tell(steps, "settle", seller, SellerStep::Settle { order: id.into(), is_sold: false });
                }
            }
        }
    }

    fn refused(step: &str, _: &Refusal, event: &Recorded<OrderEvent>, _: &Order, steps: &mut Steps) {
        match (step, steps.branch_name()) {
            ("ask", Some(seller)) => {
                steps.send::<Order>("decline", event.stream.id(), OrderCommand::Answer { seller, accepts: false });
            }
            // The order has ended meanwhile.
            ("decline", _) => steps.accept_refusal(),
            _ => {}
        }
    }
}

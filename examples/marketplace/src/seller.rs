//! A seller: its shop, the orders that ask for it, and its money.

use foldbook_core::prelude::*;
use std::{collections::BTreeSet, time::Duration};

/// What a seller earns with an order, and pays for a night, in cents.
pub const EARNINGS: i64 = 5000;
pub const RENT: i64 = 10;

const OPENING_TAKES: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum SellerCommand {
    Open,
    Close,
}

#[derive(Serialize, Deserialize)]
pub enum SellerStep {
    Ask { order: String },
    Settle { order: String, is_sold: bool },
    ChargeRent,
    PayOut,
    NoteTransfer { month: String, has_arrived: bool },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum SellerEvent {
    Opened,
    Closed,
    Asked {
        order: String,
    },
    Settled {
        order: String,
        earned: i64,
    },
    RentCharged {
        night: String,
        amount: i64,
    },
    PayoutStarted {
        month: String,
        amount: i64,
    },
    PayoutArrived {
        month: String,
    },
    /// Someone must ask the bank what has become of it.
    PayoutStuck {
        month: String,
    },
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Seller {
    pub opened: Option<Timestamp>,
    pub closed: Option<Timestamp>,
    pub asked_by: BTreeSet<String>,
    pub balance: i64,
}

impl Seller {
    pub fn is_open_at(&self, time: Timestamp) -> bool {
        self.opened.is_some_and(|opened| opened <= time) && self.closed.is_none_or(|closed| time < closed)
    }
}

impl Aggregate for Seller {
    const NAME: &str = "seller";
    const COLLECTION: &str = "sellers";
    type Command = SellerCommand;
    type Internal = SellerStep;
    type Event = SellerEvent;

    fn decide(&self, command: SellerCommand, _: &Context<Self>) -> Decision<SellerEvent> {
        match (command, self.opened) {
            (SellerCommand::Open, None) => Ok(vec![SellerEvent::Opened]),
            (SellerCommand::Close, Some(_)) if self.closed.is_none() => Ok(vec![SellerEvent::Closed]),
            _ => Err(Refusal::new("no-change", "a shop opens once, and closes once")),
        }
    }

    fn decide_internal(&self, step: SellerStep, context: &Context<Self>) -> Decision<SellerEvent> {
        let event = match (step, &context.scheduled) {
            (SellerStep::Ask { .. }, _) if self.opened.is_none() => {
                return Err(Refusal::new("no-shop", "the shop has not opened").not_yet(OPENING_TAKES));
            }
            (SellerStep::Ask { .. }, _) if self.closed.is_some() => {
                return Err(Refusal::new("closed", "the shop has closed"));
            }
            (SellerStep::Ask { order }, _) => SellerEvent::Asked { order },
            // A seller can accept an order that has not reached its shop, and is then paid all the same.
            (SellerStep::Settle { order, is_sold }, _) if is_sold || self.asked_by.contains(&order) => {
                SellerEvent::Settled { order, earned: if is_sold { EARNINGS } else { 0 } }
            }
            // The job's listing can lag, and the job itself can be late.
            (SellerStep::ChargeRent, Some(night)) if self.is_open_at(night.time) => {
                SellerEvent::RentCharged { night: night.date.clone(), amount: RENT }
            }
            (SellerStep::PayOut, Some(payday)) if self.balance > 0 => {
                SellerEvent::PayoutStarted { month: payday.month().into(), amount: self.balance }
            }
            (SellerStep::NoteTransfer { month, has_arrived: true }, _) => SellerEvent::PayoutArrived { month },
            (SellerStep::NoteTransfer { month, has_arrived: false }, _) => SellerEvent::PayoutStuck { month },
            _ => return Ok(vec![]),
        };
        Ok(vec![event])
    }

    fn evolve(&mut self, event: &Recorded<SellerEvent>) {
        match &event.data {
            SellerEvent::Opened => self.opened = Some(event.time),
            SellerEvent::Closed => self.closed = Some(event.time),
            SellerEvent::Asked { order } => drop(self.asked_by.insert(order.clone())),
            SellerEvent::Settled { order, earned } => {
                self.asked_by.remove(order);
                self.balance += earned;
            }
            SellerEvent::RentCharged { amount, .. } | SellerEvent::PayoutStarted { amount, .. } => {
                self.balance -= amount
            }
            SellerEvent::PayoutArrived { .. } | SellerEvent::PayoutStuck { .. } => {}
        }
    }
}

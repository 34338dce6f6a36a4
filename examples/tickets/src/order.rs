//! An order: seats are held, paid for, and turned into tickets.

use crate::show::Show;
use foldbook_core::prelude::*;
use std::time::Duration;

/// How long a payment waits for its order.
const PAYMENT_WAITS: Duration = Duration::from_secs(60 * 60);

/// What was ordered, at the price of that moment.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    pub show: String,
    pub venue: String,
    pub seats: u8,
    pub total: u64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum OrderEvent {
    Placed { buyer: String, terms: Terms, email: Personal<String>, contact: Option<StreamId> },
    Held,
    Rejected { reason: String },
    PaymentStarted { card_token: String },
    Paid { charge: String },
    TicketIssued { number: u8 },
    Lapsed { reason: String },
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    New,
    Placed,
    Held,
    Paying,
    Paid,
    Rejected,
    Lapsed,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub status: Status,
    pub buyer: String,
    pub terms: Terms,
    pub placed_at: Timestamp,
    pub email: Option<Personal<String>>,
    /// Whose personal data the email is. The mail service files the buyer under this name.
    pub contact: Option<StreamId>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum OrderCommand {
    /// Places the order on given terms. Buyers use `buy`, which looks the price up.
    Place { terms: Terms, email: Personal<String> },
    /// Pays for held seats.
    Pay { card_token: String },
}

#[derive(Serialize, Deserialize)]
pub enum OrderStep {
    ConfirmHold,
    Reject {
        reason: String,
    },
    Expire,
    RecordCharge {
        charge: String,
    },
    RecordDecline,
    /// Cash or a bank transfer.
    RecordPayment {
        reference: String,
        amount: u64,
    },
}

impl Order {
    fn paid(&self, charge: String) -> Vec<OrderEvent> {
        let tickets = (1..=self.terms.seats).map(|number| OrderEvent::TicketIssued { number });
        [OrderEvent::Paid { charge }].into_iter().chain(tickets).collect()
    }
}

impl Aggregate for Order {
    const NAME: &str = "order";
    const COLLECTION: &str = "orders";
    type Command = OrderCommand;
    type Internal = OrderStep;
    type Event = OrderEvent;

    fn evolve(&mut self, event: &Recorded<OrderEvent>) {
        match event.data.clone() {
            OrderEvent::Placed { buyer, terms, email, contact } => {
                *self =
                    Order { status: Status::Placed, buyer, terms, placed_at: event.time, email: Some(email), contact }
            }
            OrderEvent::Held => self.status = Status::Held,
            OrderEvent::Rejected { .. } => self.status = Status::Rejected,
            OrderEvent::PaymentStarted { .. } => self.status = Status::Paying,
            OrderEvent::Paid { .. } => self.status = Status::Paid,
            OrderEvent::Lapsed { .. } => self.status = Status::Lapsed,
            OrderEvent::TicketIssued { .. } => {}
        }
    }

    fn decide(&self, command: OrderCommand, context: &Context<Self>) -> Decision<OrderEvent> {
        match (command, self.status) {
            (OrderCommand::Place { terms, .. }, _) if !(1..=10).contains(&terms.seats) => {
                Err(Refusal::new("bad-seats", "an order is for 1 to 10 seats"))
            }
            (OrderCommand::Place { terms, .. }, _) if StreamId::of::<Show>(&terms.show).is_err() => {
                Err(Refusal::new("bad-show", "an order names its show by id"))
            }
            (OrderCommand::Place { terms, email }, Status::New) => {
                let contact = context.caller.own_stream("customer").unwrap_or(context.stream.clone());
                let buyer = context.caller.actor().into();
                let email = email.about(contact.clone());
                Ok(vec![OrderEvent::Placed { buyer, terms, email, contact: Some(contact) }])
            }
            (OrderCommand::Place { .. }, _) => Err(Refusal::new("already-placed", "this order id is taken")),
            (OrderCommand::Pay { card_token }, Status::Held) => Ok(vec![OrderEvent::PaymentStarted { card_token }]),
            (OrderCommand::Pay { .. }, _) => Err(Refusal::new("not-held", "the order holds no unpaid seats")),
        }
    }

    fn decide_internal(&self, step: OrderStep, _: &Context<Self>) -> Decision<OrderEvent> {
        Ok(match (step, self.status) {
            (OrderStep::ConfirmHold, Status::Placed) => vec![OrderEvent::Held],
            (OrderStep::Reject { reason }, Status::Placed) => vec![OrderEvent::Rejected { reason }],
            (OrderStep::Expire, Status::Held) => vec![OrderEvent::Lapsed { reason: "the hold expired".into() }],
            (OrderStep::RecordDecline, Status::Paying) => {
                vec![OrderEvent::Lapsed { reason: "the card was declined".into() }]
            }
            (OrderStep::RecordCharge { charge }, Status::Paying) => self.paid(charge),
            (OrderStep::RecordPayment { reference, amount }, Status::Held) if amount == self.terms.total => {
                self.paid(reference)
            }
            (OrderStep::RecordPayment { .. }, Status::New | Status::Placed) => {
                return Err(Refusal::new("not-held", "the order holds no seats yet").not_yet(PAYMENT_WAITS));
            }
            (OrderStep::RecordPayment { .. }, _) => {
                return Err(Refusal::new("not-payable", "the order holds no unpaid seats at that price"));
            }
            // Such as a timer that fires just as the payment starts.
            _ => Vec::new(),
        })
    }

    /// The tickets are mailed to the buyer, so an order that may still be paid needs the address.
    fn may_forget(&self) -> Result<(), Refusal> {
        match self.status {
            Status::Placed | Status::Held | Status::Paying => {
                Err(Refusal::new("order-open", "this order is still open"))
            }
            Status::New | Status::Paid | Status::Rejected | Status::Lapsed => Ok(()),
        }
    }

    fn permit(&self, caller: &Caller, access: Access<OrderCommand>) -> Permit {
        let chooses_price = matches!(access, Access::Command(OrderCommand::Place { .. }));
        (caller.is_iam() || (caller.actor() == self.buyer && !chooses_price)).into()
    }
}

//! Closing the books. Each period is a stream of its own, so none grows for ever, and the next opens
//! with the balance at which this one closed.

use foldbook_core::prelude::*;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Period {
    pub is_open: bool,
    pub is_closed: bool,
    pub balance: i64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum PeriodCommand {
    /// Opens the first period, at zero.
    Open,
    Book {
        amount: i32,
    },
}

#[derive(Serialize, Deserialize)]
pub enum PeriodStep {
    OpenWith { balance: i64 },
    Close { next: String },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum PeriodEvent {
    Opened { balance: i64 },
    Booked { amount: i32 },
    Closed { balance: i64, next: String },
}

impl Aggregate for Period {
    const NAME: &str = "period";
    const COLLECTION: &str = "periods";
    type Command = PeriodCommand;
    type Internal = PeriodStep;
    type Event = PeriodEvent;

    fn decide(&self, command: PeriodCommand, context: &Context<Self>) -> Decision<PeriodEvent> {
        match command {
            PeriodCommand::Open => self.decide_internal(PeriodStep::OpenWith { balance: 0 }, context),
            PeriodCommand::Book { amount } => self.while_open(PeriodEvent::Booked { amount }),
        }
    }

    fn decide_internal(&self, step: PeriodStep, _: &Context<Self>) -> Decision<PeriodEvent> {
        match step {
            PeriodStep::OpenWith { .. } if self.is_open || self.is_closed => {
                Err(Refusal::new("already-opened", "the period has been opened before"))
            }
            PeriodStep::OpenWith { balance } => Ok(vec![PeriodEvent::Opened { balance }]),
            PeriodStep::Close { next } => self.while_open(PeriodEvent::Closed { balance: self.balance, next }),
        }
    }

    fn evolve(&mut self, event: &Recorded<PeriodEvent>) {
        match event.data {
            PeriodEvent::Opened { balance } => (self.is_open, self.balance) = (true, balance),
            PeriodEvent::Booked { amount } => self.balance += i64::from(amount),
            PeriodEvent::Closed { .. } => (self.is_open, self.is_closed) = (false, true),
        }
    }

    fn permit(&self, caller: &Caller, _: Access<PeriodCommand>) -> Permit {
        caller.is_iam().into()
    }
}

impl Period {
    fn while_open(&self, event: PeriodEvent) -> Decision<PeriodEvent> {
        if self.is_open { Ok(vec![event]) } else { Err(Refusal::new("not-open", "the period is not open")) }
    }
}

/// Closes the period, and opens the next with its balance. No booking can come between the two.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Close {
    pub next: String,
}

impl JointDecision for Close {
    type Home = Period;
    const NAME: &str = "close";

    fn decide(&self, period: &Period, joint: &mut Joint) -> Result<(), Halt> {
        joint.send_internal::<Period>(joint.stream.id(), PeriodStep::Close { next: self.next.clone() });
        joint.send_internal::<Period>(&self.next, PeriodStep::OpenWith { balance: period.balance });
        Ok(())
    }

    fn permit(&self, ask: &Ask, _: &Period) -> Permit {
        ask.caller.is_iam().into()
    }
}

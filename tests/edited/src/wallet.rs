use crate::outside::fail_if_jammed;
use foldbook_core::prelude::*;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Wallet {
    pub balance: i64,
    used_codes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Deposit { amount: i64 },
    Withdraw { amount: i64 },
    Fine { amount: i64 },
    Send { to: String, amount: i64 },
    Redeem { code: String },
    Name { handle: String },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Credit { amount: i64 },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Deposited { amount: i64 },
    Withdrawn { amount: i64 },
    Fined { amount: i64 },
    Sent { to: String, amount: i64 },
    Redeemed { code: String },
    Named { handle: String },
}

impl Aggregate for Wallet {
    const NAME: &str = "wallet";
    const COLLECTION: &str = "wallets";
    const SNAPSHOT_EVERY: u64 = 5;
    type Command = Command;
    type Internal = Step;
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(vec![match command {
            Command::Deposit { amount } => Event::Deposited { amount },
            Command::Withdraw { amount } if amount > self.balance => return Err(Refusal::new("too-much", "no cover")),
            Command::Withdraw { amount } => Event::Withdrawn { amount },
            Command::Fine { amount } => Event::Fined { amount },
            Command::Send { to, amount } => Event::Sent { to, amount },
            Command::Redeem { code } if self.used_codes.contains(&code) => return Err(Refusal::new("used", "spent")),
            Command::Redeem { code } => Event::Redeemed { code },
            Command::Name { handle } => Event::Named { handle },
        }])
    }

    fn decide_internal(&self, Step::Credit { amount }: Step, context: &Context<Self>) -> Decision<Event> {
        fail_if_jammed(context.stream.id());
        Ok(vec![Event::Deposited { amount }])
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        match &event.data {
            Event::Deposited { amount } => self.balance += amount,
            Event::Withdrawn { amount } | Event::Sent { amount, .. } => self.balance -= amount,
            // This is a bug, which one of the edits fixes.
            Event::Fined { amount } => self.balance += amount,
            Event::Redeemed { code } => self.used_codes.push(code.clone()),
            Event::Named { .. } => {}
        }
    }

    fn permit(&self, _: &Caller, _: Access<Command>) -> Permit {
        Permit::Allow
    }
}

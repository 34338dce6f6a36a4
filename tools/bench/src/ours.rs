//! The benchmark's domain on Foldbook. [`crate::peer`] has the same on `dynamo-es`.

use foldbook::{Error, Request, Store};
use foldbook_core::prelude::*;
use rand::Rng;

pub const REFERENCE: &str = "invoice 2026-000123";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    pub balance: i64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Deposit { events: usize },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Deposited { amount: i64, reference: String },
}

impl Command {
    pub fn events(self) -> Vec<Event> {
        let Self::Deposit { events } = self;
        vec![Event::Deposited { amount: 1, reference: REFERENCE.into() }; events]
    }
}

impl Aggregate for Account {
    const NAME: &str = "account";
    const COLLECTION: &str = "accounts";
    type Command = Command;
    type Internal = Command;
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(command.events())
    }

    fn decide_internal(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(command.events())
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        let Event::Deposited { amount, .. } = event.data;
        self.balance += amount;
    }

    fn check_adopted(&self, event: &Recorded<Event>, _: &mut Totals) -> Result<(), Refusal> {
        let Event::Deposited { amount, .. } = event.data;
        if amount > 0 { Ok(()) } else { Err(Refusal::new("amount", "a deposit is positive")) }
    }

    fn permit(&self, _: &Caller, _: Access<Command>) -> Permit {
        Permit::Allow
    }
}

/// A view with one row for each account. The parameter makes two of it.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Balance<const SECOND: bool> {
    pub balance: i64,
}

impl<const SECOND: bool> Projection for Balance<SECOND> {
    type Source = Account;
    const NAME: &str = if SECOND { "second-balance" } else { "balance" };

    fn project(_: &Recorded<Event>, account: &Account, rows: &mut Rows<Self>) {
        rows.put("", Self { balance: account.balance });
    }
}

#[derive(Serialize, JsonSchema)]
struct BalanceChanged {
    balance: i64,
}

impl Publisher for BalanceChanged {
    type Source = Account;
    const TYPE: &str = "bench.balance-changed.v1";

    fn publish(_: &Recorded<Event>, account: &Account) -> Vec<Self> {
        vec![Self { balance: account.balance }]
    }
}

pub fn plain() -> App {
    App::new("bench").aggregate::<Account>()
}

pub fn with_views_and_outbox() -> App {
    plain().projection::<Balance<false>>().projection::<Balance<true>>().publisher::<BalanceChanged>()
}

/// A token's subject is as long as a UUID.
pub fn caller() -> Caller {
    Caller::jwt("5f0c1a52-8d3e-4b7a-9c61-2e7f4a9b0d13", ["staff"])
}

/// So is an idempotency key.
pub fn keyed(caller: Caller) -> Request {
    Request::by(caller).idempotency_key(&format!("{:036}", rand::make_rng::<rand::rngs::StdRng>().next_u64()))
}

pub async fn deposit(store: &Store, account: usize, events: usize, with_key: bool) -> Result<(), Error> {
    let request = if with_key { keyed(caller()) } else { Request::by(caller()) };
    store.execute::<Account>(&account.to_string(), Command::Deposit { events }, request).await.map(drop)
}

pub async fn balance(store: &Store, account: usize) -> Result<i64, Error> {
    Ok(store.load::<Account>(&account.to_string(), &caller()).await?.map_or(0, |loaded| loaded.state.balance))
}

//! The ledger as one process with one thread would have it: what porcupine-rs holds a history to.

use porcupine_rs::Model;

pub const ACCOUNTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Account {
    pub version: u64,
    pub balance: i64,
}

/// A change to one account, which appends one event.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub account: usize,
    pub amount: i64,
}

/// A request with its answer.
#[derive(Clone, Debug)]
pub enum Exchange {
    Read {
        account: usize,
        found: Account,
    },
    /// A command has one leg. A batch and a decision have several.
    Write {
        legs: Vec<Leg>,
        told: Told,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Told {
    /// The version of each leg's event.
    Stored(Vec<u64>),
    InsufficientFunds,
    /// No answer came. It may take effect at any later time, or after all else, which is the same as never.
    Nothing,
}

#[derive(Clone)]
pub struct Ledger;

impl Model for Ledger {
    type State = [Account; ACCOUNTS];
    type Op = Exchange;
    type Metadata = ();

    /// Each has been opened.
    fn init() -> Self::State {
        [Account { version: 1, balance: 0 }; ACCOUNTS]
    }

    fn step(before: &Self::State, exchange: &Exchange) -> (bool, Self::State) {
        let (legs, told) = match exchange {
            Exchange::Read { account, found } => return (before[*account] == *found, *before),
            Exchange::Write { legs, told } => (legs, told),
        };
        let mut after = *before;
        for &Leg { account, amount } in legs {
            after[account] = Account { version: after[account].version + 1, balance: after[account].balance + amount };
        }
        let (due, after) = match after.iter().all(|account| account.balance >= 0) {
            true => (Told::Stored(legs.iter().map(|leg| after[leg.account].version).collect()), after),
            false => (Told::InsufficientFunds, *before),
        };
        (*told == due || *told == Told::Nothing, after)
    }
}

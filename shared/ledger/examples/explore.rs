//! Explores the ledger with the checks that need no code, and prints its diagram. docs/exploring.md times it.
//!
//! Usage: `cargo run -p foldbook-ledger --example explore -- SEEDS MOVES`

use foldbook_core::testing::explore;
use std::{env, error::Error, time::Instant};

fn main() -> Result<(), Box<dyn Error>> {
    let [seeds, moves] = [1, 2].map(|index| env::args().nth(index).ok_or("give the number of seeds, and of moves"));
    let refusals = ["not-open", "account-closed", "currency-mismatch", "balance-limit"];
    let exploration = explore(ledger::app()).accept_refusals("payment.received.v1", refusals);
    let started = Instant::now();
    let explored = exploration.seeds(0..seeds?.parse()?).moves(moves?.parse()?).run();
    eprintln!("{explored}, in {:.2?}", started.elapsed());
    print!("{}", explored.diagram());
    Ok(())
}

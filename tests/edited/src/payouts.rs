//! Money that reaches a wallet. The house gets 1 each time, in a step before the payee's.

use crate::wallet::{Event, Step, Wallet};
use foldbook_core::prelude::*;

pub struct Payout;

impl Saga for Payout {
    type Source = Wallet;
    const NAME: &str = "payout";

    fn react(event: &Recorded<Event>, _: &Wallet, steps: &mut Steps) {
        let Event::Sent { to, amount } = &event.data else { return };
        steps.send_internal::<Wallet>("fee", "house", Step::Credit { amount: 1 });
        steps.send_internal::<Wallet>("credit", to, Step::Credit { amount: *amount });
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct BankDeposit {
    wallet: String,
    amount: i64,
}

impl Inbox for BankDeposit {
    const TYPE: &str = "bank.deposit.v1";

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        steps.send_internal::<Wallet>("bank-fee", "house", Step::Credit { amount: 1 });
        steps.send_internal::<Wallet>("deposit", &self.wallet, Step::Credit { amount: self.amount });
        Ok(())
    }
}

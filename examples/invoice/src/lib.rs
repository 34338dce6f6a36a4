//! A domain whose events have changed shape twice, and which still reads all that it ever wrote.
//!
//! 1. `Paid {"cents": 500}`: every payment was in dollars.
//! 2. `Paid {"amount": 500, "currency": "USD"}`
//! 3. `PaymentTaken`, with the same fields. This release reads it, and still writes the second
//!    form so that it can be rolled back. The next one drops `still_writing_old`.

use foldbook_core::prelude::*;
use std::collections::BTreeMap;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Invoice {
    /// In minor units, by currency.
    pub paid: BTreeMap<String, u64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Pay { amount: u32, currency: String },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    PaymentTaken { amount: u32, currency: String },
}

impl Aggregate for Invoice {
    const NAME: &str = "invoice";
    const COLLECTION: &str = "invoices";
    type Command = Command;
    type Internal = ();
    type Event = Event;

    fn decide(&self, Command::Pay { amount, currency }: Command, _: &Context<Self>) -> Decision<Event> {
        if currency.len() != 3 || !currency.bytes().all(|letter| letter.is_ascii_uppercase()) {
            return Err(Refusal::new("unknown-currency", "a currency is three capital letters, such as EUR"));
        }
        Ok(vec![Event::PaymentTaken { amount, currency }])
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        let Event::PaymentTaken { amount, currency } = &event.data;
        *self.paid.entry(currency.clone()).or_default() += u64::from(*amount);
    }

    fn upcasters() -> Vec<Upcaster> {
        vec![
            Upcaster::new("Paid", 1, |data| {
                data["amount"] = data.as_object_mut().and_then(|fields| fields.remove("cents")).into();
                data["currency"] = "USD".into();
            }),
            Upcaster::new("Paid", 2, |_| {}).renamed("PaymentTaken").still_writing_old(|_| {}),
        ]
    }
}

pub fn app() -> App {
    App::new("invoice").aggregate::<Invoice>()
}

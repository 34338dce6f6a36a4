//! A small domain with what the ledger lacks: an effect, a cancelled timer, a loop and bugs.

use foldbook_core::prelude::*;
use serde_json::json;
use std::time::Duration;

/// The amount on which the buggy consumers panic.
pub const UNLUCKY: i64 = 13;
pub const TIME_TO_PAY: Duration = Duration::from_secs(3600);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    total: i64,
    charges: Vec<String>,
    expiries: u32,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Add { amount: i64 },
    Pay,
    Echo,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    NoteCharge(String),
    Expire,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Added { amount: i64 },
    Paid {},
    Echoed {},
    Charged { charge: String },
    Expired {},
}

/// It refuses nothing, so that any step that runs twice, or should not have run, shows.
impl Aggregate for Order {
    const NAME: &str = "order";
    const COLLECTION: &str = "orders";
    type Command = Command;
    type Internal = Step;
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(vec![match command {
            Command::Add { amount } => Event::Added { amount },
            Command::Pay => Event::Paid {},
            Command::Echo => Event::Echoed {},
        }])
    }

    fn decide_internal(&self, step: Step, _: &Context<Self>) -> Decision<Event> {
        Ok(vec![match step {
            Step::NoteCharge(charge) => Event::Charged { charge },
            Step::Expire => Event::Expired {},
        }])
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        match &event.data {
            Event::Added { amount } => self.total += amount,
            Event::Charged { charge } => self.charges.push(charge.clone()),
            Event::Expired {} => self.expiries += 1,
            Event::Paid {} | Event::Echoed {} => {}
        }
    }
}

pub fn app() -> App {
    App::new("shop").aggregate::<Order>()
}

/// Charges the total through the payment API at this URL.
pub struct ChargeCard(pub String);

impl Effect for ChargeCard {
    type Source = Order;
    const NAME: &str = "charge-card";
    const TIMEOUT: Duration = Duration::from_secs(30);

    fn wants(event: &Event) -> bool {
        matches!(event, Event::Paid {})
    }

    async fn run(&self, call: Call<Order>) -> Result<Steps, EffectError> {
        assert_ne!(call.state.total, UNLUCKY, "the effect has a bug");
        let request = reqwest::Client::builder().no_proxy().build()?.post(&self.0);
        let request = request.header("Idempotency-Key", &call.key).body(json!(call.state.total).to_string());
        let charge = request.send().await?.error_for_status()?.text().await?;
        let mut steps = Steps::default();
        steps.send_internal::<Order>("note", call.event.stream.id(), Step::NoteCharge(charge));
        Ok(steps)
    }
}

pub struct Expiry;

impl Saga for Expiry {
    type Source = Order;
    const NAME: &str = "expiry";

    fn react(event: &Recorded<Event>, _: &Order, steps: &mut Steps) {
        match event.data {
            Event::Added { .. } => {
                steps.set_timer::<Order>("unpaid", event.time + TIME_TO_PAY, event.stream.id(), Step::Expire);
            }
            Event::Paid {} => steps.cancel_timer("unpaid"),
            _ => {}
        }
    }
}

pub struct Loop;

impl Saga for Loop {
    type Source = Order;
    const NAME: &str = "loop";

    fn react(event: &Recorded<Event>, _: &Order, steps: &mut Steps) {
        if matches!(event.data, Event::Echoed {}) {
            steps.send::<Order>("again", event.stream.id(), Command::Echo);
        }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Total<const BUGGY: bool> {
    total: i64,
}

impl<const BUGGY: bool> Projection for Total<BUGGY> {
    type Source = Order;
    const NAME: &str = "total";

    fn project(event: &Recorded<Event>, order: &Order, rows: &mut Rows<Self>) {
        assert!(!(BUGGY && matches!(event.data, Event::Added { amount: UNLUCKY })), "the view has a bug");
        rows.put("", Self { total: order.total });
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ItemAdded {
    amount: i64,
}

impl Publisher for ItemAdded {
    type Source = Order;
    const TYPE: &str = "shop.item-added.v1";

    fn publish(event: &Recorded<Event>, _: &Order) -> Vec<Self> {
        if let Event::Added { amount } = event.data { vec![Self { amount }] } else { Vec::new() }
    }
}

/// The ledger's integration event, as another team would declare it.
#[derive(Deserialize, JsonSchema)]
pub struct MoneyMoved {
    account: String,
    amount: i64,
}

impl Inbox for MoneyMoved {
    const TYPE: &str = "ledger.money-moved.v1";

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        steps.send::<Order>("add", &self.account, Command::Add { amount: self.amount });
        Ok(())
    }
}

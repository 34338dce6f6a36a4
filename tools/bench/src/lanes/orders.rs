//! Orders with a view, a saga, a timer, a publisher, and an effect whose service hangs.

use foldbook_core::prelude::*;
use std::time::Duration;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub is_confirmed: bool,
    /// How long after its time the reminder was stored.
    pub lateness_millis: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Deed {
    Place,
    Confirm,
    Charge,
    Announce { messages: usize },
    RemindIn { millis: u64 },
    Remind { due: Timestamp },
}

impl Aggregate for Order {
    const NAME: &str = "order";
    const COLLECTION: &str = "orders";
    type Command = Deed;
    type Internal = Deed;
    type Event = Deed;

    fn decide(&self, deed: Deed, _: &Context<Self>) -> Decision<Deed> {
        Ok(vec![deed])
    }

    fn decide_internal(&self, deed: Deed, _: &Context<Self>) -> Decision<Deed> {
        Ok(vec![deed])
    }

    fn evolve(&mut self, event: &Recorded<Deed>) {
        match event.data {
            Deed::Confirm => self.is_confirmed = true,
            Deed::Remind { due } => self.lateness_millis = Some(event.time.since(due).as_millis() as u64),
            _ => {}
        }
    }
}

impl Projection for Order {
    type Source = Self;
    const NAME: &str = "order-list";

    fn project(_: &Recorded<Deed>, order: &Self, rows: &mut Rows<Self>) {
        rows.put("", order.clone());
    }
}

struct FollowUp;

impl Saga for FollowUp {
    type Source = Order;
    const NAME: &str = "follow-up";

    fn react(event: &Recorded<Deed>, _: &Order, steps: &mut Steps) {
        match event.data {
            Deed::Place => steps.send::<Order>("confirm", event.stream.id(), Deed::Confirm),
            Deed::RemindIn { millis } => {
                let due = event.time + Duration::from_millis(millis);
                steps.set_timer::<Order>("remind", due, event.stream.id(), Deed::Remind { due });
            }
            _ => {}
        }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
struct Announced {}

impl Publisher for Announced {
    type Source = Order;
    const TYPE: &str = "bench.announced.v1";

    fn publish(event: &Recorded<Deed>, _: &Order) -> Vec<Self> {
        if let Deed::Announce { messages } = event.data { vec![Self {}; messages] } else { Vec::new() }
    }
}

struct HangingCharge;

impl Effect for HangingCharge {
    type Source = Order;
    const NAME: &str = "charge";

    fn wants(deed: &Deed) -> bool {
        matches!(deed, Deed::Charge)
    }

    async fn run(&self, _: Call<Order>) -> Result<Steps, EffectError> {
        std::future::pending().await
    }
}

pub fn app() -> App {
    let app = App::new("bench").aggregate::<Order>().projection::<Order>();
    app.saga::<FollowUp>().publisher::<Announced>().effect(HangingCharge)
}

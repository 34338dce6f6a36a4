//! What follows a bill's events.

use crate::{
    bill::{Bill, Event, Step},
    outside,
};
use foldbook_core::prelude::*;
use std::time::Duration;

pub struct Dunning;

impl Saga for Dunning {
    type Source = Bill;
    const NAME: &str = "dunning";

    fn react(event: &Recorded<Event>, _: &Bill, steps: &mut Steps) {
        if let Event::Issued(terms) = &event.data {
            let due = event.time + Duration::from_secs(terms.seconds_to_pay);
            steps.set_timer::<Bill>("unpaid", due, event.stream.id(), Step::Lapse { penalty: 7 });
        }
        if let Event::Paid {} = event.data {
            steps.cancel_timer("unpaid");
        }
    }
}

pub struct ChargeCard;

impl Effect for ChargeCard {
    type Source = Bill;
    const NAME: &str = "charge-card";

    fn wants(event: &Event) -> bool {
        matches!(event, Event::Paid {})
    }

    async fn run(&self, call: Call<Bill>) -> Result<Steps, EffectError> {
        outside::call(&format!("{}/charge/{}", call.event.tenant, call.event.stream.id()), &call.key)?;
        Ok(Steps::default())
    }
}

#[derive(Serialize, JsonSchema)]
pub struct BillPaid {
    id: String,
}

impl Publisher for BillPaid {
    type Source = Bill;
    const TYPE: &str = "market.paid.v1";

    fn publish(event: &Recorded<Event>, _: &Bill) -> Vec<Self> {
        Vec::from_iter(matches!(event.data, Event::Paid {}).then(|| Self { id: event.stream.id().into() }))
    }
}

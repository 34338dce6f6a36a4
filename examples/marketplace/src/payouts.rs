//! Each seller is paid on the first of the month. The bank takes its time, so it is asked until the money has arrived.

use crate::seller::{Seller, SellerEvent, SellerStep};
use foldbook_core::prelude::*;
use std::time::Duration;

const ASK_EVERY: Duration = Duration::from_secs(10 * 60);
const MOST_ATTEMPTS: u32 = 12;

pub fn paydays() -> Schedule {
    Schedule::new("0 0 1 * *", "Europe/Berlin")
}

pub struct Payouts;

impl Saga for Payouts {
    type Source = Seller;
    const NAME: &str = "payouts";

    fn react(event: &Recorded<SellerEvent>, seller: &Seller, steps: &mut Steps) {
        let is_shut = !seller.is_open_at(event.time);
        // A shop that is not open may have no payday any more, or none yet.
        let earns_while_shut = is_shut && matches!(event.data, SellerEvent::Settled { earned: 1.., .. });
        if is_shut && seller.asked_by.is_empty() && seller.balance <= 0 {
            steps.cancel_timer("payday");
        } else if earns_while_shut || matches!(event.data, SellerEvent::Opened) {
            steps.set_schedule::<Seller>("payday", paydays(), event.stream.id(), SellerStep::PayOut)
        }
    }
}

pub trait Bank: Send + Sync + 'static {
    /// Starts the transfer with this key, unless it has been started. Says whether the money has arrived.
    fn transfer(&self, key: &str, seller: &str, amount: i64) -> impl Future<Output = Result<bool, EffectError>> + Send;
}

pub struct Transfer<B>(pub B);

impl<B: Bank> Effect for Transfer<B> {
    type Source = Seller;
    const NAME: &str = "transfer";

    fn wants(event: &SellerEvent) -> bool {
        matches!(event, SellerEvent::PayoutStarted { .. })
    }

    async fn run(&self, call: Call<Seller>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        let SellerEvent::PayoutStarted { month, amount } = call.event.data else { return Ok(steps) };
        let seller = call.event.stream.id();
        let gives_up = call.attempt > MOST_ATTEMPTS;
        if !gives_up && !self.0.transfer(&call.key, seller, amount).await? {
            return Err(TryAgain::after(ASK_EVERY).into());
        }
        steps.send_internal::<Seller>("note", seller, SellerStep::NoteTransfer { month, has_arrived: !gives_up });
        Ok(steps)
    }
}

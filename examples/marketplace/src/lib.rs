//! A marketplace, as an example of long processes. docs/processes.md quotes it.

pub mod checkout;
pub mod payouts;
pub mod rent;
pub mod seller;

use foldbook_core::App;
use seller::{Seller, SellerStep};

/// The domain. Only a local run and the app itself may send it commands, since it has no rules of access.
pub fn app(bank: impl payouts::Bank) -> App {
    App::new("marketplace")
        .aggregate::<checkout::Order>()
        .aggregate::<Seller>()
        .saga::<checkout::Checkout>()
        .saga::<payouts::Payouts>()
        .effect(payouts::Transfer(bank))
        .projection::<rent::Shop>()
        .schedule_for_each::<rent::Shop, Seller>("rent", rent::nights(), "open", |seller, _| {
            (seller.into(), SellerStep::ChargeRent)
        })
}

#[cfg(test)]
mod explored;
#[cfg(test)]
mod tests;

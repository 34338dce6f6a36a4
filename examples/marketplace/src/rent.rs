//! The shops that the nightly job charges.

use crate::seller::{Seller, SellerEvent};
use foldbook_core::prelude::*;

pub fn nights() -> Schedule {
    Schedule::new("30 2 * * *", "Europe/Berlin")
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Shop {
    pub is_open: bool,
}

impl Projection for Shop {
    type Source = Seller;
    const NAME: &str = "shops";

    fn project(event: &Recorded<SellerEvent>, seller: &Seller, rows: &mut Rows<Self>) {
        if let SellerEvent::Opened | SellerEvent::Closed = event.data {
            rows.put("", Shop { is_open: seller.closed.is_none() });
        }
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::key("open").only(|shop| shop.is_open)]
    }
}

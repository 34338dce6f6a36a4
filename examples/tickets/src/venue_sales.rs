//! Sales for each venue: one row, fed by many orders.

use crate::order::{Order, OrderEvent};
use foldbook_core::prelude::*;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct VenueSales {
    pub tickets: u64,
    pub revenue: u64,
}

impl Projection for VenueSales {
    type Source = Order;
    const NAME: &str = "venue-sales";
    const SHARED: bool = true;

    fn project(event: &Recorded<OrderEvent>, order: &Order, rows: &mut Rows<Self>) {
        if let OrderEvent::Paid { .. } = event.data {
            let seats = order.terms.seats;
            let total = order.terms.total;
            rows.update(&order.terms.venue, move |sales| {
                sales.tickets += u64::from(seats);
                sales.revenue += total;
            });
        }
    }

    fn listings() -> Vec<ListedBy<Self>> {
        // Rows with equal orders are listed by key, which is the venue.
        vec![ListedBy::key("venue")]
    }

    fn permit(caller: &Caller, _: Option<&Order>) -> bool {
        caller.is_iam()
    }
}

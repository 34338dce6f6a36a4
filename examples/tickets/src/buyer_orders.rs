//! Each buyer's orders.

use crate::order::{Order, OrderEvent, Status};
use foldbook_core::prelude::*;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct BuyerOrder {
    pub buyer: String,
    pub show: String,
    pub total: u64,
    pub status: Status,
    pub placed_at: Timestamp,
    /// Who last changed the order.
    pub changed_by: String,
}

impl Projection for BuyerOrder {
    type Source = Order;
    const NAME: &str = "buyer-orders";
    const VERSION: u32 = 2;

    fn project(event: &Recorded<OrderEvent>, order: &Order, rows: &mut Rows<Self>) {
        let buyer = order.buyer.clone();
        let show = order.terms.show.clone();
        let total = order.terms.total;
        let status = order.status;
        let placed_at = order.placed_at;
        let changed_by = event.actor.clone();
        rows.put("", Self { buyer, show, total, status, placed_at, changed_by });
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![
            ListedBy::new("show", |order: &Self| order.show.clone()).grouped(|order| order.buyer.clone()),
            ListedBy::new("placed", |order: &Self| order.placed_at).grouped(|order| order.buyer.clone()),
        ]
    }

    fn permit(caller: &Caller, order: Option<&Order>) -> bool {
        caller.is_iam() || order.is_some_and(|order| order.buyer == caller.actor())
    }
}

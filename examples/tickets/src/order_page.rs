//! The page of one order, with its show as that is now.

use crate::{
    order::{Order, OrderEvent, Status},
    show_list::ShowRow,
};
use foldbook_core::prelude::*;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct OrderPage {
    pub status: Status,
    pub seats: u8,
    pub total: u64,
    pub show_id: String,
    pub show: Option<ShowRow>,
}

impl Projection for OrderPage {
    type Source = Order;
    const NAME: &str = "order-page";

    fn project(_: &Recorded<OrderEvent>, Order { status, terms, .. }: &Order, rows: &mut Rows<Self>) {
        let seats = terms.seats;
        let total = terms.total;
        let show_id = terms.show.clone();
        rows.put("", Self { status: *status, seats, total, show_id, show: None });
    }

    fn joins() -> Vec<Join<Self>> {
        vec![Join::lookup(|page: &Self| [page.show_id.clone()], |page, _, show: ShowRow| page.show = Some(show))]
    }

    fn permit(caller: &Caller, order: Option<&Order>) -> bool {
        caller.is_iam() || order.is_some_and(|order| order.buyer == caller.actor())
    }
}

//! Who has paid for a show: one row, which the show and each of its orders write a part of.

use crate::{
    order::{Order, OrderEvent},
    show::{Show, ShowEvent},
};
use foldbook_core::prelude::*;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct GuestList {
    pub venue: String,
    pub guests: Vec<Guest>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Guest {
    pub email: Option<Personal<String>>,
    pub seats: u8,
}

impl Projection for GuestList {
    type Source = Show;
    const NAME: &str = "guest-list";

    fn project(event: &Recorded<ShowEvent>, show: &Show, rows: &mut Rows<Self>) {
        if let ShowEvent::Announced { .. } = event.data {
            rows.put("", Self { venue: show.venue.clone(), guests: Vec::new() });
        }
    }

    fn joins() -> Vec<Join<Self>> {
        vec![Join::parts(paid_orders, |list: &mut Self, guest| list.guests.push(guest))]
    }
}

fn paid_orders(event: &Recorded<OrderEvent>, order: &Order, parts: &mut Parts<Guest>) {
    if let OrderEvent::Paid { .. } = event.data {
        parts.put(&order.terms.show, Guest { email: order.email.clone(), seats: order.terms.seats });
    }
}

//! The shows of each venue, by price and by the seats that are left.

use crate::show::{Show, ShowEvent};
use foldbook_core::prelude::*;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ShowRow {
    pub venue: String,
    pub price: u32,
    pub free_seats: u32,
}

impl Projection for ShowRow {
    type Source = Show;
    const NAME: &str = "show-list";

    fn project(_: &Recorded<ShowEvent>, show: &Show, rows: &mut Rows<Self>) {
        rows.put("", Self { venue: show.venue.clone(), price: show.price, free_seats: show.free_seats });
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![
            ListedBy::new("price", |show: &Self| show.price).grouped(|show| show.venue.clone()),
            ListedBy::new("seats-left", |show: &Self| show.free_seats).only(|show| show.free_seats > 0),
        ]
    }

    fn permit(_: &Caller, _: Option<&Show>) -> bool {
        true
    }
}

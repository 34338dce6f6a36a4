//! A show: its price, and how many seats are left.

use foldbook_core::prelude::*;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum ShowEvent {
    Announced { venue: String, price: u32, seats: u32 },
    Repriced { price: u32 },
    SeatsHeld { order: String, seats: u8 },
    SeatsReleased { order: String, seats: u8 },
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Show {
    pub venue: String,
    pub price: u32,
    pub free_seats: u32,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum ShowCommand {
    /// Puts a show on sale. The price is in cents.
    Announce { venue: String, price: u32, seats: u32 },
    /// Changes the price of later orders.
    Reprice { price: u32 },
}

#[derive(Serialize, Deserialize)]
pub enum ShowStep {
    Hold { order: String, seats: u8 },
    Release { order: String, seats: u8 },
}

impl Aggregate for Show {
    const NAME: &str = "show";
    const COLLECTION: &str = "shows";
    type Command = ShowCommand;
    type Internal = ShowStep;
    type Event = ShowEvent;

    fn evolve(&mut self, event: &Recorded<ShowEvent>) {
        match event.data.clone() {
            ShowEvent::Announced { venue, price, seats } => *self = Show { venue, price, free_seats: seats },
            ShowEvent::Repriced { price } => self.price = price,
            ShowEvent::SeatsHeld { seats, .. } => self.free_seats -= u32::from(seats),
            ShowEvent::SeatsReleased { seats, .. } => self.free_seats += u32::from(seats),
        }
    }

    fn decide(&self, command: ShowCommand, _: &Context<Self>) -> Decision<ShowEvent> {
        match (command, self.venue.is_empty()) {
            (ShowCommand::Announce { venue, .. }, _) if !is_venue(&venue) => {
                Err(Refusal::new("bad-venue", "a venue is 1 to 40 of a-z, 0-9 and -"))
            }
            (ShowCommand::Announce { venue, price, seats }, true) => {
                Ok(vec![ShowEvent::Announced { venue, price, seats }])
            }
            (ShowCommand::Announce { .. }, false) => Err(Refusal::new("already-announced", "the show is on sale")),
            (ShowCommand::Reprice { .. }, true) => Err(Refusal::new("not-announced", "there is no such show")),
            (ShowCommand::Reprice { price }, false) => Ok(vec![ShowEvent::Repriced { price }]),
        }
    }

    fn decide_internal(&self, step: ShowStep, _: &Context<Self>) -> Decision<ShowEvent> {
        match step {
            ShowStep::Hold { seats, .. } if u32::from(seats) > self.free_seats => {
                Err(Refusal::new("sold-out", format!("{} seats are left", self.free_seats)))
            }
            ShowStep::Hold { order, seats } => Ok(vec![ShowEvent::SeatsHeld { order, seats }]),
            ShowStep::Release { order, seats } => Ok(vec![ShowEvent::SeatsReleased { order, seats }]),
        }
    }

    fn permit(&self, caller: &Caller, access: Access<ShowCommand>) -> Permit {
        (caller.is_iam() || matches!(access, Access::Read)).into()
    }
}

/// A venue's name is the key of its row in the sales view.
fn is_venue(name: &str) -> bool {
    (1..=40).contains(&name.len()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

//! The app of an upkeep run: desks that count their events and take seats, which are unique values.

use crate::simulation::world::World;
use foldbook_core::{Unique, prelude::*};

pub const DESKS: usize = 6;
pub const SEATS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Deed {
    Note { op: u32 },
    Take { op: u32, seat: u64 },
    Leave { op: u32, seat: u64 },
}

impl Deed {
    pub fn op(self) -> u32 {
        let (Self::Note { op } | Self::Take { op, .. } | Self::Leave { op, .. }) = self;
        op
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Desk {}

pub fn seat(number: u64) -> Unique {
    Unique::new("seat", number.to_string())
}

impl Aggregate for Desk {
    const NAME: &str = "desk";
    const COLLECTION: &str = "desks";
    type Command = Deed;
    type Internal = ();
    type Event = Deed;

    fn decide(&self, deed: Deed, _: &Context<Self>) -> Decision<Deed> {
        Ok(vec![deed])
    }

    fn evolve(&mut self, _: &Recorded<Deed>) {}

    fn claims(&self, deed: &Deed) -> Vec<Claim> {
        match *deed {
            Deed::Note { .. } => Vec::new(),
            Deed::Take { seat: number, .. } => vec![seat(number).take(Refusal::new("seat-taken", "no"))],
            Deed::Leave { seat: number, .. } => vec![seat(number).release()],
        }
    }
}

/// The operations of a desk's events, in order. Each release has its own version of this view.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Done<const RELEASE: u32> {
    pub release: u32,
    pub ops: Vec<u32>,
}

impl<const RELEASE: u32> Projection for Done<RELEASE> {
    type Source = Desk;
    const NAME: &str = "done";
    const VERSION: u32 = RELEASE;

    fn project(event: &Recorded<Deed>, _: &Desk, rows: &mut Rows<Self>) {
        let op = event.data.op();
        rows.update("", move |row| {
            row.release = RELEASE;
            row.ops.push(op);
        });
    }
}

/// The code that is deployed now.
pub fn app(world: &World) -> App {
    let app = App::new("desks").aggregate::<Desk>();
    if world.journal().desks.is_second_release { app.projection::<Done<2>>() } else { app.projection::<Done<1>>() }
}

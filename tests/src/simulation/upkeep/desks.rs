//! The parts of an upkeep run's app: desks that count their events and take seats, which are unique values.
//!
//! A constant parameter stands for an edit. `releases.rs` chooses among them.

use foldbook_core::{Unique, prelude::*};
use std::marker::PhantomData;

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

    /// Sagas pass over the others, which keeps a run short.
    pub fn is_for_sagas(self) -> bool {
        self.op().is_multiple_of(3)
    }
}

/// Each event adds `WEIGHT`. Seats are unique only with `RULE`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Desk")]
pub struct Desk<const WEIGHT: usize, const RULE: bool> {
    weight: usize,
}

pub trait AnyDesk: Aggregate<Command = Deed, Event = Deed> {
    fn weight(&self) -> usize;
}

impl<const WEIGHT: usize, const RULE: bool> AnyDesk for Desk<WEIGHT, RULE> {
    fn weight(&self) -> usize {
        self.weight
    }
}

pub fn seat(number: u64) -> Unique {
    Unique::new("seat", number.to_string())
}

impl<const WEIGHT: usize, const RULE: bool> Aggregate for Desk<WEIGHT, RULE> {
    const NAME: &str = "desk";
    const COLLECTION: &str = "desks";
    const SNAPSHOT_EVERY: u64 = 4;
    type Command = Deed;
    type Internal = ();
    type Event = Deed;

    fn decide(&self, deed: Deed, _: &Context<Self>) -> Decision<Deed> {
        Ok(vec![deed])
    }

    fn evolve(&mut self, _: &Recorded<Deed>) {
        self.weight += WEIGHT;
    }

    fn claims(&self, deed: &Deed) -> Vec<Claim> {
        match *deed {
            Deed::Take { seat: number, .. } if RULE => vec![seat(number).take(Refusal::new("seat-taken", "no"))],
            Deed::Leave { seat: number, .. } if RULE => vec![seat(number).release()],
            _ => Vec::new(),
        }
    }
}

/// What a row of [`Done`] holds.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shown {
    /// Each event's operation, with the mark of the code that added it.
    pub ops: Vec<(u32, u32)>,
    pub weight: usize,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Done<D, const VERSION: u32, const MARK: u32> {
    pub shown: Shown,
    #[serde(skip)]
    source: PhantomData<D>,
}

impl<D: AnyDesk, const VERSION: u32, const MARK: u32> Projection for Done<D, VERSION, MARK> {
    type Source = D;
    const NAME: &str = "done";
    const VERSION: u32 = VERSION;

    fn project(event: &Recorded<Deed>, desk: &D, rows: &mut Rows<Self>) {
        let op = event.data.op();
        let weight = desk.weight();
        rows.update("", move |row| {
            row.shown.ops.push((op, MARK));
            row.shown.weight = weight;
        });
    }
}

/// What a saga writes on a desk's board. `is_late` tells the saga that a release adds from the one that all have.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Entry {
    Entered { op: u32, is_late: bool },
}

/// It refuses nothing, so that a step that runs twice shows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Board {}

impl Aggregate for Board {
    const NAME: &str = "board";
    const COLLECTION: &str = "boards";
    type Command = Entry;
    type Internal = ();
    type Event = Entry;

    fn decide(&self, entry: Entry, _: &Context<Self>) -> Decision<Entry> {
        Ok(vec![entry])
    }

    fn evolve(&mut self, _: &Recorded<Entry>) {}
}

/// The names of a saga or a publisher.
pub const FIRST: usize = 0;
pub const DECLARED: usize = 1;
pub const UNDECLARED: usize = 2;
pub const OTHER: usize = 3;
const NAMES: [&str; 4] = ["first", "declared", "undeclared", "other"];

pub struct Enter<D, const NAME: usize>(PhantomData<D>);

impl<D: AnyDesk, const NAME: usize> Saga for Enter<D, NAME> {
    type Source = D;
    const NAME: &str = NAMES[NAME];
    const FORMERLY: Option<&str> = if NAME == DECLARED { Some(NAMES[FIRST]) } else { None };

    fn react(event: &Recorded<Deed>, _: &D, steps: &mut Steps) {
        if event.data.is_for_sagas() {
            let entry = Entry::Entered { op: event.data.op(), is_late: NAME == OTHER };
            steps.send::<Board>("enter", &format!("of{}", event.stream.id()), entry);
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Told<D, const NAME: usize> {
    op: u32,
    is_other: bool,
    #[serde(skip)]
    source: PhantomData<D>,
}

impl<D: AnyDesk, const NAME: usize> Publisher for Told<D, NAME> {
    type Source = D;
    const TYPE: &str = NAMES[NAME];
    const FORMERLY: Option<&str> = if NAME == DECLARED { Some(NAMES[FIRST]) } else { None };

    fn publish(event: &Recorded<Deed>, _: &D) -> Vec<Self> {
        vec![Self { op: event.data.op(), is_other: NAME == OTHER, source: PhantomData }]
    }
}

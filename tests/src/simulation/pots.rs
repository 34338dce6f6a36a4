//! The simulated app: pots of money, with one consumer of every kind.
//!
//! Each event names the operation that caused it, so a checker can count what became of any
//! request. Snapshots come every four events, so that a short run has many.

use super::world::World;
use foldbook_core::{Halt, Join, Joint, ListedBy, Parts, prelude::*};
use std::{sync::Arc, time::Duration};

/// What a pot's name starts with. It must never be seen on the wire.
pub const SECRET: &str = "SECRET-NAME";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    Add,
    /// Refused if the pot has too little. The effect answers it with a `Receipt`.
    Take,
    Receipt,
    /// Like `Take`. The saga answers it with a `Get` in the pot `other`, or else a `Return`.
    Send,
    Get,
    Return,
    /// From the inbox. Like `Get`, it is refused while the pot is shut.
    Pay,
    /// Shuts the pot, or opens it again.
    Toggle,
    /// Sets the pot's timer to `Ring` after `other` milliseconds.
    Arm,
    Disarm,
    Ring,
    Name,
    /// The home's half of a [`Pour`]. `other` is the trail of the pot that it only read.
    PourOut,
    PourIn,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fact {
    pub op: u32,
    pub kind: Kind,
    pub amount: i64,
    pub other: u64,
    pub name: Option<Personal<String>>,
}

impl Fact {
    pub fn new(op: u32, kind: Kind, amount: i64) -> Self {
        Self { op, kind, amount, other: 0, name: None }
    }

    pub fn change(&self) -> i64 {
        match self.kind {
            Kind::Add | Kind::Get | Kind::Return | Kind::Pay | Kind::PourIn => self.amount,
            Kind::Take | Kind::Send | Kind::PourOut => -self.amount,
            _ => 0,
        }
    }

    /// Mixes the fact into a number that shows any lost, doubled or swapped event.
    fn mixed_into(&self, trail: u32) -> u32 {
        trail.wrapping_mul(1_000_003).wrapping_add(self.op * 16 + self.kind as u32 + 1)
    }

    fn answer(&self, kind: Kind) -> Command {
        Command::Record { facts: vec![Self::new(self.op, kind, self.amount)] }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Record { facts: Vec<Fact> },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Happened { fact: Fact },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pot {
    pub balance: i64,
    pub trail: u32,
    pub shut: bool,
    pub name: Option<Personal<String>>,
}

impl Pot {
    pub fn apply(&mut self, fact: &Fact) {
        self.balance += fact.change();
        self.trail = fact.mixed_into(self.trail);
        self.shut ^= fact.kind == Kind::Toggle;
        self.name = fact.name.clone().or(self.name.take());
    }

    pub fn refusal(&self, fact: &Fact) -> Option<&'static str> {
        match fact.kind {
            Kind::Take | Kind::Send | Kind::PourOut if fact.amount > self.balance => Some("too-little"),
            Kind::Get | Kind::Pay if self.shut => Some("shut"),
            _ => None,
        }
    }
}

impl Aggregate for Pot {
    const NAME: &str = "pot";
    const COLLECTION: &str = "pots";
    const SNAPSHOT_EVERY: u64 = 4;
    type Command = Command;
    type Internal = Command;
    type Event = Event;

    fn decide(&self, Command::Record { facts }: Command, _: &Context<Self>) -> Decision<Event> {
        match facts.iter().find_map(|fact| self.refusal(fact)) {
            Some(code) => Err(Refusal::new(code, "no")),
            None => Ok(facts.into_iter().map(|fact| Event::Happened { fact }).collect()),
        }
    }

    fn decide_internal(&self, command: Command, context: &Context<Self>) -> Decision<Event> {
        self.decide(command, context)
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        self.apply(fact(event));
    }
}

fn fact(event: &Recorded<Event>) -> &Fact {
    let Event::Happened { fact } = &event.data;
    fact
}

/// A decision over all three pots. It pours from its home into the emptier of the other two, so that
/// a repeat would often choose otherwise, and only reads the third. A refusal says what it saw.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pour {
    pub op: u32,
    pub amount: i64,
}

impl JointDecision for Pour {
    type Home = Pot;
    const NAME: &str = "pour";

    fn decide(&self, home: &Pot, joint: &mut Joint) -> Result<(), Halt> {
        let ids = ["0", "1", "2"];
        let pots = joint.read_all::<Pot>(ids)?;
        let mut others: Vec<_> = ids.into_iter().zip(&pots).filter(|(id, _)| *id != joint.stream.id()).collect();
        others.sort_by_key(|(_, pot)| pot.balance);
        let ((target, _), (_, only_read)) = (others[0], others[1]);
        if only_read.shut || home.balance < self.amount {
            return Err(Refusal::new("no-pouring", trails(pots.iter().map(|pot| pot.trail))).into());
        }
        let out = Fact { other: only_read.trail.into(), ..Fact::new(self.op, Kind::PourOut, self.amount) };
        joint.send_internal::<Pot>(target, out.answer(Kind::PourIn));
        joint.send_internal::<Pot>(joint.stream.id(), Command::Record { facts: vec![out] });
        Ok(())
    }
}

pub fn trails(of_each_pot: impl Iterator<Item = u32>) -> String {
    format!("{:?}", Vec::from_iter(of_each_pot))
}

/// A row for each pot that adds to itself, so that a repeat would show.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Totals {
    balance: i64,
    trail: u32,
}

impl Projection for Totals {
    type Source = Pot;
    const NAME: &str = "totals";

    fn project(event: &Recorded<Event>, _: &Pot, rows: &mut Rows<Self>) {
        let fact = fact(event).clone();
        rows.update("", move |row| {
            (row.balance, row.trail) = (row.balance + fact.change(), fact.mixed_into(row.trail))
        });
    }
}

/// A row that comes and goes: it is there while the balance is odd.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Odd {
    balance: i64,
    trail: u32,
}

impl Projection for Odd {
    type Source = Pot;
    const NAME: &str = "odd";

    fn project(_: &Recorded<Event>, &Pot { balance, trail, .. }: &Pot, rows: &mut Rows<Self>) {
        if balance % 2 == 0 { rows.remove("") } else { rows.put("", Self { balance, trail }) }
    }

    /// The second is kept in copies of the rows.
    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::new("trail", |row: &Self| row.trail), ListedBy::new("balance", |row: &Self| row.balance)]
    }
}

/// One row that all pots feed.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Sum {
    pub balance: i64,
    events: u64,
}

impl Projection for Sum {
    type Source = Pot;
    const NAME: &str = "sum";
    const SHARED: bool = true;

    fn project(event: &Recorded<Event>, _: &Pot, rows: &mut Rows<Self>) {
        let change = fact(event).change();
        rows.update("all", move |row| (row.balance, row.events) = (row.balance + change, row.events + 1));
    }
}

/// The same row, put together when it is read: its events from shares, and its balance from each pot's part.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Joined {
    balance: i64,
    events: u64,
}

impl Projection for Joined {
    type Source = Pot;
    const NAME: &str = "joined";
    const SHARED: bool = true;

    fn project(_: &Recorded<Event>, _: &Pot, rows: &mut Rows<Self>) {
        rows.update("all", |share| share.events += 1);
    }

    fn joins() -> Vec<Join<Self>> {
        let balance = |event: &Recorded<Event>, _: &Pot, parts: &mut Parts<i64>| {
            let change = fact(event).change();
            parts.update("all", move |balance| *balance += change);
        };
        vec![
            Join::shares(2, |row: &mut Self, share| row.events += share.events),
            Join::parts(balance, |row, balance| row.balance += balance),
        ]
    }
}

pub const VIEWS: [&str; 4] = ["totals", "odd", "sum", "joined"];
/// Those with the one row `all`.
pub const SHARED_VIEWS: [&str; 2] = ["sum", "joined"];
pub const LISTINGS: [&str; 2] = ["trail", "balance"];

#[derive(Serialize, JsonSchema)]
struct Changed {
    trail: u32,
}

impl Publisher for Changed {
    type Source = Pot;
    const TYPE: &str = "pots.changed.v1";

    fn publish(_: &Recorded<Event>, pot: &Pot) -> Vec<Self> {
        vec![Self { trail: pot.trail }]
    }
}

struct Errands;

impl Saga for Errands {
    type Source = Pot;
    const NAME: &str = "errands";

    fn react(event: &Recorded<Event>, _: &Pot, steps: &mut Steps) {
        let fact = fact(event);
        match fact.kind {
            Kind::Send => steps.send_internal::<Pot>("get", &fact.other.to_string(), fact.answer(Kind::Get)),
            Kind::Arm => {
                let due = event.time + Duration::from_millis(fact.other);
                steps.set_timer::<Pot>("bell", due, event.stream.id(), fact.answer(Kind::Ring));
            }
            Kind::Disarm => steps.cancel_timer("bell"),
            _ => {}
        }
    }

    fn refused(_: &str, _: &Refusal, event: &Recorded<Event>, _: &Pot, steps: &mut Steps) {
        steps.send_internal::<Pot>("return", event.stream.id(), fact(event).answer(Kind::Return));
    }
}

/// An outside service that notes each call, and sometimes loses its answer.
struct Payout(Arc<World>);

impl Effect for Payout {
    type Source = Pot;
    const NAME: &str = "payout";

    fn wants(Event::Happened { fact }: &Event) -> bool {
        fact.kind == Kind::Take
    }

    async fn run(&self, call: Call<Pot>) -> Result<Steps, EffectError> {
        let pot = call.event.stream.id();
        if call.event.tenant == self.0.tenants[0] {
            self.0.journal().payouts.push((pot.parse()?, call.event.version.get(), call.key));
        }
        self.0.pause(200).await;
        if self.0.strikes(super::Trouble::EffectFails) {
            return Err("the payout's answer was lost".into());
        }
        let mut steps = Steps::default();
        steps.send_internal::<Pot>("receipt", pot, fact(&call.event).answer(Kind::Receipt));
        Ok(steps)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Paid {
    pot: usize,
    op: u32,
}

impl Inbox for Paid {
    const TYPE: &str = "paid.v1";

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        let facts = vec![Fact::new(self.op, Kind::Pay, 7)];
        steps.send_internal::<Pot>("pay", &self.pot.to_string(), Command::Record { facts });
        Ok(())
    }
}

pub fn app(world: Arc<World>) -> App {
    let views = App::new("pots").aggregate::<Pot>().projection::<Totals>().projection::<Odd>().projection::<Sum>();
    let views = views.projection::<Joined>();
    views.publisher::<Changed>().saga::<Errands>().effect(Payout(world)).inbox::<Paid>().decision::<Pour>()
}

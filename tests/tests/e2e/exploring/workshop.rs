//! An app with what no example has: an effect's branches and timer, a message's timer, "not yet" for a saga and a timer,
//! a schedule whose rule changes, a single command on the app's schedule, and a row in shares.

use super::replaying::Answers;
use foldbook_core::{
    prelude::*,
    testing::{Exploration, explore},
};
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(60 * 60);

pub const WANTED: &[&str] = &["Helped", "Reminded", "Delivered", "Oiled", "Swept", "Inspected", "$Refused", "waits"];

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Open,
    /// Waits for the other bench to open.
    AskForHelp {
        of: bool,
    },
    Order {
        owner: Personal<String>,
    },
    Oil {
        at_noon: bool,
    },
    StopOiling,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Opened,
    Asked { of: String },
    Helped,
    Unhelped,
    Ordered { owner: Personal<String> },
    Inspected { by: String },
    Reminded { owner: Personal<String> },
    Delivered,
    OilingSet { at_noon: bool },
    OilingStopped,
    Oiled { at: Timestamp },
    Swept,
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Only an open bench takes it.
    WhenOpen(Event),
    Now(Event),
    Oil,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bench {
    is_open: bool,
}

impl Aggregate for Bench {
    const NAME: &str = "bench";
    const COLLECTION: &str = "benches";
    type Command = Command;
    type Internal = Step;
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(vec![match command {
            Command::Open if self.is_open => return Err(Refusal::new("open", "it is open")),
            Command::Open => Event::Opened,
            Command::AskForHelp { of } => Event::Asked { of: if of { "a" } else { "b" }.into() },
            Command::Order { owner } => Event::Ordered { owner },
            Command::Oil { at_noon } => Event::OilingSet { at_noon },
            Command::StopOiling => Event::OilingStopped,
        }])
    }

    fn decide_internal(&self, step: Step, context: &Context<Self>) -> Decision<Event> {
        match step {
            Step::WhenOpen(_) if !self.is_open => Err(Refusal::new("shut", "the bench is not open").not_yet(HOUR)),
            Step::WhenOpen(event) | Step::Now(event) => Ok(vec![event]),
            Step::Oil => {
                Ok(Vec::from_iter(context.scheduled.as_ref().map(|occurrence| Event::Oiled { at: occurrence.time })))
            }
        }
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        self.is_open |= matches!(event.data, Event::Opened);
    }
}

struct Foreman;

impl Saga for Foreman {
    type Source = Bench;
    const NAME: &str = "foreman";

    fn react(event: &Recorded<Event>, _: &Bench, steps: &mut Steps) {
        match &event.data {
            Event::Asked { of } => steps.send_internal::<Bench>("help", of, Step::WhenOpen(Event::Helped)),
            Event::OilingSet { at_noon } => {
                let rule = if *at_noon { "0 12 * * *" } else { "0 20 * * *" };
                steps.set_schedule::<Bench>("oil", Schedule::new(rule, "UTC"), event.stream.id(), Step::Oil);
            }
            Event::OilingStopped => steps.cancel_timer("oil"),
            _ => {}
        }
    }

    fn refused(_: &str, _: &Refusal, event: &Recorded<Event>, _: &Bench, steps: &mut Steps) {
        steps
            .branch("own", |steps| steps.send_internal::<Bench>("note", event.stream.id(), Step::Now(Event::Unhelped)));
    }
}

struct Supplier(Answers);

fn inspect(call: &Call<Bench>, steps: &mut Steps) {
    for bench in ["a", "b"] {
        let by = format!("{}@{}", call.event.stream, call.event.version);
        steps.branch(bench, |steps| steps.send_internal::<Bench>("inspect", bench, Step::Now(Event::Inspected { by })));
    }
}

fn remind(call: &Call<Bench>, steps: &mut Steps) {
    let Event::Ordered { owner } = call.event.data.clone() else { return };
    let id = call.event.stream.id();
    steps.send_internal::<Bench>("note", id, Step::Now(Event::Inspected { by: call.event.version.to_string() }));
    steps.set_timer::<Bench>("reminder", call.event.time + 2 * HOUR, id, Step::Now(Event::Reminded { owner }));
}

impl Effect for Supplier {
    type Source = Bench;
    const NAME: &str = "supplier";

    fn wants(event: &Event) -> bool {
        matches!(event, Event::Ordered { .. })
    }

    async fn run(&self, call: Call<Bench>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        let answer = if self.0.to(Self::NAME, &call.key) == "in stock" { inspect } else { remind };
        answer(&call, &mut steps);
        Ok(steps)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Shipped {
    to_a: bool,
}

impl Inbox for Shipped {
    const TYPE: &str = "shipped";

    fn handle(self, message: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        let due = "2030-01-01T06:00:00Z".parse().unwrap();
        steps.set_timer::<Bench>(&message.id, due, if self.to_a { "a" } else { "b" }, Step::WhenOpen(Event::Delivered));
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Tally {
    events: u64,
}

impl Projection for Tally {
    type Source = Bench;
    const NAME: &str = "tally";
    const SHARED: bool = true;

    fn project(_: &Recorded<Event>, _: &Bench, rows: &mut Rows<Self>) {
        rows.update("all", |row| row.events += 1);
    }

    fn joins() -> Vec<Join<Self>> {
        vec![Join::shares(4, |row, share| row.events += share.events)]
    }
}

pub fn app(answers: Answers) -> App {
    App::new("workshop")
        .aggregate::<Bench>()
        .saga::<Foreman>()
        .effect(Supplier(answers))
        .inbox::<Shipped>()
        .projection::<Tally>()
        .schedule::<Bench>("sweep", Schedule::new("0 22 * * *", "UTC").skip_missed(), "a", Step::Now(Event::Swept))
}

pub fn exploration(app: App) -> Exploration {
    explore(app)
        .answer::<Supplier>("in stock", inspect)
        .answer::<Supplier>("later", remind)
        .accept_refusals("shipped", ["shut"])
}

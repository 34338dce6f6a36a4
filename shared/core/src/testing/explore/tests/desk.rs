//! A desk takes a job, has desk `b` check it, has it printed, and drops it if that takes an hour.

use crate::{
    prelude::*,
    testing::{Exploration, explore},
};
use std::{cell::Cell, collections::HashSet, time::Duration};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    None,
    DecidePanics,
    EvolvePanics,
    DecideCounts,
    DecideGoesThroughAHashSet,
    DecideChangesOverTime,
    EvolveCounts,
    ReactCounts,
    FieldIsSkipped,
    RefusalIsUnanswered,
    TimerIsRefused,
    SagaLoops,
    SagaSpreads,
    TimerLoops,
    DropsWhatIsPrinted,
    ViewPanics,
    RowIsTooLarge,
    JoinPanics,
    JoinPanicsOnTheWay,
    MessageIsTooLarge,
    CommitIsTooLarge,
    NothingIsTaken,
    BranchesShareATimer,
    /// No flaw: a timer that comes when its job is done is told "not yet".
    IdleTimerWaits,
    /// No flaw: each job sets a nightly schedule with its pages, whose command is told "not yet".
    ScheduleWaits,
}

thread_local! {
    static FLAW: Cell<Flaw> = const { Cell::new(Flaw::None) };
    static CALLS: Cell<u32> = const { Cell::new(0) };
    pub static FOLDS: Cell<usize> = const { Cell::new(0) };
}

fn has(flaw: Flaw) -> bool {
    FLAW.get() == flaw
}

fn count_a_call() -> u32 {
    CALLS.replace(CALLS.get() + 1)
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Open,
    Take { pages: u8, author: Personal<String> },
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    Check,
    NotePrinted { author: String },
    Refill { pages: u32 },
    Drop,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Opened,
    Taken { pages: u32, author: Personal<String> },
    Checked,
    Printed { author: String },
    Dropped,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Desk {
    pub is_open: bool,
    pub is_busy: bool,
    #[serde(default, skip_serializing_if = "is_skipped")]
    pub pages: u32,
    sizes: HashSet<u32>,
}

fn is_skipped(_: &u32) -> bool {
    has(Flaw::FieldIsSkipped)
}

impl Desk {
    fn pages_of(&self, asked: u8) -> u32 {
        let call = count_a_call();
        assert!(!(has(Flaw::DecidePanics) && asked == 2), "two pages");
        match FLAW.get() {
            Flaw::DecideCounts => call,
            Flaw::DecideChangesOverTime => u32::from(asked) + u32::from(call > 101),
            Flaw::DecideGoesThroughAHashSet if self.sizes.len() > 1 => self.sizes.iter().copied().next().unwrap_or(0),
            _ => asked.into(),
        }
    }
}

impl Aggregate for Desk {
    const NAME: &str = "desk";
    const COLLECTION: &str = "desks";
    type Command = Command;
    type Internal = Step;
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        match command {
            Command::Open if self.is_open => Err(Refusal::new("open", "it is open")),
            Command::Open => Ok(vec![Event::Opened]),
            Command::Take { .. } if has(Flaw::NothingIsTaken) => {
                Err(Refusal::new("no-paper", "the tray is\u{1b} empty"))
            }
            Command::Take { .. } if self.is_busy => Err(Refusal::new("busy", "it has a job")),
            Command::Take { .. } if has(Flaw::CommitIsTooLarge) => Ok(vec![Event::Checked; 1001]),
            Command::Take { pages, author } => Ok(vec![Event::Taken { pages: self.pages_of(pages), author }]),
        }
    }

    fn decide_internal(&self, step: Step, _: &Context<Self>) -> Decision<Event> {
        match step {
            Step::Check if !self.is_open => Err(Refusal::new("shut", "it is not open")),
            Step::Check => Ok(vec![Event::Checked]),
            Step::NotePrinted { author } if self.is_busy => Ok(vec![Event::Printed { author }]),
            Step::Refill { .. } => Err(Refusal::new("full", "the tray is full").not_yet(HOUR)),
            Step::Drop if self.is_busy || has(Flaw::DropsWhatIsPrinted) || has(Flaw::TimerLoops) => {
                Ok(vec![Event::Dropped])
            }
            Step::Drop if has(Flaw::IdleTimerWaits) => Err(Refusal::new("idle", "it has no job").not_yet(HOUR)),
            Step::Drop if has(Flaw::TimerIsRefused) => Err(Refusal::new("idle", "it has no job")),
            _ => Ok(Vec::new()),
        }
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        FOLDS.set(FOLDS.get() + 1);
        match &event.data {
            Event::Opened => self.is_open = true,
            Event::Taken { pages, author } => {
                assert!(author.get().is_none() && !has(Flaw::EvolvePanics), "a job");
                self.is_busy = true;
                self.pages = if has(Flaw::EvolveCounts) { count_a_call() } else { *pages };
                self.sizes.insert(*pages % 8);
            }
            Event::Printed { .. } | Event::Dropped => self.is_busy = false,
            Event::Checked => {}
        }
    }
}

struct Checks;

impl Saga for Checks {
    type Source = Desk;
    const NAME: &str = "checks";

    fn react(event: &Recorded<Event>, _: &Desk, steps: &mut Steps) {
        let id = event.stream.id();
        match event.data {
            Event::Taken { pages, .. } if has(Flaw::ScheduleWaits) => {
                steps.set_schedule::<Desk>("refill", Schedule::new("0 0 * * *", "UTC"), id, Step::Refill { pages });
            }
            Event::Taken { .. } => {
                let lateness = Duration::from_secs(if has(Flaw::ReactCounts) { count_a_call().into() } else { 0 });
                steps.set_timer::<Desk>("limit", event.time + HOUR + lateness, id, Step::Drop);
                steps.send_internal::<Desk>("check", "b", Step::Check);
            }
            Event::Opened if has(Flaw::BranchesShareATimer) => {
                ["x", "y"].into_iter().for_each(|name| {
                    steps.branch(name, |steps| steps.send_internal::<Desk>("check", name, Step::Check))
                });
            }
            Event::Printed { .. } => steps.cancel_timer("limit"),
            Event::Checked if has(Flaw::SagaLoops) => steps.send_internal::<Desk>("again", id, Step::Check),
            Event::Checked if has(Flaw::SagaSpreads) => {
                ["one", "two"].into_iter().for_each(|name| steps.send_internal::<Desk>(name, id, Step::Check));
            }
            Event::Dropped if has(Flaw::TimerLoops) => {
                steps.set_timer::<Desk>("limit", event.time + HOUR, id, Step::Drop)
            }
            _ => {}
        }
    }

    fn refused(_: &str, _: &Refusal, event: &Recorded<Event>, _: &Desk, steps: &mut Steps) {
        if steps.branch_name().is_some() {
            steps.set_timer::<Desk>("retry", event.time + HOUR, "a", Step::Drop);
        }
        if !has(Flaw::RefusalIsUnanswered) {
            steps.accept_refusal();
        }
    }
}

pub struct Printer;

impl Effect for Printer {
    type Source = Desk;
    const NAME: &str = "printer";

    fn wants(event: &Event) -> bool {
        matches!(event, Event::Taken { .. })
    }

    async fn run(&self, _: Call<Desk>) -> Result<Steps, EffectError> {
        unreachable!("an exploration calls no effect")
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub pages: u32,
    filler: String,
}

impl Projection for Load {
    type Source = Desk;
    const NAME: &str = "load";

    fn project(event: &Recorded<Event>, desk: &Desk, rows: &mut Rows<Self>) {
        if let Event::Taken { .. } = event.data {
            assert!(!has(Flaw::ViewPanics), "a row");
            rows.put(
                "",
                Self { pages: desk.pages, filler: "x".repeat(if has(Flaw::RowIsTooLarge) { 400_000 } else { 0 }) },
            );
        }
        if has(Flaw::JoinPanicsOnTheWay) && !desk.is_busy {
            rows.remove("");
        }
    }

    fn joins() -> Vec<Join<Self>> {
        let fill = |_: &mut Self, _: &str, _: Self| {
            assert!(!has(Flaw::JoinPanics) && !has(Flaw::JoinPanicsOnTheWay), "a lookup");
        };
        vec![Join::lookup(|_| ["a".to_owned()], fill)]
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Done {
    pub author: String,
}

impl Publisher for Done {
    type Source = Desk;
    const TYPE: &str = "desk.done<\"v1\">";

    fn publish(event: &Recorded<Event>, _: &Desk) -> Vec<Self> {
        let Event::Printed { author } = &event.data else { return Vec::new() };
        vec![Self { author: if has(Flaw::MessageIsTooLarge) { "x".repeat(300_000) } else { author.clone() } }]
    }
}

pub fn app() -> App {
    App::new("office").aggregate::<Desk>().saga::<Checks>().effect(Printer).projection::<Load>().publisher::<Done>()
}

pub fn with(flaw: Flaw) -> Exploration {
    exploration(app(), flaw)
}

pub fn exploration(app: App, flaw: Flaw) -> Exploration {
    FLAW.set(flaw);
    CALLS.set(0);
    explore(app).answer::<Printer>("printed", |call, steps| {
        let Event::Taken { author, .. } = &call.event.data else { return };
        let author = author.get().expect("an effect gets personal values open").clone();
        steps.send_internal::<Desk>("note", call.event.stream.id(), Step::NotePrinted { author });
    })
}

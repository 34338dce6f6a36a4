//! The app of a run about long processes. A post takes nearly every mark, so that whatever runs twice shows.
//!
//! A few are special. `picky` refuses odd numbers. `gate` says "not yet" until it is opened, and `shut` does so until
//! the step's time is up. `ill` fails until it is opened.

use crate::simulation::{Trouble, world::World};
use foldbook_core::prelude::*;
use std::{sync::Arc, time::Duration};

pub const BRANCHES: [&str; 5] = ["easy", "picky", "gate", "shut", "ill"];
pub const SHUT_FOR: Duration = Duration::from_secs(3 * 60);

/// Both end soon after a run's trouble does, so that it can come to rest.
pub fn beats() -> Schedule {
    Schedule::new("*/10 13-14 10 3 *", "Europe/Berlin")
}

pub fn rounds() -> Schedule {
    Schedule::new("40 12,13 10 3 *", "UTC")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    Open,
    /// The post gets a row, and so a `Round` at each occurrence of the app's schedule.
    Join,
    Round,
    /// A branch for each of `BRANCHES` has `Reach` recorded there, and then `Done` or `Failed` here. A timer has `Ring` recorded.
    Fan,
    Reach,
    Done,
    Failed,
    Ring,
    /// It sets the schedule, or sets it again, that has `Beat` recorded at `drum`.
    Start,
    Beat,
    /// The effect asks for a delay twice, and then sets a timer that has `Answer` recorded.
    Ask,
    Answer,
    Pay,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mark {
    /// `op` is a caller's number, or the minute of an occurrence.
    Marked { kind: Kind, op: u64 },
}

pub fn mark(kind: Kind, op: u64) -> Mark {
    Mark::Marked { kind, op }
}

pub fn minute_of(time: Timestamp) -> u64 {
    time.millis() / 60_000
}

/// The number of a `Done` or `Failed`.
pub fn of_branch(op: u64, branch: &str) -> u64 {
    op * 10 + BRANCHES.iter().position(|name| *name == branch).unwrap() as u64
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Post {
    is_open: bool,
}

impl Aggregate for Post {
    const NAME: &str = "post";
    const COLLECTION: &str = "posts";
    const SNAPSHOT_EVERY: u64 = 8;
    type Command = Mark;
    type Internal = Mark;
    type Event = Mark;

    fn decide(&self, command: Mark, _: &Context<Self>) -> Decision<Mark> {
        Ok(vec![command])
    }

    fn decide_internal(&self, Mark::Marked { kind, op }: Mark, context: &Context<Self>) -> Decision<Mark> {
        let op = context.scheduled.as_ref().map_or(op, |occurrence| minute_of(occurrence.time));
        let refusal = Refusal::new("no", format!("{kind:?} {op}"));
        match context.stream.id() {
            "picky" if op % 2 == 1 => Err(refusal),
            "drum" if op.is_multiple_of(30) => Err(refusal),
            "gate" if !self.is_open => Err(refusal.not_yet(Duration::from_secs(24 * 60 * 60))),
            "shut" => Err(refusal.not_yet(SHUT_FOR)),
            // No commit may hold that many.
            "ill" if !self.is_open => Ok(vec![mark(kind, op); 1001]),
            _ => Ok(vec![mark(kind, op)]),
        }
    }

    fn evolve(&mut self, event: &Recorded<Mark>) {
        self.is_open |= event.data == mark(Kind::Open, 0);
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Member {}

impl Projection for Member {
    type Source = Post;
    const NAME: &str = "members";

    fn project(event: &Recorded<Mark>, _: &Post, rows: &mut Rows<Self>) {
        if event.data == mark(Kind::Join, 0) {
            rows.put("", Member {});
        }
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::key("all")]
    }
}

struct Fanning;

impl Saga for Fanning {
    type Source = Post;
    const NAME: &str = "fanning";

    fn react(event: &Recorded<Mark>, _: &Post, steps: &mut Steps) {
        let Mark::Marked { kind, op } = event.data;
        let hub = event.stream.id();
        if kind == Kind::Start {
            steps.set_schedule::<Post>("beat", beats(), "drum", mark(Kind::Beat, 0));
        } else if kind == Kind::Fan {
            steps.set_timer::<Post>(
                &format!("ring-{op}"),
                event.time + Duration::from_secs(60),
                hub,
                mark(Kind::Ring, op),
            );
            for name in BRANCHES {
                steps.branch(name, |steps| {
                    steps.send_internal::<Post>("reach", name, mark(Kind::Reach, op));
                    steps.send_internal::<Post>("report", hub, mark(Kind::Done, of_branch(op, name)));
                });
            }
        }
    }

    fn refused(_: &str, _: &Refusal, event: &Recorded<Mark>, _: &Post, steps: &mut Steps) {
        let Mark::Marked { op, .. } = event.data;
        let failed = mark(Kind::Failed, of_branch(op, &steps.branch_name().unwrap()));
        steps.send_internal::<Post>("report", event.stream.id(), failed);
    }
}

struct Polling(Arc<World>);

impl Effect for Polling {
    type Source = Post;
    const NAME: &str = "polling";

    fn wants(Mark::Marked { kind, .. }: &Mark) -> bool {
        *kind == Kind::Ask
    }

    async fn run(&self, call: Call<Post>) -> Result<Steps, EffectError> {
        let Mark::Marked { op, .. } = call.event.data;
        self.0.pause(200).await;
        if self.0.strikes(Trouble::EffectFails) {
            return Err("the answer was lost".into());
        } else if call.attempt < 3 {
            return Err(TryAgain::after(Duration::from_secs(2)).into());
        }
        let mut steps = Steps::default();
        steps.set_timer::<Post>(
            &format!("answer-{op}"),
            call.time + Duration::from_secs(1),
            "easy",
            mark(Kind::Answer, op),
        );
        Ok(steps)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Paid {
    op: u64,
}

impl Inbox for Paid {
    const TYPE: &str = "paid.v1";

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        steps.send_internal::<Post>("pay", "gate", mark(Kind::Pay, self.op));
        Ok(())
    }
}

pub fn app(world: Arc<World>) -> App {
    let app = App::new("posts").aggregate::<Post>().projection::<Member>().saga::<Fanning>().inbox::<Paid>();
    app.effect(Polling(world))
        .schedule_for_each::<Member, Post>("round", rounds(), "all", |id, _| (id.into(), mark(Kind::Round, 0)))
}

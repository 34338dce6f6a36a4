//! A domain that does as it is told, and notes all that it gets.

use foldbook_core::prelude::*;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(60 * 60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Do {
    Note {
        text: String,
    },
    /// Says how the desk answers steps from now on: `yes`, `no`, `later` or `broken`.
    Mood {
        mood: String,
    },
    /// Has each of these desks take a note, in a branch of its own.
    Fan {
        text: String,
        desks: Vec<String>,
    },
    /// The same, with no branch.
    Tell {
        text: String,
        desks: Vec<String>,
    },
    /// Each refusal is answered with a step to the next desk, `no0`, `no1` and so on.
    Chain {
        length: usize,
    },
    Every {
        rule: String,
        zone: String,
        skips: bool,
    },
    Stop,
    Call,
}

pub fn note(text: &str) -> Do {
    Do::Note { text: text.into() }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Desk {
    pub notes: Vec<String>,
    mood: String,
}

impl Aggregate for Desk {
    const NAME: &str = "desk";
    const COLLECTION: &str = "desks";
    type Command = Do;
    type Internal = Do;
    type Event = Do;

    fn decide(&self, command: Do, _: &Context<Self>) -> Decision<Do> {
        Ok(vec![command])
    }

    fn decide_internal(&self, step: Do, context: &Context<Self>) -> Decision<Do> {
        match self.mood.as_str() {
            mood if mood == "later" || context.stream.id().starts_with("later") => {
                Err(Refusal::new("busy", "the desk is busy").not_yet(HOUR))
            }
            // No commit may hold that many.
            "broken" => Ok(vec![step; 1001]),
            mood if mood == "no" || context.stream.id().starts_with("no") => {
                Err(Refusal::new("no", "the desk says no"))
            }
            _ => Ok(vec![context.scheduled.as_ref().map_or(step, |occurrence| note(&occurrence.date))]),
        }
    }

    fn evolve(&mut self, event: &Recorded<Do>) {
        match &event.data {
            Do::Note { text } => self.notes.push(text.clone()),
            Do::Mood { mood } => self.mood.clone_from(mood),
            _ => {}
        }
    }
}

/// With `EDIT` 1 it has renamed its branches, with 2 a step in them, with 3 it has another rule,
/// and with 4 it has no branch for the text `dropped`.
pub struct Clerk<const EDIT: u8>;

impl<const EDIT: u8> Saga for Clerk<EDIT> {
    type Source = Desk;
    const NAME: &str = "clerk";

    fn react(event: &Recorded<Do>, _: &Desk, steps: &mut Steps) {
        let id = event.stream.id();
        match &event.data {
            Do::Fan { text, .. } if EDIT == 4 && text == "dropped" => {}
            Do::Fan { text, desks } => {
                for desk in desks {
                    steps.branch(&if EDIT == 1 { desk.to_uppercase() } else { desk.clone() }, |steps| {
                        steps.send_internal::<Desk>(if EDIT == 2 { "begin" } else { "start" }, "log", note(desk));
                        steps.send_internal::<Desk>("note", desk, note(text));
                    });
                }
                steps.set_timer::<Desk>("bell", event.time + 10 * MINUTE, id, note("bell"));
            }
            Do::Tell { text, desks } => {
                desks.iter().for_each(|desk| steps.send_internal::<Desk>(desk, desk, note(text)))
            }
            Do::Chain { .. } => {
                steps.set_timer::<Desk>("bell", event.time + 10 * MINUTE, id, note("bell"));
                steps.send_internal::<Desk>("0", "no0", note("chain"));
            }
            Do::Every { rule, zone, skips } => {
                let schedule = Schedule::new(if EDIT == 3 { "0 0 2 * *" } else { rule }, zone);
                steps.set_schedule::<Desk>(
                    "every",
                    if *skips { schedule.skip_missed() } else { schedule },
                    id,
                    note(""),
                );
            }
            Do::Stop => steps.cancel_timer("every"),
            _ => {}
        }
    }

    fn refused(step: &str, _: &Refusal, event: &Recorded<Do>, _: &Desk, steps: &mut Steps) {
        let text = match (&event.data, step.parse::<usize>()) {
            (Do::Chain { length }, Ok(link)) if link + 1 < *length => {
                return steps.send_internal::<Desk>(&(link + 1).to_string(), &format!("no{}", link + 1), note("chain"));
            }
            (Do::Fan { text, .. }, _) if text == "remind" => {
                return steps.set_timer::<Desk>("remind", event.time + HOUR, "a", note(step));
            }
            _ => format!("{} refused {step}", steps.branch_name().unwrap_or_default()),
        };
        steps.send_internal::<Desk>("refused", event.stream.id(), note(text.trim()));
    }
}

type Answering = fn(&Call<Desk>, &mut Steps) -> Result<(), EffectError>;

/// It keeps each call's attempt and time.
#[derive(Clone)]
pub struct Phone {
    answer: Answering,
    pub calls: Arc<Mutex<Vec<(u32, Timestamp)>>>,
}

impl Phone {
    pub fn new(answer: Answering) -> Self {
        Self { answer, calls: Arc::default() }
    }

    pub fn attempts(&self) -> Vec<u32> {
        self.calls.lock().unwrap().iter().map(|call| call.0).collect()
    }
}

impl Effect for Phone {
    type Source = Desk;
    const NAME: &str = "phone";

    fn wants(event: &Do) -> bool {
        *event == Do::Call
    }

    async fn run(&self, call: Call<Desk>) -> Result<Steps, EffectError> {
        self.calls.lock().unwrap().push((call.attempt, call.time));
        let mut steps = Steps::default();
        (self.answer)(&call, &mut steps).map(|()| steps)
    }
}

/// Each desk takes a note in a branch of its own: now, or by a timer.
#[derive(Deserialize, JsonSchema)]
pub struct Letter {
    desks: Vec<String>,
    at: Option<Timestamp>,
}

impl Inbox for Letter {
    const TYPE: &str = "letter.v1";

    fn handle(self, message: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        for desk in &self.desks {
            steps.branch(desk, |steps| match self.at {
                Some(due) => steps.set_timer::<Desk>(desk, due, desk, note(&message.id)),
                None => steps.send_internal::<Desk>("note", desk, note(&message.id)),
            });
        }
        Ok(())
    }
}

/// A desk has a row once it has had a mood.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Staffed {
    pub mood: String,
}

impl Projection for Staffed {
    type Source = Desk;
    const NAME: &str = "staffed";

    fn project(event: &Recorded<Do>, _: &Desk, rows: &mut Rows<Self>) {
        if let Do::Mood { mood } = &event.data {
            rows.put("", Staffed { mood: mood.clone() });
        }
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![
            ListedBy::key("all").only(|row| row.mood != "gone"),
            ListedBy::new("by-mood", |row: &Self| row.mood.clone()),
        ]
    }
}

pub fn edited<const EDIT: u8>() -> App {
    App::new("desks").aggregate::<Desk>().saga::<Clerk<EDIT>>().inbox::<Letter>().projection::<Staffed>()
}

pub fn app() -> App {
    edited::<0>()
}

pub fn with_nightly(rule: &str) -> App {
    app().schedule_for_each::<Staffed, Desk>("nightly", Schedule::new(rule, "Europe/Berlin"), "all", |id, _| {
        (id.into(), note(""))
    })
}

pub fn nightly() -> App {
    with_nightly("30 2 * * *")
}

//! A domain whose one decision does as its request says.

use foldbook::{Error, Executed, Request};
use foldbook_core::{Ask, Halt, Joint, prelude::*};
use foldbook_tests::Instance;
use serde_json::Value;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Jar {
    pub amount: i64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Add { amount: i64 },
}

#[derive(Serialize, Deserialize)]
pub enum Internal {
    Add {
        amount: i64,
    },
    /// Takes back the event at this version, once.
    Undo {
        version: Version,
    },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Added { amount: i64 },
}

impl Aggregate for Jar {
    const NAME: &str = "jar";
    const COLLECTION: &str = "jars";
    const SNAPSHOT_EVERY: u64 = 10;
    type Command = Command;
    type Internal = Internal;
    type Event = Event;

    fn decide(&self, Command::Add { amount }: Command, _: &Context<Self>) -> Decision<Event> {
        if self.amount + amount < 0 {
            return Err(Refusal::new("too-little", format!("it has {}", self.amount)));
        }
        Ok(vec![Event::Added { amount }])
    }

    fn needs_internal(command: &Internal) -> Needs {
        let Internal::Undo { version } = command else { return Needs::default() };
        Needs::default().event(*version).once(format!("undo:{version}"), Refusal::new("undone", "it is undone"))
    }

    fn decide_internal(&self, command: Internal, context: &Context<Self>) -> Decision<Event> {
        let amount = match command {
            Internal::Add { amount } => amount,
            Internal::Undo { version } => {
                let Event::Added { amount } = context.event(version).ok_or(Refusal::new("no-event", "none"))?.data;
                -amount
            }
        };
        self.decide(Command::Add { amount }, context)
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        let Event::Added { amount } = event.data;
        self.amount += amount;
    }

    fn permit(&self, caller: &Caller, _: Access<Command>) -> Permit {
        caller.has_scope("jars").into()
    }
}

/// Adds to its home the sum of the jars that it reads and peeks at, and `own`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Mix {
    pub read: Vec<String>,
    pub peek: Vec<String>,
    pub own: i64,
    /// Refuses unless that sum is this.
    pub expect: Option<i64>,
    /// Sends these by internal commands.
    pub add: Vec<(String, i64)>,
    /// Sends 1 to each by the public command.
    pub ask: Vec<String>,
    /// Adds 1 to the jar that is named after the sum.
    pub follow: bool,
    pub undo: Option<(String, Version)>,
    pub not_at_home: bool,
    /// Adds 1 to the jar that is named after the time.
    pub stamp: bool,
}

impl JointDecision for Mix {
    type Home = Jar;
    const NAME: &str = "mix";

    fn decide(&self, _: &Jar, joint: &mut Joint) -> Result<(), Halt> {
        let mut sum = self.own + joint.read_all::<Jar>(&self.read)?.iter().map(|jar| jar.amount).sum::<i64>();
        for id in &self.peek {
            sum += joint.peek::<Jar>(id)?.amount;
        }
        if self.expect.is_some_and(|expected| expected != sum) {
            return Err(Refusal::new("other-sum", sum.to_string()).into());
        }
        if !self.not_at_home {
            joint.send_internal::<Jar>(joint.stream.id(), Internal::Add { amount: sum });
        }
        self.add.iter().for_each(|(id, amount)| joint.send_internal::<Jar>(id, Internal::Add { amount: *amount }));
        self.ask.iter().for_each(|id| joint.send::<Jar>(id, Command::Add { amount: 1 }));
        self.undo.iter().for_each(|(id, version)| joint.send_internal::<Jar>(id, Internal::Undo { version: *version }));
        if self.stamp {
            joint.send_internal::<Jar>(&joint.time.millis().to_string(), Internal::Add { amount: 1 });
        }
        if self.follow {
            joint.send_internal::<Jar>(&format!("n{sum}"), Internal::Add { amount: 1 });
        }
        Ok(())
    }

    fn permit(&self, ask: &Ask, _: &Jar) -> Permit {
        ask.is_own("jar").into()
    }
}

pub fn app() -> App {
    App::new("jars").decision::<Mix>().aggregate::<Jar>()
}

pub async fn mix(instance: &Instance, home: &str, body: Value) -> Result<Executed, Error> {
    instance.store.decide::<Mix>(home, serde_json::from_value(body).unwrap(), Request::by(Caller::local())).await
}

pub async fn add(instance: &Instance, id: &str, amount: i64) {
    instance.store.execute::<Jar>(id, Command::Add { amount }, Request::by(Caller::local())).await.unwrap();
}

pub async fn amount(instance: &Instance, id: &str) -> i64 {
    instance.store.load::<Jar>(id, &Caller::local()).await.unwrap().map_or(0, |loaded| loaded.state.amount)
}

/// The operations since this was last asked.
pub fn operations(instance: &Instance) -> Vec<String> {
    instance.faults.take_calls().into_iter().map(|call| call.operation).collect()
}

//! What a test has said about its app, with the types erased.

use super::{fault::Fault, moves::Sender, world::World};
use crate::{
    Caller,
    erased::{Command, Domain, EffectInput, StepPlan, panic_message},
};
use serde_json::Value;
use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
};

/// What can come from outside the app.
#[derive(Clone, PartialEq)]
pub(super) enum Target {
    /// A public command's variant, or a decision's name.
    Command {
        aggregate: &'static str,
        name: String,
    },
    Internal {
        aggregate: &'static str,
        name: String,
    },
    Message {
        kind: &'static str,
    },
}

impl Target {
    /// None for a message, which may go to any.
    pub fn aggregate(&self) -> Option<&'static str> {
        match self {
            Self::Command { aggregate, .. } | Self::Internal { aggregate, .. } => Some(aggregate),
            Self::Message { .. } => None,
        }
    }
}

pub(super) struct Example {
    pub target: Target,
    /// An internal command's whole JSON, and the fields of any other.
    pub body: Value,
}

pub(super) struct Answer {
    pub effect: &'static str,
    pub name: &'static str,
    pub steps: Box<dyn Fn(EffectInput) -> Result<StepPlan, String>>,
}

/// It is given a stream's id.
pub(super) type Filter = Box<dyn Fn(&World, &str, &Command) -> bool>;
/// It is given any event as a `Recorded`, and the state after it.
pub(super) type EventInvariant = Box<dyn Fn(&dyn Any, &dyn Any)>;
pub(super) type Invariant = Box<dyn Fn(&World)>;

pub(super) struct Setup {
    pub domain: Rc<Domain>,
    /// All of the domain's parts that send steps.
    pub senders: Vec<Sender>,
    pub callers: Vec<Caller>,
    pub examples: Vec<Example>,
    pub answers: Vec<Answer>,
    pub filters: Vec<(&'static str, Filter)>,
    pub after_each: Vec<EventInvariant>,
    pub always: Vec<Invariant>,
    pub at_rest: Vec<Invariant>,
    /// A sender's name, and a refusal's code.
    pub accepted_refusals: Vec<(String, String)>,
    /// A sender's name, and a timer's.
    pub endless: Vec<(String, String)>,
    pub unreached: Vec<String>,
}

impl Setup {
    pub fn new(domain: Domain) -> Self {
        let sagas = domain.sagas.iter().map(|saga| Sender::Saga(saga.name.into()));
        let effects = domain.effects.iter().map(|effect| Sender::Effect(effect.name.into()));
        let messages = domain.inboxes.iter().map(|inbox| Sender::Message(inbox.kind.into()));
        let schedules = domain.schedules.iter().map(|schedule| Sender::Schedule(schedule.name.into()));
        Self {
            senders: sagas.chain(effects).chain(messages).chain(schedules).collect(),
            domain: domain.into(),
            callers: Vec::from(["ada", "bob"].map(|name| Caller::jwt(name, ["openid"]))),
            examples: Vec::new(),
            answers: Vec::new(),
            filters: Vec::new(),
            after_each: Vec::new(),
            always: Vec::new(),
            at_rest: Vec::new(),
            accepted_refusals: Vec::new(),
            endless: Vec::new(),
            unreached: Vec::new(),
        }
    }

    pub fn answers_of(&self, effect: &str) -> Vec<&Answer> {
        self.answers.iter().filter(|answer| answer.effect == effect).collect()
    }

    /// An effect's steps are in code that is never run here, so with no answer they would go untried.
    pub fn require_answers(&self) -> Result<(), String> {
        let mut effects = self.domain.effects.iter().filter(|effect| effect.replayable.is_none());
        effects.find(|effect| self.answers_of(effect.name).is_empty()).map_or(Ok(()), |effect| {
            Err(format!(
                "an exploration never calls the effect {}, so it must be told each way in which that can end: \
                 `.answer::<TheEffect>(\"done\", |call, steps| …)`, or `|_, _| {{}}` for one with no steps",
                effect.name
            ))
        })
    }
}

/// Runs a closure of the test's own. `headline` is for its panic.
pub(super) fn run_closure<T>(headline: &str, closure: impl FnOnce() -> T) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(closure)).map_err(|panic| Fault::new(headline, panic_message(&*panic)))
}

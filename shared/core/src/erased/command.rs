//! A command of any aggregate, or a decision over several streams.

use super::{Planner, cast, guarded, text};
use crate::{Aggregate, JointDecision, Needs, Refusal, StreamId, Version, codec::split_variant};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::any::Any;

const MAX_NEEDS: usize = 16;

/// A command and the stream that it is for.
pub struct Addressed {
    pub stream: StreamId,
    pub command: Command,
}

pub struct Command {
    kind: CommandKind,
    /// The command as compact JSON, the same however the request was spelled.
    pub json: String,
    pub earlier: Vec<Version>,
    pub once: Vec<(String, Refusal)>,
}

enum CommandKind {
    Public(Box<dyn Any + Send + Sync>),
    /// Its type need not be `Clone`, so it is read from the JSON each time.
    Internal,
    Joint(Box<dyn Planner>),
}

/// A command in the types of its aggregate.
pub(crate) enum TypedCommand<A: Aggregate> {
    Public(A::Command),
    Internal(A::Internal),
}

/// A decision as JSON: its name and its body. No command looks like this, so code that lacks
/// decisions fails on a timer that holds one, and keeps it.
#[derive(Serialize, Deserialize)]
pub(super) enum StoredDecision<B = Box<RawValue>> {
    #[serde(rename = "$decision")]
    Named(String, B),
}

pub(crate) fn decision_json<D: JointDecision>(decision: &D) -> Result<String, String> {
    text(&StoredDecision::Named(D::NAME.into(), decision))
}

/// The name of the variant or decision in a step's command, and the JSON of its fields.
pub(crate) fn name_and_fields(command: &str) -> Result<(String, String), String> {
    match serde_json::from_str::<StoredDecision>(command) {
        Ok(StoredDecision::Named(name, body)) => Ok((name, body.get().into())),
        Err(_) => split_variant(command),
    }
}

impl Command {
    /// A public command of `A`.
    pub fn public<A: Aggregate>(command: A::Command) -> Result<Self, String> {
        let json = text(&command)?;
        let needs = guarded(|| Ok(A::needs(&command)))?;
        Self::new(CommandKind::Public(Box::new(command)), json, needs)
    }

    /// An internal command of `A`.
    pub fn internal<A: Aggregate>(command: A::Internal) -> Result<Self, String> {
        Self::new(CommandKind::Internal, text(&command)?, guarded(|| Ok(A::needs_internal(&command)))?)
    }

    /// A decision, for its home stream.
    pub fn joint<D: JointDecision>(decision: D) -> Result<Self, String> {
        let json = decision_json(&decision)?;
        Self::new(CommandKind::Joint(Box::new(decision)), json, Needs::default())
    }

    fn new(kind: CommandKind, json: String, needs: Needs) -> Result<Self, String> {
        if needs.events.len().max(needs.once.len()) > MAX_NEEDS || needs.once.iter().any(|once| once.0.len() > 200) {
            return Err(format!("a command may need {MAX_NEEDS} events, and {MAX_NEEDS} keys of up to 200 bytes"));
        }
        Ok(Self { kind, json, earlier: needs.events, once: needs.once })
    }

    /// No rule is asked about an internal command, since only the app's own code can send one.
    pub fn is_internal(&self) -> bool {
        matches!(self.kind, CommandKind::Internal)
    }

    pub fn as_decision(&self) -> Option<&dyn Planner> {
        if let CommandKind::Joint(decision) = &self.kind { Some(&**decision) } else { None }
    }

    pub(crate) fn to_public<A: Aggregate>(&self) -> Result<A::Command, String> {
        let CommandKind::Public(value) = &self.kind else { return Err("this is no public command".into()) };
        cast(&**value).cloned()
    }

    pub(crate) fn typed<A: Aggregate>(&self) -> Result<TypedCommand<A>, String> {
        if self.is_internal() {
            return serde_json::from_str(&self.json).map(TypedCommand::Internal).map_err(|error| error.to_string());
        }
        self.to_public::<A>().map(TypedCommand::Public)
    }
}

impl<A: Aggregate> TypedCommand<A> {
    pub fn decide(self, state: &A, context: &crate::Context<A>) -> crate::Decision<A::Event> {
        match self {
            Self::Public(command) => state.decide(command, context),
            Self::Internal(command) => state.decide_internal(command, context),
        }
    }
}

//! What goes into deciding, and what comes out.

use super::{fingerprint::Fingerprint, request::Request};
use crate::{
    aws::PlannedWrite,
    failure::{Failure, Result},
    log::Commit,
    streams::Fold,
};
use foldbook_core::{
    Aggregate, StreamId, Tenant, Timestamp, Version,
    erased::{Addressed, Command, Folded, Occurrence, Planner, StoredEvent},
};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Up to 50 commands, on any streams, that take effect together or not at all.
#[derive(Default)]
#[must_use]
pub struct Batch(Vec<Result<Addressed>>);

impl Batch {
    /// Adds a command for the stream of `A` with this id.
    pub fn with<A: Aggregate>(self, id: &str, command: A::Command) -> Self {
        self.add::<A>(id, Command::public::<A>(command))
    }

    /// Adds an internal command. No rule is asked for it, so the code that sends it must check the caller.
    pub fn with_internal<A: Aggregate>(self, id: &str, command: A::Internal) -> Self {
        self.add::<A>(id, Command::internal::<A>(command))
    }

    pub(crate) fn add<A: Aggregate>(mut self, id: &str, command: Result<Command, String>) -> Self {
        let stream = StreamId::of::<A>(id).map_err(Failure::from);
        self.0.push(stream.and_then(|stream| Ok(Addressed { stream, command: command.map_err(Failure::inner)? })));
        self
    }

    pub(crate) fn commands(self) -> Result<Vec<Addressed>> {
        self.0.into_iter().collect()
    }
}

/// A request with its commands, or with one decision over several streams.
pub(super) struct Submission<'a> {
    pub tenant: &'a Tenant,
    pub commands: &'a [Addressed],
    pub request: &'a Request,
    pub fingerprint: Option<Fingerprint>,
}

#[derive(Clone, Copy)]
pub(super) struct SubmittedDecision<'a> {
    pub home: &'a StreamId,
    pub planner: &'a dyn Planner,
}

impl<'a> Submission<'a> {
    pub fn decision(&self) -> Option<SubmittedDecision<'a>> {
        let [Addressed { stream, command }] = self.commands else { return None };
        Some(SubmittedDecision { home: stream, planner: command.as_decision()? })
    }

    /// The streams that the request itself names. They keep its key, and its preconditions are about them.
    pub fn streams(&self) -> BTreeSet<StreamId> {
        self.commands.iter().map(|command| command.stream.clone()).collect()
    }

    pub fn names(&self, stream: &StreamId) -> bool {
        self.commands.iter().any(|command| command.stream == *stream)
    }
}

/// The fold of each stream that a request writes or reads.
pub(super) type Folds = BTreeMap<StreamId, Fold>;

/// What to write, if anything, and what to answer once that is done.
pub(super) struct Proposal {
    pub commits: Vec<Proposed>,
    pub claims: Vec<PlannedWrite>,
    /// The answer is a failure if the commits record a refusal.
    pub answer: Result<Vec<CommandOutcome>>,
}

impl Proposal {
    pub fn to_answer(outcomes: Vec<CommandOutcome>) -> Self {
        Self { commits: Vec::new(), claims: Vec::new(), answer: Ok(outcomes) }
    }
}

/// A commit that is ready to append, with the state that it leads to.
pub(super) struct Proposed {
    pub commit: Commit,
    pub state: Box<dyn Folded>,
}

/// A stream that a decision wrote to, besides its home.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Moved {
    /// The stream.
    pub stream: StreamId,
    /// Its version after the decision.
    pub version: Version,
}

/// What one command or decision did.
#[derive(Clone, Debug)]
pub(super) struct CommandOutcome {
    pub tenant: Tenant,
    pub stream: StreamId,
    /// The stream's version after it; its events end there.
    pub version: Version,
    pub time: Timestamp,
    pub actor: String,
    pub events: Vec<StoredEvent>,
    pub others: Vec<Moved>,
}

impl CommandOutcome {
    pub fn occurrences(&self) -> impl Iterator<Item = Occurrence<'_>> {
        let first = self.version.get() + 1 - self.events.len() as u64;
        let place = |(version, event)| Occurrence {
            tenant: &self.tenant,
            stream: &self.stream,
            version: Version::new(version),
            time: self.time,
            actor: &self.actor,
            event,
        };
        (first..).zip(&self.events).map(place)
    }
}

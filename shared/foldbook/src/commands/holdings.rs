//! The unique values that a stream holds by its history and today's rules, whatever the records say.

use super::unique_values::{StreamChange, UniqueValues};
use crate::{
    aws::PlannedWrite,
    failure::{Failure, Result},
    log::Commit,
    streams::{Evolved, evolve},
    vault::{StreamClaim, Vault},
};
use foldbook_core::{
    Refusal, StreamId, Unique,
    erased::{Claimed, Folded, Occurrence, StoredEvent, Taken, UniqueChange},
};
use futures::future::try_join_all;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// What a stream can hold one of.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ValueName {
    Unique(Unique),
    Personal(&'static str),
}

impl ValueName {
    pub fn of(claim: &Claimed) -> Self {
        match claim {
            Claimed::Unique(change) => Self::Unique(change.value.clone()),
            Claimed::Personal(taken) => Self::Personal(taken.name),
        }
    }

    /// The name of its rule.
    pub fn rule(&self) -> &str {
        match self {
            Self::Unique(value) => &value.name,
            Self::Personal(name) => name,
        }
    }

    pub fn release(&self) -> Claimed {
        match self {
            Self::Unique(value) => Claimed::Unique(UniqueChange { value: value.clone(), take_or: None }),
            Self::Personal(name) => Claimed::Personal(Taken { name, take: None }),
        }
    }

    /// A personal value must not reach a terminal or a log.
    pub fn describe(&self) -> String {
        match self {
            Self::Unique(value) => value.to_string(),
            Self::Personal(name) => format!("the same {name}"),
        }
    }
}

/// The value that a claim takes, and the answer if it is held. None if it is a release.
pub(crate) fn taken_by(claim: &Claimed) -> Option<(&str, &Refusal)> {
    match claim {
        Claimed::Unique(change) => Some((&change.value.value, change.take_or.as_ref()?)),
        Claimed::Personal(taken) => taken.take.as_ref().map(|take| (take.value.as_str(), &take.otherwise)),
    }
}

/// A stream's last take or release of each value.
#[derive(Default)]
pub(crate) struct LastClaims {
    pub claims: BTreeMap<ValueName, Claimed>,
    /// `claims` sees the state before an event's command, and a commit does not show where its commands begin. These
    /// values come out otherwise if it held one command than if each event had its own.
    pub uncertain: BTreeSet<ValueName>,
}

impl LastClaims {
    /// Where the two readings of a commit differ, the second counts.
    fn add(&mut self, as_one_command: Vec<Claimed>, event_by_event: Vec<Claimed>) {
        let by_name = |all: Vec<Claimed>| BTreeMap::from_iter(all.into_iter().map(|one| (ValueName::of(&one), one)));
        let [first, second] = [as_one_command, event_by_event].map(by_name);
        for name in first.keys().chain(second.keys()) {
            let [one, other] =
                [&first, &second].map(|all| all.get(name).map(|claim| taken_by(claim).map(|take| take.0)));
            if one == other {
                self.uncertain.remove(name)
            } else {
                self.uncertain.insert(name.clone())
            };
        }
        self.claims.extend(first.into_iter().chain(second));
    }
}

fn claims_of(state: &dyn Folded, event: &StoredEvent, at: Occurrence<'_>) -> Result<Vec<Claimed>> {
    // The cause could quote a personal value.
    let failed = || Failure::fault("`claims` fails on the event, or it does not read once it is opened");
    state.claims(event).map_err(|_| failed().at(at.stream, at.version))
}

/// What code without a rule has left in the records of a value.
pub(crate) enum Mismatch {
    Free,
    HeldBy(StreamId),
    /// The stream has released it.
    StillHeld,
}

/// Both kinds of unique value, for work that has no command.
pub(crate) struct Holders {
    unique_values: UniqueValues,
    vault: Arc<Vault>,
}

impl Holders {
    pub fn new(unique_values: UniqueValues, vault: &Arc<Vault>) -> Self {
        Self { unique_values, vault: vault.clone() }
    }

    /// Folds a commit into `state`, and adds its claims to `last`.
    pub async fn fold(
        &self,
        commit: &Commit,
        state: &mut dyn Folded,
        last: &mut LastClaims,
        mut see: impl FnMut(Evolved<'_>) -> Result<()>,
    ) -> Result<()> {
        let opened = self.opened(commit).await?;
        let mut as_one_command = Vec::new();
        for (at, event) in commit.occurrences().zip(&opened) {
            as_one_command.extend(claims_of(state, event, at).unwrap_or_default());
        }
        let mut event_by_event = Vec::new();
        for (at, event) in commit.occurrences().zip(&opened) {
            // Only the first event is sure to have met this state.
            let claims = claims_of(state, event, at);
            event_by_event.extend(if at.version == commit.version { claims? } else { claims.unwrap_or_default() });
            evolve(state, [at], &mut see)?;
        }
        last.add(as_one_command, event_by_event);
        Ok(())
    }

    /// A commit's events with their personal values, as `decide` saw them.
    async fn opened(&self, commit: &Commit) -> Result<Vec<StoredEvent>> {
        let mut opener = self.vault.opener();
        let mut events = Vec::new();
        for event in &commit.events {
            let data = match opener.unseal(&event.data).await {
                // The store was imported without its keys, and so without its personal claims.
                Err(failure) if failure.is_fault() => event.data.clone(),
                opened => opened?,
            };
            events.push(StoredEvent { kind: event.kind.clone(), schema: event.schema, data });
        }
        Ok(events)
    }

    pub async fn holder(&self, name: &ValueName, value: &str) -> Result<Option<StreamId>> {
        match name {
            ValueName::Unique(unique) => self.unique_values.holder(unique).await,
            ValueName::Personal(name) => self.vault.holder(name, value).await,
        }
    }

    /// How the records differ from what they must say of a stream that has made this claim last.
    pub async fn mismatch(&self, stream: &StreamId, claim: &Claimed) -> Result<Option<Mismatch>> {
        let holders = match claim {
            Claimed::Unique(change) => Vec::from_iter(self.unique_values.holder(&change.value).await?),
            Claimed::Personal(Taken { take: None, .. }) => return Ok(None),
            Claimed::Personal(Taken { name, take: Some(take) }) => {
                let spellings = std::iter::once(&take.value).chain(take.former.iter().flatten());
                try_join_all(spellings.map(|value| self.vault.holder(name, value)))
                    .await?
                    .into_iter()
                    .flatten()
                    .collect()
            }
        };
        let is_its_own = holders.contains(stream);
        if taken_by(claim).is_none() {
            return Ok(is_its_own.then_some(Mismatch::StillHeld));
        }
        if is_its_own || (matches!(claim, Claimed::Personal(_)) && self.vault.is_forgotten(stream).await?) {
            return Ok(None);
        }
        Ok(Some(holders.into_iter().next().map_or(Mismatch::Free, Mismatch::HeldBy)))
    }

    /// The writes that make a claim. There are none if it changes nothing.
    pub async fn plan(&self, stream: &StreamId, claim: Claimed) -> Result<Vec<PlannedWrite>> {
        let writes = match claim {
            Claimed::Unique(change) => self.unique_values.plan(&[StreamChange { stream, change }]).await?,
            Claimed::Personal(_) if self.vault.is_forgotten(stream).await? => Vec::new(),
            Claimed::Personal(claim) => self.vault.plan_claims(&[StreamClaim { stream, claim }]).await?,
        };
        Ok(if writes.iter().all(|write| write.condition_check.is_some()) { Vec::new() } else { writes })
    }
}

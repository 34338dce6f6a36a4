//! The unique values that a stream holds by its history and today's rules, whatever the records say.

use super::unique_values::{StreamChange, UniqueValues};
use crate::{
    aws::PlannedWrite,
    failure::{Failure, Result},
    log::Commit,
    vault::{StreamClaim, Vault},
};
use foldbook_core::{
    Refusal, StreamId, Unique,
    erased::{Claimed, Folded, StoredEvent, Taken, UniqueChange},
};
use futures::future::try_join_all;
use std::{collections::BTreeMap, sync::Arc};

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
pub(crate) type LastClaims = BTreeMap<ValueName, Claimed>;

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

    /// Adds the claims of a commit, given the state before it. Its personal values are opened, as `decide` saw them.
    pub async fn add_claims(&self, commit: &Commit, state: &dyn Folded, last: &mut LastClaims) -> Result<()> {
        let mut opener = self.vault.opener();
        for at in commit.occurrences() {
            let data = match opener.unseal(&at.event.data).await {
                // The store was imported without its keys, and so without its personal claims.
                Err(failure) if failure.is_fault() => at.event.data.clone(),
                opened => opened?,
            };
            let event = StoredEvent { kind: at.event.kind.clone(), schema: at.event.schema, data };
            // The cause could quote a personal value.
            let failed = |_| Failure::fault("`claims` fails on the event, or it does not read once it is opened");
            let claims = state.claims(&event).map_err(|cause| failed(cause).at(at.stream, at.version))?;
            last.extend(claims.into_iter().map(|claim| (ValueName::of(&claim), claim)));
        }
        Ok(())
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

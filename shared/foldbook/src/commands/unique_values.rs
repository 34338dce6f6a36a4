//! Values that only one stream may hold, and that are not about a person. Personal values are in `vault`,
//! and so is the rule for who gets a value of either kind.

use crate::{
    aws::{Export, Key, PlannedWrite, Record, RecordKind, Records, Revised, Table},
    encoding::derived_id,
    failure::{Failure, Result},
    streams::Aggregates,
    vault::{TakeOrRelease, holder_after},
};
use foldbook_core::{
    Caller, StreamId, Unique,
    erased::{UniqueChange, is_name, quoted},
};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MAX_BYTES: usize = 1000;
/// A transaction has 100 items, and one is the commit.
const MAX_CHANGED: usize = 99;

/// The record of one value. It stays once the value is released, so that a repeat of an import cannot give the value back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Holding {
    name: String,
    within: String,
    value: String,
    holder: Option<StreamId>,
    /// How often its holder has changed.
    changes: u64,
    /// How many of those changes came with an import.
    #[serde(default)]
    imported: u64,
}

impl Record for Holding {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "unique", export: Export::Always };
}

impl Holding {
    /// The record of a value that no stream has ever held.
    fn unused(unique: &Unique) -> Self {
        let Unique { name, within, value, .. } = unique.clone();
        Self { name, within, value, holder: None, changes: 0, imported: 0 }
    }

    /// The record after a request's changes. None if they leave its holder as it is.
    fn after(&self, changes: &[TakeOrRelease<'_>]) -> Result<Option<Self>> {
        let holder = holder_after(self.holder.as_ref(), changes)?.cloned();
        Ok((holder != self.holder).then(|| Self { holder, changes: self.changes.saturating_add(1), ..self.clone() }))
    }

    /// What an import of this record makes of the store's. None leaves that as it is.
    pub fn imported_over(&self, ours: Option<&Self>) -> Result<Option<Self>> {
        let theirs = Self { imported: self.changes, ..self.clone() };
        let Some(ours) = ours else { return Ok(Some(theirs)) };
        if theirs.changes <= ours.imported {
            return Ok(None);
        }
        // Both stores may have changed the record since the last import. A stream that holds the value then keeps it.
        let taken_here = ours.holder.as_ref().filter(|_| ours.changes > ours.imported);
        match (taken_here, &theirs.holder) {
            (None, _) => Ok(Some(theirs)),
            (Some(here), Some(there)) if here != there => {
                let value = Unique::new(&self.name, &self.value).within(&self.within);
                Err(Failure::invalid(format!("{there} holds {value}, which {here} has taken in this store")))
            }
            (Some(_), _) => Ok(None),
        }
    }
}

/// A change that an event of this stream makes.
pub(crate) struct StreamChange<'a> {
    pub stream: &'a StreamId,
    pub change: UniqueChange,
}

pub(crate) struct UniqueValues {
    pub records: Records,
    pub aggregates: Aggregates,
}

impl UniqueValues {
    pub async fn holder(&self, value: &Unique, caller: &Caller) -> Result<Option<StreamId>> {
        self.aggregates.authorize_lookup(value, caller)?;
        Ok(self.records.get(&key_of(value)?).await?.and_then(|holding| holding.holder))
    }

    /// Says whether it wrote the record.
    pub async fn import(&self, key: &Key<Holding>, theirs: &Holding) -> Result<bool> {
        let mut is_newer = false;
        let merge = |ours: Option<&Holding>| theirs.imported_over(ours).inspect(|merged| is_newer = merged.is_some());
        self.records.update(key, merge).await?;
        Ok(is_newer)
    }

    /// The writes that take and release values, to go in one transaction with their commits.
    pub async fn plan(&self, changes: &[StreamChange<'_>]) -> Result<Vec<PlannedWrite>> {
        let mut by_value = BTreeMap::<&Unique, Vec<TakeOrRelease<'_>>>::new();
        for StreamChange { stream, change } in changes {
            by_value.entry(&change.value).or_default().push(TakeOrRelease { stream, take_or: change.take_or.as_ref() });
        }
        if by_value.len() > MAX_CHANGED {
            return Err(Failure::too_large(format!(
                "the request takes or releases {} unique values, which is over the limit of {MAX_CHANGED}",
                by_value.len()
            )));
        }
        let plans: Vec<_> = by_value.iter().map(|(value, changes)| self.plan_one(value, changes)).collect();
        try_join_all(plans).await
    }

    async fn plan_one(&self, unique: &Unique, changes: &[TakeOrRelease<'_>]) -> Result<PlannedWrite> {
        let key = key_of(unique)?;
        let Revised { record, revision } = self.records.get_revised(&key).await?;
        match record.unwrap_or_else(|| Holding::unused(unique)).after(changes)? {
            Some(changed) => self.records.plan_swap(&key, &changed, revision),
            None => self.records.plan_check(&key, revision),
        }
    }
}

fn key_of(Unique { name, within, value, .. }: &Unique) -> Result<Key<Holding>> {
    if !is_name(name, '-') {
        return Err(Failure::invalid(format!("a unique value's name is 1 to 40 of a-z 0-9 -, not {}", quoted(name))));
    }
    if value.len().max(within.len()) > MAX_BYTES {
        return Err(Failure::too_large(format!("a {name}, or its scope, is over the limit of {MAX_BYTES} bytes")));
    }
    Ok(Key::new(derived_id(&[name, within, value].map(|part| part.as_bytes())), "holder"))
}

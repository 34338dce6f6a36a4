//! Values that only one stream may hold, and that are not about a person. Personal values are in `vault`.

use crate::{
    aws::{Export, Key, PlannedWrite, Record, RecordKind, Records, Revised, Table},
    encoding::derived_id,
    failure::{Failure, Result},
};
use foldbook_core::{
    StreamId, Unique,
    erased::{TakeOrRelease, UniqueChange, holder_after, limits::MAX_TRANSACTION_ITEMS},
};
use futures::future::{BoxFuture, try_join_all};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One item of the transaction is the commit.
const MAX_CHANGED: usize = MAX_TRANSACTION_ITEMS - 1;

/// The record of one value. It stays once the value is released, so that a repeat of an import cannot give the
/// value back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UniqueRecord {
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

impl Record for UniqueRecord {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "unique", export: Export::Always };
}

impl UniqueRecord {
    /// The record of a value that no stream has ever held.
    fn unused(unique: &Unique) -> Self {
        let Unique { name, within, value, .. } = unique.clone();
        Self { name, within, value, holder: None, changes: 0, imported: 0 }
    }

    /// Its holder and its value, unless it is free.
    pub fn held(&self) -> Option<(StreamId, Unique)> {
        Some((self.holder.clone()?, Unique::new(&self.name, &self.value).within(&self.within)))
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

/// Knows which rules are new, so that the values of earlier events are still being taken. The registrar is the one.
pub(crate) trait Backfills: Send + Sync {
    /// Fails while values under any of these names may look free and not be.
    fn require_done<'a>(&'a self, names: &'a [&'a str]) -> BoxFuture<'a, Result<()>>;
}

/// A change that an event of this stream makes.
pub(crate) struct StreamChange<'a> {
    pub stream: &'a StreamId,
    pub change: UniqueChange,
}

pub(crate) struct UniqueValues {
    records: Records,
}

impl UniqueValues {
    pub fn new(records: &Records) -> Self {
        Self { records: records.clone() }
    }

    pub async fn holder(&self, value: &Unique) -> Result<Option<StreamId>> {
        Ok(self.records.get(&key_of(value)?).await?.and_then(|holding| holding.holder))
    }

    /// Says whether it wrote the record.
    pub async fn import(&self, key: &Key<UniqueRecord>, theirs: &UniqueRecord) -> Result<bool> {
        let mut is_newer = false;
        let merge =
            |ours: Option<&UniqueRecord>| theirs.imported_over(ours).inspect(|merged| is_newer = merged.is_some());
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
        match record.unwrap_or_else(|| UniqueRecord::unused(unique)).after(changes)? {
            Some(changed) => self.records.plan_swap(&key, &changed, revision),
            None => self.records.plan_check(&key, revision),
        }
    }
}

fn key_of(unique @ Unique { name, within, value, .. }: &Unique) -> Result<Key<UniqueRecord>> {
    unique.check_name().map_err(Failure::invalid)?;
    unique.check_size().map_err(Failure::too_large)?;
    Ok(Key::new(derived_id(&[name, within, value].map(|part| part.as_bytes())), "holder"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{encoding::json_text, error::Error};
    use foldbook_core::Refusal;

    fn record(holder: Option<&str>, changes: u64, imported: u64) -> UniqueRecord {
        let holder = holder.map(|id| StreamId::new("product", id).unwrap());
        UniqueRecord {
            holder,
            changes,
            imported,
            ..UniqueRecord::unused(&Unique::new("sku", "MUG-1").within("shop-7"))
        }
    }

    fn stored(record: Option<UniqueRecord>) -> Option<String> {
        record.map(|record| json_text(&record).unwrap())
    }

    #[test]
    fn a_record_is_written_only_when_its_holder_changes() {
        let stream = "product-a".parse().unwrap();
        let refusal = Refusal::new("taken", "the value is taken");
        let take = TakeOrRelease { stream: &stream, take_or: Some(&refusal) };
        let release = TakeOrRelease { stream: &stream, take_or: None };
        let taken = r#"{"name":"sku","within":"shop-7","value":"MUG-1","holder":"product-a","changes":1,"imported":0}"#;
        assert_eq!(stored(record(None, 0, 0).after(&[take]).unwrap()).as_deref(), Some(taken));
        assert_eq!(stored(record(Some("a"), 3, 2).after(&[release]).unwrap()), stored(Some(record(None, 4, 2))));
        assert_eq!(stored(record(Some("a"), 1, 0).after(&[take]).unwrap()), None);
        assert_eq!(stored(record(None, 0, 0).after(&[take, release]).unwrap()), None);
    }

    #[test]
    fn an_import_brings_newer_changes_but_takes_no_value_from_a_stream_that_took_it_here() {
        for (case, ours, theirs, expected) in [
            ("unknown here", None, record(Some("a"), 3, 1), Some(record(Some("a"), 3, 3))),
            ("a repeat after a release here", Some(record(None, 2, 1)), record(Some("a"), 1, 0), None),
            ("passed on there", Some(record(Some("a"), 1, 1)), record(Some("b"), 2, 0), Some(record(Some("b"), 2, 2))),
            (
                "released here, taken there",
                Some(record(None, 2, 0)),
                record(Some("b"), 1, 0),
                Some(record(Some("b"), 1, 1)),
            ),
            ("taken here, released there", Some(record(Some("a"), 1, 0)), record(None, 2, 0), None),
            ("taken by one stream in both", Some(record(Some("a"), 1, 0)), record(Some("a"), 3, 0), None),
        ] {
            assert_eq!(stored(theirs.imported_over(ours.as_ref()).unwrap()), stored(expected), "{case}");
        }
        let clash = record(Some("b"), 1, 0).imported_over(Some(&record(Some("a"), 1, 0))).err().unwrap().to_string();
        assert!(
            clash.starts_with("product-b holds ") && clash.ends_with("product-a has taken in this store"),
            "{clash}"
        );
    }

    #[test]
    fn a_key_is_derived_from_name_scope_and_value_within_their_limits() {
        let key = key_of(&Unique::new("sku", "MUG-1").within("shop-7")).unwrap();
        assert_eq!((key.owner(), key.sort_key()), ("a7fe38cf6ab24b5e49043cd3cbaf92d5", "holder"));

        let error = |unique| key_of(&unique).err().map(Error::from);
        let longest = "x".repeat(1000);
        let too_long = "x".repeat(1001);
        assert!(error(Unique::new("sku", &longest).within(&longest)).is_none());
        assert!(matches!(error(Unique::new("sku", &too_long)), Some(Error::TooLarge(_))));
        assert!(matches!(error(Unique::new("sku", "x").within(&too_long)), Some(Error::TooLarge(_))));
        assert!(matches!(error(Unique::new("SKU", "x")), Some(Error::Invalid(_))));
    }
}

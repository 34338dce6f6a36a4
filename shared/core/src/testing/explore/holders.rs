//! Who holds each unique value.

use crate::{
    Refusal, StreamId, Unique,
    erased::{Claimed, TakeOrRelease, Taken, UniqueChange, holder_after},
};
use std::collections::BTreeMap;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum HeldValue {
    Personal { name: &'static str, value: String },
    Other(Unique),
}

/// A stream has one personal value under a name.
type Slot = (StreamId, &'static str);

/// All of them, or those that one request changes.
#[derive(Default)]
pub(super) struct Holders {
    holders: BTreeMap<HeldValue, Option<StreamId>>,
    personal: BTreeMap<Slot, Option<HeldValue>>,
}

impl Holders {
    /// What a request's claims change, or the refusal of one that finds its value held.
    pub fn changes(&self, claims: &[(StreamId, Claimed)]) -> Result<Self, Refusal> {
        let mut changed = Self::default();
        let mut by_value = BTreeMap::<HeldValue, Vec<TakeOrRelease<'_>>>::new();
        for (stream, claim) in claims {
            let mut note = |value, take_or| by_value.entry(value).or_default().push(TakeOrRelease { stream, take_or });
            match claim {
                Claimed::Unique(UniqueChange { value, take_or }) => {
                    note(HeldValue::Other(value.clone()), take_or.as_ref())
                }
                Claimed::Personal(Taken { name, take }) => {
                    let slot = (stream.clone(), *name);
                    if let Some(Some(held)) = changed.personal.get(&slot).or(self.personal.get(&slot)) {
                        note(held.clone(), None);
                    }
                    let taken = take.as_ref().map(|take| HeldValue::Personal { name, value: take.value.clone() });
                    if let (Some(value), Some(take)) = (&taken, take) {
                        note(value.clone(), Some(&take.otherwise));
                    }
                    changed.personal.insert(slot, taken);
                }
            }
        }
        for (value, changes) in by_value {
            let holder = holder_after(self.holders.get(&value).and_then(Option::as_ref), &changes)?.cloned();
            changed.holders.insert(value, holder);
        }
        Ok(changed)
    }

    /// How many items of a transaction these changes take.
    pub fn items(&self) -> usize {
        self.holders.len()
    }

    pub fn apply(&mut self, changes: Self) {
        self.holders.extend(changes.holders);
        self.personal.extend(changes.personal);
    }
}

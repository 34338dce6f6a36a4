//! The generations of one view or replayable effect.

use crate::encoding::UnknownFields;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Generations {
    /// The generation that queries get.
    pub active: Option<u32>,
    /// The generation being built beside it. These two are live; no other is written.
    pub candidate: Option<u32>,
    /// The generation that was served before, to which an operator can switch back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<u32>,
    /// Whether the candidate waits for an operator once it is complete.
    pub hold: bool,
    /// A version that an operator switched back from, and that must not rebuild itself.
    pub declined: Option<u32>,
    /// The operator's cap on the candidate's Scan, kept for when that has to start again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
    /// Every generation whose rows have not been removed, by number.
    #[serde(rename = "generations")]
    pub all: BTreeMap<u32, Generation>,
    #[serde(rename = "last_generation")]
    pub last_number: u32,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Generation {
    /// The projection's `VERSION`.
    pub version: u32,
    /// Whether a Scan has brought it up, and every relay has fed it since.
    pub complete: bool,
    /// The layouts of the listings that all of its writers have kept, in the view's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    listings: Vec<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// A generation that is written.
#[derive(Clone, Copy)]
pub(crate) struct Live {
    pub number: u32,
    pub version: u32,
    pub complete: bool,
    pub is_candidate: bool,
}

impl Generations {
    /// The candidate, then the active one.
    pub fn live(&self) -> impl Iterator<Item = Live> {
        self.candidate.into_iter().chain(self.active).filter_map(|number| {
            let Generation { version, complete, .. } = *self.all.get(&number)?;
            Some(Live { number, version, complete, is_candidate: self.candidate == Some(number) })
        })
    }

    pub fn is_live(&self, number: u32) -> bool {
        self.live().any(|live| live.number == number)
    }

    pub fn is_complete(&self, number: u32) -> bool {
        self.all.get(&number).is_some_and(|generation| generation.complete)
    }

    /// The layouts of the listings that a generation's index holds.
    pub fn listings(&self, number: u32) -> &[String] {
        self.all.get(&number).map_or(&[], |generation| &generation.listings)
    }

    pub(super) fn set_complete(&mut self, number: u32, complete: bool) {
        self.all.entry(number).and_modify(|generation| generation.complete = complete);
    }

    /// Numbers a new, empty generation. The operator's terms for the one before do not carry over.
    pub(super) fn add(&mut self, version: u32, listings: &[String]) -> u32 {
        self.hold = false;
        self.declined = None;
        self.rate = None;
        self.add_on_the_same_terms(version, listings)
    }

    pub(super) fn add_on_the_same_terms(&mut self, version: u32, listings: &[String]) -> u32 {
        self.last_number += 1;
        let generation =
            Generation { version, complete: false, listings: listings.into(), unknown: UnknownFields::new() };
        self.all.insert(self.last_number, generation);
        self.last_number
    }

    /// Code with these listings is about to write the live generations of this version. From the first listing that
    /// differs, their indexes will no longer hold every row.
    pub(super) fn keep_listings(&mut self, version: u32, written: &[String]) {
        for number in self.candidate.into_iter().chain(self.active) {
            if let Some(generation) = self.all.get_mut(&number).filter(|generation| generation.version == version) {
                let alike =
                    generation.listings.iter().zip(written).take_while(|(kept, written)| kept == written).count();
                generation.listings.truncate(alike);
            }
        }
    }

    /// Serves the candidate if it is complete, and says whether it was. The old generation is no
    /// longer written, so it is never ahead of the new one.
    pub fn switch(&mut self) -> bool {
        if !self.candidate.is_some_and(|number| self.is_complete(number)) {
            return false;
        }
        self.previous = std::mem::replace(&mut self.active, self.candidate.take());
        self.hold = false;
        if let Some(previous) = self.previous {
            self.set_complete(previous, false);
        }
        true
    }

    /// Drops every generation that is not live, and gives their numbers.
    pub fn remove_retired(&mut self) -> Vec<u32> {
        let retired: Vec<u32> = self.all.keys().copied().filter(|number| !self.is_live(*number)).collect();
        self.all.retain(|number, _| !retired.contains(number));
        self.previous = self.previous.filter(|number| self.is_live(*number));
        retired
    }
}

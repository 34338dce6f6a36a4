//! The generations of one view or replayable effect.

use crate::encoding::UnknownFields;
use foldbook_core::Timestamp;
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
    /// Since when the deployed code has lacked the view. None again once its rows are deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retired: Option<Timestamp>,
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
    /// None in a generation of an older format, until code takes it on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<RowShape>,
    /// Whether a Scan has brought it up, and every relay has fed it since.
    pub complete: bool,
    /// The layouts of the listings that all of its writers have kept, in the view's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    listings: Vec<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// Beside its version, what tells the code of one generation from that of another. In JSON it is a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "(u32, u32, u64)")]
pub(crate) struct RowShape {
    /// A hash of whose rows they are, on which keys and rules depend.
    pub owner: u32,
    /// A hash of the rows' fields, lines, parts and shares.
    pub fields: u32,
    /// See `Deploy::revisions`.
    pub revision: u64,
}

impl From<RowShape> for (u32, u32, u64) {
    fn from(shape: RowShape) -> Self {
        (shape.owner, shape.fields, shape.revision)
    }
}

/// One registered version of a view or replayable effect.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ViewCode {
    pub name: &'static str,
    pub version: u32,
    pub shape: RowShape,
    pub is_effect: bool,
    /// The layout of each of its listings.
    pub listings: Vec<String>,
}

impl ViewCode {
    /// Its name in `Deploy::revisions`.
    pub fn label(&self) -> String {
        format!("{} v{}", self.name, self.version)
    }

    /// Whether this code writes the rows that such a generation has.
    fn fits(&self, version: u32, shape: Option<RowShape>) -> bool {
        self.version == version && shape.map_or(self.shape.revision == 0, |shape| shape == self.shape)
    }

    pub fn feeds(&self, live: Live) -> bool {
        self.fits(live.version, live.shape)
    }
}

/// A generation that is written.
#[derive(Clone, Copy)]
pub(crate) struct Live {
    pub number: u32,
    pub version: u32,
    pub shape: Option<RowShape>,
    pub complete: bool,
    pub is_candidate: bool,
}

impl Generations {
    /// The candidate, then the active one.
    pub fn live(&self) -> impl Iterator<Item = Live> {
        self.candidate.into_iter().chain(self.active).filter_map(|number| {
            let Generation { version, shape, complete, .. } = *self.all.get(&number)?;
            Some(Live { number, version, shape, complete, is_candidate: self.candidate == Some(number) })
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
    pub(super) fn add(&mut self, code: &ViewCode) -> u32 {
        self.hold = false;
        self.declined = None;
        self.rate = None;
        self.retired = None;
        self.add_on_the_same_terms(code)
    }

    pub(super) fn add_on_the_same_terms(&mut self, code: &ViewCode) -> u32 {
        self.last_number += 1;
        let generation = Generation {
            version: code.version,
            shape: Some(code.shape),
            complete: false,
            listings: code.listings.clone(),
            unknown: UnknownFields::new(),
        };
        self.all.insert(self.last_number, generation);
        self.last_number
    }

    /// Whether this code writes the rows that a generation has.
    pub fn is_of(&self, number: u32, code: &ViewCode) -> bool {
        self.all.get(&number).is_some_and(|own| code.fits(own.version, own.shape))
    }

    /// The generation that was served before the active one, if it is this code's.
    pub(super) fn served_before(&self, code: &ViewCode) -> Option<u32> {
        self.previous.filter(|number| self.is_of(*number, code) && self.listings(*number) == code.listings)
    }

    /// This code is about to write the live generations that it fits. From the first listing that differs, their
    /// indexes will no longer hold every row.
    pub(super) fn take_on(&mut self, code: &ViewCode) {
        for number in self.candidate.into_iter().chain(self.active) {
            if let Some(own) = self.all.get_mut(&number).filter(|own| code.fits(own.version, own.shape)) {
                let alike =
                    own.listings.iter().zip(&code.listings).take_while(|(kept, written)| kept == written).count();
                own.listings.truncate(alike);
                own.shape = Some(code.shape);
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

    pub fn remove_all(&mut self) {
        self.active = None;
        self.candidate = None;
        self.remove_retired();
    }

    /// Drops every generation that is not live, and gives their numbers.
    pub fn remove_retired(&mut self) -> Vec<u32> {
        let retired: Vec<u32> = self.all.keys().copied().filter(|number| !self.is_live(*number)).collect();
        self.all.retain(|number, _| !retired.contains(number));
        self.previous = self.previous.filter(|number| self.is_live(*number));
        retired
    }
}

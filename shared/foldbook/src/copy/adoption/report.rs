//! What an operator asks of an adoption, and is told.

use super::super::pipeline::Ending;
use crate::failure::brief;
use foldbook_core::Timestamp;
use serde::Serialize;
use std::{collections::BTreeMap, fmt::Display};

const PROBLEMS_SHOWN: usize = 20;

/// How to run it.
#[derive(Clone, Copy)]
pub struct Adoption<'a> {
    /// The name of one of the app's transformations.
    pub through: Option<&'a str>,
    /// Whether it only checks.
    pub dry_run: bool,
    /// Whether no aggregate's rule is asked.
    pub unchecked: bool,
    /// Whether it goes on though the source has work that is half done.
    pub leave_unfinished: bool,
    /// Whether a time that goes back in its stream is lifted to the one before.
    pub lift_times: bool,
    /// A cap on commits written a second.
    pub rate: Option<u32>,
    /// Is told how many events a stage has got through.
    pub progress: &'a dyn Fn(Stage, u64),
}

impl Default for Adoption<'_> {
    fn default() -> Self {
        Self {
            through: None,
            dry_run: false,
            unchecked: false,
            leave_unfinished: false,
            lift_times: false,
            rate: None,
            progress: &|_, _| {},
        }
    }
}

/// Which reading of the source is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The first.
    Checking,
    /// The second.
    Writing,
}

/// With any problem, nothing was written.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Adopted {
    /// That the source has.
    pub streams: u64,
    /// That the source has.
    pub events: u64,
    /// Those of them that the store lacked.
    pub new_events: u64,
    /// How many events of each type the source has.
    pub types: BTreeMap<String, u64>,
    /// The times of its first and last event.
    pub span: Option<[Timestamp; 2]>,
    /// Streams that have gone on in the store, past the source's end.
    pub streams_ahead: u64,
    /// Subjects that the source has erased since an earlier run, and that are erased here too.
    pub erased: u64,
    /// Events whose time was lifted, and by how much at most.
    pub times_lifted: u64,
    pub most_lifted_millis: u64,
    /// Work that the source has left half done.
    pub unfinished: u64,
    /// The first of it, if it is left so.
    pub left_unfinished: Vec<String>,
    /// Of all problems, shown or not.
    pub problem_count: u64,
    /// The first of them.
    pub problems: Vec<String>,
    #[serde(flatten)]
    pub ending: Ending,
}

/// What is wrong at one place of the source.
pub(crate) struct Flaw(String);

impl Flaw {
    pub fn at(place: &str, cause: impl Display) -> Self {
        Self(format!("{place}: {}", brief(&cause)))
    }
}

impl Display for Flaw {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Adopted {
    /// It is a problem, unless the operator has said to leave such work.
    pub(crate) fn note_unfinished(&mut self, Flaw(flaw): Flaw, terms: Adoption<'_>) {
        self.unfinished += 1;
        if !terms.leave_unfinished {
            self.note(Flaw(format!("{flaw}. Mend or finish that in the source, or give --leave-unfinished")));
        } else if self.left_unfinished.len() < PROBLEMS_SHOWN {
            self.left_unfinished.push(flaw);
        }
    }

    pub(crate) fn note(&mut self, Flaw(flaw): Flaw) {
        self.problem_count += 1;
        if self.problems.len() < PROBLEMS_SHOWN {
            self.problems.push(flaw);
        }
    }
}

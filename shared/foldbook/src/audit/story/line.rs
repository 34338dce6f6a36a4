//! What a story is made of.

use crate::streams::Event;
use foldbook_core::{StreamId, Timestamp, Version};
use serde::Serialize;

/// A tree, as its lines from top to bottom.
#[derive(Debug, Serialize)]
pub struct Story {
    pub lines: Vec<StoryLine>,
    /// If the stream has older commits than those told: the version up to which to ask for them.
    pub earlier: Option<Version>,
    /// Whether it ends early, at its limit of lines.
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StoryKind {
    Commit,
    /// A saga's command that has made no commit.
    Step,
    /// An effect's call.
    Effect,
    /// An integration event.
    Message,
    /// One that has yet to fire, or a branch that waits.
    Timer,
}

#[derive(Debug, Serialize)]
pub struct StoryLine {
    /// It has followed from the nearest line above it with a lower depth.
    pub depth: usize,
    pub kind: StoryKind,
    /// Where it is stored, or what it is sent to.
    pub stream: StreamId,
    /// A commit's step or else its actor; the name of a step, effect or timer; a message's type.
    pub name: String,
    /// When a commit was made, or a timer is due.
    pub time: Option<Timestamp>,
    /// The milliseconds from its cause to `time`.
    pub after_ms: Option<u64>,
    /// Of all but a commit: `done`, `waiting`, `failing`, or `not-found` for a step that this code would have sent.
    pub status: Option<&'static str>,
    /// An error, what it waits for, or for a commit, a cause that lies outside the story.
    pub detail: Option<String>,
    pub events: Vec<Event>,
}

impl StoryLine {
    pub(super) fn new(kind: StoryKind, stream: &StreamId, name: String) -> Self {
        let stream = stream.clone();
        Self {
            depth: 0,
            kind,
            stream,
            name,
            time: None,
            after_ms: None,
            status: None,
            detail: None,
            events: Vec::new(),
        }
    }
}

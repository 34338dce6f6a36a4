//! One consumer that waits on a stream: why, until when, and how far it has come inside a commit.

use super::{position::Position, sent::SentStep};
use crate::{
    encoding::UnknownFields,
    work::{OVERDUE_AFTER, Retry},
};
use foldbook_core::{Timestamp, Version};
use serde::{Deserialize, Serialize};

const WAITS: &str = "it waits for a worker";

/// How far a consumer has come inside one commit, whose work may be more than one invocation can do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Partly {
    pub commit: Position,
    /// The work of its events up to this one is done.
    pub through: Version,
    /// The steps that a saga or an effect has sent for a later event.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sent: Vec<SentStep>,
    /// How many of an effect's calls for that event have given no answer.
    #[serde(default)]
    pub failed_calls: u32,
}

impl Partly {
    pub fn new(commit: Position, through: Version) -> Self {
        Self { commit, through, sent: Vec::new(), failed_calls: 0 }
    }
}

/// A consumer that waits on a stream: after a failure, or with no attempts yet, for a worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Parked {
    /// The first version that it has not handled.
    pub version: Version,
    /// It stays parked until it has handled this version. The relay has acknowledged the stream
    /// records up to here, so only the parked entry will bring the consumer back to them.
    pub until: Version,
    pub since: Timestamp,
    #[serde(flatten)]
    pub retry: Retry,
    /// Until then a worker has it. This spares calls; no promise rests on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) claimed_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) partly: Option<Partly>,
    #[serde(flatten)]
    pub(super) unknown: UnknownFields,
}

/// How a waiting consumer stands at some time. `relay/waiting.rs` says what follows from each state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitState {
    /// A worker has been called for it.
    Queued,
    /// That worker has not come, and its message may be lost.
    Unattended,
    /// A worker is at it.
    Claimed,
    /// It has failed or has to wait, and its next try is not due.
    BackingOff,
    /// It has failed, and its next try is due.
    Due,
}

impl Parked {
    pub fn state(&self, now: Timestamp) -> WaitState {
        match (self.retry.has_failed(), self.retry.is_due(now)) {
            _ if self.claimed_until.is_some_and(|until| now < until) => WaitState::Claimed,
            _ if self.waits(now) => WaitState::BackingOff,
            (false, false) => WaitState::Queued,
            (false, true) => WaitState::Unattended,
            (true, false) => WaitState::BackingOff,
            (true, true) => WaitState::Due,
        }
    }

    /// Whether it was told "not yet" or has asked for a delay, and that time has not passed.
    pub fn waits(&self, now: Timestamp) -> bool {
        self.retry.last_wait().is_some_and(|wait| now < wait.until)
    }

    /// What it has failed with or waits for, or else that it waits for a worker.
    pub fn cause(&self) -> &str {
        self.retry.reason().unwrap_or(WAITS)
    }

    /// A worker that gets on has left any failure behind, and is only as late as the event that it has come to.
    pub(super) fn note_progress(&mut self, to: Position) {
        self.version = to.version.next();
        self.partly = None;
        if self.claimed_until.is_some() {
            self.retry = Retry::at(self.retry.next_try().unwrap_or_default());
            self.since = self.since.max(to.time());
        }
    }

    /// Whether an operator should hear of it.
    pub fn is_stuck(&self, now: Timestamp) -> bool {
        let expected = self.retry.last_wait().map_or(self.since, |wait| wait.until.max(self.since));
        self.retry.has_failed() || now.since(expected) > OVERDUE_AFTER
    }
}

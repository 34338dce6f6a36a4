//! One stream's share of a request, from its first event to its commit.

use super::proposal::{CommandOutcome, Folds, Proposed, Submission};
use crate::{
    failure::{Failure, Result},
    log::{Commit, CommitId, FORMAT},
    streams::Fold,
};
use foldbook_core::{
    StreamId, Tenant, Timestamp, Version,
    erased::{Folded, Occurrence, StoredEvent, limits::MAX_COMMIT_BYTES},
};
use std::collections::BTreeMap;

/// Each command of a request sees the events of those before it.
pub(super) struct Draft<'a> {
    pub tenant: &'a Tenant,
    pub stream: &'a StreamId,
    pub fold: &'a Fold,
    pub state: Box<dyn Folded>,
    pub time: Timestamp,
    pub actor: &'a str,
    pub events: Vec<StoredEvent>,
    pub once_keys: Vec<String>,
}

pub(super) type Drafts<'a> = BTreeMap<&'a StreamId, Draft<'a>>;

/// An empty draft for each fold.
pub(super) fn drafts<'a>(folds: &'a Folds, submission: &Submission<'a>, now: Timestamp) -> Drafts<'a> {
    let draft = |stream, fold: &'a Fold| Draft {
        tenant: submission.tenant,
        stream,
        fold,
        state: fold.state.duplicate(),
        time: now.max(fold.head.time),
        actor: submission.request.caller.actor(),
        events: Vec::new(),
        once_keys: Vec::new(),
    };
    folds.iter().map(|(stream, fold)| (stream, draft(stream, fold))).collect()
}

impl Draft<'_> {
    /// The stream's version after the draft's events.
    pub fn version(&self) -> Version {
        self.version_after(self.events.len())
    }

    fn version_after(&self, events: usize) -> Version {
        Version::new(self.fold.head.version.get() + events as u64)
    }

    pub fn occurrences(&self) -> impl Iterator<Item = Occurrence<'_>> {
        (1..).zip(&self.events).map(|(count, event)| Occurrence {
            tenant: self.tenant,
            stream: self.stream,
            version: self.version_after(count),
            time: self.time,
            actor: self.actor,
            event,
        })
    }

    /// What a command does that adds these events to the draft.
    pub fn outcome(&self, events: Vec<StoredEvent>) -> CommandOutcome {
        let version = self.version_after(self.events.len() + events.len());
        CommandOutcome {
            tenant: self.tenant.clone(),
            stream: self.stream.clone(),
            version,
            time: self.time,
            actor: self.actor.into(),
            events,
            others: Vec::new(),
        }
    }

    /// The draft as a commit that still lacks its hash.
    pub fn propose(self, submission: &Submission<'_>, id: CommitId) -> Proposed {
        let trace = submission.request.trace.clone();
        // A decision's key belongs to its home. On its other streams, the same key is free for other requests.
        let key = submission.request.key.clone().filter(|_| submission.names(self.stream));
        let commit = Commit {
            format: FORMAT,
            tenant: self.tenant.clone(),
            stream: self.stream.clone(),
            version: self.fold.head.version.next(),
            id,
            time: self.time,
            actor: self.actor.into(),
            correlation: trace.correlation,
            causation: trace.causation,
            traceparent: trace.traceparent,
            tracestate: trace.tracestate,
            hops: trace.hops,
            keys: key.into_iter().chain(self.once_keys).collect(),
            fingerprint: submission.fingerprint.as_ref().map(|fingerprint| fingerprint.open.clone()),
            sealed_fingerprint: None,
            batch: None,
            events: self.events,
            previous: self.fold.head.hash,
            hash: [0; 32],
            adopted: false,
            imported: None,
        };
        Proposed { commit, state: self.state }
    }
}

pub(super) fn hashed(mut proposed: Proposed) -> Result<Proposed> {
    if proposed.commit.size() > MAX_COMMIT_BYTES {
        return Err(Failure::too_large(format!(
            "the command's events are over the limit of {} KiB",
            MAX_COMMIT_BYTES / 1024
        )));
    }
    proposed.commit.hash = proposed.commit.computed_hash();
    Ok(proposed)
}

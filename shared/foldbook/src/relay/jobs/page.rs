//! One page of a job's Scan, sorted by stream.

use super::super::relays::AllHints;
use crate::{
    failure::{Failure, Result},
    handles::Handles,
    log::{Commit, CommitKey, Log, NO_END, Pace, Read, ScanSegment},
    streams::Aggregates,
    tenants::PerTenant,
};
use foldbook_core::Tenant;
use std::collections::BTreeSet;

const COMMITS: usize = 1000;

/// Streams leave it as they are caught up.
pub(super) struct JobPage {
    pub hints: AllHints,
    pub unreadable: Vec<Unreadable>,
    /// Where the segment stood before this page.
    pub after: Option<CommitKey>,
    /// Where it stands after it; none at the segment's end.
    pub next: Option<CommitKey>,
    /// How many slices of time have been started on it.
    pub slices: u32,
}

pub(super) struct Unreadable {
    pub key: CommitKey,
    pub failure: Failure,
}

impl JobPage {
    pub async fn scan(
        log: &Log,
        aggregates: &Aggregates,
        segment: ScanSegment,
        after: Option<CommitKey>,
        pace: &Pace,
    ) -> Result<Self> {
        let scan = async {
            let found = log.scan(segment, after.as_ref(), pace.page(COMMITS)).await?;
            Ok(Read { commits: found.items.len(), found })
        };
        let scanned = pace.read(scan).await?;
        let mut page = Self { hints: AllHints::new(), unreadable: Vec::new(), after, next: scanned.next, slices: 0 };
        for item in scanned.items {
            let key = CommitKey::of(&item)?;
            // Code that lacks the aggregate has no consumer of it either.
            if !aggregates.know(&key.name.stream) || log.is_hidden(&key.name) {
                continue;
            }
            match Commit::from_item(item) {
                Ok(commit) => page.hints.entry(key.name).or_default().push(commit),
                Err(failure) => page.unreadable.push(Unreadable { key, failure }),
            }
        }
        Ok(page)
    }

    /// Drops other tenants' streams, and has the Scan skip the rest of one that it has ended in.
    pub fn keep_to(&mut self, tenants: &BTreeSet<Tenant>) {
        self.hints.retain(|name, _| tenants.contains(&name.tenant));
        self.unreadable.retain(|unreadable| tenants.contains(&unreadable.key.name.tenant));
        if let Some(next) = self.next.as_mut().filter(|next| !tenants.contains(&next.name.tenant)) {
            next.version = NO_END;
        }
    }

    /// Makes a page that one long stream fills reach to that stream's head. The stream is then folded
    /// in one pass, and the Scan goes on behind it.
    pub async fn reach_to_head(&mut self, tenants: &PerTenant<Handles>) -> Result<()> {
        let is_one_stream = self.hints.len() == 1 && self.unreadable.is_empty();
        let Some(next) = self.next.as_mut().filter(|_| is_one_stream) else { return Ok(()) };
        let Some(hints) = self.hints.get_mut(&next.name) else { return Ok(()) };
        let Some(owner) = tenants.open(&next.name.tenant).await? else { return Ok(()) };
        match owner.log.head_commit(&next.name.stream).await {
            Ok(head) => hints.extend(head),
            // The Scan will come to the commit that does not read.
            Err(failure) if failure.is_fault() => return Ok(()),
            Err(failure) => return Err(failure),
        }
        next.version = NO_END;
        Ok(())
    }
}

//! Taking the unique values of one stream's earlier events, under a rule that is new.
//!
//! No command takes a value under that rule meanwhile, but one may release it. So each write holds only while the
//! stream is at the head that was folded.

use crate::{
    aws::{Aws, Limit},
    commands::{Holders, LastClaims, ValueName, taken_by},
    failure::Result,
    handles::Handles,
    log::{Log, chain},
    reactions::Refusals,
    streams::{Aggregates, Fold},
};
use foldbook_core::{StreamId, Version, erased::Claimed};
use futures::TryStreamExt;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// What a stream holds by its history.
struct DueClaims {
    head: Version,
    last: BTreeMap<ValueName, Claimed>,
}

pub(crate) struct Backfiller {
    aws: Arc<Aws>,
    log: Log,
    aggregates: Aggregates,
    holders: Holders,
    refusals: Refusals,
}

impl Backfiller {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            holders: handles.holders(),
            refusals: Refusals::new(handles),
        }
    }

    /// It is harmless to repeat. A value that another stream has too stays with the first, and is reported. Says
    /// whether the stream has made any claim under these rules.
    pub async fn stream(&self, stream: &StreamId, rules: &BTreeSet<String>) -> Result<bool> {
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        loop {
            let mut due = match self.due_claims(stream).await {
                // It must not keep every other stream from taking a value.
                Err(failure) if failure.is_fault() => {
                    return self.refusals.keep_unfolded(stream, rules).await.map(|()| false);
                }
                folded => folded?,
            };
            due.last.retain(|name, _| rules.contains(name.rule()));
            let has_claims = !due.last.is_empty();
            if self.try_claims(stream, due).await? {
                return Ok(has_claims);
            }
            tries.again().await?;
        }
    }

    /// False if a stream or a value has changed meanwhile.
    async fn try_claims(&self, stream: &StreamId, DueClaims { head, last }: DueClaims) -> Result<bool> {
        for (name, claim) in last {
            if let Some((value, refusal)) = taken_by(&claim)
                && let Some(holder) = self.holders.holder(&name, value).await?
            {
                if holder == *stream {
                    continue;
                }
                if !self.release_if_stale(&holder, &name, value).await? {
                    // It is no clash if this stream has passed the value on since it was folded.
                    if self.log.head_version(stream).await? != head {
                        return Ok(false);
                    }
                    self.refusals.keep_clash(stream, &holder, &name, refusal.clone()).await?;
                    continue;
                }
            }
            if !self.write(stream, head, claim).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Code without the rule has not recorded what the holder gave up. Says whether that was so.
    async fn release_if_stale(&self, holder: &StreamId, name: &ValueName, value: &str) -> Result<bool> {
        let DueClaims { head, last } = match self.due_claims(holder).await {
            Err(failure) if failure.is_fault() => return Ok(false),
            folded => folded?,
        };
        let is_stale = last.get(name).and_then(taken_by).is_none_or(|(own, _)| own != value);
        if is_stale {
            self.write(holder, head, name.release()).await?;
        }
        Ok(is_stale)
    }

    async fn write(&self, stream: &StreamId, head: Version, claim: Claimed) -> Result<bool> {
        let mut writes = match self.holders.plan(stream, claim).await {
            // Another stream has just taken the value. The next try reports that.
            Err(failure) if failure.refusal().is_some() => return Ok(false),
            planned => planned?,
        };
        if writes.is_empty() {
            return Ok(true);
        }
        writes.push(self.log.plan_check(stream, head)?);
        self.aws.write(writes).await.held()
    }

    async fn due_claims(&self, stream: &StreamId) -> Result<DueClaims> {
        let mut fold = Fold::empty(self.aggregates.of(stream)?);
        let mut last = LastClaims::default();
        let mut commits = self.log.read_all(stream).commits();
        while let Some(commit) = commits.try_next().await? {
            chain::check_link(fold.head, &commit).map_err(|flaw| flaw.at(&commit))?;
            self.holders.fold(&commit, &mut *fold.state, &mut last, |_| Ok(())).await?;
            fold.move_past(&commit);
            fold.drop_keys();
        }
        Ok(DueClaims { head: fold.head.version, last: last.claims })
    }
}

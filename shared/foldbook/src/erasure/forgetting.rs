//! Forgetting a subject. It succeeds only if nothing personal is left of the subject, or in the stream of that name.

use super::{
    erased::{ErasedSubject, ErasureLog},
    holds::{Consent, LegalHolds},
};
use crate::{
    aws::{Aws, Intent, Limit, Revised, all_of},
    failure::{Failure, Result},
    handles::Handles,
    log::Log,
    relay::Backfiller,
    streams::{Aggregates, failed_at},
    tasks::Tasks,
    tenants::Leases,
    vault::{Forgotten, Subject, Vault, first_name, has_unencrypted, others_in},
};
use foldbook_core::{Caller, Refusal, StreamId, erased::Guarded};
use futures::{FutureExt, TryStreamExt};
use std::{collections::BTreeSet, sync::Arc};

/// A transaction has 100 items, and a subject's claims can take 50. A hold that a further stream gets during the
/// erasure counts as coming after it.
const CONSENTS_CHECKED: usize = 45;
const SUBJECTS_NAMED: usize = 10;

/// What a stream holds that its own erasure does not destroy.
#[derive(Default)]
struct Remains {
    /// The other subjects whose values it still shows.
    others: BTreeSet<StreamId>,
    /// How many of its events were stored before a field became personal.
    unencrypted: u64,
    /// The streams that hold its values, and have such events too. Those may be about it.
    mixed: BTreeSet<StreamId>,
}

fn named(streams: &BTreeSet<StreamId>) -> String {
    let mut names = Vec::from_iter(streams.iter().take(SUBJECTS_NAMED).map(StreamId::to_string));
    names.extend((streams.len() > SUBJECTS_NAMED).then(|| "others".into()));
    names.join(", ")
}

impl Remains {
    /// `done` says what has been done all the same.
    fn require_none(&self, subject: &StreamId, done: &str) -> Result<()> {
        let mut left = Vec::new();
        if !self.others.is_empty() {
            left.push(format!(
                "it holds personal values of {}, which show until that subject is forgotten",
                named(&self.others)
            ));
        }
        if !self.mixed.is_empty() {
            left.push(format!(
                "{} also hold values from before a field became personal, which show until those streams are forgotten",
                named(&self.mixed)
            ));
        }
        if self.unencrypted > 0 {
            left.push(format!(
                "{} of its events are from before a field became personal. Those values now read as forgotten, but they \
                 are stored in the clear until `foldbook rewrite` removes them",
                self.unencrypted
            ));
        }
        if left.is_empty() {
            return Ok(());
        }
        Err(Refusal::new("personal-data-remains", format!("{subject} {done}: {}", left.join("; and "))).into())
    }
}

pub(crate) struct Eraser {
    aws: Arc<Aws>,
    log: Log,
    aggregates: Aggregates,
    vault: Arc<Vault>,
    tasks: Tasks,
    leases: Arc<Leases>,
    holds: LegalHolds,
    erased: ErasureLog,
    claims: Backfiller,
}

impl Eraser {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            vault: handles.vault.clone(),
            tasks: Tasks::new(handles),
            leases: handles.leases.clone(),
            holds: LegalHolds::new(handles),
            erased: ErasureLog::new(handles),
            claims: Backfiller::new(handles),
        }
    }

    /// A repeat finishes what is left, and gives the first answer unless the subject has come back since.
    pub async fn forget(&self, subject: &StreamId, caller: &Caller) -> Result<Forgotten> {
        self.aggregates.authorize(Guarded::Forget, caller, Some(subject))?;
        // A half-written stream may lack the event that puts it under a legal hold.
        if self.aws.is_paused(Intent::Look).await?
            && self.leases.entry(&self.aws.tenant).await?.is_some_and(|entry| entry.is_held_by_a_copy())
        {
            return Err(Failure::unavailable(format!("history is being brought into the tenant {}", self.aws.tenant)));
        }
        let (key_of, forgotten) = Box::pin(self.destroy_key(subject, caller)).await?;
        Box::pin(self.finish(&key_of, &forgotten)).await?;
        let mixed = Box::pin(self.mixed_streams(&key_of)).await?;
        let remains = Remains { mixed, ..Box::pin(self.remains_in(subject)).await? };
        remains.require_none(subject, "has lost its own key, but is not wholly forgotten")?;
        Ok(forgotten)
    }

    /// Gives the name that the key was stored under, and the tombstone.
    async fn destroy_key(&self, subject: &StreamId, caller: &Caller) -> Result<(StreamId, Forgotten)> {
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        loop {
            let current = self.vault.current_subject(subject).await?;
            if let Some(erasure @ (key_of, forgotten)) = current.erased() {
                self.tell_again(key_of, forgotten).await?;
                return Ok(erasure.clone());
            }
            let consents = self.holds.consents(subject, &current.name).await?;
            // A tombstone is permanent, so a mistyped or mistaken name must not get one.
            if current.seen.record.is_none() && !consents.iter().any(|consent| consent.exists) {
                return Err(Failure::not_found(format!("there is no subject {subject}")));
            }
            if current.seen.record.as_ref().is_none_or(Subject::awaits_a_key)
                && let remains = self.remains_in(subject).await?
                && remains.unencrypted == 0
            {
                remains.require_none(subject, "is not forgotten")?;
            }
            let forgotten = Forgotten { by: caller.actor().into(), at: self.aws.now() };
            if self.destroy(&current.name, &current.seen, &forgotten, &consents).await? {
                return Ok((current.name, forgotten));
            }
            tries.again().await?;
        }
    }

    /// False if the subject's record, or a stream that has agreed, has changed meanwhile.
    async fn destroy(
        &self,
        key_of: &StreamId,
        seen: &Revised<Option<Subject>>,
        forgotten: &Forgotten,
        consents: &[Consent],
    ) -> Result<bool> {
        let mut also = Vec::from_iter(self.tasks.plan_erasure_notice(&first_name(key_of), key_of, forgotten.at).await?);
        for Consent { stream, version, .. } in consents.iter().take(CONSENTS_CHECKED) {
            also.push(self.log.plan_check(stream, *version)?);
        }
        self.vault.destroy(key_of, seen, forgotten, also).await
    }

    /// For history from elsewhere that lacks the subject's values. The caller has asked for legal holds, under a pause.
    pub async fn erase_as(&self, subject: &StreamId, by: &str) -> Result<()> {
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        loop {
            let seen = self.vault.subject(subject.as_str()).await?;
            if let Some(earlier) = seen.record.as_ref().and_then(|record| record.forgotten.as_ref()) {
                self.tell_again(subject, earlier).await?;
                return self.finish(subject, earlier).await;
            }
            let forgotten = Forgotten { by: by.into(), at: self.aws.now() };
            if self.destroy(subject, &seen, &forgotten, &[]).await? {
                return self.finish(subject, &forgotten).await;
            }
            tries.again().await?;
        }
    }

    /// Repeats an erasure that a restore may have undone. It asks no stream, since those have agreed before.
    pub async fn erase_again(
        &self,
        ErasedSubject { subject, forgotten, .. }: &ErasedSubject,
        must_tell: bool,
    ) -> Result<()> {
        let seen = self.vault.subject(subject.as_str()).await?;
        let is_back = seen.record.as_ref().is_none_or(|record| record.forgotten.is_none());
        if is_back && !self.vault.destroy(subject, &seen, forgotten, Vec::new()).await? {
            return Err(Failure::contention());
        }
        if must_tell { self.tell_again(subject, forgotten).await } else { Ok(()) }
    }

    /// Leaves the notice unless it is there. A restore may have lost it, and a recovery knows only the erasures that have finished.
    async fn tell_again(&self, key_of: &StreamId, forgotten: &Forgotten) -> Result<()> {
        if let Some(notice) = self.tasks.plan_erasure_notice(&first_name(key_of), key_of, forgotten.at).await? {
            self.aws.write(vec![notice]).await.held()?;
        }
        Ok(())
    }

    /// Makes the erasure outlive a restore, and frees the unique values that other streams have made of the subject's.
    async fn finish(&self, key_of: &StreamId, forgotten: &Forgotten) -> Result<()> {
        let erased =
            ErasedSubject { tenant: self.aws.tenant.clone(), subject: key_of.clone(), forgotten: forgotten.clone() };
        self.erased.add_subject(&erased).await?;
        let others = self.vault.streams_mentioning(key_of).await?;
        all_of(others.iter().map(|stream| self.claims.release_lapsed(stream).boxed()).collect()).await.map(drop)
    }

    async fn remains_in(&self, stream: &StreamId) -> Result<Remains> {
        let mut remains = Remains::default();
        let Some(aggregate) =
            self.aggregates.domain().aggregate(stream.aggregate()).filter(|own| own.codec.is_personal)
        else {
            return Ok(remains);
        };
        let mut others = BTreeSet::new();
        let mut commits = self.log.read_all(stream).commits();
        while let Some(commit) = commits.try_next().await? {
            others.extend(others_in(&commit)?);
            for at in commit.occurrences() {
                let marked = aggregate.codec.upcast_in(stream, at.event).map_err(failed_at(at))?;
                remains.unencrypted += u64::from(has_unencrypted(&marked.data)?);
            }
        }
        let unforgotten = self.unforgotten(others.iter().flat_map(|name| name.parse()).collect()).await?;
        remains.others = unforgotten.iter().map(first_name).collect();
        Ok(remains)
    }

    /// Those of the streams that hold a subject's values which also show unencrypted ones.
    async fn mixed_streams(&self, key_of: &StreamId) -> Result<BTreeSet<StreamId>> {
        let mixed = async |stream: StreamId| Ok((self.remains_in(&stream).await?.unencrypted > 0).then_some(stream));
        let streams = self.unforgotten(self.vault.streams_mentioning(key_of).await?).await?;
        Ok(all_of(streams.into_iter().map(|stream| mixed(stream).boxed()).collect())
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    async fn unforgotten(&self, subjects: Vec<StreamId>) -> Result<Vec<StreamId>> {
        let keep = async |subject: StreamId| Ok((!self.vault.is_forgotten(&subject).await?).then_some(subject));
        Ok(all_of(subjects.into_iter().map(|subject| keep(subject).boxed()).collect())
            .await?
            .into_iter()
            .flatten()
            .collect())
    }
}

//! Taking and releasing values that only one stream may hold.

use super::{
    data_keys::{DataKey, Vault},
    subject::{HASH_SUBJECT, Holder, Subject, takes_no_personal_data},
};
use crate::{
    aws::{PlannedWrite, Revised},
    failure::{Failure, Result},
};
use foldbook_core::{
    Refusal, StreamId,
    erased::{Take, Taken},
};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::collections::{BTreeMap, btree_map::Entry};

/// Forgetting deletes them all in one transaction.
const MAX_HELD: usize = 50;
/// Each costs a read.
const MAX_FORMER: usize = 8;

/// A claim that an event of this stream makes.
pub(crate) struct StreamClaim<'a> {
    pub stream: &'a StreamId,
    pub claim: Taken,
}

/// The claims of one request, as they are made one after another.
struct Claiming<'a> {
    vault: &'a Vault,
    /// The first makes new hashes. The others came with an import, and so did hashes made with them.
    secrets: Vec<DataKey>,
    subjects: BTreeMap<&'a StreamId, Revised<Subject>>,
    /// What the request's streams held when it began, by hash.
    held_before: BTreeMap<String, &'a StreamId>,
    /// Every value that the request has taken, also one that it gave up again, by hash.
    taken: BTreeMap<String, Taking<'a>>,
}

struct Taking<'a> {
    by: &'a StreamId,
    otherwise: &'a Refusal,
}

impl Vault {
    /// The writes that take and release claims, to go in one transaction with their commits.
    ///
    /// Each stream's subject record is among them, on its revision. So a release, which is a plain
    /// delete, holds only while the stream still has that value.
    pub async fn plan_claims(&self, claims: &[StreamClaim<'_>]) -> Result<Vec<PlannedWrite>> {
        let mut secrets = Vec::new();
        // A release needs no secret, and must not make one in a store that still awaits its keys.
        if claims.iter().any(|made| made.claim.take.is_some()) {
            secrets = self.keys_to_seal_with(HASH_SUBJECT).await?;
        }
        let (subjects, held_before, taken) = Default::default();
        let mut claiming = Claiming { vault: self, secrets, subjects, held_before, taken };
        for StreamClaim { stream, claim: Taken { name, take } } in claims {
            claiming.release(stream, name).await?;
            if let Some(take) = take {
                claiming.take(stream, name, take).await?;
            }
        }
        claiming.plan().await
    }

    /// The stream that holds a value in today's spelling. Unlike a claim, this never makes a secret.
    pub async fn holder(&self, name: &str, value: &str) -> Result<Option<StreamId>> {
        if self.subject(HASH_SUBJECT).await?.or_default().record.awaits_a_key() {
            return Ok(None);
        }
        for hash in hashes(&self.keys(HASH_SUBJECT).await?, name, value).collect::<Vec<_>>() {
            if let Some(Holder(holder)) = self.records.get(&Holder::key_of(&hash)).await? {
                return Ok(Some(holder));
            }
        }
        Ok(None)
    }
}

fn hashes(secrets: &[DataKey], name: &str, value: &str) -> impl Iterator<Item = String> {
    let keyed = secrets.iter().filter_map(|secret| Hmac::<Sha256>::new_from_slice(secret).ok());
    keyed.map(move |hmac| {
        hex::encode(hmac.chain_update(name).chain_update([0]).chain_update(value).finalize().into_bytes())
    })
}

impl<'a> Claiming<'a> {
    async fn subject(&mut self, stream: &'a StreamId) -> Result<&mut Subject> {
        let seen = match self.subjects.entry(stream) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let seen = self.vault.subject(stream.as_str()).await?.or_default();
                self.held_before.extend(seen.record.claims.values().map(|hash| (hash.clone(), stream)));
                slot.insert(seen)
            }
        };
        Ok(&mut seen.record)
    }

    async fn release(&mut self, stream: &'a StreamId, name: &str) -> Result<()> {
        let subject = self.subject(stream).await?;
        subject.claims.remove(name);
        subject.respelled.remove(name);
        if subject.forgotten.is_none() {
            subject.released.insert(name.into());
        }
        Ok(())
    }

    async fn take(&mut self, stream: &'a StreamId, name: &str, take: &'a Take) -> Result<()> {
        if self.subject(stream).await?.forgotten.is_some() {
            return Err(takes_no_personal_data(stream));
        }
        let hash = hashes(&self.secrets, name, &take.value).next();
        let hash = hash.ok_or_else(|| Failure::fault("the key of the unique claims is gone"))?;
        let has_just_been_taken = self.taken.get(&hash).is_some_and(|earlier| self.holds(earlier.by, &hash));
        if has_just_been_taken || self.is_held_under_an_older_hash(stream, name, take).await? {
            return Err(take.otherwise.clone().into());
        }
        self.taken.insert(hash.clone(), Taking { by: stream, otherwise: &take.otherwise });
        let subject = self.subject(stream).await?;
        subject.released.remove(name);
        subject.respelled.extend(take.former.is_some().then(|| name.to_owned()));
        subject.claims.insert(name.into(), hash);
        if subject.claims.len() > MAX_HELD {
            return Err(Failure::too_large(format!("a stream may hold at most {MAX_HELD} unique claims")));
        }
        Ok(())
    }

    /// Whether one of the request's streams has this hash, as things stand now.
    fn holds(&self, stream: &StreamId, hash: &str) -> bool {
        self.subjects.get(stream).is_some_and(|seen| seen.record.claims.values().any(|held| held == hash))
    }

    /// Looks under imported secrets and former spellings. This code takes no value under those, so the
    /// transaction has no condition on them. Older code that runs beside it may: see docs/unique-values.md.
    async fn is_held_under_an_older_hash(&self, stream: &StreamId, name: &str, take: &Take) -> Result<bool> {
        let former = || take.former.iter().flatten();
        if former().count() > MAX_FORMER {
            return Err(Failure::fault(format!("a claim may have at most {MAX_FORMER} former spellings")));
        }
        let records = &self.vault.records;
        let other_holder = async |hash: String| {
            Ok::<_, Failure>(records.get(&Holder::key_of(&hash)).await?.filter(|holder| holder.0 != *stream))
        };
        for hash in hashes(&self.secrets, name, &take.value).skip(1).collect::<Vec<_>>() {
            if other_holder(hash).await?.is_some() {
                return Ok(true);
            }
        }
        for hash in former().flat_map(|spelling| hashes(&self.secrets, name, spelling)).collect::<Vec<_>>() {
            let Some(Holder(holder)) = other_holder(hash).await? else { continue };
            // Under today's rule, the same text is another value.
            let subject = self.vault.subject(holder.as_str()).await?.record;
            if subject.is_none_or(|subject| !subject.respelled.contains(name)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A value may pass between the request's own streams in either order, as in a swap.
    async fn plan(&self) -> Result<Vec<PlannedWrite>> {
        let records = &self.vault.records;
        let mut writes = Vec::new();
        for (stream, seen) in &self.subjects {
            writes.push(records.plan_swap(&Subject::key_of(stream.as_str()), &seen.record, seen.revision)?);
        }
        for (hash, Taking { by, otherwise }) in &self.taken {
            let (key, earlier_holder) = (Holder::key_of(hash), self.held_before.get(hash));
            if earlier_holder == Some(by) {
                continue;
            }
            let Revised { record: holder, revision: seen } = records.get_revised(&key).await?;
            let is_held = match earlier_holder {
                Some(earlier) => self.holds(earlier, hash),
                None => holder.is_some_and(|holder| holder.0 != **by),
            };
            if is_held {
                return Err((*otherwise).clone().into());
            } else if self.holds(by, hash) {
                writes.push(records.plan_swap(&key, &Holder((*by).clone()), seen)?);
            } else if earlier_holder.is_none() {
                writes.push(records.plan_check(&key, seen)?);
            }
        }
        for (hash, holder) in &self.held_before {
            if !self.holds(self.taken.get(hash).map_or(holder, |taking| taking.by), hash) {
                writes.push(records.plan_delete(&Holder::key_of(hash))?);
            }
        }
        Ok(writes)
    }
}

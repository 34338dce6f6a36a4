//! Taking and releasing personal values that only one stream may hold. `holder_after` is the rule for who gets one.

use super::{
    cipher::DataKey,
    data_keys::Vault,
    subject::{ClaimRecord, HASH_SUBJECT, Subject, takes_no_personal_data},
};
use crate::{
    aws::{Key, PlannedWrite, Revised},
    failure::{Failure, Result},
};
use foldbook_core::{
    StreamId,
    erased::{Take, TakeOrRelease, Taken, holder_after},
};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::collections::{BTreeMap, btree_map::Entry};

/// Forgetting a stream deletes all its claims in one transaction.
const MAX_HELD: usize = 50;
/// Each former spelling costs a read.
const MAX_FORMER: usize = 8;

/// A claim that an event of this stream makes.
pub(crate) struct StreamClaim<'a> {
    pub stream: &'a StreamId,
    pub claim: Taken,
}

/// The claims of one request, as they are made one after another.
struct Claiming<'a> {
    vault: &'a Vault,
    /// The first secret makes new hashes. The others came with an import, and so did hashes made with them.
    secrets: Vec<DataKey>,
    subjects: BTreeMap<&'a StreamId, Revised<Subject>>,
    /// Each value that the request's streams held or have taken, by its hash.
    values: BTreeMap<String, PersonalValue<'a>>,
}

/// What a request does with one value.
#[derive(Default)]
struct PersonalValue<'a> {
    /// Which of the request's streams held the value when the request began, if any did.
    held_by: Option<&'a StreamId>,
    changes: Vec<TakeOrRelease<'a>>,
    /// The stream that has taken the value in this request, and has not released it since.
    taken_by: Option<&'a StreamId>,
}

impl<'a> PersonalValue<'a> {
    /// Refuses a take at once if another of the request's streams has just taken the value.
    fn add(&mut self, change: TakeOrRelease<'a>) -> Result<()> {
        self.taken_by = change.apply(self.taken_by)?;
        self.changes.push(change);
        Ok(())
    }

    /// Whether the last stream to take the value did not hold it before. Only then is the value's record read.
    fn has_a_new_taker(&self) -> bool {
        let last_take = self.changes.iter().rfind(|change| change.take_or.is_some());
        last_take.is_some_and(|take| Some(take.stream) != self.held_by)
    }

    /// Whether one of the request's streams held the value, and none does in the end.
    fn is_given_up(&self) -> bool {
        self.held_by.is_some() && !self.changes.is_empty() && self.taken_by.is_none()
    }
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
        let mut claiming = Claiming { vault: self, secrets, subjects: BTreeMap::new(), values: BTreeMap::new() };
        for StreamClaim { stream, claim: Taken { name, take } } in claims {
            claiming.release(stream, name).await?;
            if let Some(take) = take {
                claiming.take(stream, name, take).await?;
            }
        }
        claiming.plan().await
    }

    /// The writes that release a stream's values with these names. There are none if its record is no longer `seen`.
    pub async fn plan_releases(&self, stream: &StreamId, seen: &Subject, names: &[&str]) -> Result<Vec<PlannedWrite>> {
        let Revised { mut record, revision } = self.subject(stream.as_str()).await?.or_default();
        if record != *seen {
            return Ok(Vec::new());
        }
        let hashes = names.iter().filter_map(|name| record.release(name));
        let mut writes =
            hashes.map(|hash| self.records.plan_delete(&ClaimRecord::key_of(&hash))).collect::<Result<Vec<_>>>()?;
        writes.push(self.records.plan_swap(&Subject::key_of(stream.as_str()), &record, revision)?);
        Ok(writes)
    }

    /// Whether `hash` is that of this take, in any spelling.
    pub async fn is_hash_of(&self, hash: &str, name: &str, take: &Take) -> Result<bool> {
        let secrets = self.keys(HASH_SUBJECT).await?;
        let mut spellings = [&take.value].into_iter().chain(take.former.iter().flatten());
        Ok(spellings.any(|value| hashes(&secrets, name, value).any(|own| own == hash)))
    }

    /// Makes a stream's record and those of its values agree, as a torn restore may not have left them.
    pub async fn mend_claims_of(&self, stream: &StreamId, subject: &Subject) -> Result<()> {
        for (name, hash) in &subject.claims {
            let key = ClaimRecord::key_of(hash);
            let seen = self.records.get_revised(&key).await?;
            match seen.record {
                None => drop(self.records.swap(&key, &ClaimRecord(stream.clone()), seen.revision).await?),
                Some(ClaimRecord(holder)) if holder == *stream => {}
                Some(_) => {
                    let without = |stored: Option<&Subject>| {
                        Ok(stored.cloned().map(|mut own| {
                            own.claims.remove(name);
                            own
                        }))
                    };
                    self.records.update(&Subject::key_of(stream.as_str()), without).await?;
                }
            }
        }
        Ok(())
    }

    /// Deletes the record of a value that its holder's own record does not have.
    pub async fn drop_if_unheld(&self, key: &Key<ClaimRecord>, ClaimRecord(holder): &ClaimRecord) -> Result<()> {
        let subject = self.subject(holder.as_str()).await?.or_default().record;
        if subject.claims.values().any(|hash| hash == key.owner()) { Ok(()) } else { self.records.delete(key).await }
    }

    /// The stream that holds a value in today's spelling. Unlike a claim, this never makes a secret.
    pub async fn holder(&self, name: &str, value: &str) -> Result<Option<StreamId>> {
        if self.subject(HASH_SUBJECT).await?.or_default().record.awaits_a_key() {
            return Ok(None);
        }
        for hash in hashes(&self.keys(HASH_SUBJECT).await?, name, value).collect::<Vec<_>>() {
            if let Some(ClaimRecord(holder)) = self.records.get(&ClaimRecord::key_of(&hash)).await? {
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
                for hash in seen.record.claims.values() {
                    self.values.entry(hash.clone()).or_default().held_by = Some(stream);
                }
                slot.insert(seen)
            }
        };
        Ok(&mut seen.record)
    }

    async fn release(&mut self, stream: &'a StreamId, name: &str) -> Result<()> {
        let Some(hash) = self.subject(stream).await?.release(name) else { return Ok(()) };
        self.values.entry(hash).or_default().add(TakeOrRelease { stream, take_or: None })
    }

    async fn take(&mut self, stream: &'a StreamId, name: &str, take: &'a Take) -> Result<()> {
        if self.subject(stream).await?.forgotten.is_some() {
            return Err(takes_no_personal_data(stream));
        }
        let hash = hashes(&self.secrets, name, &take.value).next();
        let hash = hash.ok_or_else(|| Failure::fault("the key of the unique claims is gone"))?;
        let change = TakeOrRelease { stream, take_or: Some(&take.otherwise) };
        self.values.entry(hash.clone()).or_default().add(change)?;
        if self.is_held_under_an_older_hash(stream, name, take).await? {
            return Err(take.otherwise.clone().into());
        }
        let subject = self.subject(stream).await?;
        subject.take(name, hash, take.former.is_some());
        if subject.claims.len() > MAX_HELD {
            return Err(Failure::too_large(format!("a stream may hold at most {MAX_HELD} unique claims")));
        }
        Ok(())
    }

    /// Looks under imported secrets and former spellings. This code takes no value under those, so the
    /// transaction has no condition on them. An app with the former rule may, during a deploy: see
    /// docs/unique-values.md.
    async fn is_held_under_an_older_hash(&self, stream: &StreamId, name: &str, take: &Take) -> Result<bool> {
        let former = || take.former.iter().flatten();
        if former().count() > MAX_FORMER {
            return Err(Failure::fault(format!("a claim may have at most {MAX_FORMER} former spellings")));
        }
        let records = &self.vault.records;
        let other_holder = async |hash: String| {
            Ok::<_, Failure>(records.get(&ClaimRecord::key_of(&hash)).await?.filter(|holder| holder.0 != *stream))
        };
        for hash in hashes(&self.secrets, name, &take.value).skip(1).collect::<Vec<_>>() {
            if other_holder(hash).await?.is_some() {
                return Ok(true);
            }
        }
        for hash in former().flat_map(|spelling| hashes(&self.secrets, name, spelling)).collect::<Vec<_>>() {
            let Some(ClaimRecord(holder)) = other_holder(hash).await? else { continue };
            // Under today's rule, the same text is another value.
            let subject = self.vault.subject(holder.as_str()).await?.record;
            if subject.is_none_or(|subject| !subject.respelled.contains(name)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn plan(&self) -> Result<Vec<PlannedWrite>> {
        let records = &self.vault.records;
        let mut writes = Vec::new();
        for (stream, seen) in &self.subjects {
            writes.push(records.plan_swap(&Subject::key_of(stream.as_str()), &seen.record, seen.revision)?);
        }
        for (hash, value) in &self.values {
            let key = ClaimRecord::key_of(hash);
            if value.has_a_new_taker() {
                let Revised { record, revision } = records.get_revised(&key).await?;
                let before = value.held_by.or(record.as_ref().map(|ClaimRecord(stream)| stream));
                if let Some(holder) = holder_after(before, &value.changes)? {
                    writes.push(records.plan_swap(&key, &ClaimRecord(holder.clone()), revision)?);
                } else if value.held_by.is_none() {
                    // The value was taken and released again. It must still be free when the commit is written.
                    writes.push(records.plan_check(&key, revision)?);
                }
            }
            if value.is_given_up() {
                writes.push(records.plan_delete(&key)?);
            }
        }
        Ok(writes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use foldbook_core::Refusal;

    #[test]
    fn a_hash_is_the_hmac_of_name_and_value_under_each_secret() {
        let hashes: Vec<_> = hashes(&[[1; 32], [2; 32]], "email", "ada@example.com").collect();
        assert_eq!(hashes[0], "22d1c551f165e4a68d934dd031d6d503dea36bdec0fa30c4f81ac66230de2771");
        assert_ne!(hashes[1], hashes[0]);
    }

    #[test]
    fn a_record_is_read_only_for_a_new_taker_and_deleted_only_when_its_value_is_given_up() {
        let [a, b] = ["a", "b"].map(|id| StreamId::new("account", id).unwrap());
        let refusal = Refusal::new("taken", "the value is taken");
        let take = |stream| TakeOrRelease { stream, take_or: Some(&refusal) };
        let release = |stream| TakeOrRelease { stream, take_or: None };
        for (case, held_by, changes, is_read, is_deleted) in [
            ("left alone", Some(&a), vec![], false, false),
            ("taken", None, vec![take(&a)], true, false),
            ("taken and released", None, vec![take(&a), release(&a)], true, false),
            ("taken again", Some(&a), vec![release(&a), take(&a)], false, false),
            ("released", Some(&a), vec![release(&a)], false, true),
            ("passed on", Some(&a), vec![take(&b), release(&a)], true, false),
            ("passed on and released", Some(&a), vec![release(&a), take(&b), release(&b)], true, true),
            ("passed on and back", Some(&a), vec![release(&a), take(&b), release(&b), take(&a)], false, false),
        ] {
            let mut value = PersonalValue { held_by, ..PersonalValue::default() };
            changes.into_iter().for_each(|change| value.add(change).unwrap());
            assert_eq!((value.has_a_new_taker(), value.is_given_up()), (is_read, is_deleted), "{case}");
        }
    }
}

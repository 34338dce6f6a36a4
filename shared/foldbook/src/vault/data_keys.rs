//! Making, unwrapping and destroying subjects' data keys.

use super::subject::{ClaimRecord, Forgotten, Subject};
use crate::{
    aws::{Aws, PlannedWrite, Records, Revised, lock},
    failure::{Failure, Result},
};
use aws_sdk_kms::{operation::decrypt::builders::DecryptFluentBuilder, primitives::Blob, types::DataKeySpec};
use base64::{Engine, prelude::BASE64_STANDARD};
use foldbook_core::StreamId;
use lru::LruCache;
use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    sync::{Arc, Mutex},
};

pub(super) type DataKey = [u8; 32];
/// One subject's keys, by their wrapped form.
type Unwrapped = BTreeMap<String, DataKey>;

const SUBJECTS_KEPT: NonZeroUsize = NonZeroUsize::new(1000).unwrap();

/// Spares a process calls to KMS, for all tenants. A subject's record is still read on every use, so
/// forgetting is at once.
pub(crate) struct UnwrappedKeys(Mutex<LruCache<String, Unwrapped>>);

impl Default for UnwrappedKeys {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(SUBJECTS_KEPT)))
    }
}

/// One tenant's part of the keys table, and the KMS key that wraps what is in it.
pub(crate) struct Vault {
    pub(super) aws: Arc<Aws>,
    pub(super) records: Records,
    unwrapped: Arc<UnwrappedKeys>,
}

impl Vault {
    pub fn new(aws: &Arc<Aws>, unwrapped: &Arc<UnwrappedKeys>) -> Self {
        Self { aws: aws.clone(), records: Records::new(aws), unwrapped: unwrapped.clone() }
    }

    /// The subject among those of all tenants. KMS unwraps a key only under the name that it was made for.
    fn whole_name(&self, subject: &str) -> String {
        self.aws.tenant.scoped(subject)
    }

    pub async fn subject(&self, subject: &str) -> Result<Revised<Option<Subject>>> {
        self.records.get_revised(&Subject::key_of(subject)).await
    }

    pub async fn is_forgotten(&self, subject: &StreamId) -> Result<bool> {
        Ok(self.subject(subject.as_str()).await?.or_default().record.forgotten.is_some())
    }

    /// The subject's data keys, the one that seals first; none once it is forgotten.
    pub(super) async fn keys(&self, subject: &str) -> Result<Vec<DataKey>> {
        self.unwrap_all(subject, &self.subject(subject).await?.or_default().record).await
    }

    /// Like [`Vault::keys`], but a subject that has never had a key gets one now.
    pub(super) async fn keys_to_seal_with(&self, subject: &str) -> Result<Vec<DataKey>> {
        let mut record = self.subject(subject).await?.or_default().record;
        if record.awaits_a_key() {
            record = self.create_key(subject).await?;
        }
        self.unwrap_all(subject, &record).await
    }

    /// Gives the record as it ends, which has another process's key if that came first.
    async fn create_key(&self, subject: &str) -> Result<Subject> {
        let request = self.aws.kms().generate_data_key().key_id(&self.aws.resources.kms_key);
        let request = request.key_spec(DataKeySpec::Aes256).encryption_context("subject", self.whole_name(subject));
        let made = self.aws.call("GenerateDataKey", || request.clone().send()).await?;
        let wrapped = BASE64_STANDARD.encode(made.ciphertext_blob.unwrap_or_default());
        self.keep(subject, &wrapped, plain(made.plaintext)?);
        let add = |old: Option<&Subject>| {
            let old = old.cloned().unwrap_or_default();
            Ok(old.awaits_a_key().then(|| Subject { key: Some(wrapped.clone()), ..old }))
        };
        Ok(self.records.update(&Subject::key_of(subject), add).await?.unwrap_or_default())
    }

    async fn unwrap_all(&self, subject: &str, record: &Subject) -> Result<Vec<DataKey>> {
        if record.forgotten.is_some() {
            lock(&self.unwrapped.0).pop(&self.whole_name(subject));
            return Ok(Vec::new());
        }
        if record.key.is_none() {
            let advice = "if it was imported without keys, import an export that has them";
            return Err(
                Failure::fault("the keys table has no data key").because(format!("it is {subject}'s; {advice}"))
            );
        }
        let mut keys = Vec::new();
        for wrapped in record.wrapped_keys() {
            keys.push(self.unwrap_one(subject, wrapped).await?);
        }
        Ok(keys)
    }

    async fn unwrap_one(&self, subject: &str, wrapped: &str) -> Result<DataKey> {
        if let Some(known) = lock(&self.unwrapped.0).get(&self.whole_name(subject)).and_then(|keys| keys.get(wrapped)) {
            return Ok(*known);
        }
        let request = self.decrypt_request(subject, wrapped)?;
        let key = plain(self.aws.call("Decrypt", || request.clone().send()).await?.plaintext)?;
        self.keep(subject, wrapped, key);
        Ok(key)
    }

    /// Fails unless the stack's own KMS key unwraps this. An operator may be allowed any key, but
    /// the stack's functions only that one.
    pub async fn check_unwraps(&self, subject: &str, wrapped: &str) -> Result<()> {
        let request = self.decrypt_request(subject, wrapped)?.key_id(&self.aws.resources.kms_key);
        self.aws.call("Decrypt", || request.clone().send()).await?;
        Ok(())
    }

    fn decrypt_request(&self, subject: &str, wrapped: &str) -> Result<DecryptFluentBuilder> {
        let damaged = |_| Failure::fault("a data key is damaged").because(format!("it is {subject}'s"));
        let blob = Blob::new(BASE64_STANDARD.decode(wrapped).map_err(damaged)?);
        Ok(self.aws.kms().decrypt().ciphertext_blob(blob).encryption_context("subject", self.whole_name(subject)))
    }

    fn keep(&self, subject: &str, wrapped: &str, key: DataKey) {
        lock(&self.unwrapped.0).get_or_insert_mut(self.whole_name(subject), Unwrapped::new).insert(wrapped.into(), key);
    }

    /// Puts a tombstone in place of a subject's record, and releases its claims. False if the record
    /// has changed since it was `seen`. `also` is written in the same transaction.
    pub async fn destroy(
        &self,
        subject: &StreamId,
        seen: &Revised<Option<Subject>>,
        by: &Forgotten,
        also: Option<PlannedWrite>,
    ) -> Result<bool> {
        let tombstone = Subject { forgotten: Some(by.clone()), ..Subject::default() };
        let mut writes = vec![self.records.plan_swap(&Subject::key_of(subject.as_str()), &tombstone, seen.revision)?];
        for hash in seen.record.iter().flat_map(|record| record.claims.values()) {
            writes.push(self.records.plan_delete(&ClaimRecord::key_of(hash))?);
        }
        writes.extend(also);
        let destroyed = self.aws.write(writes).await.held()?;
        if destroyed {
            lock(&self.unwrapped.0).pop(&self.whole_name(subject.as_str()));
        }
        Ok(destroyed)
    }
}

fn plain(key: Option<Blob>) -> Result<DataKey> {
    key.and_then(|key| key.as_ref().try_into().ok()).ok_or_else(|| Failure::fault("KMS gave no 256-bit key"))
}

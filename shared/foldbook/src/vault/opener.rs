//! Opening sealed values, for an answer or for an effect's call.

use super::{
    cipher::{DataKey, decrypt},
    data_keys::{Vault, no_key},
    markers::{CLEAR, Clear, FORGOTTEN, SEALED, Sealed, contents, replace, withheld},
};
use crate::{
    aws::side_by_side,
    encoding::raw_json,
    failure::{Failure, Result},
};
use futures::FutureExt;
use serde_json::value::RawValue;
use std::collections::{BTreeMap, BTreeSet};

/// What a caller sees in place of a forgotten value.
const SHOWN_AS_FORGOTTEN: &str = r#"{"forgotten":true}"#;

/// Whom personal values are opened for.
#[derive(Clone, Copy)]
pub(crate) enum OpenFor {
    /// An authorised caller, who gets the JSON of [`Opener::reveal`].
    Caller,
    /// The app's code, which gets the JSON of [`Opener::unseal`].
    Code,
    /// An operator who has not asked for them, and gets `{"withheld":true}`. That needs no key.
    Nobody,
}

/// Opens sealed values, and reads each subject's key only once.
pub(crate) struct Opener<'a> {
    vault: &'a Vault,
    /// Each subject's data keys; none if it is forgotten.
    keys: BTreeMap<String, Option<Vec<DataKey>>>,
}

impl Vault {
    pub fn opener(&self) -> Opener<'_> {
        Opener { vault: self, keys: BTreeMap::new() }
    }

    /// Opens the personal values in each JSON text, with all keys fetched side by side.
    pub async fn open_each(&self, reader: OpenFor, values: Vec<&mut Box<RawValue>>) -> Result<()> {
        let mut opener = self.opener();
        let mut sealed = Vec::new();
        for value in values.iter().filter(|_| !matches!(reader, OpenFor::Nobody)) {
            sealed.extend(contents(value.get(), SEALED)?);
        }
        opener.fetch_keys(&sealed).await?;
        for value in values {
            *value = raw_json(match reader {
                OpenFor::Caller => opener.reveal(value.get()).await?,
                OpenFor::Code => opener.unseal(value.get()).await?,
                OpenFor::Nobody => withheld(value.get())?,
            })?;
        }
        Ok(())
    }

    /// What `Sealer::seal_digest` sealed; none if any of its subjects is forgotten.
    pub async fn open_digest(&self, sealed: &str) -> Result<Option<u128>> {
        let mut opener = self.opener();
        let mut digest = 0;
        let shares: Vec<String> = sealed.split(' ').map(Into::into).collect();
        opener.fetch_keys(&shares).await?;
        for share in &shares {
            let Some(share) = opener.decrypt(Sealed::read(share)).map_err(Failure::inner)? else { return Ok(None) };
            digest ^= u128::from_str_radix(&share, 16).unwrap_or_default();
        }
        Ok(Some(digest))
    }
}

impl Opener<'_> {
    /// The JSON as an authorised caller sees it.
    pub async fn reveal(&mut self, json: &str) -> Result<String> {
        let json = replace(json, FORGOTTEN, |_| Ok(SHOWN_AS_FORGOTTEN.into()))?;
        let json = replace(&json, CLEAR, |inner| Ok(Clear::read(inner)?.value.get().into()))?;
        self.open_all(&json, |_, value| value.unwrap_or_else(|| SHOWN_AS_FORGOTTEN.into())).await
    }

    /// The JSON as `Personal` reads it: each value clear, with its subject, or forgotten.
    pub async fn unseal(&mut self, json: &str) -> Result<String> {
        self.open_all(json, |subject, value| match value {
            Some(value) => format!(r#"{{"$clear":["{subject}",{value}]}}"#),
            None => r#"{"$forgotten":true}"#.into(),
        })
        .await
    }

    /// `show` is given each value's subject, and the value unless it is forgotten.
    async fn open_all(&mut self, json: &str, show: fn(&str, Option<String>) -> String) -> Result<String> {
        self.fetch_keys(&contents(json, SEALED)?).await?;
        replace(json, SEALED, |inner| Ok(show(Sealed::read(inner).subject, self.decrypt(Sealed::read(inner))?)))
    }

    /// Gets the keys of these sealed values, side by side.
    async fn fetch_keys(&mut self, sealed: &[String]) -> Result<()> {
        let subjects = sealed.iter().map(|inner| Sealed::read(inner).subject);
        let missing: BTreeSet<&str> = subjects.filter(|subject| !self.keys.contains_key(*subject)).collect();
        let vault = self.vault;
        let mut reads = Vec::new();
        for subject in missing {
            reads.push(async move { (subject, vault.keys_unless_forgotten(subject).await) }.boxed());
        }
        for (subject, keys) in side_by_side(reads).await {
            self.keys.insert(subject.into(), keys?);
        }
        let is_keyless = |sealed: &Sealed<'_>| {
            sealed.unencrypted().is_none()
                && matches!(self.keys.get(sealed.subject), Some(Some(keys)) if keys.is_empty())
        };
        sealed
            .iter()
            .map(|inner| Sealed::read(inner))
            .find(is_keyless)
            .map_or(Ok(()), |sealed| Err(no_key(sealed.subject)))
    }

    fn decrypt(&self, sealed: Sealed<'_>) -> Result<Option<String>, String> {
        let Some(Some(keys)) = self.keys.get(sealed.subject) else { return Ok(None) };
        sealed.unencrypted().map_or_else(|| decrypt(sealed, keys), |value| Ok(Some(value)))
    }
}

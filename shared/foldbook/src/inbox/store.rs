//! Storing and finding inbox messages. Nothing here runs the app's code.

use super::{
    bodies::Bodies,
    received::{InboxStatus, MessageId, Piece, Received},
};
use crate::{
    aws::{Aws, Key, Record, Records, Revision, all_of},
    failure::{Failure, Result},
    handles::Handles,
    progress::Signature,
    work::Retry,
};
use foldbook_core::erased::quoted;
use futures::{FutureExt, TryStreamExt};
use std::{sync::Arc, time::Duration};

/// After this, a message that is still pending is taken to have lost its worker.
const PENDING_GRACE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(crate) struct InboxStore {
    aws: Arc<Aws>,
    records: Records,
    bodies: Bodies,
}

pub(super) enum Added {
    New(Received),
    /// The record of the first message with that source and id.
    Known(Received),
}

/// Writing.
impl InboxStore {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone(), records: handles.records.clone(), bodies: Bodies::new(handles) }
    }

    /// Records a pending message with its body. If it has come before, gives that record instead.
    pub(super) async fn add(&self, pending: Received, body: &str) -> Result<Added> {
        let id = pending.message_id();
        let (start, parts) = self.bodies.store(id, body).await?;
        let message = Received { body: Some(Piece::Clear(start.into())), parts, ..pending.clone() };
        if self.records.swap(&id.key(), &message, Revision::ABSENT).await?.is_some() {
            return Ok(Added::New(message));
        }
        // A refused message of which nothing is left gets its body back from a repeat.
        let restore = |first: &Received| {
            let Received { status, body, parts, .. } = message.clone();
            let mut retry = first.retry.clone();
            retry.reschedule(message.retry.next_try());
            let is_gone = first.status == InboxStatus::Refused && first.body.is_none() && first.contents.is_none();
            (is_gone && first.kind == message.kind).then(|| Received { status, retry, body, parts, ..first.clone() })
        };
        let first = self.records.update(&id.key(), |first| Ok(first.and_then(restore))).await?;
        let first = first.ok_or_else(Failure::contention)?;
        if !message.parts.is_empty() {
            self.bodies.erase_unused(&first).await?;
        }
        Ok(Added::Known(first))
    }

    /// Gives a message that is in doubt the body of its repeat, to be handled again. Any other stays as it is.
    pub(super) async fn take_again_if_in_doubt(&self, first: Received, body: &str) -> Result<Received> {
        if !first.is_in_doubt {
            return Ok(first);
        }
        let (start, parts) = self.bodies.store(first.message_id(), body).await?;
        let reopen = |old: &Received| {
            Ok(old.is_in_doubt.then(|| Received {
                status: InboxStatus::Pending,
                retry: Retry::at(self.aws.now() + PENDING_GRACE),
                body: Some(Piece::Clear(start.into())),
                parts: parts.clone(),
                is_in_doubt: false,
                ..old.clone()
            }))
        };
        self.change(first.message_id(), reopen).await
    }

    /// A message that has just come, without its body.
    pub(super) fn pending(&self, id: MessageId<'_>, kind: Option<String>) -> Received {
        Received {
            tenant: self.aws.tenant.clone(),
            source: id.source.into(),
            id: id.id.into(),
            kind,
            received: self.aws.now(),
            status: InboxStatus::Pending,
            retry: Retry::at(self.aws.now() + PENDING_GRACE),
            round: 0,
            body: None,
            parts: Vec::new(),
            contents: None,
            reuses_id: false,
            sent: Vec::new(),
            handled: None,
            is_in_doubt: false,
            dismissed: None,
        }
    }

    /// Stores the outcome of a try, unless another worker or an operator has settled the message
    /// meanwhile. Gives the message as it ends.
    pub(super) async fn settle(&self, tried: Received) -> Result<Received> {
        let replace = |old: Option<&Received>| {
            // Another try may have been refused just before its stream began.
            let was_early = |old: &Received| old.status == InboxStatus::Refused && tried.status == InboxStatus::Handled;
            Ok(old
                .is_some_and(|old| old.round == tried.round && (old.status.is_open() || was_early(old)))
                .then(|| tried.clone()))
        };
        let settled = self.records.update(&tried.message_id().key(), replace).await?.unwrap_or(tried);
        self.bodies.finish_erasing(&settled).await?;
        Ok(settled)
    }

    /// Makes a refused or dismissed message pending again, in a new round. Any other stays as it is.
    pub(super) async fn reopen(&self, id: MessageId<'_>) -> Result<Received> {
        let now = self.aws.now();
        self.change(id, |old| {
            if old.status.is_open() || old.status == InboxStatus::Handled {
                return Ok(None);
            }
            if old.body.is_none() {
                let can_be_restored = old.status == InboxStatus::Refused && old.contents.is_none();
                let under = if can_be_restored { "" } else { " under a new id" };
                let cause = format!("its body is gone; have the sender send it again{under}");
                return Err(Failure::invalid(format!("the message {} cannot be retried: {cause}", quoted(id.id))));
            }
            // Due at once, so that maintenance finishes it if this process does not.
            let mut reopened =
                Received { status: InboxStatus::Pending, round: old.round.saturating_add(1), ..old.clone() };
            reopened.retry.reschedule(Some(now));
            Ok(Some(reopened))
        })
        .await
    }

    /// Gives up on a parked or refused message. It stays on record, and with its body unless that is sealed or `erase`.
    pub async fn dismiss(&self, id: MessageId<'_>, signature: &Signature, erase: bool) -> Result<Received> {
        let dismiss = |old: &Received| {
            let dismissed = match old.status {
                InboxStatus::Parked | InboxStatus::Refused => Some(signature.clone()),
                InboxStatus::Pending if old.retry.waiting().is_some() => Some(signature.clone()),
                InboxStatus::Dismissed => old.dismissed.clone(),
                InboxStatus::Pending | InboxStatus::Handled | InboxStatus::Ignored => {
                    let rule = "only one that is parked, is refused or waits can be dismissed";
                    return Err(Failure::invalid(format!("the message {} is {}: {rule}", quoted(id.id), old.status)));
                }
            };
            Ok(Some(as_dismissed(old, dismissed, erase)))
        };
        let message = self.change(id, dismiss).await?;
        self.bodies.finish_erasing(&message).await?;
        Ok(message.without_body())
    }

    /// Dismisses a message that a copy has brought, unless it has been settled here.
    pub async fn drop_if_open(&self, id: MessageId<'_>, signature: &Signature) -> Result<()> {
        let dismiss =
            |old: &Received| Ok(old.status.is_open().then(|| as_dismissed(old, Some(signature.clone()), false)));
        self.bodies.finish_erasing(&self.change(id, dismiss).await?).await
    }

    async fn change(
        &self,
        id: MessageId<'_>,
        change: impl Fn(&Received) -> Result<Option<Received>>,
    ) -> Result<Received> {
        let changed = self.records.update(&id.key(), |old| old.map_or(Ok(None), &change)).await?;
        changed.ok_or_else(|| id.not_found())
    }
}

/// Reading.
impl InboxStore {
    /// One message, with its whole body if that is still kept.
    pub async fn get(&self, id: MessageId<'_>) -> Result<(Received, Option<String>)> {
        let message = self.records.get(&id.key()).await?.ok_or_else(|| id.not_found())?;
        let body = self.bodies.whole(&message).await?;
        Ok((message, body))
    }

    /// Up to `limit` messages with a status, oldest first and without their bodies.
    pub async fn list(&self, status: InboxStatus, limit: usize) -> Result<Vec<Received>> {
        let mut found = match status.queue() {
            Some(queue) => self.read_all(self.records.waiting(queue, limit).await?).await?,
            None => self.scan_for(status, limit).await?,
        };
        // The index lags.
        found.retain(|message| message.status == status);
        keep_oldest(&mut found, limit);
        Ok(found)
    }

    async fn read_all(&self, keys: Vec<Key<Received>>) -> Result<Vec<Received>> {
        let mut reads = Vec::new();
        for key in keys {
            reads.push(async move { Ok(self.records.get(&key).await?.map(Received::without_body)) }.boxed());
        }
        Ok(all_of(reads).await?.into_iter().flatten().collect())
    }

    async fn scan_for(&self, status: InboxStatus, limit: usize) -> Result<Vec<Received>> {
        let mut found = Vec::new();
        let mut records = self.records.scan(Received::KIND.table);
        while let Some(raw) = records.try_next().await? {
            if found.len() > limit.saturating_mul(2) {
                keep_oldest(&mut found, limit);
            }
            if Received::is_type_of(&raw) {
                found.extend(Some(raw.read::<Received>()?).filter(|message| message.status == status));
            }
        }
        Ok(found)
    }
}

fn keep_oldest(messages: &mut Vec<Received>, limit: usize) {
    messages.sort_by(|a, b| (a.received, &a.source, &a.id).cmp(&(b.received, &b.source, &b.id)));
    messages.truncate(limit);
}

fn as_dismissed(old: &Received, dismissed: Option<Signature>, erase: bool) -> Received {
    let body = old.body.clone().filter(|_| !erase && !old.is_sealed());
    let mut retry = old.retry.clone();
    retry.stop();
    // The error may quote the body.
    retry.set_error(old.retry.reason().filter(|_| !erase));
    let contents = old.contents.clone().filter(|_| !erase);
    Received { status: InboxStatus::Dismissed, retry, dismissed, body, contents, ..old.clone() }
}

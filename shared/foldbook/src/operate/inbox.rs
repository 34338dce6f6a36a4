//! Finding, retrying and dismissing inbox messages.

use super::signed::Signed;
use crate::{
    aws::Aws,
    error::Error,
    handles::Handles,
    inbox::{InboxRouter, InboxStatus, InboxStore, MessageHandler, MessageId, Received},
    progress::Signature,
    store::Store,
    tenants::PerTenant,
};
use foldbook_core::{Tenant, Timestamp, erased::quoted};
use serde::Serialize;
use std::sync::Arc;

/// A message that has come to the inbox.
#[derive(Clone, Debug, Serialize)]
pub struct InboxMessage {
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub source: String,
    pub id: String,
    /// None if the message is unreadable.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub received: Timestamp,
    pub status: InboxStatus,
    pub reason: Option<String>,
    pub attempts: u32,
    /// When maintenance takes it up; never, for an unreadable one.
    pub retry_at: Option<Timestamp>,
    /// How often an operator has had its refused commands decided again.
    pub round: u32,
    /// The message as it came, if it was asked for and is still kept.
    pub body: Option<String>,
    /// The last dismissal, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed: Option<Signed>,
}

impl InboxMessage {
    pub(crate) fn of(message: Received) -> Self {
        let Received { tenant, source, id, kind, received, status, retry, round, dismissed, .. } = message;
        Self {
            tenant,
            source,
            id,
            kind,
            received,
            status,
            reason: retry.reason().map(Into::into),
            attempts: retry.attempts(),
            retry_at: retry.next_try(),
            round,
            body: None,
            dismissed: dismissed.map(Signed::of),
        }
    }
}

/// `foldbook inbox`.
pub struct InboxAdmin {
    aws: Arc<Aws>,
    inbox: MessageHandler,
    store: InboxStore,
    router: InboxRouter,
    tenants: PerTenant<Self>,
}

impl InboxAdmin {
    pub fn of(store: &Store) -> Self {
        Self::new(store.handles())
    }

    pub(crate) fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            inbox: MessageHandler::new(handles),
            store: InboxStore::new(handles),
            router: InboxRouter::new(handles),
            tenants: handles.per_tenant(Self::new),
        }
    }

    /// Records and handles one message, as if it came from the queue.
    pub async fn receive(&self, body: &str) -> Result<InboxMessage, Error> {
        let dropped = || Error::NotFound("the message is a probe, or its tenant has been removed".into());
        self.router.receive(body, None).await?.map(InboxMessage::of).ok_or_else(dropped)
    }

    /// Reads a message and has the app's handlers decide on it, but records and sends nothing. The fuzzer calls this.
    pub fn check_message(&self, body: &str) -> Result<(), Error> {
        self.inbox.rehearse(body).map_err(Error::Invalid)
    }

    /// Up to `limit` messages with a status, oldest first and without their bodies. Handled ones are
    /// in no index, so listing those scans the state table.
    pub async fn inbox(&self, status: InboxStatus, limit: usize) -> Result<Vec<InboxMessage>, Error> {
        Ok(self.store.list(status, limit).await?.into_iter().map(InboxMessage::of).collect())
    }

    /// The messages of a type that were refused because the app had no handler for it, oldest first.
    async fn unhandled(&self, kind: &str) -> Result<Vec<Received>, Error> {
        let mut found = self.store.list(InboxStatus::Refused, usize::MAX).await?;
        found.retain(|message| message.unknown_type() == Some(kind));
        if found.is_empty() {
            return Err(Error::NotFound(format!("no message of the type {} waits for a handler", quoted(kind))));
        }
        Ok(found)
    }

    /// Retries all messages of a type that had no handler, in the order in which they came.
    pub async fn retry_type(&self, kind: &str) -> Result<Vec<InboxMessage>, Error> {
        let mut retried = Vec::new();
        for Received { tenant, source, id, .. } in self.unhandled(kind).await? {
            retried.push(self.tenants.of(&tenant).retry_message(&source, &id).await?);
        }
        Ok(retried)
    }

    /// Gives up on all messages of a type that had no handler.
    pub async fn dismiss_type(&self, kind: &str, by: &str, why: &str, erase: bool) -> Result<Vec<InboxMessage>, Error> {
        let mut dismissed = Vec::new();
        for Received { tenant, source, id, .. } in self.unhandled(kind).await? {
            dismissed.push(self.tenants.of(&tenant).dismiss(&source, &id, by, why, erase).await?);
        }
        Ok(dismissed)
    }

    /// One message, with its whole body if that is still kept.
    pub async fn message(&self, source: &str, id: &str) -> Result<InboxMessage, Error> {
        let (message, body) = self.store.get(MessageId { source, id }).await?;
        Ok(InboxMessage { body, ..InboxMessage::of(message) })
    }

    /// Handles a message again, now. Refused commands are decided again; those that succeeded are not repeated.
    pub async fn retry_message(&self, source: &str, id: &str) -> Result<InboxMessage, Error> {
        Ok(InboxMessage::of(self.router.retry(&self.aws.tenant, MessageId { source, id }).await?))
    }

    /// Gives up on a parked or refused message, which stops its retries and its alarm. It stays on
    /// record, and with its body unless `erase`.
    pub async fn dismiss(
        &self,
        source: &str,
        id: &str,
        by: &str,
        why: &str,
        erase: bool,
    ) -> Result<InboxMessage, Error> {
        let signature = Signature::new(by, why, self.aws.now())?;
        Ok(InboxMessage::of(self.store.dismiss(MessageId { source, id }, &signature, erase).await?))
    }
}

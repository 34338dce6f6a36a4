//! What is kept of each incoming message.

use super::contents::Contents;
use crate::{
    aws::{Export, Key, Queue, Raw, Record, RecordKind, Table, Waiting},
    encoding::derived_id,
    failure::Failure,
    progress::{SentStep, Signature},
    work::Retry,
};
use foldbook_core::{Tenant, Timestamp, erased::quoted};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A message and its parts share one partition.
const INBOX: RecordKind = RecordKind { table: Table::State, prefix: "inbox", export: Export::Always };
const MESSAGE_SORT_KEY: &str = "message";
/// The code of the refusal of a message that has no handler.
pub(super) const UNKNOWN_TYPE: &str = "unknown-type";

/// How far an inbox message has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InboxStatus {
    /// It is recorded, and is being handled or was told "not yet".
    Pending,
    /// All of its steps have taken effect.
    Handled,
    /// The app has answered it, or one of its steps, with a refusal.
    Refused,
    /// It does not read, or handling it failed.
    Parked,
    /// An operator has given up on it.
    Dismissed,
    /// The app ignores its type. No such message is kept.
    Ignored,
}

impl fmt::Display for InboxStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl InboxStatus {
    /// Whether the message has yet to be handled.
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Parked)
    }

    /// The queue in which messages with this status can be found. Handled ones are in none.
    pub(crate) fn queue(self) -> Option<Queue> {
        match self {
            Self::Pending => Some(Queue("inbox-pending")),
            Self::Refused => Some(Queue("inbox-refused")),
            Self::Parked => Some(Queue("inbox-parked")),
            Self::Dismissed => Some(Queue("inbox-dismissed")),
            Self::Handled | Self::Ignored => None,
        }
    }
}

/// What tells one message from every other, as CloudEvents defines it.
#[derive(Clone, Copy)]
pub(crate) struct MessageId<'a> {
    pub source: &'a str,
    pub id: &'a str,
}

impl MessageId<'_> {
    fn partition(self) -> String {
        derived_id(&[self.source.as_bytes(), self.id.as_bytes()])
    }

    pub(super) fn key(self) -> Key<Received> {
        Key::new(self.partition(), MESSAGE_SORT_KEY)
    }

    pub(super) fn key_of_part(self, sort_key: &str) -> Key<BodyPart> {
        Key::new(self.partition(), sort_key)
    }

    pub(super) fn not_found(self) -> Failure {
        Failure::not_found(format!("the inbox has no message {} from {}", quoted(self.id), quoted(self.source)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Received {
    #[serde(default, skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub source: String,
    pub id: String,
    /// None if the message is unreadable.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub received: Timestamp,
    pub status: InboxStatus,
    /// An unreadable message has no next try. The error is also why a message was refused.
    #[serde(flatten)]
    pub retry: Retry,
    /// How often an operator has had its refused commands decided again.
    pub round: u32,
    /// The start of the message as it came. It is dropped once the message is handled.
    pub(super) body: Option<Piece>,
    /// The sort keys of the records that hold the rest of a long body.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) parts: Vec<String>,
    /// What stays of the body once the message is handled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) contents: Option<Contents>,
    /// Whether it came with the id of another message. Its own id is then that id, `~` and a hash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) reuses_id: bool,
    /// The steps that have taken effect, until it is handled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sent: Vec<SentStep>,
    /// When it was handled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) handled: Option<Timestamp>,
    /// Whether a restore may have lost its steps. A repeat is then handled again, and finds by their keys those that are left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_doubt: bool,
    /// The last dismissal, if there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissed: Option<Signature>,
}

impl Received {
    pub fn message_id(&self) -> MessageId<'_> {
        MessageId { source: &self.source, id: &self.id }
    }

    pub(super) fn handled(mut self, now: Timestamp) -> Self {
        self.retry.succeed();
        Self { status: InboxStatus::Handled, handled: Some(now), body: None, sent: Vec::new(), ..self }
    }

    pub(super) fn refused(mut self, reason: &impl ToString) -> Self {
        self.retry.give_up(reason);
        Self { status: InboxStatus::Refused, ..self }
    }

    /// Maintenance tries it again. One that merely has to wait stays pending.
    pub(super) fn failed(mut self, failure: &Failure, now: Timestamp) -> Self {
        self.retry.put_off(failure, now);
        Self { status: if self.retry.has_failed() { InboxStatus::Parked } else { InboxStatus::Pending }, ..self }
    }

    /// Only an operator tries it again, after a deploy.
    pub(super) fn unreadable(mut self, cause: &str) -> Self {
        self.retry.give_up(&cause);
        Self { status: InboxStatus::Parked, ..self }
    }

    /// The message as one in doubt, if it was handled at `horizon` or later.
    pub fn doubted_if_since(self, horizon: Timestamp) -> Option<Self> {
        let is_since = self.status == InboxStatus::Handled && self.handled.unwrap_or(self.received) >= horizon;
        (is_since && !self.is_in_doubt).then_some(Self { is_in_doubt: true, ..self })
    }

    pub fn without_body(self) -> Self {
        Self { body: None, parts: Vec::new(), ..self }
    }

    /// Its type, if it was refused because the app had no handler for that.
    pub fn unknown_type(&self) -> Option<&str> {
        let code = self.retry.error()?.split_once(':')?.0;
        self.kind.as_deref().filter(|_| self.status == InboxStatus::Refused && code == UNKNOWN_TYPE)
    }

    pub(super) fn is_sealed(&self) -> bool {
        matches!(self.body, Some(Piece::Sealed { .. }))
    }
}

impl Record for Received {
    const KIND: RecordKind = INBOX;

    /// A settled message waits for nothing. It is in its queue only to be listed, oldest first.
    fn waiting(&self) -> Option<Waiting> {
        let without_a_retry = if self.status.is_open() { Timestamp::from_millis(u64::MAX) } else { self.received };
        Some(Waiting { queue: self.status.queue()?, until: self.retry.next_try().unwrap_or(without_a_retry) })
    }

    fn is_type_of(raw: &Raw) -> bool {
        raw.prefix() == INBOX.prefix && raw.sk == MESSAGE_SORT_KEY
    }
}

/// The start of a body, or a further part of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Piece {
    Clear(String),
    /// Of a refused message that has personal data.
    Sealed {
        sealed: String,
    },
}

impl Piece {
    pub const ERASED: Self = Self::Clear(String::new());
}

/// A piece of a long body; empty once the body is dropped.
#[derive(Serialize, Deserialize)]
pub(crate) struct BodyPart(pub(super) Piece);

impl Record for BodyPart {
    const KIND: RecordKind = INBOX;

    fn is_type_of(raw: &Raw) -> bool {
        raw.prefix() == INBOX.prefix && raw.sk != MESSAGE_SORT_KEY
    }
}

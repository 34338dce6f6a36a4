//! Messages from other services.

use crate::{Refusal, Steps, Tenant, erased::limits::MAX_MESSAGE_NAME_BYTES};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A kind of incoming message. The implementing type is its data; unknown fields are ignored.
///
/// | Message | `TYPE` | The data |
/// |---|---|---|
/// | A CloudEvent | Its `type` | Its `data` |
/// | An EventBridge event | Its `detail-type` | Its `detail` |
/// | An S3 notification | [`S3Change::CREATED`] or [`S3Change::REMOVED`] | An [`S3Change`] |
/// | Plain JSON | Any name | All of it: see [`Inbox::identify`] |
///
/// ```
#[doc = include_str!("hidden_example.txt")]
/// #[derive(Deserialize, JsonSchema)]
/// struct CardPaid { till: String, amount: i64 }
///
/// impl Inbox for CardPaid {
///     const TYPE: &str = "cards.paid.v1";
///
///     fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
///         steps.send::<Till>("take", &self.till, Command::Take { amount: self.amount });
///         Ok(())
///     }
/// }
/// ```
pub trait Inbox: DeserializeOwned + JsonSchema + 'static {
    /// The type of the messages that it handles: `payment.received.v1`.
    const TYPE: &'static str;

    /// Turns the message into commands, or refuses it.
    fn handle(self, message: &Message, steps: &mut Steps) -> Result<(), Refusal>;

    /// For plain JSON, which has no envelope to name it. Every such message that reads as this type is
    /// offered here. Answer with its source and an id from its fields, or `None` if it is not of this kind.
    fn identify(&self) -> Option<Message> {
        None
    }

    /// In an app with tenants, the name of the one that the message is for. A CloudEvent can say so
    /// itself, in the attribute `tenant`. A message that names no tenant, or two, is parked.
    ///
    /// An app without tenants parks a message that names one, unless this answers `default`.
    fn tenant(&self) -> Option<String> {
        None
    }
}

/// One record of an S3 notification. To handle it, wrap it: `struct Uploaded(S3Change);`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct S3Change {
    /// S3's name for what happened: `ObjectCreated:Put`.
    pub event: String,
    /// The bucket's name.
    pub bucket: String,
    /// The object's key, without the URL encoding that the notification gives it.
    pub key: String,
    /// Its bytes, unless it was removed.
    pub size: Option<u64>,
    /// Its version, in a bucket that keeps those.
    pub version_id: Option<String>,
}

impl S3Change {
    /// The type of every `ObjectCreated:…`. Other kinds of event are named in the same way.
    pub const CREATED: &str = "aws.s3.ObjectCreated";
    /// The type of every `ObjectRemoved:…`.
    pub const REMOVED: &str = "aws.s3.ObjectRemoved";
}

/// What identifies an incoming message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who sent it.
    pub source: String,
    /// Its id, unique within its source.
    pub id: String,
    /// Whose inbox it is in. The store sets this for [`Inbox::handle`], and reads it nowhere.
    pub tenant: Tenant,
}

impl Message {
    /// A message with this source and id.
    pub fn new(source: impl Into<String>, id: impl Into<String>) -> Self {
        Self { source: source.into(), id: id.into(), tenant: Tenant::default() }
    }

    #[doc(hidden)]
    pub fn check_names(&self) -> Result<(), String> {
        if [&self.source, &self.id].iter().all(|name| (1..=MAX_MESSAGE_NAME_BYTES).contains(&name.len())) {
            return Ok(());
        }
        Err(format!("a message's source and id must each be 1 to {MAX_MESSAGE_NAME_BYTES} bytes"))
    }
}

//! The moves of a run. Tests keep their JSON, for `replay`.

#![allow(missing_docs)]

use crate::{StreamId, Timestamp, erased::command::name_and_fields};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::fmt;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Move {
    /// A caller sends a command or a decision.
    Send {
        by: String,
        to: StreamId,
        command: String,
        body: Box<RawValue>,
    },
    /// One of the app's own routes sends an internal command.
    SendInternal {
        by: String,
        to: StreamId,
        command: Box<RawValue>,
    },
    /// A message arrives, and its first command is sent.
    Message {
        r#type: String,
        id: String,
        data: Box<RawValue>,
    },
    /// An effect's next call on a stream is answered, and the answer's first command is sent.
    Answer {
        effect: String,
        on: StreamId,
        with: String,
    },
    /// Some work sends its next command.
    Step(WorkId),
    /// The clock moves on to a timer's time, and the timer is picked up. It can no longer be cancelled.
    Due(WorkId),
    /// The clock moves on to this time.
    Wait(Timestamp),
    /// Views and publishers stop following a stream.
    FallBehind(StreamId),
    CatchUp(StreamId),
}

impl Move {
    /// That of a caller's command, or of a message.
    pub(super) fn body(&self) -> Option<&str> {
        match self {
            Self::Send { body, .. } | Self::SendInternal { command: body, .. } | Self::Message { data: body, .. } => {
                Some(body.get())
            }
            _ => None,
        }
    }

    pub(super) fn with_body(mut self, new: Box<RawValue>) -> Self {
        if let Self::Send { body, .. } | Self::SendInternal { command: body, .. } | Self::Message { data: body, .. } =
            &mut self
        {
            *body = new;
        }
        self
    }
}

/// Whose work it is, by name or by message type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sender {
    Saga(String),
    Effect(String),
    Message(String),
    Schedule(String),
}

impl Sender {
    pub fn name(&self) -> &str {
        let (Self::Saga(name) | Self::Effect(name) | Self::Message(name) | Self::Schedule(name)) = self;
        name
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Saga(_) => "saga",
            Self::Effect(_) => "effect",
            Self::Message(_) => "message",
            Self::Schedule(_) => "schedule",
        }
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind(), self.name())
    }
}

/// Names work that keeps its order. Between two of these, Foldbook promises none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkId {
    #[serde(flatten)]
    pub sender: Sender,
    /// A stream, or a message's id. It is empty for an app's schedule itself, and is the stream for each of its commands.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub on: String,
    /// For the command of an app's schedule, its occurrence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timer: Option<String>,
    /// For such a command, its row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
}

impl WorkId {
    pub(super) fn new(sender: Sender, on: impl Into<String>) -> Self {
        Self { sender, on: on.into(), timer: None, branch: None }
    }

    /// The same sender's steps outside its timers and branches.
    pub(super) fn trunk(&self) -> Self {
        Self::new(self.sender.clone(), &self.on)
    }
}

impl fmt::Display for WorkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sender, on, timer, branch } = self;
        match (sender, timer, branch) {
            (Sender::Schedule(_), Some(occurrence), _) => return write!(f, "{sender} for {occurrence}"),
            (Sender::Schedule(_), ..) => return sender.fmt(f),
            (_, Some(timer), _) => write!(f, "the timer {timer} of ")?,
            (_, _, Some(branch)) => write!(f, "the branch {branch} of ")?,
            _ => {}
        }
        if let Sender::Message(_) = sender { write!(f, "message {on}") } else { write!(f, "{sender} on {on}") }
    }
}

/// A command's name and fields, as a story has them. An internal command need not be an enum.
pub(super) fn command_parts(json: &str) -> (String, String) {
    name_and_fields(json).unwrap_or_else(|_| ("Internal".into(), json.into()))
}

//! A step that was sent before its saga or message had to wait.
//!
//! Its key derives from its name, and holds in one stream. Code that goes on with another name or stream for it would
//! have it take effect again.

use foldbook_core::{
    Refusal, StreamId,
    erased::{Action, NamedStep},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SentStep {
    /// The version of a saga's event, or the event's place in a message.
    pub event: u64,
    pub name: String,
    pub stream: StreamId,
    /// How many of the saga's steps had been refused before it.
    #[serde(default)]
    pub after_refusals: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
}

impl SentStep {
    pub fn add_to(self, sent: &mut Vec<Self>) {
        if !sent.contains(&self) {
            sent.push(self);
        }
    }

    /// Fails unless one of today's steps is this one.
    pub fn require_among(&self, steps: &[NamedStep]) -> Result<(), String> {
        let is_it = |step: &NamedStep| matches!(&step.action, Action::Send(order) if step.name == self.name && order.stream == self.stream);
        let gone =
            || format!("its step {:?} has been sent to {}, and this code has no such step", self.name, self.stream);
        steps.iter().any(is_it).then_some(()).ok_or_else(gone)
    }
}

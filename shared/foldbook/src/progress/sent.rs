//! A step that was sent before its saga, effect or message had to wait.
//!
//! Its key derives from its name, and holds in one stream. Code that goes on with another name or stream for it would
//! have it take effect again.

use crate::commands::Wait;
use foldbook_core::{
    Refusal, StreamId,
    erased::{NamedStep, StepPlan},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SentStep {
    /// The version of the event, or the event's place in a message.
    pub event: u64,
    pub name: String,
    pub stream: StreamId,
    /// How many of the saga's steps had been refused before it.
    #[serde(default)]
    pub after_refusals: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
}

/// What the earlier tries of one piece of work have left.
pub(crate) struct EarlierTries<'a> {
    /// It gets each further step.
    pub sent: &'a mut Vec<SentStep>,
    pub last_wait: Option<&'a Wait>,
}

impl SentStep {
    /// One of an effect or a message, which end at a refusal.
    pub fn accepted(event: u64, name: String, stream: StreamId) -> Self {
        Self { event, name, stream, after_refusals: 0, refusal: None }
    }

    /// Fails unless today's steps for one event have all that earlier tries have sent for it.
    pub fn require_all(sent: &[Self], event: u64, plan: &StepPlan) -> Result<(), String> {
        sent.iter().filter(|sent| sent.event == event).try_for_each(|sent| sent.require_among(plan))
    }

    pub fn add_to(self, sent: &mut Vec<Self>) {
        if !sent.contains(&self) {
            sent.push(self);
        }
    }

    /// Fails unless one of today's steps is this one.
    pub fn require_among(&self, plan: &StepPlan) -> Result<(), String> {
        let is_it =
            |step: &NamedStep| step.name == self.name && step.order().is_some_and(|order| order.stream == self.stream);
        let gone =
            || format!("its step {:?} has been sent to {}, and this code has no such step", self.name, self.stream);
        plan.all().any(is_it).then_some(()).ok_or_else(gone)
    }
}

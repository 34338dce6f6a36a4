//! Steps as the store runs them.

use crate::{Refusal, Schedule, StreamId, Timestamp};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A command for a stream, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub stream: StreamId,
    pub internal: bool,
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimerTime {
    At(Timestamp),
    Every(Schedule),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Send(Order),
    SetTimer(TimerTime, Order),
    CancelTimer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedStep {
    /// That of a branch's command is as [`step_in`] gives it.
    pub name: String,
    pub action: Action,
}

impl NamedStep {
    /// The command that it sends, now or later.
    pub fn order(&self) -> Option<&Order> {
        match &self.action {
            Action::Send(order) | Action::SetTimer(_, order) => Some(order),
            Action::CancelTimer => None,
        }
    }
}

/// It shows all that can differ between two steps.
impl fmt::Display for NamedStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let (time, order) = match &self.action {
            Action::Send(order) => (String::new(), order),
            Action::SetTimer(TimerTime::At(due), order) => (format!("at {due}, "), order),
            Action::SetTimer(TimerTime::Every(schedule), order) => (format!("at each {schedule}, "), order),
            Action::CancelTimer => return write!(f, "{name}: cancel the timer"),
        };
        let internal = if order.internal { " (internal)" } else { "" };
        write!(f, "{name}: {time}send {} to {}{internal}", order.command, order.stream)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    pub name: String,
    pub steps: Vec<NamedStep>,
}

/// Steps that run in order. If none is refused, the branches follow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepPlan {
    pub steps: Vec<NamedStep>,
    pub branches: Vec<Branch>,
}

impl StepPlan {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.branches.is_empty()
    }

    /// Its own steps, and then those of each branch.
    pub fn all(&self) -> impl Iterator<Item = &NamedStep> {
        self.steps.iter().chain(self.branches.iter().flat_map(|branch| &branch.steps))
    }
}

impl From<Vec<NamedStep>> for StepPlan {
    fn from(steps: Vec<NamedStep>) -> Self {
        Self { steps, branches: Vec::new() }
    }
}

/// The steps that are left of a reaction, or of one of its branches.
#[derive(Clone)]
pub struct StepsLeft {
    pub branch: Option<String>,
    /// The steps whose refusals have led here.
    pub refused: Vec<(String, Refusal)>,
    pub plan: StepPlan,
}

impl StepsLeft {
    pub fn branches(&self) -> impl Iterator<Item = Self> {
        self.plan.branches.iter().cloned().map(|Branch { name, steps }| Self {
            branch: Some(name),
            refused: self.refused.clone(),
            plan: steps.into(),
        })
    }
}

impl From<StepPlan> for StepsLeft {
    fn from(plan: StepPlan) -> Self {
        Self { branch: None, refused: Vec::new(), plan }
    }
}

/// A command's whole name. Its key derives from this, so the spelling must never change.
pub fn step_in(branch: Option<&str>, step: &str) -> String {
    branch.map_or_else(|| step.into(), |branch| format!("{branch}/{step}"))
}

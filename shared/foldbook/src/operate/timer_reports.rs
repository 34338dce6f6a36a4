//! What `foldbook timers` shows.

use super::signed::Signed;
use crate::{
    progress::ParkedStream,
    reactions::{Intervention, TimerAction, Unfired},
    schedules::TenantSchedule,
    work::Retry,
};
use foldbook_core::{StreamId, Tenant, Timestamp};
use serde::Serialize;

/// Something that waits for a time.
#[derive(Clone, Debug, Serialize)]
pub struct ListedTimer {
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    /// None for one of the app's schedules.
    pub stream: Option<StreamId>,
    pub name: String,
    /// `timer`, `schedule`, `branch`, or `consumer` for a saga or effect that has to wait.
    pub kind: &'static str,
    /// For a schedule, its first occurrence that has not been sent.
    pub due: Timestamp,
    pub next_try: Timestamp,
    pub rule: Option<String>,
    /// The stream that its command goes to.
    pub sends_to: Option<StreamId>,
    /// Why its last try has failed.
    pub error: Option<String>,
    /// What it waits for, if not for its time.
    pub waits: Option<String>,
}

/// A timer that an operator has cancelled or fired.
#[derive(Clone, Debug, Serialize)]
pub struct TimerLogEntry {
    pub action: TimerAction,
    pub stream: Option<StreamId>,
    pub name: String,
    pub due: Timestamp,
    #[serde(flatten)]
    pub signature: Signed,
}

impl ListedTimer {
    fn new(tenant: Tenant, name: String, kind: &'static str, due: Timestamp, retry: &Retry) -> Self {
        Self {
            tenant,
            stream: None,
            name,
            kind,
            due,
            next_try: retry.next_try().unwrap_or(due),
            rule: None,
            sends_to: None,
            error: retry.error().map(Into::into),
            waits: retry.waiting().map(|wait| wait.reason.clone()),
        }
    }

    pub(super) fn of_timer(Unfired { tenant, stream, name, pending }: Unfired) -> Self {
        let rule = pending.repeats().map(|repeats| repeats.schedule.to_string());
        let sends_to = pending.command().map(|command| command.order.stream.clone());
        let kind = match (&rule, &sends_to) {
            (Some(_), _) => "schedule",
            (None, Some(_)) => "timer",
            (None, None) => "branch",
        };
        Self { stream: Some(stream), rule, sends_to, ..Self::new(tenant, name, kind, pending.due, &pending.retry) }
    }

    pub(super) fn of_schedule(tenant: Tenant, name: &str, own: &TenantSchedule) -> Self {
        Self {
            rule: Some(own.repeats.schedule.to_string()),
            waits: own.reached.as_ref().map(|reached| format!("it is under way, and has done {} rows", reached.rows)),
            ..Self::new(tenant, name.into(), "schedule", own.due, &own.retry)
        }
    }

    pub(super) fn of_consumers(ParkedStream { name, positions }: ParkedStream) -> Vec<Self> {
        let waiting = positions.parked.iter().filter(|(_, parked)| parked.retry.last_wait().is_some());
        let listed = waiting.map(|(id, parked)| {
            Self::new(name.tenant.clone(), id.to_string(), "consumer", parked.since, &parked.retry)
        });
        listed.map(|listed| Self { stream: Some(name.stream.clone()), ..listed }).collect()
    }
}

impl TimerLogEntry {
    pub(super) fn of(Intervention { action, stream, name, due, signature }: Intervention) -> Self {
        Self { action, stream, name, due, signature: Signed::of(signature) }
    }
}

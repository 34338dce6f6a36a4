//! What needs an operator's attention. `status`, the month-end check, the console, `TestStack` and the alarms' metrics
//! all take it from here. `status` adds what no queue shows.

use crate::{
    aws::Aws,
    failure::Result,
    inbox::{InboxStatus, Received, Shelf},
    progress::{OVERDUE_AFTER, ParkedStream, PositionRecords},
    reactions::{Refusals, Timers, Unanswered, Unfired},
};
use foldbook_core::{Tenant, Timestamp, erased::quoted};
use serde::Serialize;
use std::{collections::BTreeSet, sync::Arc};

/// One thing that will not come right by itself, or should have by now.
#[derive(Clone, Debug, Serialize)]
pub struct Concern {
    /// For programs to match on.
    pub kind: ConcernKind,
    /// Whose it is.
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    /// The time of what is left undone. A check up to an earlier time passes over it.
    pub since: Timestamp,
    /// For people.
    pub what: String,
}

/// What kind of thing needs attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConcernKind {
    /// A consumer that has failed on a stream.
    ParkedWork,
    /// A step whose refusal nothing has answered.
    RefusedStep,
    /// A message that its handler or a command has refused, or that has another's id.
    RefusedMessage,
    /// All messages of one type that has no handler.
    UnknownType,
    /// A message that is parked, or has been pending for too long.
    StuckMessage,
    /// A timer that fails, or is late.
    StuckTimer,
    /// Batches that the relay gave up on. No metric counts them, as a tick that cannot replay one fails.
    FailedBatches,
    /// A consumer that is late. Only a Scan finds it, and the relay's lag has alarms of its own.
    LateConsumer,
}

impl ConcernKind {
    /// The metric that counts it. Each has an alarm.
    pub(super) fn metric(self) -> Option<&'static str> {
        match self {
            Self::ParkedWork => Some("ParkedWork"),
            Self::RefusedStep | Self::RefusedMessage | Self::UnknownType => Some("RefusedSteps"),
            Self::StuckMessage => Some("InboxParked"),
            Self::StuckTimer => Some("TimersOverdue"),
            Self::FailedBatches | Self::LateConsumer => None,
        }
    }
}

pub(crate) struct Attention {
    pub aws: Arc<Aws>,
    pub positions: PositionRecords,
    pub refusals: Refusals,
    pub shelf: Shelf,
    pub timers: Timers,
}

/// What waits in the queues, whether or not it needs attention yet.
pub(crate) struct Backlogs {
    now: Timestamp,
    pub parked: Vec<ParkedStream>,
    pub refused_steps: Vec<Unanswered>,
    pub messages: Vec<Received>,
    pub timers: Vec<Unfired>,
}

impl Attention {
    /// Reads the oldest `limit` of each queue.
    pub async fn backlogs(&self, limit: usize) -> Result<Backlogs> {
        let now = self.aws.now();
        let mut messages = Vec::new();
        for status in [InboxStatus::Pending, InboxStatus::Parked, InboxStatus::Refused] {
            messages.extend(self.shelf.list(status, limit).await?);
        }
        Ok(Backlogs {
            now,
            parked: self.positions.parked(now, limit).await?,
            refused_steps: self.refusals.list(limit).await?,
            messages,
            timers: self.timers.unfired(now, limit).await?,
        })
    }
}

impl Backlogs {
    pub fn concerns(&self) -> Vec<Concern> {
        let mut types = BTreeSet::new();
        let messages =
            self.messages.iter().filter(|message| message.unknown_type().is_none_or(|kind| types.insert(kind)));
        let mut all = Vec::from_iter(self.parked.iter().flat_map(of_parked));
        all.extend(self.refused_steps.iter().map(of_step));
        all.extend(messages.filter_map(|message| self.of_message(message)));
        all.extend(self.timers.iter().filter_map(|timer| self.of_timer(timer)));
        all
    }

    fn is_overdue(&self, due: Timestamp) -> bool {
        self.now.since(due) > OVERDUE_AFTER
    }

    fn of_message(&self, message: &Received) -> Option<Concern> {
        let Received { tenant, source, id, status, reason, retry_at, received, .. } = message;
        let named = format!("the message {} from {} is {status}", quoted(id), quoted(source));
        let with_reason = format!("{named}: {}", reason.as_deref().unwrap_or_default());
        let (kind, what) = match (status, message.unknown_type()) {
            (_, Some(kind)) => (
                ConcernKind::UnknownType,
                format!("messages of the type {} came with no handler for them", quoted(kind)),
            ),
            (InboxStatus::Refused, _) => (ConcernKind::RefusedMessage, with_reason),
            (InboxStatus::Parked, _) => (ConcernKind::StuckMessage, with_reason),
            _ if self.is_overdue((*retry_at)?) => (ConcernKind::StuckMessage, named),
            _ => return None,
        };
        Some(Concern { kind, tenant: tenant.clone(), since: *received, what })
    }

    fn of_timer(&self, Unfired { tenant, stream, name, pending }: &Unfired) -> Option<Concern> {
        let what = match &pending.error {
            Some(error) => format!("{name} fails on {stream}: {error}"),
            None if self.is_overdue(pending.due) => format!("{name} has not fired on {stream}"),
            None => return None,
        };
        Some(Concern { kind: ConcernKind::StuckTimer, tenant: tenant.clone(), since: pending.due, what })
    }
}

fn of_parked(ParkedStream { name, positions }: &ParkedStream) -> impl Iterator<Item = Concern> {
    positions.parked.iter().map(|(consumer, parked)| Concern {
        kind: ConcernKind::ParkedWork,
        tenant: name.tenant.clone(),
        since: parked.since,
        what: format!("{consumer} is parked on {}: {}", name.stream, parked.error),
    })
}

fn of_step(Unanswered { tenant, time, caused, sender, step, stream, refusal, .. }: &Unanswered) -> Concern {
    let what = format!("{stream} refused {sender}/{step}: {}", refusal.code);
    Concern { kind: ConcernKind::RefusedStep, tenant: tenant.clone(), since: caused.unwrap_or(*time), what }
}

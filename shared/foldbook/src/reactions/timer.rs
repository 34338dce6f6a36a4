//! What is stored of a timer: a command that waits for a time, a stream's schedule, or a branch that is set aside.
//! Nothing here makes a call.

use super::repeats::Repeats;
use crate::{
    aws::{Export, Key, Queue, Record, RecordKind, Table, Waiting},
    commands::Trace,
    encoding::earlier_by,
    failure::Result,
    progress::SentStep,
    work::Retry,
};
use foldbook_core::{Refusal, Scheduled, StreamId, Timestamp, Version, erased::Order};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub(super) const UPCOMING: Queue = Queue("timer");
/// Those that have failed wait apart, or many that are merely upcoming would hide them.
pub(super) const FAILING: Queue = Queue("timer-failing");

/// Once fired or cancelled it stays, so that a late repeat cannot set it again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub stream: StreamId,
    /// A saga's, effect's or schedule's name, or a message's source.
    #[serde(rename = "saga")]
    pub owner: String,
    #[serde(default, skip_serializing_if = "OwnerKind::is_saga")]
    pub kind: OwnerKind,
    pub set_by: SetBy,
    pub pending: Option<Pending>,
    /// When it has fired, and with what. A restore may lose that step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) fired: Option<(Timestamp, Pending)>,
    /// When an effect first set it, if it has set or cancelled it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_set: Option<Timestamp>,
    /// The branch whose step has set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set_in: Option<String>,
    /// The last event for which an operator has cancelled this branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cancelled: Option<SetBy>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OwnerKind {
    #[default]
    Saga,
    Effect,
    Inbox,
    /// One of the app's schedules, for a command that has failed or has to wait.
    Schedule,
}

impl OwnerKind {
    pub fn is_saga(&self) -> bool {
        *self == Self::Saga
    }
}

/// Who sets or cancels a timer, and for which event.
pub(crate) struct TimerOwner<'a> {
    pub kind: OwnerKind,
    pub name: &'a str,
    /// The event's stream. With no event, that of the timer's command.
    pub stream: &'a StreamId,
    pub set_by: SetBy,
    /// Of a saga.
    pub branch: Option<&'a str>,
    pub trace: &'a Trace,
}

/// The step that last set or cancelled a timer. The greater wins. In JSON it is a list of its three fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "(Timestamp, Version, usize)")]
pub(crate) struct SetBy {
    /// The time of its event. It comes first, since versions recur after a restore.
    pub time: Timestamp,
    /// Zero if no event has led to it.
    pub version: Version,
    /// How many of that event's steps had been refused, so that a compensation overrides what came before it.
    pub refusals: usize,
}

impl SetBy {
    pub fn no_event(time: Timestamp) -> Self {
        Self { time, version: Version::ZERO, refusals: 0 }
    }
}

impl From<SetBy> for (Timestamp, Version, usize) {
    fn from(set_by: SetBy) -> Self {
        (set_by.time, set_by.version, set_by.refusals)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pending {
    /// For a schedule, its first occurrence that has not been sent. For a branch, the time of its first event.
    pub due: Timestamp,
    #[serde(flatten)]
    pub work: TimerWork,
    #[serde(flatten)]
    pub retry: Retry,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum TimerWork {
    Command(Box<TimedCommand>),
    /// The events that the branch has yet to run for, in order.
    Branch {
        events: Vec<BranchEvent>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TimedCommand {
    pub order: Order,
    pub(super) trace: Trace,
    /// After a rewrite. The cause's id still makes the step's key, but the step must not name it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) cause_is_elsewhere: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Repeats>,
    /// The occurrence of an app's schedule that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<Scheduled>,
}

/// It holds no step. The saga is asked for those again, so a deploy can fix them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BranchEvent {
    pub set_by: SetBy,
    pub(super) set_aside: Timestamp,
    /// The refused steps whose answer has the branch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) led_by: Vec<(String, Refusal)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sent: Vec<SentStep>,
}

impl BranchEvent {
    pub(super) fn new(set_by: SetBy, led_by: Vec<(String, Refusal)>, set_aside: Timestamp) -> Self {
        Self { set_by, set_aside, led_by, sent: Vec::new() }
    }
}

impl TimedCommand {
    pub fn new(order: Order, trace: Trace) -> Self {
        Self { order, trace, cause_is_elsewhere: false, repeats: None, scheduled: None }
    }

    pub fn at(self, due: Timestamp) -> Pending {
        Pending { due, work: TimerWork::Command(self.into()), retry: Retry::at(due) }
    }
}

impl Pending {
    pub fn command(&self) -> Option<&TimedCommand> {
        if let TimerWork::Command(command) = &self.work { Some(command) } else { None }
    }

    pub fn repeats(&self) -> Option<&Repeats> {
        self.command()?.repeats.as_ref()
    }

    pub(super) fn repeats_mut(&mut self) -> Option<&mut Repeats> {
        if let TimerWork::Command(command) = &mut self.work { command.repeats.as_mut() } else { None }
    }

    pub(super) fn move_to(&mut self, due: Timestamp) {
        self.due = due;
        self.retry = Retry::at(due);
    }
}

impl Record for Timer {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "timer", export: Export::Always };

    fn waiting(&self) -> Option<Waiting> {
        let retry = &self.pending.as_ref()?.retry;
        Some(Waiting { queue: if retry.has_failed() { FAILING } else { UPCOMING }, until: retry.next_try()? })
    }
}

impl Timer {
    pub const QUEUES: &[Queue] = &[UPCOMING, FAILING];

    pub fn new(owner: &TimerOwner<'_>, pending: Option<Pending>) -> Self {
        let TimerOwner { kind, name, stream, set_by, branch, .. } = *owner;
        Self {
            stream: stream.clone(),
            owner: name.into(),
            kind,
            set_by,
            pending,
            fired: None,
            first_set: None,
            set_in: branch.map(Into::into),
            cancelled: None,
        }
    }

    /// `owner` has no `/` and no `@`.
    pub fn key(stream: &StreamId, owner: &str, name: &str) -> Key<Self> {
        Key::new(stream, format!("{owner}/{name}"))
    }

    pub(super) fn key_of_branch(stream: &StreamId, saga: &str, branch: &str) -> Key<Self> {
        Key::new(stream, format!("{saga}@{branch}"))
    }

    /// The timer's or the branch's own name.
    pub fn name_in(key: &Key<Self>) -> &str {
        key.sort_key().split_once(['/', '@']).unwrap_or_default().1
    }

    pub fn is_a_branch(key: &Key<Self>) -> bool {
        key.sort_key().matches(['/', '@']).next() == Some("@")
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.retry.is_due(now))
    }

    /// Whether two branches of one event set it, in their answers to refusals. No one run of the saga's code shows that.
    pub(super) fn clashes_with(&self, old: &Self) -> bool {
        let is_of_one_event = (self.set_by.time, self.set_by.version) == (old.set_by.time, old.set_by.version);
        let are_both_set = self.pending.is_some() && (old.pending.is_some() || old.fired.is_some());
        is_of_one_event && are_both_set && self.set_in.is_some() && old.set_in.is_some() && self.set_in != old.set_in
    }

    /// Moves a schedule that skips on to the latest occurrence. One that is told "not yet" is seen through first.
    pub fn skip_the_missed(&mut self, now: Timestamp) -> Result<()> {
        if let Some(pending) = self.pending.as_mut().filter(|pending| pending.retry.last_wait().is_none())
            && let Some(repeats) = pending.repeats()
        {
            pending.due = repeats.occurrence(pending.due, now)?.time;
        }
        Ok(())
    }

    /// A schedule that is set again keeps the occurrences which it still owes, as after an outage.
    pub fn in_place_of(mut self, old: &Self) -> Self {
        self.first_set = (self.kind == OwnerKind::Effect).then(|| old.first_set.unwrap_or(old.set_by.time));
        if let (Some(new), Some(old)) = (&mut self.pending, &old.pending)
            && let (Some(repeats), Some(earlier)) = (new.repeats_mut(), old.repeats())
        {
            let is_the_same = repeats.schedule == earlier.schedule;
            *repeats =
                if is_the_same { earlier.clone() } else { earlier.changed_to(repeats, self.set_by.time, old.due) };
            if old.due <= self.set_by.time {
                new.move_to(old.due);
            }
        }
        self
    }

    /// Ends a timer whose command has had its answer, or moves a schedule to its next occurrence.
    pub fn note_fired(&mut self, now: Timestamp) -> Result<()> {
        let Some(pending) = &mut self.pending else { return Ok(()) };
        let occurrence = pending.due;
        let Some(repeats) = pending.repeats_mut() else {
            self.fired = self.pending.take().map(|pending| (now, pending));
            return Ok(());
        };
        repeats.note_work(occurrence, now);
        let next = repeats.next_after(occurrence)?;
        pending.move_to(next);
        Ok(())
    }

    /// Moves a schedule that has been worked out from its events past the occurrences that `lost` had sent before `horizon`.
    pub fn past_what_is_safe(mut self, lost: &Self, horizon: Timestamp) -> Result<Self> {
        let lost = lost.pending.as_ref().and_then(|lost| Some(lost.repeats()?.safe_through(horizon).min(lost.due)));
        if let (Some(safe), Some(pending)) = (lost, &mut self.pending)
            && let Some(repeats) = pending.repeats()
        {
            let next = repeats.next_after(earlier_by(safe, Duration::from_millis(1)))?;
            pending.move_to(next.max(pending.due));
        }
        Ok(self)
    }

    /// The timer as it was before what it has sent at `horizon` or later, if it has. Keys keep that from counting twice.
    pub fn unfired_if_since(&self, horizon: Timestamp) -> Result<Option<Self>> {
        let fired = self.fired.clone().filter(|(at, _)| *at >= horizon).map(|(_, pending)| pending);
        let Some(mut pending) = fired.clone().or(self.pending.clone()) else { return Ok(None) };
        let in_doubt = match pending.repeats() {
            Some(repeats) => repeats.first_in_doubt(horizon)?,
            None => fired.map(|fired| fired.due),
        };
        Ok(in_doubt.map(|due| {
            pending.move_to(due.min(pending.due));
            Self { pending: Some(pending), fired: None, ..self.clone() }
        }))
    }
}

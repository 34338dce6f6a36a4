//! The steps that have yet to be sent.

use super::{
    moves::{Sender, WorkId},
    streams::{Evolved, Streams},
};
use crate::{
    Caller, Scheduled, StreamId, Timestamp,
    erased::{NamedStep, StepPlan, StepsLeft},
};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    time::Duration,
};

/// How long the chain is that has led to a command.
#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    /// The commands since a caller, a message or a timer.
    pub hops: u64,
    /// The timers since a caller, a message or a schedule.
    pub timers: usize,
}

/// The steps for one event, message or timer.
#[derive(Clone)]
pub(super) struct Task {
    pub caller: Caller,
    /// For a saga or an effect.
    pub cause: Option<Evolved>,
    /// Whether it is an effect's call that has no answer, and so no steps yet.
    pub is_unanswered: bool,
    pub left: StepsLeft,
    /// The index of the next step.
    pub next: usize,
    pub chain: Chain,
    pub scheduled: Option<Scheduled>,
    pub wait: Option<Wait>,
    /// For the command of a timer that has been cancelled or set again since it was picked up: what follows a "not yet".
    pub superseded_by: Option<StepPlan>,
}

impl Task {
    /// `actor` is as in `saga:holds`.
    pub fn new(actor: &str, plan: StepPlan, chain: Chain) -> Self {
        Self {
            caller: Caller::system(actor),
            cause: None,
            is_unanswered: false,
            left: plan.into(),
            next: 0,
            chain,
            scheduled: None,
            wait: None,
            superseded_by: None,
        }
    }

    /// Goes on with other steps, from the first.
    pub fn restart(&mut self, left: StepsLeft) {
        self.left = left;
        self.next = 0;
        self.wait = None;
    }

    /// When it has something new to try. That is long past, unless it was told "not yet".
    pub fn next_try(&self, streams: &Streams) -> Timestamp {
        self.wait.as_ref().map(|wait| wait.next_try(streams)).unwrap_or_default()
    }
}

/// A step's last "not yet".
#[derive(Clone)]
pub(super) struct Wait {
    pub stream: StreamId,
    /// How many entries the stream had.
    pub seen: usize,
    pub tried: Timestamp,
    pub waited: Duration,
    pub patience: Duration,
}

impl Wait {
    /// Once the stream has moved, a store would soon try again. Any time beyond that was an outage, which does not count.
    pub fn so_far(&self, streams: &Streams, now: Timestamp) -> Duration {
        let until = streams.entries_of(&self.stream).get(self.seen).map_or(now, |entry| entry.time);
        self.waited + until.since(self.tried)
    }

    pub fn has_moved(&self, streams: &Streams) -> bool {
        streams.entries_of(&self.stream).len() > self.seen
    }

    /// When a further try can have another answer.
    fn next_try(&self, streams: &Streams) -> Timestamp {
        if self.has_moved(streams) { self.tried } else { self.tried + self.patience.saturating_sub(self.waited) }
    }
}

/// No queue in it is empty.
#[derive(Default)]
pub(super) struct Backlog(BTreeMap<WorkId, VecDeque<Task>>);

impl Backlog {
    pub fn has(&self, id: &WorkId) -> bool {
        self.0.contains_key(id)
    }

    pub fn push(&mut self, id: &WorkId, task: Task) {
        self.0.entry(id.clone()).or_default().push_back(task);
    }

    /// The task whose turn it is, if it may go on.
    pub fn first(&self, id: &WorkId) -> Option<&Task> {
        self.0.get(id)?.front().filter(|task| self.may_go_on(id, task))
    }

    pub fn first_mut(&mut self, id: &WorkId) -> Option<&mut Task> {
        self.0.get_mut(id)?.front_mut()
    }

    pub fn pop(&mut self, id: &WorkId) -> Option<Task> {
        let queue = self.0.get_mut(id)?;
        let task = queue.pop_front();
        if queue.is_empty() {
            self.0.remove(id);
        }
        task
    }

    /// A timer's command that is on its way is still sent, once. One that was told "not yet" is not sent again.
    /// A schedule that is set again still owes that occurrence, with the `new` command.
    pub fn supersede(&mut self, timer: &WorkId, new: Option<NamedStep>) {
        let Some(task) = self.first_mut(timer) else { return };
        let owed = StepPlan::from(Vec::from_iter(new.filter(|_| task.scheduled.is_some())));
        if task.wait.is_some() {
            task.restart(owed.into());
        } else {
            task.superseded_by = Some(owed);
        }
    }

    fn may_go_on(&self, id: &WorkId, task: &Task) -> bool {
        !(task.is_unanswered && self.has_branches(id))
    }

    /// An effect makes its next call, and a message is handled, only when all its branches have ended.
    pub fn has_branches(&self, trunk: &WorkId) -> bool {
        let next = self.0.range((Bound::Excluded(trunk), Bound::Unbounded)).next();
        next.is_some_and(|(id, _)| id.timer.is_none() && id.sender == trunk.sender && id.on == trunk.on)
    }

    /// The first task of each queue that may go on.
    pub fn heads(&self) -> impl Iterator<Item = (&WorkId, &Task)> {
        self.0.iter().filter_map(|(id, queue)| Some((id, queue.front()?))).filter(|(id, task)| self.may_go_on(id, task))
    }

    /// A timer is picked up only when its saga has acted on the stream's last event, which may cancel it.
    pub fn holds_up(&self, timer: &WorkId) -> bool {
        self.has(timer) || (matches!(timer.sender, Sender::Saga(_)) && self.has(&timer.trunk()))
    }
}

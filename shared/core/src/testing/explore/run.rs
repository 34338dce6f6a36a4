//! One run: its world, the work that is left, and what a commit sets going.

use super::{
    backlog::{Backlog, Chain, Task},
    deciding::{Basis, Proposal, Request, Verdict, commit, propose},
    fault::Fault,
    moves::{Move, Sender, WorkId},
    setup::{Setup, run_closure},
    streams::{Entry, Evolved},
    timers::{SetBy, Setting, Timers, timer_step},
    world::{START, World},
};
use crate::{
    Refusal, StreamId, Timestamp,
    erased::{Action, NamedStep, StepPlan, StoredEvent, TimerTime},
};
use serde_json::value::RawValue;
use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

/// A move that has been made.
pub(super) struct Played {
    pub made: Move,
    pub time: Timestamp,
    pub sent: Option<Sent>,
    /// How many entries the run had before it.
    pub entries_before: usize,
}

/// The command that a move has sent.
pub(super) struct Sent {
    /// None for a caller's.
    pub by: Option<WorkId>,
    pub stream: StreamId,
    pub name: String,
    pub fields: String,
    pub refusal: Option<Refusal>,
    /// Whether that was "not yet", with time left.
    pub waits: bool,
}

/// An accepted request, as it was decided on the states and on their twins.
pub(super) struct Accepted {
    proposal: Proposal,
    again: Proposal,
}

impl Accepted {
    pub fn has_events(&self) -> bool {
        !self.proposal.drafts.is_empty()
    }
}

pub(super) struct Run<'a> {
    pub setup: &'a Setup,
    pub world: World,
    pub backlog: Backlog,
    pub timers: Timers,
    pub played: Vec<Played>,
    /// Each event that a saga or an effect has had work for.
    pub reactions: Vec<(Rc<Entry>, Sender)>,
    /// How many calls each effect has had answered.
    pub calls: BTreeMap<Sender, usize>,
    /// By id, the type and data of each message that has come. Those are none once it is handled or refused.
    pub messages: BTreeMap<String, Option<(String, Box<RawValue>)>>,
    /// The source and id that each has been handled under.
    pub message_names: BTreeSet<(String, String)>,
}

impl<'a> Run<'a> {
    pub fn start(setup: &'a Setup) -> Result<Self, Fault> {
        let world = World {
            domain: setup.domain.clone(),
            now: START,
            streams: Default::default(),
            readers: Default::default(),
            answers: setup.answers.iter().map(|answer| (answer.effect, answer.name)).collect(),
            answered: Vec::new(),
            handled: BTreeMap::new(),
        };
        let mut timers = Timers::default();
        for def in &setup.domain.schedules {
            let id = WorkId::new(Sender::Schedule(def.name.into()), "");
            let time = TimerTime::Every(def.schedule.clone());
            let setting = Setting {
                time,
                order: None,
                branch: None,
                actor: format!("schedule:{}", def.name),
                chain: 0,
                is_endless: false,
            };
            let set_by = SetBy { time: START, ..SetBy::default() };
            timers.set(&id, set_by, Some(setting)).map_err(|cause| Fault::of_work(&id, cause))?;
        }
        let backlog = Backlog::default();
        Ok(Self {
            setup,
            world,
            backlog,
            timers,
            played: Vec::new(),
            reactions: Vec::new(),
            calls: BTreeMap::new(),
            messages: BTreeMap::new(),
            message_names: BTreeSet::new(),
        })
    }

    /// Notes a move before any of it is done, so that the story of a fault ends with it.
    pub fn begin(&mut self, made: &Move) {
        let entries_before = self.world.streams.entries.len();
        self.played.push(Played { made: made.clone(), time: self.world.now, sent: None, entries_before });
    }

    pub fn note_sent(&mut self, sent: Sent) {
        if let Some(played) = self.played.last_mut() {
            played.sent = Some(sent);
        }
    }

    /// The entries that the move at this index has stored.
    pub fn entries_of(&self, index: usize) -> &[Rc<Entry>] {
        let entries = &self.world.streams.entries;
        let start_of = |index: usize| self.played.get(index).map_or(entries.len(), |played| played.entries_before);
        &entries[start_of(index)..start_of(index + 1)]
    }
}

/// Deciding and storing.
impl Run<'_> {
    /// `name` is that of the command.
    pub fn decide(&self, request: Request<'_>, name: &str, basis: Basis) -> Result<Verdict, Fault> {
        propose(&self.world.streams, request, basis).map_err(|cause| Fault::of_command(request.stream, name, cause))
    }

    /// Decides again, as after a conflict or in another process, and fails unless that gives the `first` verdict.
    pub fn confirm(
        &self,
        request: Request<'_>,
        name: &str,
        first: Verdict,
    ) -> Result<Result<Accepted, Refusal>, Fault> {
        let what = |function| format!("`{function}` for {}/{name}", request.stream.aggregate());
        match (first, self.decide(request, name, Basis::Twin)?) {
            (Err(refusal), Err(again)) if refusal == again => Ok(Err(refusal)),
            (Ok(proposal), Ok(again)) if stored_events(&proposal).eq(stored_events(&again)) => {
                let differs = |(one, other): &(&Evolved, &Evolved)| !one.state.equals(&*other.state);
                let differing = proposal.events().zip(again.events()).find(differs);
                match differing.map(|(one, other)| [one, other].map(|event| event.state.json().unwrap_or_default())) {
                    // With equal JSON it is a NaN or a skipped field, which the check of serde names.
                    Some([one, other]) if one != other => Err(Fault::impure(&what("evolve"), &one, &other)),
                    _ => Ok(Ok(Accepted { proposal, again })),
                }
            }
            (first, again) => Err(Fault::impure(&what("decide"), &shown(&first), &shown(&again))),
        }
    }

    /// Stores the events, and hands them to all that follows them. `chain` is that of their command.
    pub fn store(&mut self, Accepted { proposal, again }: Accepted, chain: Chain) -> Result<(), Fault> {
        let domain = &self.setup.domain;
        let commits =
            Vec::from_iter(proposal.drafts.iter().map(|(stream, draft)| (stream.clone(), draft.events.clone())));
        commit(&mut self.world.streams, domain, proposal)?;
        for (stream, events) in &commits {
            self.world.readers.follow(domain, stream, events)?;
        }
        for (event, twin) in commits.iter().flat_map(|(_, events)| events).zip(again.events()) {
            for invariant in &self.setup.after_each {
                run_closure("an invariant fails after an event", || {
                    invariant(event.entry.recorded(), event.state.state())
                })?;
            }
            self.react(event, twin, Chain { hops: chain.hops + 1, ..chain })?;
        }
        Ok(())
    }

    fn react(&mut self, event: &Evolved, twin: &Evolved, chain: Chain) -> Result<(), Fault> {
        let domain = &self.setup.domain;
        let source = event.entry.stream.aggregate();
        for saga in domain.sagas.iter().filter(|saga| saga.source == source) {
            let react = |event: &Evolved| (saga.react)(event.entry.recorded(), event.state.state());
            let plan = react(event).map_err(Fault::in_part("the saga", saga.name))?;
            let again = react(twin).map_err(Fault::in_part("the saga", saga.name))?;
            if plan != again {
                return Err(Fault::impure(
                    &format!("the saga {}", saga.name),
                    &shown_steps(&plan),
                    &shown_steps(&again),
                ));
            }
            if !plan.is_empty() {
                let task = Task::new(&format!("saga:{}", saga.stored_name), plan, chain);
                self.add_task(Sender::Saga(saga.name.into()), event, task)?;
            }
        }
        for effect in domain.effects.iter().filter(|effect| effect.source == source) {
            let call = (effect.prepare)(event.entry.recorded(), event.state.state());
            if call.map_err(Fault::in_part("the effect", effect.name))?.is_some() {
                let task = Task::new(&format!("effect:{}", effect.stored_name), StepPlan::default(), chain);
                let is_unanswered = effect.replayable.is_none();
                self.add_task(Sender::Effect(effect.name.into()), event, Task { is_unanswered, ..task })?;
            }
        }
        Ok(())
    }

    fn add_task(&mut self, sender: Sender, event: &Evolved, task: Task) -> Result<(), Fault> {
        self.reactions.push((event.entry.clone(), sender.clone()));
        let id = WorkId::new(sender, event.entry.stream.as_str());
        self.backlog.push(&id, Task { cause: Some(event.clone()), ..task });
        self.advance(&id)
    }
}

/// What takes no move.
impl Run<'_> {
    /// Sets timers, starts branches and ends tasks, until the work's next step is a command or a call.
    pub fn advance(&mut self, id: &WorkId) -> Result<(), Fault> {
        while let Some(task) = self.backlog.first_mut(id).filter(|task| !task.is_unanswered) {
            match task.left.plan.steps.get(task.next).cloned() {
                Some(NamedStep { action: Action::Send(_), .. }) => break,
                Some(step) => {
                    task.next += 1;
                    let task = task.clone();
                    self.set_timer(id, &task, step)?;
                }
                None => self.end_task(id)?,
            }
        }
        Ok(())
    }

    fn end_task(&mut self, id: &WorkId) -> Result<(), Fault> {
        let Some(mut task) = self.backlog.pop(id) else { return Ok(()) };
        let ended = std::mem::replace(&mut task.left, StepPlan::default().into());
        for left in ended.branches() {
            let branch = WorkId { branch: left.branch.clone(), ..id.clone() };
            self.backlog.push(&branch, Task { left, next: 0, ..task.clone() });
            self.advance(&branch)?;
        }
        Ok(())
    }

    fn set_timer(&mut self, owner: &WorkId, task: &Task, NamedStep { name, action }: NamedStep) -> Result<(), Fault> {
        let is_endless =
            self.setup.endless.iter().any(|(sender, timer)| sender == owner.sender.name() && *timer == name);
        let id = &WorkId { timer: Some(name), ..owner.trunk() };
        let set_by = match &task.cause {
            Some(Evolved { entry, .. }) => {
                SetBy { time: entry.time, version: entry.version, refusals: task.left.refused.len() }
            }
            None => SetBy { time: self.world.now, ..SetBy::default() },
        };
        let mut setting = None;
        if let Action::SetTimer(time, mut order) = action {
            let sealed = self.world.streams.sealed.seal(&order.command, &order.stream);
            order.command = sealed.map_err(|cause| Fault::of_work(id, cause))?;
            let branch = task.left.branch.clone().filter(|_| matches!(owner.sender, Sender::Saga(_)));
            if branch.as_ref().is_some_and(|branch| self.timers.is_set_by_a_sibling(id, set_by, branch)) {
                return Err(Fault::of_work(id, format!("two branches set {id}: give each a name of its own")));
            }
            setting = Some(Setting {
                time,
                order: Some(order),
                actor: timer_actor(task),
                branch,
                chain: task.chain.timers,
                is_endless,
            });
        }
        let schedule = setting.as_ref().filter(|setting| matches!(setting.time, TimerTime::Every(_)));
        let new_step = schedule.and_then(|setting| setting.order.clone()).map(|order| timer_step(id, order));
        let is_latest = self.timers.set(id, set_by, setting).map_err(|cause| Fault::of_work(id, cause))?;
        if is_latest {
            self.backlog.supersede(id, new_step);
            self.advance(id)?;
        }
        Ok(())
    }
}

/// A message's timer acts in the name of the inbox, and any other as `timer:NAME`.
fn timer_actor(setter: &Task) -> String {
    match setter.caller.actor().trim_start_matches("system:").split_once(':').unwrap_or_default() {
        ("inbox", source) => format!("inbox:{source}"),
        (_, name) => format!("timer:{name}"),
    }
}

fn stored_events(proposal: &Proposal) -> impl Iterator<Item = (&StreamId, &StoredEvent)> {
    proposal.events().map(|event| (&event.entry.stream, &event.entry.stored))
}

fn shown(verdict: &Verdict) -> String {
    match verdict {
        Ok(proposal) => {
            let events = stored_events(proposal).map(|(_, event)| format!("{} {}", event.kind, event.data));
            format!("[{}]", Vec::from_iter(events).join(", "))
        }
        Err(refusal) => refusal.to_string(),
    }
}

fn shown_steps(plan: &StepPlan) -> String {
    Vec::from_iter(plan.all().map(ToString::to_string)).join("; ")
}

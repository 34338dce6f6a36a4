//! Making one move, if it can be made.

use super::{
    backlog::{Chain, Task},
    deciding::{Basis, Request, aggregate_of},
    fault::Fault,
    moves::{Move, Sender, WorkId, command_parts},
    run::{Run, Sent},
    setup::run_closure,
    stepping::{answer, pick_up, require_meant, send_next},
};
use crate::{
    Message, Refusal, StreamId,
    erased::{Command, take_panic_place},
};
use serde_json::value::RawValue;

/// The source of a message that does not name its own.
const SOURCE: &str = "explorer";

/// What has become of a move. Only one that is made changes the run.
pub(super) enum Attempt {
    Made,
    /// Its work is not there, or the test has ruled the command out.
    Impossible,
    /// A caller's command, with no event.
    Unchanged,
    /// By `decide` to a caller, or by an inbox handler itself.
    Refused(Refusal),
    /// The body is not one of its type.
    Unreadable(String),
    /// It names what the app or the test does not have.
    Unknown(String),
}

pub(super) fn play(run: &mut Run<'_>, made: &Move) -> Result<Attempt, Fault> {
    take_panic_place();
    let before = run.played.len();
    let attempt = try_move(run, made);
    match attempt {
        Ok(Attempt::Made) => run
            .setup
            .always
            .iter()
            .try_for_each(|invariant| run_closure("an invariant fails on the way", || invariant(&run.world)))?,
        Ok(_) => run.played.truncate(before),
        Err(_) => {}
    }
    attempt
}

fn try_move(run: &mut Run<'_>, made: &Move) -> Result<Attempt, Fault> {
    match made {
        Move::Send { by, to, command, body } => send(run, made, by, to, Asked::Public { name: command, body }),
        Move::SendInternal { by, to, command } => send(run, made, by, to, Asked::Internal(command)),
        Move::Message { r#type, id, data } => receive(run, made, r#type, id, data),
        Move::Answer { effect, on, with } => {
            let Some(chosen) = run.setup.answers_of(effect).into_iter().find(|answer| answer.name == with) else {
                return Ok(Attempt::Unknown(format!("answer {with:?} of the effect {effect}")));
            };
            let id = &WorkId::new(Sender::Effect(effect.clone()), on.as_str());
            let is_called = run.backlog.first(id).is_some_and(|task| task.is_unanswered);
            made_if(is_called, run, made, |run| answer(run, id, chosen))
        }
        Move::Step(id) | Move::Due(id) if !run.setup.senders.contains(&id.sender) => {
            Ok(Attempt::Unknown(format!("{} {}", id.sender.kind(), id.sender.name())))
        }
        Move::Step(id) => {
            let has_steps = run.backlog.first(id).is_some_and(|task| !task.is_unanswered);
            made_if(has_steps, run, made, |run| send_next(run, id))
        }
        Move::Due(id) => {
            let due = run.timers.pending(id).map(|pending| pending.due).filter(|_| !run.backlog.holds_up(id));
            run.world.now = run.world.now.max(due.unwrap_or_default());
            made_if(due.is_some(), run, made, |run| pick_up(run, id))
        }
        Move::Wait(until) => {
            let is_ahead = run.world.now < *until;
            run.world.now = run.world.now.max(*until);
            made_if(is_ahead, run, made, |_| Ok(()))
        }
        Move::FallBehind(stream) if run.setup.domain.aggregate(stream.aggregate()).is_none() => {
            Ok(Attempt::Unknown(format!("aggregate {}", stream.aggregate())))
        }
        Move::FallBehind(stream) => {
            let is_current = !run.world.readers.behind.contains_key(stream);
            run.world.readers.behind.entry(stream.clone()).or_default();
            made_if(is_current, run, made, |_| Ok(()))
        }
        Move::CatchUp(stream) => {
            let commits = run.world.readers.behind.remove(stream);
            made_if(commits.is_some(), run, made, |run| {
                commits
                    .iter()
                    .flatten()
                    .try_for_each(|commit| run.world.readers.follow(&run.setup.domain, stream, commit))
            })
        }
    }
}

fn made_if<'a>(
    is_possible: bool,
    run: &mut Run<'a>,
    made: &Move,
    act: impl FnOnce(&mut Run<'a>) -> Result<(), Fault>,
) -> Result<Attempt, Fault> {
    if !is_possible {
        return Ok(Attempt::Impossible);
    }
    run.begin(made);
    act(run).map(|()| Attempt::Made)
}

#[derive(Clone, Copy)]
enum Asked<'a> {
    Public { name: &'a str, body: &'a RawValue },
    Internal(&'a RawValue),
}

impl Asked<'_> {
    fn parts(self) -> (String, String) {
        match self {
            Self::Public { name, body } => (name.into(), body.get().into()),
            Self::Internal(json) => command_parts(json.get()),
        }
    }

    /// A public command is read as the HTTP API reads it. The inner error is the domain's.
    fn read(self, run: &Run<'_>, stream: &StreamId) -> Result<Result<Command, String>, Attempt> {
        let unknown = |_| Attempt::Unknown(format!("aggregate {}", stream.aggregate()));
        let aggregate = aggregate_of(&run.setup.domain, stream).map_err(unknown)?;
        match self {
            Self::Public { name, body } => {
                let route = aggregate.routes.iter().find(|route| route.variant == name);
                let route = route.ok_or_else(|| Attempt::Unknown(format!("command {}/{name}", aggregate.name)))?;
                aggregate.parse(route, body.get()).map_err(|invalid| Attempt::Unreadable(invalid.to_string()))
            }
            Self::Internal(json) => aggregate.decode(true, json.get()).map(Ok).map_err(Attempt::Unreadable),
        }
    }
}

/// No rule of access is asked, since a route of the app's own can vouch for any caller.
fn send(run: &mut Run<'_>, made: &Move, by: &str, stream: &StreamId, asked: Asked<'_>) -> Result<Attempt, Fault> {
    let setup = run.setup;
    let Some(caller) = setup.callers.iter().find(|caller| caller.actor() == by) else {
        return Ok(Attempt::Unknown(format!("caller {by}")));
    };
    let (name, fields) = asked.parts();
    run.begin(made);
    run.note_sent(Sent { by: None, stream: stream.clone(), name: name.clone(), fields, refusal: None, waits: false });
    let command = &match asked.read(run, stream) {
        Ok(read) => read.map_err(|cause| Fault::of_command(stream, &name, cause))?,
        Err(attempt) => return Ok(attempt),
    };
    let mut filters = setup.filters.iter().filter(|(aggregate, _)| *aggregate == stream.aggregate());
    if !run_closure("`only_if` panics", || filters.all(|(_, allows)| allows(&run.world, stream.id(), command)))? {
        return Ok(Attempt::Impossible);
    }
    let caller = &setup.domain.caller(caller);
    let request = Request { domain: &setup.domain, stream, command, caller, time: run.world.now, scheduled: None };
    // Most are refused, and deciding those twice would take long.
    let verdict = match run.decide(request, &name, Basis::State)? {
        Ok(proposal) => run.confirm(request, &name, Ok(proposal))?,
        Err(refusal) => Err(refusal),
    };
    match verdict {
        Ok(accepted) if accepted.has_events() => run.store(accepted, Chain::default()).map(|()| Attempt::Made),
        Ok(_) => Ok(Attempt::Unchanged),
        Err(refusal) => Ok(Attempt::Refused(refusal)),
    }
}

/// A message that names itself keeps that name, and so does not come twice.
fn receive(run: &mut Run<'_>, made: &Move, kind: &str, id: &str, data: &RawValue) -> Result<Attempt, Fault> {
    let Some(inbox) = run.setup.domain.inboxes.iter().find(|inbox| inbox.kind == kind) else {
        return Ok(Attempt::Unknown(format!("inbox handler for {kind}")));
    };
    run.begin(made);
    let failed = Fault::in_part("the handler of", inbox.kind);
    let message = (inbox.identify)(data.get()).map_err(&failed)?.unwrap_or_else(|| Message::new(SOURCE, id));
    if let Err(cause) = message.check_names() {
        return Ok(Attempt::Unreadable(cause));
    }
    if run.messages.contains_key(id) || run.message_names.contains(&(message.source.clone(), message.id.clone())) {
        return Ok(Attempt::Impossible);
    }
    let work = &WorkId::new(Sender::Message(kind.into()), id);
    let plan = match (inbox.handle)(&message, data.get()) {
        Ok(Ok(plan)) => plan,
        Ok(Err(refusal)) => {
            require_meant(run, &work.sender, &refusal, "have its handler take it")?;
            return Ok(Attempt::Refused(refusal));
        }
        Err(cause) => {
            return (inbox.check)(data.get())
                .map_or_else(|unread| Ok(Attempt::Unreadable(unread)), |()| Err(failed(cause)));
        }
    };
    run.backlog.push(work, Task::new(&format!("inbox:{}", message.source), plan, Chain::default()));
    run.messages.insert(id.into(), Some((kind.into(), data.to_owned())));
    run.message_names.insert((message.source, message.id));
    run.advance(work)?;
    send_next(run, work).map(|()| Attempt::Made)
}

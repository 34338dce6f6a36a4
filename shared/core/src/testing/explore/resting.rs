//! The end of every run: the work that is left, in a fixed order and with nothing late.

use super::{
    backlog::Task,
    fault::Fault,
    moves::{Move, WorkId},
    playing::play,
    run::Run,
    setup::run_closure,
};
use crate::Timestamp;
use std::collections::BTreeSet;

/// A run that takes more moves than these to come to rest has a loop that spreads.
const MAX_MOVES: usize = 10_000;
const FURTHER_FOR_EACH_MOVE: usize = 200;

/// Work is at rest when all that is left are schedules and endless timers, and their time has not come.
pub(super) fn come_to_rest(run: &mut Run<'_>) -> Result<(), Fault> {
    check_joins(run)?;
    let limit = MAX_MOVES + FURTHER_FOR_EACH_MOVE * run.played.len();
    for _ in 0..limit {
        match next_move(run) {
            Some(next) => drop(play(run, &next)?),
            None => return check_at_rest(run),
        }
    }
    Err(Fault::restless(format!("it is still going after {limit} further moves")))
}

/// Joins run when a row is read. That is tried with work half done, and again at rest.
fn check_joins(run: &Run<'_>) -> Result<(), Fault> {
    let domain = &run.setup.domain;
    for view in domain.views.iter().filter(|view| view.has_pieces() || view.lookups().next().is_some()) {
        run.world.readers.rows(domain, view, None).map_err(Fault::in_part("the view", view.name))?;
    }
    Ok(())
}

fn check_at_rest(run: &Run<'_>) -> Result<(), Fault> {
    check_joins(run)?;
    run.setup
        .at_rest
        .iter()
        .try_for_each(|invariant| run_closure("an invariant fails at rest", || invariant(&run.world)))
}

fn next_move(run: &Run<'_>) -> Option<Move> {
    if let Some(stream) = run.world.readers.behind.keys().next() {
        return Some(Move::CatchUp(stream.clone()));
    }
    if let Some((id, task)) = ready(run).next() {
        // The answers take turns, so that one which asks again does not go on for ever.
        return Some(move_for(run, id, task, run.calls.get(&id.sender).copied().unwrap_or(0)));
    }
    let due = |(time, id): &(Timestamp, WorkId)| (*time, Move::Due(id.clone()));
    let waits = end_of_the_first_wait(run).map(|time| (time, Move::Wait(time)));
    let single = waits.into_iter().chain(free(run, &run.timers.single).next().map(due)).min_by_key(|(time, _)| *time);
    let horizon = single.as_ref().map_or(run.world.now, |(time, _)| run.world.now.max(*time));
    let recurring = free(run, &run.timers.recurring).next().filter(|(time, _)| *time <= horizon).map(due);
    single.into_iter().chain(recurring).min_by_key(|(time, _)| *time).map(|(_, next)| next)
}

/// The work that has something new to try now.
pub(super) fn ready<'a>(run: &'a Run<'_>) -> impl Iterator<Item = (&'a WorkId, &'a Task)> {
    run.backlog.heads().filter(|(_, task)| task.next_try(&run.world.streams) <= run.world.now)
}

pub(super) fn end_of_the_first_wait(run: &Run<'_>) -> Option<Timestamp> {
    run.backlog.heads().map(|(_, task)| task.next_try(&run.world.streams)).filter(|time| run.world.now < *time).min()
}

/// Those of the timers that nothing holds up, the earliest first.
pub(super) fn free<'a>(
    run: &'a Run<'_>,
    timers: &'a BTreeSet<(Timestamp, WorkId)>,
) -> impl Iterator<Item = &'a (Timestamp, WorkId)> {
    timers.iter().filter(|(_, id)| !run.backlog.holds_up(id))
}

/// The move with which a task goes on. `choice` picks among an effect's answers.
pub(super) fn move_for(run: &Run<'_>, id: &WorkId, task: &Task, choice: usize) -> Move {
    let answers = if task.is_unanswered { run.setup.answers_of(id.sender.name()) } else { Vec::new() };
    match (answers.get(choice % answers.len().max(1)), &task.cause) {
        (Some(answer), Some(cause)) => {
            Move::Answer { effect: answer.effect.into(), on: cause.entry.stream.clone(), with: answer.name.into() }
        }
        _ => Move::Step(id.clone()),
    }
}

//! How a seed picks its moves. Each seed first draws its own habits, since a race that one mix never meets is common in another.

use super::{
    coverage::Coverage,
    fault::Fault,
    inputs::Inputs,
    moves::{Move, Sender},
    outside::Outside,
    playing::play,
    random::Random,
    resting::{end_of_the_first_wait, free, move_for, ready},
    run::Run,
    timers::MAX_OCCURRENCES,
};
use crate::Timestamp;
use std::time::Duration;

/// With this much work ready, some of it goes first.
const MAX_READY: usize = 8;

const MINUTE: u64 = 60;
const DAY: u64 = 24 * 60 * MINUTE;

/// Chances are in percent.
struct Habits {
    /// The chance that work which is ready goes on, and nothing comes between.
    haste: usize,
    /// The one whose work is mostly left waiting.
    slow: Option<Sender>,
    /// The chance that a timer comes due, or the clock moves.
    time: usize,
    /// The moves before the clock first does, in which there comes to be something for a timer to meet.
    prelude: usize,
    /// The chance that views fall behind, or catch up.
    lag: usize,
}

pub(super) struct Picker<'a> {
    random: Random,
    habits: Habits,
    outside: Outside<'a>,
}

impl<'a> Picker<'a> {
    pub fn new(run: &Run<'_>, inputs: &'a Inputs, seed: u64) -> Self {
        let mut random = Random::new(seed);
        let habits = Habits {
            haste: random.one_of([45, 65, 85]),
            slow: random.maybe(50, &run.setup.senders).cloned(),
            time: random.one_of([5, 15, 35]),
            prelude: random.one_of([0, 8, 16]),
            lag: random.one_of([0, 0, 12]),
        };
        Self { outside: Outside::new(run, inputs, Random::new(random.next())), random, habits }
    }

    /// Makes this many moves, or fewer if it often finds none.
    pub fn make_moves(&mut self, run: &mut Run<'_>, moves: usize, coverage: &mut Coverage) -> Result<(), Fault> {
        for _ in 0..moves + moves / 2 {
            if run.played.len() < moves {
                self.go_on(run, coverage)?;
            }
        }
        Ok(())
    }

    fn go_on(&mut self, run: &mut Run<'_>, coverage: &mut Coverage) -> Result<(), Fault> {
        self.outside.learn(run);
        let ready = ready(run).take(MAX_READY).count();
        let mut chosen = None;
        if ready == MAX_READY || self.random.percent(self.habits.haste) {
            let takes_the_slow = ready == MAX_READY || self.random.percent(15);
            chosen = self.work(run, takes_the_slow);
        }
        if chosen.is_none() && self.random.percent(self.habits.lag) {
            chosen = self.lag(run);
        }
        if chosen.is_none() && run.played.len() >= self.habits.prelude && self.random.percent(self.habits.time) {
            chosen = self.time(run);
        }
        if chosen.is_none() && self.outside.send_something(run, coverage, ready > 0)? {
            return Ok(());
        }
        chosen
            .or_else(|| self.work(run, true))
            .or_else(|| self.timer(run))
            .map_or(Ok(()), |next| play(run, &next).map(drop))
    }

    fn work(&mut self, run: &Run<'_>, takes_the_slow: bool) -> Option<Move> {
        let mut ready = Vec::from_iter(ready(run).take(4 * MAX_READY));
        // What was told "not yet" can be waiting for a time, or for another stream than its own.
        if self.random.percent(10) {
            ready = run.backlog.heads().take(4 * MAX_READY).collect();
        }
        ready.retain(|(id, _)| takes_the_slow || self.habits.slow.as_ref() != Some(&id.sender));
        let (id, task) = self.random.pick(&ready)?;
        Some(move_for(run, id, task, self.random.below(usize::MAX)))
    }

    fn lag(&mut self, run: &Run<'_>) -> Option<Move> {
        let behind = &run.world.readers.behind;
        if self.random.percent(30 * behind.len()) {
            return behind.keys().nth(self.random.below(behind.len())).cloned().map(Move::CatchUp);
        }
        let domain = &run.setup.domain;
        let is_followed = |aggregate: &str| {
            domain.views.iter().any(|view| view.follows(aggregate))
                || domain.publishers.iter().any(|own| own.source == aggregate)
        };
        // They can also be behind on a stream's first commit.
        let unused = domain.aggregates.iter().filter_map(|aggregate| self.outside.unused_stream(aggregate.name));
        let mut streams = Vec::from_iter(self.outside.recent_streams().iter().cloned().chain(unused));
        streams.retain(|stream| is_followed(stream.aggregate()));
        self.random.pick(&streams).cloned().map(Move::FallBehind)
    }

    fn time(&mut self, run: &Run<'_>) -> Option<Move> {
        let timer = self.timer(run).filter(|_| self.random.percent(80));
        // Long waits would leave a schedule many occurrences behind.
        let longest = if run.timers.recurring.is_empty() { self.random.one_of([32 * DAY, 367 * DAY]) } else { DAY };
        let span = Duration::from_secs(self.random.one_of([1, MINUTE, 60 * MINUTE, DAY, longest]));
        timer.or_else(|| may_move_the_clock(run).then(|| Move::Wait(run.world.now + span)))
    }

    /// Mostly the next one.
    fn timer(&mut self, run: &Run<'_>) -> Option<Move> {
        let may_move = may_move_the_clock(run);
        let recurring = free(run, &run.timers.recurring).take(3).filter(|(time, _)| may_move || *time <= run.world.now);
        let timers = free(run, &run.timers.single).take(3).chain(recurring);
        let mut next = Vec::from_iter(timers.map(|(time, id)| (*time, Move::Due(id.clone()))));
        next.extend(end_of_the_first_wait(run).map(|time| (time, Move::Wait(time))));
        next.sort_by_key(|(time, _)| *time);
        let is_far =
            |time: Timestamp| time.since(run.world.now).as_secs() > 7 * DAY && !run.timers.recurring.is_empty();
        let weight = |(rank, (time, _)): (usize, &(Timestamp, Move))| {
            if rank > 0 && is_far(*time) { 1 } else { 60 / (rank + 1) }
        };
        let chosen = self.random.weighted(&Vec::from_iter(next.iter().enumerate().map(weight)))?;
        Some(next.swap_remove(chosen).1)
    }
}

/// The clock waits for a schedule that is overdue, and spares the occurrences of one that has few left.
/// A timer or the end of a wait moves it all the same, as coming to rest would.
fn may_move_the_clock(run: &Run<'_>) -> bool {
    let is_overdue = free(run, &run.timers.recurring).next().is_some_and(|(time, _)| *time <= run.world.now);
    !is_overdue && !(MAX_OCCURRENCES / 3..MAX_OCCURRENCES).contains(&run.timers.most_fired)
}

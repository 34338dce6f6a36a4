//! How a seed picks its moves. Each seed first draws its own habits, since a race that one mix never meets is common in another.

use super::{
    coverage::Coverage,
    fault::Fault,
    inputs::{Input, Inputs},
    moves::Move,
    playing::{Attempt, play},
    random::Random,
    resting::{end_of_the_first_wait, free, move_for, ready},
    run::Run,
    setup::Target,
    timers::MAX_OCCURRENCES,
    values::{Maker, Scalars, Style, nth_id, recent},
};
use crate::{StreamId, Timestamp};
use serde_json::{Value, value::to_raw_value};
use std::{collections::BTreeMap, time::Duration};

/// With this much work ready, some of it goes first.
const MAX_READY: usize = 8;
/// A refused command is no move. So each move tries this many inputs, and each input this many bodies.
const INPUTS_TRIED: usize = 4;
const BODIES_TRIED: usize = 2;
/// Each aggregate may have a further stream after this many moves.
const MOVES_A_STREAM: usize = 20;

const MINUTE: u64 = 60;
const DAY: u64 = 24 * 60 * MINUTE;

/// Chances are in percent.
struct Habits {
    /// The chance that work which is ready goes on, and nothing comes between.
    haste: usize,
    /// The chance that a timer comes due, or the clock moves.
    time: usize,
    /// The chance that views fall behind, or catch up.
    lag: usize,
    /// How likely each input is.
    weights: Vec<usize>,
    /// How many streams callers start of each aggregate.
    streams: BTreeMap<&'static str, usize>,
}

pub(super) struct Picker<'a> {
    inputs: &'a Inputs,
    random: Random,
    habits: Habits,
    style: Style,
    /// How often each input has been refused since it was last accepted.
    refused: Vec<usize>,
    /// How many of the run's moves the fields below have taken in.
    learnt: usize,
    events: Scalars,
    states: BTreeMap<StreamId, Scalars>,
    streams: BTreeMap<&'static str, Vec<StreamId>>,
    /// The streams that the moves have been about, the latest last. A race is most likely there.
    touched: Vec<StreamId>,
}

impl<'a> Picker<'a> {
    pub fn new(run: &Run<'_>, inputs: &'a Inputs, seed: u64) -> Self {
        let mut random = Random::new(seed);
        let aggregates = || run.setup.domain.aggregates.iter().map(|aggregate| aggregate.name);
        let habits = Habits {
            haste: random.one_of([35, 60, 85]),
            time: random.one_of([4, 15, 30]),
            lag: random.one_of([0, 0, 12]),
            weights: inputs.all.iter().map(|_| random.one_of([1, 6, 6, 24])).collect(),
            streams: aggregates().map(|name| (name, random.one_of([1, 2, 2, 3, 5]))).collect(),
        };
        Self {
            inputs,
            style: Style::new(&mut random),
            random,
            habits,
            refused: vec![0; inputs.all.len()],
            learnt: 0,
            events: Scalars::default(),
            states: BTreeMap::new(),
            streams: aggregates().map(|name| (name, Vec::new())).collect(),
            touched: Vec::new(),
        }
    }

    /// Makes one move, unless it finds none.
    pub fn go_on(&mut self, run: &mut Run<'_>, coverage: &mut Coverage) -> Result<(), Fault> {
        self.learn(run);
        let ready = ready(run).take(MAX_READY).count();
        let chosen = if ready == MAX_READY || (ready > 0 && self.random.percent(self.habits.haste)) {
            self.work(run)
        } else if self.random.percent(self.habits.lag) {
            self.lag(run)
        } else if self.random.percent(self.habits.time) {
            self.time(run)
        } else {
            None
        };
        if chosen.is_none() && self.send_something(run, coverage)? {
            return Ok(());
        }
        chosen.or_else(|| self.work(run)).or_else(|| self.timer(run)).map_or(Ok(()), |next| play(run, &next).map(drop))
    }

    fn learn(&mut self, run: &Run<'_>) {
        for (index, played) in run.played.iter().enumerate().skip(self.learnt) {
            if let Move::Step(id) | Move::Due(id) = &played.made {
                self.touched.extend(id.on.parse());
            }
            for entry in run.entries_of(index).iter().filter(|entry| entry.event.is_some()) {
                self.touched.push(entry.stream.clone());
                self.events.add("", &entry.stored.data.parse().unwrap_or_default());
                let mut state = Scalars::default();
                let json = run.world.streams.by_name.get(&entry.stream).map(|stream| &stream.state_json);
                state.add("", &json.and_then(|json| json.parse().ok()).unwrap_or_default());
                if self.states.insert(entry.stream.clone(), state).is_none() {
                    self.streams
                        .get_mut(entry.stream.aggregate())
                        .into_iter()
                        .for_each(|all| all.push(entry.stream.clone()));
                }
            }
        }
        self.learnt = run.played.len();
    }
}

/// What the store does.
impl Picker<'_> {
    fn work(&mut self, run: &Run<'_>) -> Option<Move> {
        let ready = Vec::from_iter(ready(run).take(4 * MAX_READY));
        let (id, task) = self.random.pick(&ready)?;
        Some(move_for(run, id, task, self.random.below(usize::MAX)))
    }

    fn lag(&mut self, run: &Run<'_>) -> Option<Move> {
        let behind = &run.world.readers.behind;
        if self.random.percent(30 * behind.len()) {
            return behind.keys().nth(self.random.below(behind.len())).cloned().map(Move::CatchUp);
        }
        let has_views = |stream: &&StreamId| run.setup.domain.views.iter().any(|view| view.follows(stream.aggregate()));
        let streams = Vec::from_iter(recent(&self.touched).iter().filter(has_views));
        self.random.pick(&streams).map(|stream| Move::FallBehind((*stream).clone()))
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
        let timers = free(run, &run.timers.single).take(3).chain(free(run, &run.timers.recurring).take(3));
        let mut next = Vec::from_iter(timers.map(|(time, id)| (*time, Move::Due(id.clone()))));
        next.extend(end_of_the_first_wait(run).map(|time| (time, Move::Wait(time))));
        let may_move = may_move_the_clock(run);
        next.retain(|(time, _)| may_move || *time <= run.world.now);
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

/// The clock waits for a schedule that is overdue, and stops well before one has come round as often as it may.
fn may_move_the_clock(run: &Run<'_>) -> bool {
    let is_overdue = free(run, &run.timers.recurring).next().is_some_and(|(time, _)| *time <= run.world.now);
    !is_overdue && run.timers.most_fired < MAX_OCCURRENCES / 3
}

/// What comes from outside.
impl Picker<'_> {
    /// Says whether it has found a command or a message that changes something.
    fn send_something(&mut self, run: &mut Run<'_>, coverage: &mut Coverage) -> Result<bool, Fault> {
        let weight = |(weight, refused): (&usize, &usize)| 12 * weight / (2 + refused.min(&6));
        let mut weights = Vec::from_iter(self.habits.weights.iter().zip(&self.refused).map(weight));
        for _ in 0..INPUTS_TRIED {
            let Some(index) = self.random.weighted(&weights) else { break };
            weights[index] = 0;
            for _ in 0..BODIES_TRIED {
                let Some(made) = self.make(run, &self.inputs.all[index]) else { break };
                let attempt = play(run, &made)?;
                coverage.note_attempt(index, &made, &attempt);
                if let Attempt::Made = attempt {
                    self.refused[index] = 0;
                    return Ok(true);
                }
            }
            self.refused[index] += 1;
        }
        Ok(false)
    }

    fn make(&mut self, run: &Run<'_>, input: &Input) -> Option<Move> {
        let by = self.random.pick(&run.setup.callers)?.actor().to_owned();
        Some(match &input.target {
            Target::Command { aggregate, name } => {
                let to = self.stream_of(run, aggregate)?;
                Move::Send {
                    by,
                    command: name.clone(),
                    body: to_raw_value(&self.body(run, input, Some(&to))).ok()?,
                    to,
                }
            }
            Target::Internal { aggregate, .. } => {
                let to = self.stream_of(run, aggregate)?;
                Move::SendInternal { by, command: to_raw_value(&self.body(run, input, Some(&to))).ok()?, to }
            }
            Target::Message { kind } => {
                let near = self.random.pick(recent(&self.touched)).cloned();
                let data = to_raw_value(&self.body(run, input, near.as_ref())).ok()?;
                Move::Message { r#type: (*kind).into(), id: (run.messages.len() + 1).to_string(), data }
            }
        })
    }

    /// One that the last moves were about, any other, or a new one.
    fn stream_of(&mut self, run: &Run<'_>, aggregate: &str) -> Option<StreamId> {
        let known = self.streams.get(aggregate)?;
        let most = self.habits.streams.get(aggregate)? + run.played.len() / MOVES_A_STREAM;
        if known.is_empty() || (known.len() < most && self.random.percent(40)) {
            let unused = (0..known.len().min(3))
                .chain(known.len()..)
                .filter_map(|index| StreamId::new(aggregate, &nth_id(index)).ok());
            return unused.into_iter().find(|stream| !self.states.contains_key(stream));
        }
        let latest = recent(&self.touched).iter().rfind(|stream| stream.aggregate() == aggregate);
        latest.filter(|_| self.random.percent(50)).or_else(|| self.random.pick(recent(known))).cloned()
    }

    fn body(&mut self, run: &Run<'_>, input: &Input, stream: Option<&StreamId>) -> Value {
        let none = Scalars::default();
        let mut maker = Maker {
            random: &mut self.random,
            style: &self.style,
            now: run.world.now,
            examples: &self.inputs.scalars,
            events: &self.events,
            state: stream.and_then(|stream| self.states.get(stream)).unwrap_or(&none),
            streams: &self.streams,
        };
        maker.like(&input.examples, input.shape.as_ref(), "")
    }
}

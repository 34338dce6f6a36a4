//! How a seed picks what callers and other services send.

use super::{
    coverage::Coverage,
    fault::Fault,
    inputs::{Input, Inputs},
    moves::Move,
    playing::{Attempt, play},
    random::Random,
    run::Run,
    setup::Target,
    values::{Maker, Scalars, Style, nth_id, recent},
};
use crate::StreamId;
use serde_json::{Value, value::to_raw_value};
use std::collections::BTreeMap;

/// A refused command is no move. So each move tries this many inputs, and each input this many bodies.
const INPUTS_TRIED: usize = 4;
const BODIES_TRIED: usize = 2;
/// Each aggregate may have a further stream after this many moves.
const MOVES_A_STREAM: usize = 20;
/// After this many, the quotas are drawn again.
const MOVES_A_ROUND: usize = 30;

/// How one input has fared in this round.
struct Odds {
    /// How often it may be accepted. Without that, whatever is always accepted would crowd out the rest.
    quota: usize,
    accepted: usize,
    /// Since it was last accepted.
    refused: usize,
}

impl Odds {
    fn drawn(random: &mut Random) -> Self {
        Self { quota: random.one_of([0, 1, 2, 4, 8]), accepted: 0, refused: 0 }
    }

    /// What keeps being refused is tried less, except in a race.
    fn weight(&self, extra: usize, is_a_race: bool) -> usize {
        let left = (self.quota + extra).saturating_sub(self.accepted);
        let refused = if is_a_race { 0 } else { self.refused.min(6) };
        24 * left.min(4) / (2 + refused)
    }
}

pub(super) struct Outside<'a> {
    inputs: &'a Inputs,
    random: Random,
    style: Style,
    /// In the order of the inputs.
    odds: Vec<Odds>,
    /// It is added to each quota, and grows whenever the run has nothing else to do.
    extra: usize,
    /// How many streams callers start of each aggregate.
    most_streams: BTreeMap<&'static str, usize>,
    /// How many of the run's moves the fields below have taken in.
    learnt: usize,
    events: Scalars,
    states: BTreeMap<StreamId, Scalars>,
    streams: BTreeMap<&'static str, Vec<StreamId>>,
    /// The streams that the moves have been about, the latest last.
    touched: Vec<StreamId>,
}

impl<'a> Outside<'a> {
    pub fn new(run: &Run<'_>, inputs: &'a Inputs, mut random: Random) -> Self {
        let aggregates = || run.setup.domain.aggregates.iter().map(|aggregate| aggregate.name);
        Self {
            inputs,
            style: Style::new(&mut random),
            odds: inputs.all.iter().map(|_| Odds::drawn(&mut random)).collect(),
            most_streams: aggregates().map(|name| (name, random.one_of([1, 2, 2, 3, 5]))).collect(),
            random,
            extra: 0,
            learnt: 0,
            events: Scalars::default(),
            states: BTreeMap::new(),
            streams: aggregates().map(|name| (name, Vec::new())).collect(),
            touched: Vec::new(),
        }
    }

    /// Takes in the streams and values of the run's latest moves.
    pub fn learn(&mut self, run: &Run<'_>) {
        for (index, played) in run.played.iter().enumerate().skip(self.learnt) {
            if let Move::Step(id) | Move::Due(id) = &played.made {
                self.touched.extend(id.on.parse());
            }
            for entry in run.entries_of(index).iter().filter(|entry| entry.event.is_some()) {
                self.events.add("", &entry.stored.data.parse().unwrap_or_default());
                self.learn_state(run, &entry.stream);
            }
        }
        if self.learnt / MOVES_A_ROUND < run.played.len() / MOVES_A_ROUND {
            self.odds.fill_with(|| Odds::drawn(&mut self.random));
            self.extra = 0;
        }
        self.learnt = run.played.len();
    }

    fn learn_state(&mut self, run: &Run<'_>, stream: &StreamId) {
        let json = run.world.streams.by_name.get(stream).map(|own| &own.state_json);
        let mut state = Scalars::default();
        state.add("", &json.and_then(|json| json.parse().ok()).unwrap_or_default());
        if self.states.insert(stream.clone(), state).is_none()
            && let Some(known) = self.streams.get_mut(stream.aggregate())
        {
            known.push(stream.clone());
        }
        self.touched.push(stream.clone());
    }

    pub fn recent_streams(&self) -> &[StreamId] {
        recent(&self.touched)
    }

    /// The next that a caller would start.
    pub fn unused_stream(&self, aggregate: &str) -> Option<StreamId> {
        let known = self.streams.get(aggregate)?.len();
        // The first ids are those that bodies name most, and a step may have left a gap among them.
        let ids = (0..known.min(3)).chain(known..).map(nth_id);
        ids.filter_map(|id| StreamId::new(aggregate, &id).ok()).find(|stream| !self.states.contains_key(stream))
    }

    /// Says whether it has found a command or a message that changes something.
    ///
    /// While the store `is_busy`, it often goes for a stream that the last moves were about, since a race would be there.
    pub fn send_something(&mut self, run: &mut Run<'_>, coverage: &mut Coverage, is_busy: bool) -> Result<bool, Fault> {
        let latest = &self.touched[self.touched.len().saturating_sub(2)..];
        let raced = self.random.maybe(if is_busy { 60 } else { 0 }, latest).cloned();
        let odds = |(input, odds): (&Input, &Odds)| match &raced {
            Some(stream) if input.target.aggregate().is_some_and(|own| own != stream.aggregate()) => 0,
            _ => odds.weight(self.extra, raced.is_some()),
        };
        let mut weights = Vec::from_iter(self.inputs.all.iter().zip(&self.odds).map(odds));
        for _ in 0..INPUTS_TRIED {
            let Some(index) = self.random.weighted(&weights) else { break };
            weights[index] = 0;
            if self.try_input(run, coverage, index, raced.as_ref())? {
                return Ok(true);
            }
        }
        self.extra += usize::from(!is_busy && self.random.percent(40));
        Ok(false)
    }

    fn try_input(
        &mut self,
        run: &mut Run<'_>,
        coverage: &mut Coverage,
        index: usize,
        raced: Option<&StreamId>,
    ) -> Result<bool, Fault> {
        self.odds[index].refused += 1;
        for _ in 0..BODIES_TRIED {
            let Some(made) = self.make(run, &self.inputs.all[index], raced) else { break };
            let attempt = play(run, &made)?;
            coverage.note_attempt(index, &made, &attempt);
            if let Attempt::Made = attempt {
                // A message is a move even if its command is refused.
                if run.played.last().and_then(|played| played.sent.as_ref()).is_none_or(|sent| sent.refusal.is_none()) {
                    self.odds[index].refused = 0;
                }
                self.odds[index].accepted += 1;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn make(&mut self, run: &Run<'_>, input: &Input, raced: Option<&StreamId>) -> Option<Move> {
        let by = self.random.pick(&run.setup.callers)?.actor().to_owned();
        let stream = raced.cloned().or_else(|| self.stream_of(run, input.target.aggregate()?));
        let body = to_raw_value(&self.body(run, input, stream.as_ref())).ok()?;
        Some(match &input.target {
            Target::Command { name, .. } => Move::Send { by, to: stream?, command: name.clone(), body },
            Target::Internal { .. } => Move::SendInternal { by, to: stream?, command: body },
            Target::Message { kind } => {
                Move::Message { r#type: (*kind).into(), id: (run.messages.len() + 1).to_string(), data: body }
            }
        })
    }

    /// One that the last moves were about, any other, or a new one.
    fn stream_of(&mut self, run: &Run<'_>, aggregate: &str) -> Option<StreamId> {
        let known = self.streams.get(aggregate)?;
        let most = self.most_streams.get(aggregate)? + run.played.len() / MOVES_A_STREAM;
        if known.is_empty() || (known.len() < most && self.random.percent(50)) {
            return self.unused_stream(aggregate);
        }
        let latest = recent(&self.touched).iter().rfind(|stream| stream.aggregate() == aggregate);
        latest.filter(|_| self.random.percent(40)).or_else(|| self.random.pick(recent(known))).cloned()
    }

    /// A message, or a command for a new stream, takes values from the state of some recent stream.
    fn body(&mut self, run: &Run<'_>, input: &Input, stream: Option<&StreamId>) -> Value {
        let none = Scalars::default();
        let own = stream.and_then(|stream| self.states.get(stream));
        let state = own.or_else(|| self.states.get(self.random.pick(recent(&self.touched))?)).unwrap_or(&none);
        let mut maker = Maker {
            random: &mut self.random,
            style: &self.style,
            now: run.world.now,
            examples: &self.inputs.scalars,
            events: &self.events,
            state,
            version: stream.map_or(0, |stream| run.world.streams.entries_of(stream).len()),
            streams: &self.streams,
        };
        maker.like(&input.examples, input.shape.as_ref(), "")
    }
}

//! What has followed from one commit, or is still to: steps, calls, messages and timers.

use super::{
    causes::written_with,
    line::{StoryKind, StoryLine},
};
use crate::{
    commands::Commands,
    failure::Result,
    handles::Handles,
    log::{Commit, Log},
    outbox::Messages,
    progress::{ConsumerId, PositionRecords, Positions, Registry},
    reactions::{EffectCall, Reaction, RetracedStep, Timer, Timers},
    streams::{Evolved, Past, Streams, evolve, failed_at},
    work::Retry,
};
use foldbook_core::{
    StreamId, Version,
    erased::{Domain, Folded},
};
use std::{collections::BTreeMap, sync::Arc};

pub(super) enum Sequel {
    /// With the name of the step that has made it, if that is known.
    Commit(Box<Commit>, Option<String>),
    Other(StoryLine),
}

/// What the app's pure code makes of one commit.
#[derive(Default)]
struct Expected<'a> {
    reactions: Vec<(&'a str, Version, Reaction<'a>)>,
    /// Calls and messages.
    lines: Vec<StoryLine>,
}

/// What is read once for each stream of a story.
struct StreamFacts {
    positions: Positions,
    timers: Vec<(String, Timer)>,
    /// The state after the commit that was last looked at. The next one often follows it.
    state: Option<(Version, Box<dyn Folded>)>,
}

pub(super) struct Sequels {
    domain: Arc<Domain>,
    log: Log,
    streams: Arc<Streams>,
    commands: Arc<Commands>,
    positions: PositionRecords,
    timers: Timers,
    messages: Messages,
    facts: BTreeMap<StreamId, StreamFacts>,
}

impl Sequels {
    pub fn new(handles: &Handles) -> Self {
        Self {
            domain: handles.domain.clone(),
            log: handles.log.clone(),
            streams: handles.streams.clone(),
            commands: handles.commands.clone(),
            positions: handles.positions.clone(),
            timers: Timers::new(handles),
            messages: Messages::new(handles),
            facts: BTreeMap::new(),
        }
    }

    async fn take_facts(&mut self, stream: &StreamId) -> Result<StreamFacts> {
        if let Some(known) = self.facts.remove(stream) {
            return Ok(known);
        }
        let timers = self.timers.pending_on(stream).await?;
        let timers = timers.into_iter().map(|(key, timer)| (key.sort_key().into(), timer)).collect();
        Ok(StreamFacts { positions: self.positions.get(stream).await?, timers, state: None })
    }

    /// An effect's steps are not among them, since only its call could tell.
    pub async fn of(&mut self, commit: &Commit, registry: &Registry) -> Result<Vec<Sequel>> {
        let mut facts = self.take_facts(&commit.stream).await?;
        let mut all = Vec::new();
        for (stream, version) in written_with(commit) {
            let other = self.log.commit_holding(&stream, version).await?;
            all.extend(other.map(|other| Sequel::Commit(other.into(), Some("the same decision".into()))));
        }
        match self.worked_out(commit, &mut facts, registry).await {
            Ok(sequels) => all.extend(sequels),
            // A stream on which the app's code fails is where a story is needed most.
            Err(failure) if failure.is_fault() => {
                let line = StoryLine::new(StoryKind::Step, &commit.stream, "the app's code".into());
                all.push(Sequel::Other(StoryLine { status: Some("failing"), detail: Some(failure.cause()), ..line }));
            }
            Err(failure) => return Err(failure),
        }
        let set_here =
            facts.timers.iter().filter(|(_, timer)| (commit.version..=commit.last()).contains(&timer.set_by.version));
        all.extend(set_here.filter_map(timer_line).map(Sequel::Other));
        self.facts.insert(commit.stream.clone(), facts);
        Ok(all)
    }

    /// The timers of a stream that no event from this version on has set.
    pub async fn timers_before(&mut self, stream: &StreamId, version: Version) -> Result<Vec<StoryLine>> {
        let facts = self.take_facts(stream).await?;
        Ok(facts.timers.iter().filter(|(_, timer)| timer.set_by.version < version).filter_map(timer_line).collect())
    }

    /// The streams to which this one's effects have last sent a step.
    pub fn reached_by_effects(&self, stream: &StreamId) -> Vec<StreamId> {
        let stepped = self.facts.get(stream).into_iter().flat_map(|facts| facts.positions.stepped.values());
        stepped.filter_map(|stepped| Some(stepped.last.clone()?.2)).collect()
    }

    async fn worked_out(&self, commit: &Commit, facts: &mut StreamFacts, registry: &Registry) -> Result<Vec<Sequel>> {
        if commit.adopted || !self.is_followed(commit.stream.aggregate()) {
            return Ok(Vec::new());
        }
        let mut state = match facts.state.take().filter(|(version, _)| version.next() == commit.version) {
            Some((_, state)) => state,
            None => {
                let before = Version::new(commit.version.get().saturating_sub(1));
                self.streams.state_at(&commit.stream, Past::Version(before)).await?.folded
            }
        };
        let mut expected = Expected::default();
        evolve(&mut *state, commit.occurrences(), |evolved| {
            let at = evolved.at;
            self.add_event(&mut expected, commit, evolved, &facts.positions, registry).map_err(failed_at(at))
        })?;
        facts.state = Some((commit.last(), state));
        let mut all = Vec::new();
        for (saga, version, reaction) in &expected.reactions {
            let steps = reaction.retrace(commit, &self.commands).await?;
            all.extend(steps.into_iter().filter_map(|step| step_sequel(saga, *version, step, facts)));
        }
        all.extend(expected.lines.into_iter().map(Sequel::Other));
        Ok(all)
    }

    fn is_followed(&self, aggregate: &str) -> bool {
        let Domain { sagas, effects, publishers, .. } = &*self.domain;
        sagas.iter().any(|saga| saga.source == aggregate)
            || effects.iter().any(|effect| effect.source == aggregate)
            || publishers.iter().any(|publisher| publisher.source == aggregate)
    }

    fn add_event<'a>(
        &'a self,
        expected: &mut Expected<'a>,
        commit: &Commit,
        Evolved { at, event, state }: Evolved<'_>,
        positions: &Positions,
        registry: &Registry,
    ) -> Result<(), String> {
        let event = Arc::from(event);
        let aggregate = at.stream.aggregate();
        let line = |kind, name: &str, consumer| {
            by_position(StoryLine::new(kind, at.stream, name.into()), positions, &consumer, at.version)
        };
        for saga in self.domain.sagas.iter().filter(|saga| saga.source == aggregate) {
            let reaction = Reaction::to(saga, registry, at, &event, state)?;
            expected.reactions.extend(reaction.map(|reaction| (saga.stored_name, at.version, reaction)));
        }
        for effect in self.domain.effects.iter().filter(|own| own.source == aggregate && own.replayable.is_none()) {
            if EffectCall::for_event(effect, None, registry, at, &*event, state)?.is_some() {
                expected.lines.push(line(
                    StoryKind::Effect,
                    effect.name,
                    ConsumerId::Effect(effect.stored_name.into()),
                ));
            }
        }
        let messages = self.messages.of_event(|_| true, registry, commit, at, &*event, state)?;
        expected
            .lines
            .extend(messages.iter().map(|message| line(StoryKind::Message, message.kind, ConsumerId::Outbox)));
        Ok(())
    }
}

/// None for a step of a branch that is set aside, which shows as a timer.
fn step_sequel(saga: &str, version: Version, step: RetracedStep, facts: &StreamFacts) -> Option<Sequel> {
    let name = format!("{saga}/{}", step.name);
    if let Some(commit) = step.commit {
        return Some(Sequel::Commit(commit.into(), Some(name)));
    }
    let line = StoryLine::new(StoryKind::Step, &step.stream, name);
    let line = by_position(line, &facts.positions, &ConsumerId::Saga(saga.into()), version);
    if line.status != Some("done") {
        return Some(Sequel::Other(line));
    }
    let mut set_aside =
        facts.timers.iter().filter(|(_, timer)| timer.owner == saga).flat_map(|(_, timer)| timer.branch_events());
    let detail = Some("it was skipped, or other code has handled this event".into());
    (!set_aside.any(|event| event.set_by.version == version)).then_some(Sequel::Other(StoryLine {
        status: Some("not-found"),
        detail,
        ..line
    }))
}

/// Says how a consumer stands with the event at `version`.
fn by_position(line: StoryLine, positions: &Positions, consumer: &ConsumerId, version: Version) -> StoryLine {
    if positions.done_through(consumer) >= version {
        return StoryLine { status: Some("done"), ..line };
    }
    waiting(line, positions.parked.get(consumer).map(|parked| &parked.retry))
}

fn waiting(line: StoryLine, retry: Option<&Retry>) -> StoryLine {
    let status = Some(if retry.is_some_and(Retry::has_failed) { "failing" } else { "waiting" });
    StoryLine { status, detail: retry.and_then(Retry::reason).map(Into::into), ..line }
}

fn timer_line((name, timer): &(String, Timer)) -> Option<StoryLine> {
    let pending = timer.pending.as_ref()?;
    let stream = pending.command().map_or(&timer.stream, |command| &command.order.stream);
    let line = StoryLine { time: Some(pending.due), ..StoryLine::new(StoryKind::Timer, stream, name.clone()) };
    Some(waiting(line, Some(&pending.retry)))
}

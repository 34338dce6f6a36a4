//! The kinds of consumer: which a stream has, the work that an event gives each, and doing that work.
//!
//! A new kind needs a `ConsumerId`, a [`ConsumerKind`], a [`Work`], and an arm in each of the three methods
//! of [`Consumers`]. Its work must be harmless to repeat.

use crate::{
    aws::{Aws, Deadline, Intent, TraceSpan},
    commands::{Trace, Wait},
    failure::Result,
    handles::Handles,
    log::Commit,
    outbox::{Messages, Outbox, OutgoingMessage},
    progress::{
        Code, ConsumerId, EarlierTries, FollowerId, GenerationId, Partly, Position, Registrar, Registry, Stepped, Stop,
    },
    reactions::{CommitInHand, EffectCall, Effects, Reaction, Sagas},
    streams::failed_at,
    views::{CommitRows, ViewWriter, event_digest},
    work::{Lane, QUICK},
};
use foldbook_core::{
    StreamId, Version,
    erased::{Domain, EffectDef, Folded, Occurrence, PublisherDef, RowChange, SagaDef, ViewDef},
};
use std::{any::Any, sync::Arc};
use tokio::time::timeout;

/// A stream's messages or reactions go one after another. More than this many are left to a worker.
const QUICK_CALLS: usize = 10;

#[derive(Clone, Copy)]
enum ConsumerKind<'a> {
    View(&'a ViewDef),
    Effect(&'a EffectDef),
    Saga(&'a SagaDef),
    Outbox,
    /// It has no work of its own here. The relay appends to it for many streams at once.
    Feed,
}

/// One consumer on one stream.
pub(crate) struct Consumer<'a> {
    pub id: ConsumerId,
    kind: ConsumerKind<'a>,
    /// Whether it is a generation that is being built beside the one that is served.
    pub is_candidate: bool,
    pub at: Position,
    /// Where it was when the pass began.
    pub began_at: Position,
    pub partly: Option<Partly>,
    pub last_wait: Option<Wait>,
    /// For the outbox and a publisher that is apart from it, whose messages it sends.
    pub publishers: Vec<ConsumerId>,
    /// Its steps in this pass.
    pub stepped: Option<Stepped>,
    pub stop: Option<Stop>,
}

impl<'a> Consumer<'a> {
    fn new(id: ConsumerId, kind: ConsumerKind<'a>) -> Self {
        Self {
            id,
            kind,
            is_candidate: false,
            at: Position::default(),
            began_at: Position::default(),
            partly: None,
            last_wait: None,
            publishers: Vec::new(),
            stepped: None,
            stop: None,
        }
    }

    /// Whether it has not stopped, and has yet to handle this version.
    pub fn needs(&self, version: Version) -> bool {
        self.stop.is_none() && self.at.version < version
    }

    pub fn is_feed(&self) -> bool {
        matches!(self.kind, ConsumerKind::Feed)
    }

    /// Its view, if it is the generation that answers queries.
    pub fn served_view(&self) -> Option<&'a ViewDef> {
        match self.kind {
            ConsumerKind::View(view) if !self.is_candidate => Some(view),
            _ => None,
        }
    }

    /// A view's candidate stays with the relay, so that it is never behind the generation that is served.
    pub fn may_be_handed_off(&self) -> bool {
        !(self.is_candidate && matches!(self.kind, ConsumerKind::View(_)))
    }

    /// A shared view does, in the transaction that writes its rows.
    pub fn saves_its_own_position(&self, stream: &StreamId) -> bool {
        matches!(self.kind, ConsumerKind::View(view) if view.shared && view.source == stream.aggregate())
    }
}

/// One thing to do for an event. It has been worked out by the domain's pure code, and not done yet.
pub(crate) enum Work<'a> {
    Row(RowChange),
    /// What a shared view adds to its digest of the stream.
    Digest(u32),
    Message(OutgoingMessage),
    Reaction(Reaction<'a>),
    Call(EffectCall<'a>),
}

impl Work<'_> {
    fn calls(&self) -> usize {
        if let Self::Reaction(reaction) = self { reaction.branches().len().max(1) } else { 1 }
    }
}

/// What one commit gives one consumer to do, in order.
pub(crate) struct CommitWork<'a> {
    pub commit: &'a Commit,
    events: Vec<EventWork<'a>>,
}

struct EventWork<'a> {
    version: Version,
    work: Vec<Work<'a>>,
}

impl<'a> CommitWork<'a> {
    pub fn new(commit: &'a Commit) -> Self {
        Self { commit, events: Vec::new() }
    }

    pub fn rows(&self) -> impl Iterator<Item = &RowChange> {
        let all = self.events.iter().flat_map(|event| &event.work);
        all.filter_map(|work| if let Work::Row(row) = work { Some(row) } else { None })
    }

    pub fn add(&mut self, version: Version, work: Vec<Work<'a>>) {
        if !work.is_empty() {
            self.events.push(EventWork { version, work });
        }
    }
}

pub(crate) struct Consumers {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    registrar: Arc<Registrar>,
    views: ViewWriter,
    messages: Messages,
    outbox: Arc<Outbox>,
    sagas: Sagas,
    effects: Effects,
}

impl Consumers {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            registrar: handles.registrar.clone(),
            views: ViewWriter::new(handles),
            messages: Messages::new(handles),
            outbox: Outbox::of(handles),
            sagas: Sagas::new(handles),
            effects: Effects::new(handles),
        }
    }

    /// The consumers of a stream under `registry`, all at its start. Each publisher is among them, as if it were apart.
    pub fn of(&self, stream: &StreamId, registry: &Registry) -> Vec<Consumer<'_>> {
        let domain = &*self.domain;
        let code = &self.registrar.code();
        let source = stream.aggregate();
        let effects = || domain.effects.iter().filter(|effect| effect.source == source);
        let mut all = Vec::new();
        for view in domain.views.iter().filter(|view| view.follows(source)) {
            all.extend(live_generations(registry, code, view.name, view.version, ConsumerKind::View(view)));
        }
        for effect in effects() {
            let Some(version) = effect.replayable else { continue };
            all.extend(live_generations(registry, code, effect.name, version, ConsumerKind::Effect(effect)));
        }
        if let partitions @ 1.. = self.aws.resources.feed_partitions
            && !registry.feed_is_paused
        {
            all.push(Consumer::new(ConsumerId::Feed { partitions }, ConsumerKind::Feed));
        }
        let runs = |follower| code.followers.contains_key(&follower);
        let publishers =
            domain.publishers.iter().filter(|own| own.source == source && runs(FollowerId::publisher(own)));
        all.extend(outbox_with(publishers.map(publisher_id).collect()));
        for saga in domain.sagas.iter().filter(|saga| saga.source == source && runs(FollowerId::saga(saga))) {
            all.push(Consumer::new(ConsumerId::Saga(saga.stored_name.into()), ConsumerKind::Saga(saga)));
        }
        for effect in effects().filter(|effect| runs(FollowerId::effect(effect))) {
            all.push(Consumer::new(ConsumerId::Effect(effect.stored_name.into()), ConsumerKind::Effect(effect)));
        }
        all
    }

    /// Runs the domain's pure code on one event of `commit`, given the state after it. It makes no call.
    pub fn work_for<'a>(
        &self,
        consumer: &Consumer<'a>,
        registry: &Registry,
        commit: &Commit,
        at: Occurrence<'_>,
        event: &Arc<dyn Any + Send + Sync>,
        state: &dyn Folded,
    ) -> Result<Vec<Work<'a>>> {
        let work = match consumer.kind {
            _ if commit.adopted && consumer.id.has_side_effects() => Ok(Vec::new()),
            ConsumerKind::View(view) => view.project(at.stream.aggregate(), &**event, state.state()).map(|rows| {
                let digest = event_digest(view, at, &**event, state).map(Work::Digest);
                rows.into_iter().map(Work::Row).chain(digest).collect()
            }),
            ConsumerKind::Outbox => {
                let is_served = |publisher: &PublisherDef| consumer.publishers.contains(&publisher_id(publisher));
                let messages = self.messages.of_event(is_served, registry, commit, at, &**event, state);
                messages.map(|messages| messages.into_iter().map(Work::Message).collect())
            }
            ConsumerKind::Saga(saga) => Reaction::to(saga, registry, at, event, state)
                .map(|reaction| reaction.into_iter().map(Work::Reaction).collect()),
            ConsumerKind::Effect(effect) => {
                EffectCall::for_event(effect, consumer.id.generation(), registry, at, &**event, state)
                    .map(|call| call.into_iter().map(Work::Call).collect())
            }
            ConsumerKind::Feed => Ok(Vec::new()),
        };
        work.map_err(failed_at(at))
    }

    /// Does the work in order, and moves the consumer past each commit that is wholly done.
    pub async fn perform(
        &self,
        consumer: &mut Consumer<'_>,
        tasks: Vec<CommitWork<'_>>,
        lane: Lane,
        deadline: Deadline,
    ) -> Result<(), Stop> {
        if let (ConsumerKind::View(view), ConsumerId::Generation(generation)) = (consumer.kind, &consumer.id) {
            // A view joins the changes of many commits, so as to write each row once.
            let spans: Vec<_> = tasks.iter().filter_map(|task| self.span(&consumer.id, task)).collect();
            let written =
                self.views.write(view, generation, &mut consumer.at, tasks.into_iter().map(rows_of).collect()).await;
            spans.into_iter().for_each(|span| span.end(Stop::failure_in(&written)));
            return written;
        }
        if lane != Lane::Quick {
            return self.perform_in_order(consumer, tasks, lane, deadline).await;
        }
        let most = if let ConsumerKind::Effect(_) = consumer.kind { 0 } else { QUICK_CALLS };
        if tasks.iter().flat_map(|task| &task.events).flat_map(|event| &event.work).map(Work::calls).sum::<usize>()
            > most
        {
            return Err(Stop::Handed);
        }
        // Work may be cut short at any point, since its process could also die there.
        timeout(QUICK, self.perform_in_order(consumer, tasks, lane, deadline)).await.unwrap_or(Err(Stop::Handed))
    }

    async fn perform_in_order(
        &self,
        consumer: &mut Consumer<'_>,
        tasks: Vec<CommitWork<'_>>,
        lane: Lane,
        deadline: Deadline,
    ) -> Result<(), Stop> {
        for task in tasks {
            let after = Position::after(task.commit);
            if let Some(span) = self.span(&consumer.id, &task) {
                let mut trace = Trace::after(task.commit);
                trace.traceparent = span.traceparent().or(trace.traceparent);
                let done = self.perform_task(task, consumer, &trace, lane, deadline).await;
                span.end(Stop::failure_in(&done));
                done?;
            }
            consumer.at = after;
        }
        Ok(())
    }

    /// Goes on from `partly`, and moves it past each event whose work is done.
    async fn perform_task(
        &self,
        CommitWork { commit, events }: CommitWork<'_>,
        Consumer { kind, partly, last_wait, stepped, .. }: &mut Consumer<'_>,
        trace: &Trace,
        lane: Lane,
        deadline: Deadline,
    ) -> Result<(), Stop> {
        let end = Position::after(commit);
        let reached = partly.take().filter(|partly| partly.commit == end).unwrap_or(Partly::new(end, Version::ZERO));
        let done = reached.through;
        let partly = partly.insert(reached);
        for event in events.into_iter().filter(|event| event.version > done) {
            for work in event.work {
                let tries = EarlierTries { sent: &mut partly.sent, last_wait: last_wait.as_ref() };
                let in_hand = CommitInHand { cause: commit, trace, lane, deadline };
                self.perform_one(work, in_hand, tries, &mut partly.failed_calls).await?;
            }
            let last = partly.sent.iter().rfind(|step| step.event == event.version.get());
            let new = match kind {
                ConsumerKind::Saga(_) => Some(Stepped::new(commit, self.aws.now(), None)),
                _ => last.map(|last| Stepped::new(commit, self.aws.now(), Some(last))),
            };
            *stepped = stepped.take().into_iter().chain(new).reduce(Stepped::and);
            partly.through = event.version;
            partly.failed_calls = 0;
            partly.sent.retain(|step| step.event > event.version.get());
        }
        Ok(())
    }

    async fn perform_one(
        &self,
        work: Work<'_>,
        in_hand: CommitInHand<'_>,
        tries: EarlierTries<'_>,
        failed_calls: &mut u32,
    ) -> Result<(), Stop> {
        in_hand.deadline.check()?;
        // What reaches outside the store has no other call to stop it once its tenant is paused or closed.
        match &work {
            Work::Call(call) if call.is_replayable() => self.aws.require_not_removed().await?,
            _ => self.aws.require_open(Intent::Act).await?,
        }
        // Even a passing failure parks: an outage elsewhere must not block the shard.
        match work {
            Work::Message(message) => self.outbox.publish(message).await.map_err(Stop::Failed),
            Work::Reaction(reaction) => {
                self.sagas.react(in_hand.cause, in_hand.trace, &reaction, tries).await.map_err(Stop::Failed)
            }
            Work::Call(call) => self.effects.call_in_turn(call, in_hand, tries, failed_calls).await,
            Work::Row(_) | Work::Digest(_) => Ok(()),
        }
    }

    /// None if the commit gives the consumer nothing to do.
    fn span(&self, consumer: &ConsumerId, CommitWork { commit, events }: &CommitWork<'_>) -> Option<TraceSpan<'_>> {
        let span = || self.aws.span_under(consumer, &commit.stream, commit.traceparent.as_deref());
        (!events.is_empty()).then(|| span().with_state(commit.tracestate.as_deref()))
    }
}

/// A consumer for each live generation that this version of a view or replayable effect feeds.
fn live_generations<'a>(
    registry: &Registry,
    code: &Code,
    view: &str,
    version: u32,
    kind: ConsumerKind<'a>,
) -> Vec<Consumer<'a>> {
    let live = registry.views.get(view).into_iter().flat_map(|generations| generations.live());
    (live.filter(|live| live.version == version && code.feeds(view, *live)))
        .map(|live| Consumer {
            is_candidate: live.is_candidate,
            ..Consumer::new(GenerationId::new(view, live.number).into(), kind)
        })
        .collect()
}

fn publisher_id(publisher: &PublisherDef) -> ConsumerId {
    ConsumerId::Publisher(publisher.stored_name.into())
}

fn outbox_with<'a>(publishers: Vec<ConsumerId>) -> Vec<Consumer<'a>> {
    let sending = |id, publishers| Consumer { publishers, ..Consumer::new(id, ConsumerKind::Outbox) };
    let apart = publishers.iter().map(|id| sending(id.clone(), vec![id.clone()]));
    let outbox = (!publishers.is_empty()).then(|| sending(ConsumerId::Outbox, publishers.clone()));
    outbox.into_iter().chain(apart).collect()
}

fn rows_of(CommitWork { commit, events }: CommitWork<'_>) -> CommitRows<'_> {
    let mut all = CommitRows { commit, rows: Vec::new(), digest: 0 };
    for EventWork { version, work } in events {
        for work in work {
            match work {
                Work::Row(row) => all.rows.push((version, row)),
                Work::Digest(digest) => all.digest = all.digest.wrapping_add(digest),
                Work::Message(_) | Work::Reaction(_) | Work::Call(_) => {}
            }
        }
    }
    all
}

//! Making one explored run on a stack, move by move.

use super::{
    comparing::{assert_the_same, entries_by_stream},
    gate::Gate,
};
use foldbook::{
    Error,
    operate::{InboxAdmin, InboxStatus, ParkedAdmin, TimerAdmin, TimerRequest},
};
use foldbook_core::{
    App, Message, StreamId, Timestamp,
    testing::trace::{Move, START, Sender, Trace, TracedMove, WorkId},
};
use foldbook_tests::{Fault, Instance, Stack, deadline};
use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::json;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

/// What the outside answers the store's real effects with: the run's own answers, in their order.
#[derive(Clone, Default)]
pub struct Answers(Arc<Mutex<Script>>);

#[derive(Default)]
struct Script {
    /// Whose consumers are being run. Only one stream's are at a time.
    stream: String,
    /// By effect and stream.
    left: BTreeMap<(String, String), VecDeque<String>>,
    by_key: BTreeMap<String, String>,
}

impl Answers {
    pub fn to(&self, effect: &str, key: &str) -> String {
        let Script { stream, left, by_key } = &mut *self.0.lock().unwrap();
        let next = || left.get_mut(&(effect.into(), stream.clone())).and_then(VecDeque::pop_front);
        by_key
            .entry(key.into())
            .or_insert_with(move || { next }().expect("the store makes a call that the run lacks"))
            .clone()
    }

    fn load(&self, trace: &Trace) {
        let mut script = Script::default();
        for traced in &trace.moves {
            if let Move::Answer { effect, on, with } = &traced.made {
                script.left.entry((effect.clone(), on.to_string())).or_default().push_back(with.clone());
            }
        }
        *self.0.lock().unwrap() = script;
    }
}

/// How long a store has counted for a step that was told "not yet", as of its last try.
#[derive(Clone, Copy)]
struct Waited {
    so_far: Duration,
    tried: Timestamp,
    /// Whether the run counts the time that passes now. Once the step's stream has moved, that is an outage.
    counts: bool,
}

impl Waited {
    /// The store takes a later try than this for an outage.
    fn latest_try(self) -> Timestamp {
        self.tried + self.so_far / 4 + Duration::from_secs(90)
    }
}

/// Every app here waits an hour. After this much of it, the next try that is late enough is the last.
const MOST_OF_THE_HOUR: Duration = Duration::from_secs(2810);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15 * 60);
/// The marketplace's effect gives up at its 13th call.
const MOST_TRIES: usize = 14;

pub struct Replay {
    seed: u64,
    stack: Stack,
    gate: Gate,
    answers: Answers,
    behind: BTreeSet<StreamId>,
    /// As CloudEvents, by the run's ids.
    messages: BTreeMap<String, String>,
    waits: BTreeMap<WorkId, Waited>,
    /// Timers that the store has picked up, and whose write is held back.
    in_flight: BTreeMap<WorkId, LocalBoxFuture<'static, ()>>,
    /// The kinds of event and of move that the run has had.
    seen: BTreeSet<String>,
}

impl Replay {
    pub async fn start(
        app: impl Fn() -> App + Send + Sync + 'static,
        answers: &Answers,
        variables: &[(&str, &str)],
        seed: u64,
    ) -> Self {
        let stack = Stack::unstarted(app, |_| {}).await;
        variables.iter().for_each(|(name, value)| stack.set(name, value));
        stack.clock.set(&START.to_string());
        stack.tick().await;
        let gate = Gate::new(&stack);
        let own = gate.clone();
        stack.faults.rule(move |call| own.check(call));
        Self {
            seed,
            stack,
            gate,
            answers: answers.clone(),
            behind: BTreeSet::new(),
            messages: BTreeMap::new(),
            waits: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            seen: BTreeSet::new(),
        }
    }

    /// Gives the kinds of event and of move that it has had.
    pub async fn run(mut self, trace: &Trace) -> BTreeSet<String> {
        self.answers.load(trace);
        for (index, traced) in trace.moves.iter().enumerate() {
            self.move_the_clock(traced.time).await;
            self.make(traced, &trace.moves[index + 1..]).await;
            let left = std::mem::take(&mut *self.gate.turn());
            assert!(
                left.entries.is_empty(),
                "seed {}, move {}: {:?}\nthe run stores {:#?}\nand the store has only tried {:#?}",
                self.seed,
                index + 1,
                traced.made,
                left.entries,
                left.stopped
            );
            for stream in BTreeSet::from_iter(traced.entries.iter().map(|entry| &entry.stream)) {
                self.relay(stream).await;
            }
            self.note_waits(traced);
        }
        self.assert_at_rest(trace).await;
        self.seen.extend(assert_the_same(&self.stack, trace, self.seed).await);
        self.seen
    }

    /// The store has nothing more to write, and no timer that the run has not fired.
    async fn assert_at_rest(&self, trace: &Trace) {
        *self.gate.turn() = Default::default();
        for stream in entries_by_stream(trace).keys() {
            self.relay(stream).await;
        }
        self.stack.tick().await;
        let stopped = std::mem::take(&mut self.gate.turn().stopped);
        assert!(stopped.is_empty(), "seed {}: the store goes on with {stopped:#?}", self.seed);
        let timers = TimerAdmin::of(&self.stack.store).timers(10_000).await.unwrap();
        let left = Vec::from_iter(
            timers.iter().filter(|timer| timer.kind != "schedule" || timer.due <= self.stack.clock.now()),
        );
        assert!(left.is_empty(), "seed {}: the store still has {left:#?}", self.seed);
        for status in [InboxStatus::Pending, InboxStatus::Parked] {
            let open = InboxAdmin::of(&self.stack.store).inbox(status, 10).await.unwrap();
            assert!(open.is_empty(), "seed {}: the store still has {open:#?}", self.seed);
        }
    }

    async fn make(&mut self, traced: &TracedMove, later: &[TracedMove]) {
        self.gate.turn().entries.clone_from(&traced.entries);
        match &traced.made {
            Move::Send { to, command, body, .. } => {
                let aggregate = self.stack.store.domain().aggregate(to.aggregate()).unwrap();
                let route = aggregate.routes.iter().find(|route| route.variant == *command).unwrap();
                let path = format!("/{}/{}/{}", aggregate.collection, to.id(), route.path);
                self.stack.api.send("POST", &path, body.get()).await.unwrap();
            }
            Move::SendInternal { .. } => unreachable!("no app here has such an example"),
            Move::Message { r#type, id, data } => {
                let inbox = self.stack.store.domain().inboxes.iter().find(|inbox| inbox.kind == r#type).unwrap();
                let name = (inbox.identify)(data.get()).unwrap().unwrap_or(Message::new("explorer", id));
                let event =
                    json!({"specversion": "1.0", "source": name.source, "id": name.id, "type": r#type, "data": data});
                self.messages.insert(id.clone(), event.to_string());
                self.try_work(&WorkId {
                    sender: Sender::Message(r#type.clone()),
                    on: id.clone(),
                    timer: None,
                    branch: None,
                })
                .await;
            }
            Move::Answer { on, .. } => {
                for _ in 0..MOST_TRIES {
                    self.relay(on).await;
                    if self.gate.turn().entries.is_empty() {
                        break;
                    }
                }
            }
            Move::Step(id) => match self.in_flight.remove(id) {
                Some(firing) => firing.await,
                None => {
                    if traced.waiting.contains_key(id) && !self.waits.contains_key(id) {
                        self.end_any_backoff(id).await;
                    }
                    self.try_work(id).await
                }
            },
            Move::Due(WorkId { sender: Sender::Schedule(_), .. }) => {
                self.gate.turn().are_views_behind = !self.behind.is_empty();
                self.stack.tick().await;
            }
            Move::Due(id) => self.pick_up(id, later).await,
            Move::Wait(_) => {}
            Move::FallBehind(stream) => drop(self.behind.insert(stream.clone())),
            Move::CatchUp(stream) => {
                self.seen.insert("behind".into());
                self.behind.remove(stream);
                self.relay(stream).await;
            }
        }
    }

    /// Runs a stream's views, publishers, sagas and effects, as far as the gate lets them.
    async fn relay(&self, stream: &StreamId) {
        self.answers.0.lock().unwrap().stream = stream.to_string();
        self.gate.turn().are_views_behind = self.behind.contains(stream);
        let outcome = ParkedAdmin::of(&self.stack.store).retry_parked(stream, deadline()).await;
        // Views can fall behind, and catch up, on a stream that has no commit yet.
        assert!(matches!(outcome, Ok(_) | Err(Error::NotFound(_))), "{outcome:?}");
    }

    async fn try_work(&self, id: &WorkId) {
        match (&id.sender, &id.timer, &id.branch) {
            (Sender::Message(_), None, _) => {
                drop(InboxAdmin::of(&self.stack.store).receive(&self.messages[&id.on]).await.unwrap())
            }
            (Sender::Saga(_), None, None) | (Sender::Effect(_), None, _) => self.relay(&id.on.parse().unwrap()).await,
            _ => {
                // A tick can end one with a refusal that writes nothing. If a write was due, its lack fails the move.
                if let Some((stream, name)) = self.stored_timer(id).await {
                    fire(&self.stack, &stream, &name).await;
                }
            }
        }
    }

    /// The stream and the name of a timer, of a branch that is set aside, or of a schedule's command that has failed.
    async fn stored_timer(&self, id: &WorkId) -> Option<(StreamId, String)> {
        let owner = id.sender.name();
        let all = TimerAdmin::of(&self.stack.store).timers(10_000).await.unwrap();
        let found = all.iter().find(|own| {
            let is_on_its_stream = own.stream.as_ref().is_some_and(|stream| stream.as_str() == id.on);
            match (&id.sender, &id.timer, &id.branch) {
                (Sender::Schedule(_), Some(occurrence), _) => {
                    is_on_its_stream && own.name.starts_with("schedule:") && own.due.to_string() == *occurrence
                }
                (Sender::Message(_), Some(timer), _) => {
                    own.name.starts_with("inbox:") && own.name.ends_with(&format!("/{timer}"))
                }
                (_, Some(timer), _) => is_on_its_stream && own.name == format!("{owner}/{timer}"),
                (_, _, branch) => is_on_its_stream && own.name == format!("{owner}@{}", branch.as_ref().unwrap()),
            }
        });
        found.map(|own| (own.stream.clone().unwrap(), own.name.clone()))
    }

    /// If its stream moves before its command is sent, another process gets as far as the write now, and stalls there.
    async fn pick_up(&mut self, id: &WorkId, later: &[TracedMove]) {
        let between = later.iter().take_while(|traced| traced.by.as_ref() != Some(id));
        if !between.flat_map(|traced| &traced.entries).any(|entry| entry.stream.as_str() == id.on) {
            return;
        }
        self.seen.insert("overtaken timer".into());
        let (stream, name) =
            self.stored_timer(id).await.unwrap_or_else(|| panic!("seed {}: the store lacks {id}", self.seed));
        let instance = self.stack.another().await;
        let (stall, stalled) = tokio::sync::oneshot::channel();
        let mut stall = Some(stall);
        let gate = self.gate.clone();
        instance.faults.rule(move |call| match stall.take_if(|_| !gate.entries_in(call).is_empty()) {
            Some(stall) => stall.send(()).ok().map(|()| Fault::dynamodb("ThrottlingException")),
            None => gate.check(call),
        });
        let mut firing = async move { fire(&instance, &stream, &name).await }.boxed_local();
        tokio::select! {
            biased;
            _ = stalled => drop(self.in_flight.insert(id.clone(), firing)),
            () = &mut firing => {}
        }
    }

    /// A store counts the time that a step waits only while it keeps trying.
    async fn move_the_clock(&mut self, until: Timestamp) {
        loop {
            let counting = self.waits.iter().filter(|(_, waited)| waited.counts && waited.so_far < MOST_OF_THE_HOUR);
            let next = counting.map(|(id, waited)| (waited.latest_try(), id.clone())).min();
            let Some((time, id)) = next.filter(|(time, _)| *time < until) else { break };
            self.stack.clock.set(&time.max(self.stack.clock.now()).to_string());
            self.try_work(&id).await;
            self.note_try(&id);
        }
        self.stack.clock.set(&until.to_string());
    }

    /// A saga that the gate has stopped backs off, and until that is over the store does not note a "not yet".
    async fn end_any_backoff(&self, id: &WorkId) {
        if id.timer.is_none() && id.branch.is_none() && matches!(id.sender, Sender::Saga(_)) {
            let now = self.stack.clock.now();
            self.stack.clock.advance(LONGEST_BACKOFF);
            self.try_work(id).await;
            self.stack.clock.set(&now.to_string());
        }
    }

    fn note_try(&mut self, id: &WorkId) {
        let now = self.stack.clock.now();
        let waited =
            self.waits.entry(id.clone()).or_insert(Waited { so_far: Duration::ZERO, tried: now, counts: true });
        *waited = Waited {
            so_far: waited.so_far + now.min(waited.latest_try()).since(waited.tried),
            tried: now,
            counts: true,
        };
    }

    fn note_waits(&mut self, traced: &TracedMove) {
        self.waits.retain(|id, waited| traced.waiting.get(id).inspect(|counts| waited.counts = **counts).is_some());
        if let Some(id) = traced.by.as_ref().filter(|id| traced.waiting.contains_key(id)) {
            self.seen.insert("waits".into());
            self.note_try(id);
        }
    }
}

async fn fire(instance: &Instance, stream: &StreamId, name: &str) {
    let request = TimerRequest { stream: Some(stream), name, by: "the test", why: "it is its turn", is_early: false };
    TimerAdmin::of(&instance.store).fire(request, deadline()).await.unwrap();
}

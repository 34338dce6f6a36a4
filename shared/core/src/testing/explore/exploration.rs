//! What a test says: its examples, its effects' answers and its invariants.

use super::{
    moves::command_parts,
    sealing::unmarked,
    searching::{Explored, Search, replay},
    setup::{Answer, Example, Setup, Target},
    trace::Trace,
    world::World,
};
use crate::{
    Aggregate, App, Call, Caller, Effect, Inbox, JointDecision, Recorded, Settings, Steps,
    erased::{Command, Domain, EffectInput, guarded, message_data, quietly, text},
    testing::failing::or_fail,
};
use std::{any::Any, collections::BTreeSet, env, ops::Range};

const DEFAULT_SEEDS: u64 = 500;
const DEFAULT_MOVES: usize = 30;
const MAX_MOVES: usize = 100_000;
/// It names another number of seeds, for the tests that set none.
const SEEDS_VARIABLE: &str = "FOLDBOOK_SEEDS";

/// Tries an app in many orders, with no database, and fails with a short story if something goes wrong.
///
/// Each seed makes commands and messages from their schemas, and orders them among the steps of sagas, effects' answers,
/// timers and schedules. With no further code, it checks that nothing panics or passes a limit, that no step's refusal is
/// left unanswered, that all work comes to rest, that `decide`, `evolve` and `react` are deterministic, that states
/// survive serde, and that every event type is reached.
///
/// ```
/// # use foldbook_core::{prelude::*, testing::explore};
/// # #[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)] struct Till { total: u64 }
/// # #[derive(Clone, Serialize, Deserialize, JsonSchema)] enum Command { Take { amount: u8 } }
/// # #[derive(Clone, Serialize, Deserialize, JsonSchema)] enum Event { Taken { amount: u8 } }
/// # impl Aggregate for Till {
/// #     const NAME: &str = "till"; const COLLECTION: &str = "tills";
/// #     type Command = Command; type Internal = (); type Event = Event;
/// #     fn decide(&self, Command::Take { amount }: Command, _: &Context<Self>) -> Decision<Event> {
/// #         if self.total + u64::from(amount) > 10 { Err(Refusal::new("full", "it is full")) } else { Ok(vec![Event::Taken { amount }]) }
/// #     }
/// #     fn evolve(&mut self, event: &Recorded<Event>) { let Event::Taken { amount } = event.data; self.total += u64::from(amount) }
/// # }
/// explore(App::new("shop").aggregate::<Till>())
///     .always(|world| assert!(world.states::<Till>().values().all(|till| till.total <= 10)))
///     .run();
/// ```
#[track_caller]
pub fn explore(app: App) -> Exploration {
    Exploration { setup: Setup::new(or_fail(Domain::of(app))), seeds: None, moves: DEFAULT_MOVES }
}

/// An app, and what is to be tried on it and hold of it. From [`explore`].
///
/// A method panics if it names what the app does not have.
#[must_use = "end it with `run` or `replay`"]
pub struct Exploration {
    setup: Setup,
    seeds: Option<Range<u64>>,
    moves: usize,
}

/// What is sent.
impl Exploration {
    /// Adds a command whose values a schema cannot make. It is sent as it is, and with some of them changed.
    #[track_caller]
    pub fn example<A: Aggregate>(self, command: A::Command) -> Self {
        let (name, fields) = command_parts(&or_fail(text(&command)));
        self.add_example(Target::Command { aggregate: A::NAME, name }, &fields)
    }

    /// Adds an internal command that one of the app's own routes sends, since routes are not run. Without an example, no caller sends one.
    #[track_caller]
    pub fn internal_example<A: Aggregate>(self, command: A::Internal) -> Self {
        self.require_aggregate::<A>();
        let json = or_fail(text(&command));
        let (name, _) = command_parts(&json);
        self.add_example(Target::Internal { aggregate: A::NAME, name }, &json)
    }

    /// Like [`Exploration::example`], for a decision over several streams.
    #[track_caller]
    pub fn decision_example<D: JointDecision>(self, decision: D) -> Self {
        let target = Target::Command { aggregate: D::Home::NAME, name: D::NAME.into() };
        self.add_example(target, &or_fail(text(&decision)))
    }

    /// Like [`Exploration::example`], for the data of an incoming message.
    #[track_caller]
    pub fn message_example<I: Inbox>(self, json: &str) -> Self {
        or_fail(message_data::<I>(json));
        self.add_example(Target::Message { kind: I::TYPE }, json)
    }

    /// Sends a public command only if `allows` says so, given its stream's id. It is for what a rule or a route never lets through.
    #[track_caller]
    pub fn only_if<A: Aggregate>(mut self, allows: impl Fn(&World, &str, &A::Command) -> bool + 'static) -> Self {
        self.require_aggregate::<A>();
        let erased = move |world: &World, id: &str, command: &Command| {
            command.to_public::<A>().map_or(true, |command| allows(world, id, &command))
        };
        self.setup.filters.push((A::NAME, Box::new(erased)));
        self
    }

    /// Sets who sends the commands, for a `decide` that looks at its caller. By default `jwt:ada` and `jwt:bob` do. No rule is asked.
    #[track_caller]
    pub fn callers(mut self, callers: impl IntoIterator<Item = Caller>) -> Self {
        self.setup.callers = callers.into_iter().collect();
        let names = BTreeSet::from_iter(self.setup.callers.iter().map(Caller::actor));
        assert!(
            !names.is_empty() && names.len() == self.setup.callers.len(),
            "give some callers, each with a name of its own"
        );
        self
    }

    /// Adds a way in which an effect's call can end, with the steps that it then answers with. An effect is never run, and
    /// needs one of these at least. Any of its answers may come, however late.
    #[track_caller]
    pub fn answer<E: Effect>(
        mut self,
        name: &'static str,
        answer: impl Fn(&Call<E::Source>, &mut Steps) + 'static,
    ) -> Self {
        let is_registered = self.setup.domain.effects.iter().any(|effect| effect.name == E::NAME);
        assert!(
            is_registered && E::REPLAYABLE.is_none(),
            "the app has no effect {} that may answer with steps",
            E::NAME
        );
        let is_new = self.setup.answers_of(E::NAME).iter().all(|other| other.name != name);
        assert!(is_new, "the effect {} has two answers named {name:?}", E::NAME);
        let steps = move |input: EffectInput| {
            guarded(|| {
                let mut steps = Steps::default();
                answer(&input.into_call(Settings::fixed([]))?, &mut steps);
                steps.finish_outside_a_saga()
            })
        };
        self.setup.answers.push(Answer { effect: E::NAME, name, steps: Box::new(steps) });
        self
    }

    #[track_caller]
    fn add_example(mut self, target: Target, json: &str) -> Self {
        let body =
            or_fail(unmarked(json).and_then(|json| serde_json::from_str(&json).map_err(|error| error.to_string())));
        self.setup.examples.push(Example { target, body });
        self
    }

    #[track_caller]
    fn require_aggregate<A: Aggregate>(&self) {
        assert!(self.setup.domain.aggregate(A::NAME).is_some(), "the app has no aggregate {}", A::NAME);
    }
}

/// What must hold. An invariant fails by a panic, as of `assert!`.
impl Exploration {
    /// Checks each event of `A`, with its stream's state just after it.
    #[track_caller]
    pub fn after_each<A: Aggregate>(mut self, invariant: impl Fn(&Recorded<A::Event>, &A) + 'static) -> Self {
        self.require_aggregate::<A>();
        self.setup.after_each.push(Box::new(move |event: &dyn Any, state: &dyn Any| {
            event.downcast_ref().zip(state.downcast_ref()).inspect(|(event, state)| invariant(event, state));
        }));
        self
    }

    /// Checks the world after every move, with work half done.
    pub fn always(mut self, invariant: impl Fn(&World) + 'static) -> Self {
        self.setup.always.push(Box::new(invariant));
        self
    }

    /// Checks the world at the end of each run, when every step is done, every view is current, and only schedules and
    /// endless timers are still set.
    pub fn at_rest(mut self, invariant: impl Fn(&World) + 'static) -> Self {
        self.setup.at_rest.push(Box::new(invariant));
        self
    }
}

/// What is meant, and would otherwise fail.
impl Exploration {
    /// Says that an operator is meant to deal with these refusals. `sender` is the name of a saga, an effect or a schedule,
    /// or a message's type.
    #[track_caller]
    pub fn accept_refusals<'a>(mut self, sender: &str, codes: impl IntoIterator<Item = &'a str>) -> Self {
        self.require_sender(sender);
        self.setup.accepted_refusals.extend(codes.into_iter().map(|code| (sender.into(), code.into())));
        self
    }

    /// Says that this timer of a saga or an effect is meant to be set again for ever. It then counts as a schedule does.
    #[track_caller]
    pub fn endless(mut self, sender: &str, timer: &str) -> Self {
        self.require_sender(sender);
        self.setup.endless.push((sender.into(), timer.into()));
        self
    }

    /// Says that an event type or a command is meant to be out of reach, as one is that only old streams have: `account/Frozen`.
    pub fn unreached(mut self, name: &str) -> Self {
        self.setup.unreached.push(name.into());
        self
    }

    #[track_caller]
    fn require_sender(&self, name: &str) {
        assert!(
            self.setup.senders.iter().any(|sender| sender.name() == name),
            "the app has no saga, effect, schedule or message type {name:?}"
        );
    }
}

/// Running.
impl Exploration {
    /// Sets the seeds. Each gives the same run every time. By default they are the first 500, or as many as the variable
    /// `FOLDBOOK_SEEDS` says.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds: Some(seeds), ..self }
    }

    /// Sets how many moves a seed picks before the work comes to rest: 30 by default, and at most 100,000.
    #[track_caller]
    pub fn moves(self, moves: usize) -> Self {
        assert!((1..=MAX_MOVES).contains(&moves), "a run has 1 to {MAX_MOVES} moves, not {moves}");
        Self { moves, ..self }
    }

    /// Runs every seed, and panics with the story of the first that fails.
    #[track_caller]
    pub fn run(self) -> Explored {
        let seeds = or_fail(self.seeds.map_or_else(default_seeds, Ok));
        assert!(!seeds.is_empty(), "an exploration needs a seed");
        or_fail(quietly(|| Search::new(&self.setup, self.moves)?.through(seeds)))
    }

    /// Makes the moves that a failure has printed, lets the work come to rest, and panics if a check fails. It gives the story.
    ///
    /// A move that a fix has made impossible is passed over, and the story says so. One that names what the app no
    /// longer has fails the test, and so does a race of which no move can be made.
    #[track_caller]
    pub fn replay(self, moves: &str) -> String {
        or_fail(quietly(|| replay(&self.setup, moves)))
    }

    #[doc(hidden)]
    #[track_caller]
    pub fn trace(&self, seed: u64) -> Trace {
        or_fail(quietly(|| Trace::of(&Search::new(&self.setup, self.moves)?.seed(seed)?)))
    }
}

fn default_seeds() -> Result<Range<u64>, String> {
    let Ok(count) = env::var(SEEDS_VARIABLE) else { return Ok(0..DEFAULT_SEEDS) };
    count
        .trim()
        .parse()
        .map(|count| 0..count)
        .map_err(|_| format!("{SEEDS_VARIABLE} must be a whole number, not {count:?}"))
}

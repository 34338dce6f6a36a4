//! Reactions that span streams.

use crate::{
    Aggregate, JointDecision, Recorded, Refusal, StreamId, Timestamp,
    erased::{Action, NamedStep, Order, command::decision_json, text},
};

/// Turns one aggregate's events into commands and timers. Each step takes effect once.
///
/// ```
#[doc = include_str!("hidden_example.txt")]
/// struct Mirror;
///
/// impl Saga for Mirror {
///     type Source = Till;
///     const NAME: &str = "mirror";
///
///     fn react(event: &Recorded<Event>, _: &Till, steps: &mut Steps) {
///         let Event::Taken { amount } = event.data;
///         if event.stream.id() != "head-office" {
///             steps.send::<Till>("report", "head-office", Command::Take { amount });
///         }
///     }
/// }
/// ```
pub trait Saga: 'static {
    /// The aggregate whose events it follows.
    type Source: Aggregate;
    /// Its name, from `a-z 0-9 -`. Its progress is stored under this name.
    const NAME: &'static str;
    /// For a saga that has been renamed: the first name that it had. Its positions, keys and timers stay under that.
    const FORMERLY: Option<&'static str> = None;
    /// A saga that is added to a running app starts at its deploy, or with the events of this RFC 3339 time.
    const SINCE: Option<&'static str> = None;

    /// The steps that follow an event. `state` is the stream's state just after the event.
    fn react(event: &Recorded<<Self::Source as Aggregate>::Event>, state: &Self::Source, steps: &mut Steps);

    /// The steps that follow when `step` of that reaction is refused. They take the place of the
    /// steps after it, which do not run. A refusal that gets no step, and no [`Steps::accept_refusal`],
    /// is kept for an operator and shows in `foldbook status`.
    fn refused(
        _step: &str,
        _refusal: &Refusal,
        _event: &Recorded<<Self::Source as Aggregate>::Event>,
        _state: &Self::Source,
        _steps: &mut Steps,
    ) {
    }
}

/// Commands, decisions and timers, run in order; at most 100.
///
/// Each has a name of up to 120 bytes, unique among the steps for one event or message. The name is
/// what makes a repeat harmless. So a deploy is refused that renames a step or a timer which is in use.
#[derive(Debug, Default)]
pub struct Steps {
    steps: Vec<Result<NamedStep, String>>,
    accepts_refusal: bool,
}

impl Steps {
    /// Sends a command to the stream of `A` with this id.
    pub fn send<A: Aggregate>(&mut self, step: &str, id: &str, command: A::Command) {
        self.push(step, order::<A>(id, false, text(&command)).map(Action::Send));
    }

    /// Sends an internal command to the stream of `A` with this id.
    pub fn send_internal<A: Aggregate>(&mut self, step: &str, id: &str, command: A::Internal) {
        self.push(step, order::<A>(id, true, text(&command)).map(Action::Send));
    }

    /// Sends a decision over several streams to the home stream with this id.
    pub fn decide<D: JointDecision>(&mut self, step: &str, id: &str, decision: D) {
        self.push(step, order::<D::Home>(id, false, decision_json(&decision)).map(Action::Send));
    }

    /// Sends an internal command at `due`, or soon after. The timer belongs to this saga and the
    /// event's stream; setting it again replaces it.
    pub fn set_timer<A: Aggregate>(&mut self, timer: &str, due: Timestamp, id: &str, command: A::Internal) {
        self.push(timer, order::<A>(id, true, text(&command)).map(|order| Action::SetTimer(due, order)));
    }

    /// Like [`Steps::set_timer`], for a decision over several streams.
    pub fn set_decision_timer<D: JointDecision>(&mut self, timer: &str, due: Timestamp, id: &str, decision: D) {
        let order = order::<D::Home>(id, false, decision_json(&decision));
        self.push(timer, order.map(|order| Action::SetTimer(due, order)));
    }

    /// Cancels a timer that this saga set for the event's stream.
    pub fn cancel_timer(&mut self, timer: &str) {
        self.push(timer, Ok(Action::CancelTimer));
    }

    /// In [`Saga::refused`], says that this refusal is expected and needs no further step.
    pub fn accept_refusal(&mut self) {
        self.accepts_refusal = true;
    }

    /// As the answer to a refusal: none if the saga has given no answer.
    pub(crate) fn finish_answer(self) -> Result<Option<Vec<NamedStep>>, String> {
        if self.steps.is_empty() && !self.accepts_refusal { Ok(None) } else { self.finish().map(Some) }
    }

    fn push(&mut self, name: &str, action: Result<Action, String>) {
        self.steps.push(action.map(|action| NamedStep { name: name.to_owned(), action }));
    }

    pub(crate) fn finish(self) -> Result<Vec<NamedStep>, String> {
        let steps: Vec<NamedStep> = self.steps.into_iter().collect::<Result<_, _>>()?;
        if steps.len() > 100 {
            return Err(format!("{} steps are over the limit of 100", steps.len()));
        }
        for (index, step) in steps.iter().enumerate() {
            if !(1..=120).contains(&step.name.len()) || steps[..index].iter().any(|other| other.name == step.name) {
                return Err(format!("the step name {:?} must be unique and 1 to 120 bytes", step.name));
            }
        }
        Ok(steps)
    }
}

fn order<A: Aggregate>(id: &str, internal: bool, json: Result<String, String>) -> Result<Order, String> {
    let stream = StreamId::of::<A>(id).map_err(|error| error.to_string())?;
    Ok(Order { stream, internal, command: json? })
}

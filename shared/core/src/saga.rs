//! Reactions that span streams.

use crate::{Aggregate, Recorded, Refusal, Steps};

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
    ///
    /// For a step of a branch, they take the place of that branch's later steps. [`Steps::branch_name`] says which it is.
    fn refused(
        _step: &str,
        _refusal: &Refusal,
        _event: &Recorded<<Self::Source as Aggregate>::Event>,
        _state: &Self::Source,
        _steps: &mut Steps,
    ) {
    }
}

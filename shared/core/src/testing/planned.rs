//! Checking the steps of a saga, effect or inbox handler.

use super::failing::{or_fail, parsed};
use crate::{
    Aggregate, Inbox, JointDecision, Message, Refusal, Steps,
    erased::{Action, NamedStep, consumer::message_data},
};

/// Gives an inbox handler a message's data, read as the inbox reads it.
#[track_caller]
pub fn received<I: Inbox>(json: &str) -> Result<Planned, Refusal> {
    let message = or_fail(message_data::<I>(json)).identify().unwrap_or_else(|| Message::new("test", "1"));
    received_as::<I>(&message, json)
}

/// Like [`received`], for a handler that looks at the message's source or id.
#[track_caller]
pub fn received_as<I: Inbox>(message: &Message, json: &str) -> Result<Planned, Refusal> {
    let mut steps = Steps::default();
    or_fail(message_data::<I>(json)).handle(message, &mut steps).map(|()| Planned::of(steps))
}

/// Steps that have yet to be checked. Name each in order, and end with [`Planned::and_no_more`].
///
/// ```
#[doc = include_str!("../hidden_example.txt")]
/// # #[derive(Deserialize, JsonSchema)] struct CardPaid { till: String, amount: i64 }
/// # impl Inbox for CardPaid {
/// #     const TYPE: &str = "cards.paid.v1";
/// #     fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
/// #         Ok(steps.send::<Till>("take", &self.till, Command::Take { amount: self.amount }))
/// #     }
/// # }
/// foldbook_core::testing::received::<CardPaid>(r#"{"till": "7", "amount": 5}"#)?
///     .sends::<Till>("take", "7", Command::Take { amount: 5 })
///     .and_no_more();
/// # Ok::<(), Refusal>(())
/// ```
#[derive(Debug)]
#[must_use = "check the steps, and end with `and_no_more`"]
pub struct Planned {
    steps: Vec<NamedStep>,
    checked: usize,
}

impl Planned {
    pub(super) fn new(steps: Vec<NamedStep>) -> Self {
        Self { steps, checked: 0 }
    }

    #[track_caller]
    pub(super) fn of(steps: Steps) -> Self {
        Self::new(or_fail(steps.finish()))
    }

    /// Checks that the next step is this [`Steps::send`].
    #[track_caller]
    pub fn sends<A: Aggregate>(self, step: &str, id: &str, command: A::Command) -> Self {
        self.next_is(|steps| steps.send::<A>(step, id, command))
    }

    /// Checks that the next step is this [`Steps::send_internal`].
    #[track_caller]
    pub fn sends_internal<A: Aggregate>(self, step: &str, id: &str, command: A::Internal) -> Self {
        self.next_is(|steps| steps.send_internal::<A>(step, id, command))
    }

    /// Checks that the next step is this [`Steps::decide`].
    #[track_caller]
    pub fn decides<D: JointDecision>(self, step: &str, id: &str, decision: D) -> Self {
        self.next_is(|steps| steps.decide(step, id, decision))
    }

    /// Checks that the next step is this [`Steps::set_decision_timer`], with `due` in RFC 3339.
    #[track_caller]
    pub fn sets_decision_timer<D: JointDecision>(self, timer: &str, due: &str, id: &str, decision: D) -> Self {
        let due = parsed(due);
        self.next_is(|steps| steps.set_decision_timer(timer, due, id, decision))
    }

    /// Checks that the next step is this [`Steps::set_timer`], with `due` in RFC 3339.
    #[track_caller]
    pub fn sets_timer<A: Aggregate>(self, timer: &str, due: &str, id: &str, command: A::Internal) -> Self {
        let due = parsed(due);
        self.next_is(|steps| steps.set_timer::<A>(timer, due, id, command))
    }

    /// Checks that the next step is this [`Steps::cancel_timer`].
    #[track_caller]
    pub fn cancels_timer(self, timer: &str) -> Self {
        self.next_is(|steps| steps.cancel_timer(timer))
    }

    /// Checks that no step is left.
    #[track_caller]
    pub fn and_no_more(self) {
        self.compare(None);
    }

    #[track_caller]
    fn next_is(self, add: impl FnOnce(&mut Steps)) -> Self {
        let mut expected = Steps::default();
        add(&mut expected);
        self.compare(or_fail(expected.finish()).first());
        Self { checked: self.checked + 1, ..self }
    }

    #[track_caller]
    fn compare(&self, expected: Option<&NamedStep>) {
        let all: String =
            (1..).zip(&self.steps).map(|(number, step)| format!("\n    {number}. {}", shown(step))).collect();
        assert!(
            self.steps.get(self.checked) == expected,
            "\nexpected as step {}\n    {}\nbut the steps are{}\n",
            self.checked + 1,
            expected.map_or("none".into(), shown),
            if all.is_empty() { "\n    none" } else { &all }
        );
    }
}

fn shown(NamedStep { name, action }: &NamedStep) -> String {
    match action {
        Action::Send(order) => format!("{name}: send {} to {}", order.command, order.stream),
        Action::SetTimer(due, order) => format!("{name}: at {due}, send {} to {}", order.command, order.stream),
        Action::CancelTimer => format!("{name}: cancel the timer"),
    }
}

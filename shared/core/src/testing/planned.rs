//! Checking the steps of a saga, effect or inbox handler.

use super::failing::{or_fail, parsed};
use crate::{
    Aggregate, Inbox, JointDecision, Message, Refusal, Schedule, Steps,
    erased::{Branch, NamedStep, StepPlan, consumer::message_data},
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
    or_fail(message_data::<I>(json)).handle(message, &mut steps)?;
    Ok(Planned::new(or_fail(steps.finish_for_a_message()), None))
}

/// Steps that have yet to be checked. Name each in order, then each branch, and end with [`Planned::and_no_more`].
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
    plan: StepPlan,
    /// The branch that they are of.
    branch: Option<String>,
    /// How many of its steps and branches.
    checked: usize,
}

impl Planned {
    pub(super) fn new(plan: StepPlan, branch: Option<&str>) -> Self {
        Self { plan, branch: branch.map(Into::into), checked: 0 }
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

    /// Checks that the next step is this [`Steps::set_schedule`].
    #[track_caller]
    pub fn sets_schedule<A: Aggregate>(self, timer: &str, schedule: Schedule, id: &str, command: A::Internal) -> Self {
        self.next_is(|steps| steps.set_schedule::<A>(timer, schedule, id, command))
    }

    /// Checks that this [`Steps::branch`] comes next, and has just the steps that `check` names.
    #[track_caller]
    pub fn branch(self, name: &str, check: impl FnOnce(Self) -> Self) -> Self {
        self.compare(Some(branch_shown(name)));
        let steps = self.plan.branches.iter().find(|branch| branch.name == name).map(|branch| branch.steps.clone());
        check(Self::new(steps.unwrap_or_default().into(), Some(name))).and_no_more();
        Self { checked: self.checked + 1, ..self }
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
        let mut expected = Steps::of_branch(self.branch.as_deref());
        add(&mut expected);
        self.compare(or_fail(expected.finish()).steps.first().map(NamedStep::to_string));
        Self { checked: self.checked + 1, ..self }
    }

    #[track_caller]
    fn compare(&self, expected: Option<String>) {
        let branches = self.plan.branches.iter().map(|Branch { name, .. }| branch_shown(name));
        let steps = Vec::from_iter(self.plan.steps.iter().map(NamedStep::to_string).chain(branches));
        let all: String = (1..).zip(&steps).map(|(number, step)| format!("\n    {number}. {step}")).collect();
        assert!(
            steps.get(self.checked) == expected.as_ref(),
            "\nexpected as step {}\n    {}\nbut the steps are{}\n",
            self.checked + 1,
            expected.as_deref().unwrap_or("none"),
            if all.is_empty() { "\n    none" } else { &all }
        );
    }
}

fn branch_shown(name: &str) -> String {
    format!("the branch {name}")
}

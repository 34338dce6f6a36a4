//! What a saga, an effect or an inbox handler answers with.

use crate::{
    Aggregate, JointDecision, Schedule, StreamId, Timestamp,
    erased::{Action, Branch, NamedStep, Order, StepPlan, TimerTime, command::decision_json, step_in, text},
};
use std::collections::BTreeSet;

const MAX_STEPS: usize = 100;
const MAX_BRANCHES: usize = 1000;
const MAX_NAME_BYTES: usize = 120;
/// A stream's id fits.
const MAX_BRANCH_NAME_BYTES: usize = 200;

/// Commands, decisions and timers, run in order; at most 100. Branches follow them, side by side.
///
/// Each has a name of up to 120 bytes, unique among the steps for one event or message. The name is
/// what makes a repeat harmless. So a deploy is refused that renames a step or a timer which is in use.
#[derive(Debug, Default)]
pub struct Steps {
    plan: StepPlan,
    /// The first one that was made.
    mistake: Option<String>,
    branch: Option<String>,
    accepts_refusal: bool,
}

impl Steps {
    /// Sends a command to the stream of `A` with this id.
    pub fn send<A: Aggregate>(&mut self, step: &str, id: &str, command: A::Command) {
        self.push(step, order::<A>(id, false, text(&command)).map(Action::Send));
    }

    /// Sends an internal command to the stream of `A` with this id.
    pub fn send_internal<A: Aggregate>(&mut self, step: &str, id: &str, command: A::Internal) {
        self.push(step, internal_order::<A>(id, &command).map(Action::Send));
    }

    /// Sends a decision over several streams to the home stream with this id.
    pub fn decide<D: JointDecision>(&mut self, step: &str, id: &str, decision: D) {
        self.push(step, decision_order(id, &decision).map(Action::Send));
    }

    /// Sends an internal command at `due`, or soon after. The timer belongs to this saga or effect and the
    /// event's stream; setting it again replaces it. An inbox handler's belongs to its message.
    pub fn set_timer<A: Aggregate>(&mut self, timer: &str, due: Timestamp, id: &str, command: A::Internal) {
        self.push_timer(timer, Ok(TimerTime::At(due)), internal_order::<A>(id, &command));
    }

    /// Like [`Steps::set_timer`], for a decision over several streams.
    pub fn set_decision_timer<D: JointDecision>(&mut self, timer: &str, due: Timestamp, id: &str, decision: D) {
        self.push_timer(timer, Ok(TimerTime::At(due)), decision_order(id, &decision));
    }

    /// Sets a timer that fires at each occurrence after the event, until it is cancelled. A refusal does not end it.
    /// [`Context::scheduled`](crate::Context::scheduled) tells the command which occurrence it is for.
    pub fn set_schedule<A: Aggregate>(&mut self, timer: &str, schedule: Schedule, id: &str, command: A::Internal) {
        let checked = schedule.check().map_err(|cause| format!("the schedule {timer:?}: {cause}"));
        self.push_timer(timer, checked.map(|()| TimerTime::Every(schedule)), internal_order::<A>(id, &command));
    }

    /// Cancels a timer or schedule that this saga or effect set for the event's stream.
    pub fn cancel_timer(&mut self, timer: &str) {
        self.push(timer, Ok(Action::CancelTimer));
    }

    /// Adds a group of steps that runs beside the other branches, once the steps outside of them are done. Up to
    /// 1,000, each with a name of its own. Two branches may have commands of the same name.
    ///
    /// A refusal ends only its own branch. If a saga's branch fails or has to wait, it is tried again by itself. Only
    /// the branches of the same name for the stream's later events wait for it.
    pub fn branch(&mut self, name: &str, add: impl FnOnce(&mut Steps)) {
        if let Some(outer) = &self.branch {
            return self.fail(format!("the branch {outer:?} may not have a branch of its own, {name:?}"));
        }
        let mut steps = Self::of_branch(Some(name));
        add(&mut steps);
        match steps.finish() {
            Ok(StepPlan { steps, .. }) => self.plan.branches.push(Branch { name: name.into(), steps }),
            Err(mistake) => self.fail(mistake),
        }
    }

    /// The branch that these steps are for. In [`Saga::refused`](crate::Saga::refused), that of the refused step.
    pub fn branch_name(&self) -> Option<String> {
        self.branch.clone()
    }

    /// In [`Saga::refused`](crate::Saga::refused), says that this refusal is expected and needs no further step.
    pub fn accept_refusal(&mut self) {
        self.accepts_refusal = true;
    }

    pub(crate) fn of_branch(name: Option<&str>) -> Self {
        Self { branch: name.map(Into::into), ..Self::default() }
    }

    fn push_timer(&mut self, name: &str, time: Result<TimerTime, String>, order: Result<Order, String>) {
        self.push(name, time.and_then(|time| Ok(Action::SetTimer(time, order?))));
    }

    fn push(&mut self, name: &str, action: Result<Action, String>) {
        match action {
            Err(mistake) => self.fail(mistake),
            Ok(_) if !(1..=MAX_NAME_BYTES).contains(&name.len()) => self.fail(misnamed(name)),
            // Whoever writes that expects it to wait for them.
            Ok(Action::Send(_)) if !self.plan.branches.is_empty() => self.fail(format!(
                "the step {name:?} follows a branch, and would not wait for it: put it first, or in a branch. \
                 To act once all have answered, count their answers in the aggregate"
            )),
            Ok(action @ Action::Send(_)) => {
                self.plan.steps.push(NamedStep { name: step_in(self.branch.as_deref(), name), action });
            }
            // A later event finds a timer by its name alone.
            Ok(action) => self.plan.steps.push(NamedStep { name: name.into(), action }),
        }
    }

    fn fail(&mut self, mistake: String) {
        self.mistake.get_or_insert(mistake);
    }

    pub(crate) fn finish(self) -> Result<StepPlan, String> {
        let Self { plan, mistake, .. } = self;
        mistake.map_or(Ok(()), Err)?;
        at_most(MAX_STEPS, plan.steps.len(), "steps")?;
        at_most(MAX_BRANCHES, plan.branches.len(), "branches")?;
        let mut branches = BTreeSet::new();
        let is_misnamed = |name: &&str| !(1..=MAX_BRANCH_NAME_BYTES).contains(&name.len());
        let mut names = plan.branches.iter().map(|branch| branch.name.as_str());
        if let Some(name) = names.find(|name| is_misnamed(name) || !branches.insert(*name)) {
            return Err(format!("the branch name {name:?} must be unique and 1 to {MAX_BRANCH_NAME_BYTES} bytes"));
        }
        let mut steps = BTreeSet::new();
        let repeated = plan.all().find(|step| !steps.insert(&step.name)).map(|step| misnamed(&step.name));
        repeated.map_or(Ok(plan), Err)
    }

    /// As the answer to a refusal: none if the saga has given no answer.
    pub(crate) fn finish_answer(self) -> Result<Option<StepPlan>, String> {
        let accepts_refusal = self.accepts_refusal;
        Ok(Some(self.finish()?).filter(|plan| accepts_refusal || !plan.is_empty()))
    }

    /// Of an effect or a message, which keep one list of all that they have sent.
    pub(crate) fn finish_outside_a_saga(self) -> Result<StepPlan, String> {
        let plan = self.finish()?;
        at_most(MAX_STEPS, plan.all().count(), "steps").map(|()| plan)
    }

    pub(crate) fn finish_for_a_message(self) -> Result<StepPlan, String> {
        let plan = self.finish_outside_a_saga()?;
        if plan.all().any(|step| step.action == Action::CancelTimer) {
            return Err("a message has no earlier timer to cancel: send a command, and let a saga do it".into());
        }
        Ok(plan)
    }
}

fn at_most(limit: usize, count: usize, what: &str) -> Result<(), String> {
    if count > limit { Err(format!("{count} {what} are over the limit of {limit}")) } else { Ok(()) }
}

fn misnamed(name: &str) -> String {
    format!("the step name {name:?} must be unique and 1 to {MAX_NAME_BYTES} bytes")
}

pub(crate) fn internal_order<A: Aggregate>(id: &str, command: &A::Internal) -> Result<Order, String> {
    order::<A>(id, true, text(command))
}

fn decision_order<D: JointDecision>(id: &str, decision: &D) -> Result<Order, String> {
    order::<D::Home>(id, false, decision_json(decision))
}

fn order<A: Aggregate>(id: &str, internal: bool, json: Result<String, String>) -> Result<Order, String> {
    let stream = StreamId::of::<A>(id).map_err(|error| error.to_string())?;
    Ok(Order { stream, internal, command: json? })
}

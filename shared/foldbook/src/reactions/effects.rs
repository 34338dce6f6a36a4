//! Making an effect's call, and running the steps that it answers with.

use super::{
    plans::{refusal_in, run_plan},
    refusals::Refusals,
    slots::{SlotRequest, Slots},
    timer::{OwnerKind, SetBy, TimerOwner},
    timers::Timers,
};
use crate::{
    aws::{Aws, Deadline, SettingStore, SettingsOf},
    commands::{Commands, Step, StepSender, Trace, Wait},
    encoding::derived_id,
    failure::{Failure, Result},
    handles::Handles,
    log::Commit,
    progress::{EarlierTries, FollowerId, GenerationId, Registry, SentStep, Stop},
    vault::Vault,
    work::Lane,
};
use foldbook_core::{
    Refusal,
    erased::{Action, CallFailure, EffectDef, EffectInput, Folded, NamedStep, Occurrence, StepPlan, panic_text},
};
use futures::FutureExt;
use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use tokio::time::Instant;

/// A worker that has found no slot by then makes way for other work, and comes back,
/// unless it holds its tenant's place in the line.
const WORKERS_PATIENCE: Duration = Duration::from_secs(2);

/// A call that an event gives an effect to make. Its personal values are still sealed.
pub(crate) struct EffectCall<'a> {
    effect: &'a EffectDef,
    input: EffectInput,
}

impl<'a> EffectCall<'a> {
    /// None if the effect has nothing to do for this event. Only a replayable effect has a `generation`.
    pub fn for_event(
        effect: &'a EffectDef,
        generation: Option<&GenerationId>,
        registry: &Registry,
        at: Occurrence<'_>,
        event: &dyn Any,
        state: &dyn Folded,
    ) -> Result<Option<Self>, String> {
        let Some(mut input) = (effect.prepare)(event, state.state())? else { return Ok(None) };
        input.generation = generation.map_or(0, |generation| generation.number);
        // A replayable effect is meant to see all of history.
        let should_act =
            generation.is_some() || registry.should_act(&FollowerId::effect(effect), effect.since, at.time);
        Ok(should_act.then_some(Self { effect, input }))
    }

    /// Such an effect is built like a view, and so goes on while its tenant is paused.
    pub fn is_replayable(&self) -> bool {
        self.effect.replayable.is_some()
    }
}

/// A call's idempotency key. With a step's name, it is that step's identity.
pub(crate) fn call_key(effect: &str, cause: &Commit, event: u64, generation: u32) -> String {
    let sender = StepSender::Effect(effect).to_string();
    derived_id(&[&cause.id, &event.to_be_bytes(), sender.as_bytes(), &generation.to_be_bytes()])
}

/// The commit that a consumer is working on, and the terms on which it does.
#[derive(Clone, Copy)]
pub(crate) struct CommitInHand<'a> {
    pub cause: &'a Commit,
    pub trace: &'a Trace,
    pub lane: Lane,
    pub deadline: Deadline,
}

pub(crate) struct Effects {
    aws: Arc<Aws>,
    timers: Timers,
    commands: Arc<Commands>,
    vault: Arc<Vault>,
    settings: Arc<SettingStore>,
    refusals: Refusals,
    slots: Arc<Slots>,
}

impl Effects {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            timers: Timers::new(handles),
            commands: handles.commands.clone(),
            vault: handles.vault.clone(),
            settings: handles.settings.clone(),
            refusals: Refusals::new(handles),
            slots: handles.per_process(Slots::new),
        }
    }

    /// Makes the call once there is a slot for it, if there is still time for all of it.
    pub async fn call_in_turn(
        &self,
        call: EffectCall<'_>,
        in_hand: CommitInHand<'_>,
        tries: EarlierTries<'_>,
        failed_calls: &mut u32,
    ) -> Result<(), Stop> {
        let CommitInHand { cause, lane, deadline, .. } = in_hand;
        let EffectDef { stored_name, timeout, max_concurrency, .. } = *call.effect;
        let time_to_spare = deadline.hard.saturating_duration_since(Instant::now()).checked_sub(timeout);
        let time_to_spare = time_to_spare.ok_or_else(|| Stop::Later(Failure::out_of_time()))?;
        let Some(slots) = max_concurrency else {
            return self.call(call, in_hand, tries, failed_calls).await.map_err(Stop::Failed);
        };
        let patience = if lane == Lane::Worker { WORKERS_PATIENCE } else { deadline.time_left() };
        let request = SlotRequest {
            effect: stored_name,
            slots,
            timeout,
            tenant: &cause.tenant,
            give_up: Instant::now() + patience.min(time_to_spare),
            give_up_in_line: Instant::now() + deadline.time_left().min(time_to_spare),
        };
        let slot = self.slots.take(&request).await?;
        let called = self.call(call, in_hand, tries, failed_calls).await;
        self.slots.give_back(slot).await;
        called.map_err(Stop::Failed)
    }

    async fn call(
        &self,
        EffectCall { effect, mut input }: EffectCall<'_>,
        CommitInHand { cause, trace, .. }: CommitInHand<'_>,
        tries: EarlierTries<'_>,
        failed_calls: &mut u32,
    ) -> Result<()> {
        let version = input.event.version;
        let key = &call_key(effect.stored_name, cause, version.get(), input.generation);
        input.key.clone_from(key);
        input.attempt = failed_calls.saturating_add(1);
        input.time = self.aws.now();
        input.traceparent.clone_from(&trace.traceparent);
        input.tracestate.clone_from(&trace.tracestate);
        let mut opener = self.vault.opener();
        input.event.data = opener.unseal(&input.event.data).await?;
        input.state = opener.unseal(&input.state).await?;

        let plan = self.answer(effect, input, tries.last_wait, failed_calls).await?;
        if effect.replayable.is_some() && !plan.is_empty() {
            return Err(Failure::fault("a replayable effect may return no steps"));
        }
        SentStep::require_all(tries.sent, version.get(), &plan).map_err(Failure::fault)?;
        let set_by = SetBy { time: cause.time, version, refusals: 0 };
        let owner = &TimerOwner {
            kind: OwnerKind::Effect,
            name: effect.stored_name,
            stream: &cause.stream,
            set_by,
            branch: None,
            trace,
        };
        let last_wait = tries.last_wait;
        let run = |step| self.run_step(step, key, owner, last_wait).boxed();
        run_plan(&self.aws, &plan, version.get(), EarlierTries { sent: tries.sent, last_wait }, &run).await?;
        // A recovery takes an event's last step to show that all are stored. Among branches none does, so it gets one
        // that it will not find.
        let unfindable = || SentStep::accepted(version.get(), String::new(), cause.stream.clone());
        tries.sent.extend((!plan.branches.is_empty()).then(unfindable));
        Ok(())
    }

    /// Counts only a call that has itself given no answer. One that has taken effect must not be given up for its steps.
    async fn answer(
        &self,
        effect: &EffectDef,
        input: EffectInput,
        last_wait: Option<&Wait>,
        failed_calls: &mut u32,
    ) -> Result<StepPlan> {
        let key = input.key.clone();
        let waited = Wait::so_far(last_wait, &key, input.time);
        let running = (effect.run)(input, self.settings.settings(SettingsOf::Effects));
        let failure = match run_within(effect.timeout, running.map(Ok)).await {
            Ok(Ok(plan)) => return Ok(plan),
            Ok(Err(CallFailure::Mistake(cause))) => return Err(Failure::inner(cause)),
            Ok(Err(CallFailure::Failed(cause))) => Failure::inner(cause),
            Ok(Err(CallFailure::TryAgain(asked))) => Wait::asked_for(asked, &key, waited, self.aws.now()).into(),
            Err(failure) => failure,
        };
        *failed_calls = failed_calls.saturating_add(1);
        Err(failure)
    }

    async fn run_step(
        &self,
        named: &NamedStep,
        call_key: &str,
        owner: &TimerOwner<'_>,
        last_wait: Option<&Wait>,
    ) -> Result<Option<Refusal>> {
        let Some(order) = named.order() else { return self.timers.set(owner, named).await.map(|()| None) };
        let identity = &[call_key.as_bytes(), named.name.as_bytes()];
        let sender = StepSender::Effect(owner.name);
        let step = Step { sender, identity, order, trace: owner.trace.clone(), scheduled: None, last_wait };
        let refusal = match named.action {
            Action::Send(_) => self.commands.run_step(&step).await?,
            _ => refusal_in(self.timers.set(owner, named).await)?,
        };
        let Some(refusal) = refusal else { return Ok(None) };
        self.refusals.keep(&step, &named.name, owner.stream, owner.set_by.time, refusal.clone()).await?;
        Ok(Some(refusal))
    }
}

/// Runs the app's own code, which may hang or panic.
pub(crate) async fn run_within<T>(limit: Duration, running: impl Future<Output = Result<T, String>>) -> Result<T> {
    let outcome = match tokio::time::timeout(limit, AssertUnwindSafe(running).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(panic)) => Err(panic_text(&*panic)),
        Err(_) => Err(format!("the call did not end within {limit:?}")),
    };
    outcome.map_err(Failure::inner)
}

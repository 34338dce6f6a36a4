//! The moves that a store makes by itself: steps, effects' calls, timers and schedules.

use super::{
    backlog::{Chain, Task, Wait},
    deciding::{Basis, Request, aggregate_of, record},
    fault::Fault,
    moves::{Sender, WorkId, command_parts},
    run::{Run, Sent},
    setup::Answer,
    timers::timer_step,
    world::Answered,
};
use crate::{
    Refusal, Scheduled,
    erased::{Action, NO_CHANGE, NamedStep, Order, Sends, StepPlan, StepsLeft, limits::check_hops},
};

/// A chain of more timers than this, each set because the last has fired, is taken for a loop.
const MAX_TIMERS_IN_A_ROW: usize = 100;

enum Outcome {
    Accepted,
    Refused(Refusal),
    NotYet(Wait),
}

/// Sends the work's next command, if that is what comes next.
pub(super) fn send_next(run: &mut Run<'_>, id: &WorkId) -> Result<(), Fault> {
    if let Some(mut task) = run.backlog.first(id).cloned()
        && let Some(NamedStep { name, action: Action::Send(order) }) = task.left.plan.steps.get(task.next).cloned()
    {
        match send(run, id, &task, &order)? {
            Outcome::Accepted => task = Task { next: task.next + 1, wait: None, ..task },
            Outcome::NotYet(wait) => match task.superseded_by.take() {
                Some(owed) => task.restart(owed.into()),
                None => task.wait = Some(wait),
            },
            Outcome::Refused(refusal) => task.restart(after_refusal(run, id, &task, &name, &refusal)?),
        }
        if let Some(first) = run.backlog.first_mut(id) {
            *first = task;
        }
        run.advance(id)?;
    }
    note_if_handled(run, id);
    Ok(())
}

fn send(run: &mut Run<'_>, id: &WorkId, task: &Task, order: &Order) -> Result<Outcome, Fault> {
    let (name, fields) = command_parts(&order.command);
    let stream = &order.stream;
    let sent = |refusal, waits| Sent {
        by: Some(id.clone()),
        stream: stream.clone(),
        name: name.clone(),
        fields: fields.clone(),
        refusal,
        waits,
    };
    run.note_sent(sent(None, false));
    check_hops(task.chain.hops).map_err(Fault::restless)?;
    let domain = &run.setup.domain;
    let command = aggregate_of(domain, stream).and_then(|aggregate| aggregate.decode(order.internal, &order.command));
    let command = &command.map_err(|cause| Fault::of_work(id, cause))?;
    let time = run.world.now;
    let request = Request { domain, stream, command, caller: &task.caller, time, scheduled: task.scheduled.as_ref() };
    let refusal = match run.confirm(request, &name, run.decide(request, &name, Basis::State)?)? {
        Ok(accepted) if accepted.has_events() => {
            // The task leaves its wait before its own event can cancel it as a timer that waits.
            run.backlog.first_mut(id).into_iter().for_each(|task| task.wait = None);
            return run.store(accepted, task.chain).map(|()| Outcome::Accepted);
        }
        Ok(_) => {
            let unchanged = Refusal::new(NO_CHANGE, "the command changed nothing");
            record(&mut run.world.streams, request, &unchanged).map_err(|cause| Fault::of_work(id, cause))?;
            return Ok(Outcome::Accepted);
        }
        Err(refusal) => refusal,
    };
    let streams = &run.world.streams;
    let waited = task.wait.as_ref().map(|wait| wait.so_far(streams, time)).unwrap_or_default();
    let seen = streams.entries_of(stream).len();
    let patience = refusal.patience();
    run.note_sent(sent(Some(refusal.clone()), waited < patience));
    if waited < patience {
        return Ok(Outcome::NotYet(Wait { stream: stream.clone(), seen, tried: time, waited, patience }));
    }
    // A message leaves no record in a stream that has no commit.
    if seen == 0 && matches!(id.sender, Sender::Message(_)) {
        return Ok(Outcome::Refused(refusal));
    }
    record(&mut run.world.streams, request, &refusal).map(Outcome::Refused).map_err(|cause| Fault::of_work(id, cause))
}

/// The steps that take the place of those that are left. It fails where a store would call for an operator.
fn after_refusal(
    run: &mut Run<'_>,
    id: &WorkId,
    task: &Task,
    step: &str,
    refusal: &Refusal,
) -> Result<StepsLeft, Fault> {
    let sender = &id.sender;
    if let (Sender::Saga(name), Some(cause)) = (sender, &task.cause)
        && let Some(saga) = run.setup.domain.sagas.iter().find(|saga| saga.name == name)
        && let Some(answer) = saga
            .after_refusal(&task.left, step, refusal, cause.entry.recorded(), cause.state.state())
            .map_err(|cause| Fault::of_work(id, cause))?
    {
        return Ok(answer);
    }
    if let (Sender::Message(_), None) = (sender, &id.timer) {
        run.messages.insert(id.on.clone(), None);
    }
    let answer = if task.cause.is_some() && matches!(sender, Sender::Saga(_)) {
        "answer it in `Saga::refused`"
    } else {
        "have the command accepted"
    };
    require_meant(run, sender, refusal, answer).map(|()| StepPlan::default().into())
}

/// Fails unless the test has said that this refusal is for an operator. `answer` is the other way out.
pub(super) fn require_meant(run: &Run<'_>, sender: &Sender, refusal: &Refusal, answer: &str) -> Result<(), Fault> {
    let Refusal { code, .. } = refusal;
    if run.setup.accepted_refusals.iter().any(|(name, accepted)| name == sender.name() && accepted == code) {
        return Ok(());
    }
    Err(Fault::new(
        format!("a refusal of {sender} is left unanswered"),
        format!(
            "{refusal}\nA store would keep it for an operator. Either {answer}, \
             or say that this is meant: `.accept_refusals({:?}, [{code:?}])`",
            sender.name()
        ),
    ))
}

fn note_if_handled(run: &mut Run<'_>, id: &WorkId) {
    let trunk = id.trunk();
    if matches!(id.sender, Sender::Message(_)) && !run.backlog.has(&trunk) && !run.backlog.has_branches(&trunk) {
        let message = run.messages.get_mut(&id.on).and_then(Option::take);
        run.world.handled.extend(message.map(|message| (id.on.clone(), message)));
    }
}

/// Gives an effect's next call the steps of this answer.
pub(super) fn answer(run: &mut Run<'_>, id: &WorkId, answer: &Answer) -> Result<(), Fault> {
    let failed =
        |cause| Fault::new(format!("the answer {:?} of the effect {} fails", answer.name, answer.effect), cause);
    let effect = run.setup.domain.effects.iter().find(|effect| effect.name == answer.effect);
    let Some((effect, task)) = effect.zip(run.backlog.first_mut(id)) else { return Ok(()) };
    let Some(cause) = &task.cause else { return Ok(()) };
    let Some(mut call) = (effect.prepare)(cause.entry.recorded(), cause.state.state()).map_err(failed)? else {
        return Err(Fault::impure(&format!("`wants` of the effect {}", effect.name), "true", "false"));
    };
    call.event.data = run.world.streams.sealed.open(&call.event.data).map_err(failed)?;
    call.state = run.world.streams.sealed.open(&call.state).map_err(failed)?;
    call.key = format!("{}-{}-{}", effect.name, cause.entry.stream, cause.entry.version);
    call.time = run.world.now;
    run.world.answered.push(Answered { effect: answer.effect, with: answer.name, cause: cause.entry.clone() });
    task.left = (answer.steps)(call).map_err(failed)?.into();
    task.is_unanswered = false;
    *run.calls.entry(id.sender.clone()).or_default() += 1;
    run.advance(id)?;
    send_next(run, id)
}

/// Picks up a timer that is due. An app's schedule sends every occurrence that it owes, to the rows that are listed now.
pub(super) fn pick_up(run: &mut Run<'_>, id: &WorkId) -> Result<(), Fault> {
    while let Some(pending) = run.timers.pending(id).filter(|pending| pending.due <= run.world.now) {
        let setting = &pending.setting;
        let scheduled = pending.occurrence(run.world.now).map_err(|cause| Fault::of_work(id, cause))?;
        let timers = if scheduled.is_some() || setting.is_endless { 0 } else { setting.chain + 1 };
        if timers > MAX_TIMERS_IN_A_ROW {
            return Err(timer_loop(id));
        }
        let orders = match &setting.order {
            Some(order) => vec![(id.clone(), order.clone())],
            None => orders_of_a_schedule(run, id, scheduled.as_ref()).map_err(|cause| Fault::of_work(id, cause))?,
        };
        for (work, order) in orders {
            let step = timer_step(&work, order);
            let task = Task::new(&setting.actor, vec![step].into(), Chain { hops: 0, timers });
            run.backlog.push(&work, Task { scheduled: scheduled.clone(), ..task });
        }
        run.timers.note_fired(id, scheduled.as_ref()).map_err(|cause| Fault::of_work(id, cause))?;
        if run.backlog.has(id) {
            break;
        }
    }
    Ok(())
}

fn timer_loop(id: &WorkId) -> Fault {
    Fault::restless(format!(
        "over {MAX_TIMERS_IN_A_ROW} timers have set one another in a row. If that is meant, say so: `.endless({:?}, {:?})`",
        id.sender.name(),
        id.timer.as_deref().unwrap_or_default()
    ))
}

fn orders_of_a_schedule(
    run: &Run<'_>,
    id: &WorkId,
    scheduled: Option<&Scheduled>,
) -> Result<Vec<(WorkId, Order)>, String> {
    let domain = &run.setup.domain;
    let Some((def, scheduled)) = domain.schedule(id.sender.name()).zip(scheduled) else { return Ok(Vec::new()) };
    let named = |row, order: Order| {
        let work = WorkId::new(id.sender.clone(), order.stream.as_str());
        (WorkId { timer: Some(scheduled.time.to_string()), branch: row, ..work }, order)
    };
    let each = match &def.sends {
        Sends::One(order) => return Ok(vec![named(None, order.clone())]),
        Sends::ForEach(each) => each,
    };
    let Some(view) = domain.views.iter().find(|view| (view.name, view.version) == (each.view, each.version)) else {
        return Ok(Vec::new());
    };
    let listing = view.listings.iter().position(|listing| listing.name == each.listing);
    let order_for = |(key, row): (String, String)| {
        let order = (each.order_for)(&key, &row)?;
        Ok(named(Some(key), order))
    };
    run.world.readers.rows(domain, view, listing)?.into_iter().map(order_for).collect()
}

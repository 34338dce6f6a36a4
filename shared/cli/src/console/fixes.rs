//! The buttons that fix a problem. Each does what an operator's command does, and says what came of it.

use super::request::{Answer, Asked, answer};
use crate::operate::operator_name;
use axum::{Router, routing::post};
use foldbook::{
    Error, Store,
    audit::Concern,
    operate::{
        BuildAdmin, InboxAdmin, InboxStatus, ParkedAdmin, Rebuild, RefusedAdmin, TaskAdmin, TenantAdmin, TimerAdmin,
        TimerRequest,
    },
};
use foldbook_core::{StreamId, Tenant};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::Instant;

const TRY_FOR: Duration = Duration::from_secs(60);

pub(super) fn routes() -> Router<Store> {
    Router::new()
        .route("/parked/retry", post(retry_parked))
        .route("/inbox/retry", post(retry_message))
        .route("/inbox/retry-type", post(retry_type))
        .route("/inbox/dismiss", post(dismiss_message))
        .route("/refused/dismiss", post(dismiss_refused))
        .route("/tasks/retry", post(retry_task))
        .route("/timers/fire", post(fire_timer))
        .route("/timers/cancel", post(cancel_timer))
        .route("/tenants/resume", post(resume_tenant))
        .route("/reconcile", post(reconcile))
}

/// The buttons for a concern's command. One that is long, or that could repeat or destroy work, has none: the page
/// shows the command itself.
pub(super) fn buttons(concern: &Concern) -> Vec<Value> {
    let button =
        |label: &str, path: &str, parameters: Value| json!({"label": label, "path": path, "parameters": parameters});
    match without_flags(&concern.fix).as_slice() {
        ["parked", "retry", stream] => vec![button("Retry", "parked/retry", json!({"stream": stream}))],
        ["inbox", "retry", source, id] => {
            let message = json!({"source": source, "id": id});
            vec![button("Retry", "inbox/retry", message.clone()), button("Dismiss", "inbox/dismiss", message)]
        }
        ["inbox", "retry", flag] => Vec::from_iter(
            flag.strip_prefix("--type=").map(|kind| button("Retry all", "inbox/retry-type", json!({"type": kind}))),
        ),
        ["refused", "dismiss", id] => vec![button("Dismiss", "refused/dismiss", json!({"id": id}))],
        ["tasks", "retry", id] => vec![button("Retry", "tasks/retry", json!({"id": id}))],
        ["timers", "fire", name] => vec![button("Fire", "timers/fire", json!({"name": name}))],
        ["timers", "cancel", name] => vec![button("Cancel", "timers/cancel", json!({"name": name}))],
        ["tenants", "resume", name] if concern.kind == "paused-tenant" => {
            vec![button("Resume", "tenants/resume", json!({"name": name}))]
        }
        ["reconcile"] if concern.kind == "late-consumer" => vec![button("Reconcile", "reconcile", json!({}))],
        _ => Vec::new(),
    }
}

/// A command's words but for `--tenant` and `--reason`, with their values, and `--`.
fn without_flags(fix: &[String]) -> Vec<&str> {
    let mut words = fix.iter().map(String::as_str);
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        match word {
            "--tenant" | "--reason" => drop(words.next()),
            "--" => kept.extend(words.by_ref()),
            _ => kept.push(word),
        }
    }
    kept
}

/// `is_done` says that the problem is gone.
fn outcome(is_done: bool, text: String) -> Answer {
    answer(&json!({"is_done": is_done, "text": text}))
}

fn operator() -> Result<String, Error> {
    operator_name(None).map_err(|error| Error::Invalid(error.to_string()))
}

async fn retry_parked(asked: Asked) -> Answer {
    let stream: StreamId = asked.required("stream")?;
    match ParkedAdmin::of(&asked.store).retry_parked(&stream, Instant::now() + TRY_FOR).await?.first() {
        Some(work) => outcome(false, format!("{stream} still fails: {}", work.parked.error)),
        None => outcome(true, format!("{stream} has caught up.")),
    }
}

async fn retry_message(asked: Asked) -> Answer {
    let source: String = asked.required("source")?;
    let after = InboxAdmin::of(&asked.store).retry_message(&source, &asked.required::<String>("id")?).await?;
    let reason = after.reason.filter(|_| after.status != InboxStatus::Handled);
    let ending = reason.map_or(".".into(), |reason| format!(": {reason}"));
    outcome(after.status == InboxStatus::Handled, format!("{} is {}{ending}", after.id, after.status))
}

async fn retry_type(asked: Asked) -> Answer {
    let retried = InboxAdmin::of(&asked.store).retry_type(&asked.required::<String>("type")?).await?;
    let handled = retried.iter().filter(|message| message.status == InboxStatus::Handled).count();
    outcome(handled == retried.len(), format!("Handled now: {handled} of {}.", retried.len()))
}

async fn dismiss_message(asked: Asked) -> Answer {
    let [source, id, why] = ["source", "id", "reason"].map(|name| asked.required::<String>(name));
    let message = InboxAdmin::of(&asked.store).dismiss(&source?, &id?, &operator()?, &why?, false).await?;
    outcome(true, format!("{} is dismissed.", message.id))
}

async fn dismiss_refused(asked: Asked) -> Answer {
    let [id, why] = ["id", "reason"].map(|name| asked.required::<String>(name));
    let step = RefusedAdmin::of(&asked.store).dismiss_refused(&id?, &operator()?, &why?).await?;
    outcome(true, format!("The refusal of {} is dismissed.", step.step))
}

async fn retry_task(asked: Asked) -> Answer {
    let task = TaskAdmin::of(&asked.store).retry_task(&asked.required::<String>("id")?).await?;
    match task.error.filter(|_| task.retry_at.is_some()) {
        Some(error) => outcome(false, format!("The task still fails: {error}")),
        None => outcome(true, "The task has gone through.".into()),
    }
}

/// An operator's word on a timer, as the page sends it.
struct NamedTimer {
    stream: Option<StreamId>,
    name: String,
    by: String,
    why: String,
}

impl NamedTimer {
    fn of(asked: &Asked) -> Result<Self, Error> {
        let stream = asked.optional("stream")?;
        Ok(Self { stream, name: asked.required("name")?, by: operator()?, why: asked.required("reason")? })
    }

    /// Only the command line takes a schedule's occurrence early, since a second click would take the next one too.
    fn request(&self) -> TimerRequest<'_> {
        TimerRequest { stream: self.stream.as_ref(), name: &self.name, by: &self.by, why: &self.why, is_early: false }
    }
}

async fn fire_timer(asked: Asked) -> Answer {
    let timer = NamedTimer::of(&asked)?;
    let (_, left) = TimerAdmin::of(&asked.store).fire(timer.request(), Instant::now() + TRY_FOR).await?;
    match left.and_then(|left| left.error.or(left.waits)) {
        Some(cause) => outcome(false, format!("{} has not gone through: {cause}", timer.name)),
        None => outcome(true, format!("{} has fired.", timer.name)),
    }
}

async fn cancel_timer(asked: Asked) -> Answer {
    let timer = NamedTimer::of(&asked)?;
    TimerAdmin::of(&asked.store).cancel(timer.request()).await?;
    outcome(true, format!("{} is cancelled.", timer.name))
}

async fn resume_tenant(asked: Asked) -> Answer {
    let tenant: Tenant = asked.required("name")?;
    TenantAdmin::of(&asked.store.for_tenant(&tenant)?).resume(&tenant, false).await?;
    outcome(true, format!("{tenant} is open. Maintenance catches up the work that has waited."))
}

async fn reconcile(asked: Asked) -> Answer {
    BuildAdmin::of(&asked.store).start_reconcile(Rebuild::default()).await?;
    outcome(false, "A reconcile has started, and maintenance works on it.".into())
}

#[cfg(test)]
mod tests {
    use super::without_flags;

    #[test]
    fn a_name_that_looks_like_a_flag_is_kept() {
        let fix = ["inbox", "retry", "--tenant", "acme", "--", "--tenant", "--"].map(String::from);
        assert_eq!(without_flags(&fix), ["inbox", "retry", "--tenant", "--"]);
    }
}

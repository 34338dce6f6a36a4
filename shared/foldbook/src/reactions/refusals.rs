//! Refused steps that nothing has answered. Something that the app meant to do has not been done,
//! so each is kept in view until an operator dismisses it.

use crate::{
    aws::{Aws, Deadline, Export, Key, Queue, Record, RecordKind, Records, Revision, Table, Waiting, all_of},
    commands::Step,
    commands::ValueName,
    encoding::derived_id,
    failure::{Failure, Result},
    handles::Handles,
    progress::Signature,
    work::{Alarm, Backlog, Concern, ConcernKind, Fix, Survey},
};
use foldbook_core::{Refusal, StreamId, Tenant, Timestamp, erased::quoted};
use futures::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc};

const OPEN: Queue = Queue("refused");
const BACKFILL: &str = "backfill";
const REFUSED_STEP: ConcernKind = ConcernKind { name: "refused-step", alarm: Some(Alarm::RefusedSteps) };

/// It stays once it is dismissed, so that a late repeat of the step cannot bring it back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StepRefusal {
    /// The step's key.
    pub id: String,
    #[serde(default, skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub time: Timestamp,
    /// As in `saga:billing`.
    pub sender: String,
    pub step: String,
    /// The stream whose event led to the step.
    pub cause: StreamId,
    /// When that event happened, or the timer was due. Without it, `time` stands in.
    #[serde(default)]
    pub caused: Option<Timestamp>,
    /// The stream that refused it.
    pub stream: StreamId,
    pub refusal: Refusal,
    pub dismissed: Option<Signature>,
}

impl Record for StepRefusal {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "refused", export: Export::Always };

    fn waiting(&self) -> Option<Waiting> {
        self.dismissed.is_none().then_some(Waiting { queue: OPEN, until: self.time })
    }
}

fn clash_id(stream: &StreamId, holder: &StreamId, value: &ValueName) -> String {
    derived_id(&[stream.as_str(), holder.as_str(), value.rule(), &value.describe()].map(str::as_bytes))
}

fn key_of(id: &str) -> Key<StepRefusal> {
    Key::new(id, "step")
}

#[derive(Clone)]
pub(crate) struct Refusals {
    aws: Arc<Aws>,
    records: Records,
}

impl Refusals {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone(), records: handles.records.clone() }
    }

    /// Keeps the refusal of the step called `name`, once however often the step is repeated.
    pub(super) async fn keep(
        &self,
        step: &Step<'_>,
        name: &str,
        cause: &StreamId,
        caused: Timestamp,
        refusal: Refusal,
    ) -> Result<()> {
        let record = StepRefusal {
            id: derived_id(step.identity),
            tenant: self.aws.tenant.clone(),
            time: self.aws.now(),
            sender: step.sender.to_string(),
            step: name.into(),
            cause: cause.clone(),
            caused: Some(caused),
            stream: step.order.stream.clone(),
            refusal,
            dismissed: None,
        };
        self.add(record).await
    }

    /// Keeps the refusal that `stream` would have got for a unique value, had the rule been there when it took it.
    pub async fn keep_clash(
        &self,
        stream: &StreamId,
        holder: &StreamId,
        value: &ValueName,
        mut refusal: Refusal,
    ) -> Result<()> {
        let name = value.rule();
        refusal.detail = format!("{holder} had the same {name} before that had to be unique, and now holds it");
        self.keep_notice(BACKFILL, clash_id(stream, holder, value), name, holder, stream, refusal).await
    }

    /// Keeps that a backfill has passed over a stream.
    pub async fn keep_unfolded(&self, stream: &StreamId, rules: &BTreeSet<String>) -> Result<()> {
        for rule in rules {
            let detail =
                format!("it does not fold, so its values may be free: once it does, run `rebuild --unique {rule}`");
            let id = derived_id(&[stream.as_str(), rule].map(str::as_bytes));
            self.keep_notice(BACKFILL, id, rule, stream, stream, Refusal::new("unreadable", detail)).await?;
        }
        Ok(())
    }

    /// Keeps that a restore has lost the event which last set an effect's timer. What the timer was before is not known.
    pub async fn keep_lost_timer(&self, stream: &StreamId, timer: &str, set_at: Timestamp) -> Result<()> {
        let id = derived_id(&[stream.as_str(), timer, &set_at.to_string()].map(str::as_bytes));
        let detail =
            "a restore has removed this timer, and an earlier event may still need it: have its effect set it again";
        self.keep_notice("restore", id, timer, stream, stream, Refusal::new("timer-lost", detail)).await
    }

    async fn keep_notice(
        &self,
        sender: &str,
        id: String,
        step: &str,
        cause: &StreamId,
        stream: &StreamId,
        refusal: Refusal,
    ) -> Result<()> {
        let record = StepRefusal {
            id,
            tenant: self.aws.tenant.clone(),
            time: self.aws.now(),
            sender: sender.into(),
            step: step.into(),
            cause: cause.clone(),
            caused: None,
            stream: stream.clone(),
            refusal,
            dismissed: None,
        };
        self.add(record).await
    }

    pub async fn has_clash(&self, stream: &StreamId, holder: &StreamId, value: &ValueName) -> Result<bool> {
        Ok(self.records.get(&key_of(&clash_id(stream, holder, value))).await?.is_some())
    }

    async fn add(&self, record: StepRefusal) -> Result<()> {
        if self.records.swap(&key_of(&record.id), &record, Revision::ABSENT).await?.is_some() {
            let StepRefusal { tenant, sender, step, stream, refusal, .. } = &record;
            tracing::error!(%tenant, sender, step, %stream, code = %refusal.code, "a step was refused, and nothing answered that");
        }
        Ok(())
    }

    /// Up to `limit` that have not been dismissed, oldest first.
    pub async fn list(&self, limit: usize) -> Result<Vec<StepRefusal>> {
        let mut reads = Vec::new();
        for key in self.records.waiting::<StepRefusal>(OPEN, limit).await? {
            reads.push(async move { self.records.get(&key).await }.boxed());
        }
        let mut found: Vec<_> = all_of(reads).await?.into_iter().flatten().collect();
        // The index lags.
        found.retain(|step| step.dismissed.is_none());
        found.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
        Ok(found)
    }

    /// A repeat keeps the first signature.
    pub async fn dismiss(&self, id: &str, signature: &Signature) -> Result<StepRefusal> {
        let sign = |old: Option<&StepRefusal>| {
            let open = old.filter(|old| old.dismissed.is_none());
            Ok(open.map(|old| StepRefusal { dismissed: Some(signature.clone()), ..old.clone() }))
        };
        let missing = || Failure::not_found(format!("there is no refused step {}", quoted(id)));
        self.records.update(&key_of(&id.trim().to_ascii_lowercase()), sign).await?.ok_or_else(missing)
    }
}

/// A refusal is final, so nothing here is tried again.
impl Backlog for Refusals {
    fn name(&self) -> &'static str {
        "refused_steps"
    }

    /// A refusal is the domain's answer, so only an operator can settle it.
    fn try_due(&self, _deadline: Deadline) -> BoxFuture<'_, Result<usize>> {
        Box::pin(async { Ok(0) })
    }

    fn survey(&self, limit: usize) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(async move {
            let steps = self.list(limit).await?;
            Ok(Survey::new(steps.iter().map(concern).collect(), Vec::new(), steps))
        })
    }
}

fn concern(StepRefusal { id, tenant, time, caused, sender, step, stream, refusal, .. }: &StepRefusal) -> Concern {
    let what = format!("{stream} refused {sender}/{step}: {}", refusal.code);
    REFUSED_STEP.concern(
        tenant,
        caused.unwrap_or(*time),
        what,
        Fix::InTenant(&["refused", "dismiss", "--reason", "WHY"], &[id]),
    )
}

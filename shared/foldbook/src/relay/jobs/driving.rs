//! Starting the jobs that are needed, and handing their segments to workers.

use super::{
    runner::{SegmentProgress, SegmentRunner},
    segments::{Assignment, Segments},
};
use crate::{
    aws::{Aws, Deadline},
    encoding::json_text,
    failure::{Failure, Result},
    handles::Handles,
    log::{Log, ScanSegment},
    progress::{ConsumerId, Job, JobTerms, PositionRecords, Registrar, Registry, Scope},
};
use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use foldbook_core::erased::Domain;
use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

/// How many parked streams are read to find the candidates that are stuck.
const PARKED_STREAMS_READ: usize = 1000;
/// A store with fewer commits is small enough for the relay to build its new views itself.
const SMALL_STORE: usize = 200;
/// The relay looks whether the store is small only for this long after a job's start.
const JUST_STARTED: Duration = Duration::from_secs(10);

/// Jobs are the whole stack's, whichever tenant's handles they are made from.
pub(crate) struct Jobs {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    log: Log,
    registrar: Arc<Registrar>,
    positions: PositionRecords,
    segments: Segments,
    runner: SegmentRunner,
}

impl Jobs {
    pub fn new(handles: &Handles) -> Self {
        let handles = &handles.whole_stack();
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            log: handles.log.clone(),
            registrar: handles.registrar.clone(),
            positions: handles.positions.clone(),
            segments: Segments::new(handles),
            runner: SegmentRunner::new(handles),
        }
    }

    /// Starts a job for whatever has missed events and has none. It takes an aligned registry, and gives it as it ends.
    pub async fn start_needed(&self, registry: Registry) -> Result<Registry> {
        if self.registrar.code().needed_jobs(&registry, self.aws.now()).is_empty() {
            return Ok(registry);
        }
        let streams = self.positions.held_up(self.aws.now(), PARKED_STREAMS_READ).await?;
        let parked: BTreeSet<ConsumerId> =
            streams.into_iter().flat_map(|stream| stream.positions.parked.into_keys()).collect();
        let started = self.registrar.amend(|registry| {
            for scope in self.registrar.code().needed_jobs(registry, self.aws.now()) {
                let mut terms = JobTerms::default();
                if let Scope::Generation(generation) = &scope {
                    // A Scan for a candidate that is parked or waits somewhere would only fail there again.
                    if registry.is_candidate(generation) && parked.contains(&generation.clone().into()) {
                        continue;
                    }
                    terms.rate = registry.views.get(&generation.view).and_then(|generations| generations.rate);
                }
                self.registrar.add_job(registry, scope, terms);
            }
            Ok(())
        });
        started.await
    }

    /// One that fails holds up no other. Those with a rate come last, as they take all the time there is.
    pub async fn drive_all(&self, registry: &Registry, deadline: Deadline) -> Result<()> {
        let mut jobs: Vec<_> = registry.known_jobs().collect();
        jobs.sort_by_key(|(_, job)| Reverse(job.rate.unwrap_or(u32::MAX)));
        let mut outcome = Ok(());
        for (id, job) in jobs {
            outcome = outcome.and(self.drive(id, job, deadline).await);
        }
        outcome
    }

    /// Moves a job on: through the queue if there is one, and otherwise here, until the deadline.
    pub async fn drive(&self, id: &str, job: &Job, deadline: Deadline) -> Result<()> {
        if self.aws.resources.jobs_queue_url.is_none() {
            return self.run_here(id, job, deadline).await;
        }
        for assignment in Assignment::all(id, job) {
            let seen = self.segments.get(&assignment).await?;
            let now = self.aws.now();
            if !seen.record.done && seen.record.retry.next_try().is_none_or(|time| time <= now) {
                self.enqueue(&assignment).await?;
                self.segments.note_queued(&assignment, seen, now).await?;
            }
        }
        self.segments.finish_job_if_done(id, job).await
    }

    async fn run_here(&self, id: &str, job: &Job, deadline: Deadline) -> Result<()> {
        for assignment in Assignment::all(id, job) {
            if let Err(failure) = Box::pin(self.runner.run(&assignment, deadline)).await {
                self.segments.note_failure(&assignment, &failure, self.aws.now()).await?;
                return Err(failure);
            }
        }
        Ok(())
    }

    async fn enqueue(&self, assignment: &Assignment) -> Result<()> {
        let request = self.aws.sqs().send_message().set_queue_url(self.aws.resources.jobs_queue_url.clone());
        let request = request.message_body(json_text(assignment)?);
        self.aws.call("SendMessage", || request.clone().send()).await?;
        Ok(())
    }

    /// Works on segments from the jobs queue, and names the messages that must come again.
    pub async fn work_on_queued(&self, batch: SqsEvent, deadline: Deadline) -> SqsBatchResponse {
        let mut response = SqsBatchResponse::default();
        for message in batch.records {
            if let Err(error) =
                deadline.finish(self.work_on(message.body.as_deref().unwrap_or_default(), deadline)).await
            {
                tracing::error!(%error, "a segment's message will come again");
                response.add_failure(message.message_id.unwrap_or_default());
            }
        }
        response
    }

    /// A segment that outlasts the invocation is queued again at once, and one that fails by a later tick.
    async fn work_on(&self, message: &str, deadline: Deadline) -> Result<()> {
        let unread = |cause| Failure::invalid("the message is no segment of a job").because(cause);
        let assignment: Assignment = serde_json::from_str(message).map_err(unread)?;
        match self.runner.run(&assignment, deadline).await {
            Ok(SegmentProgress::Ended) => Ok(()),
            Ok(SegmentProgress::MoreToDo) => self.enqueue(&assignment).await,
            Err(error) => {
                tracing::error!(job = assignment.job, segment = assignment.segment, %error, "a segment has failed");
                self.segments.note_failure(&assignment, &error, self.aws.now()).await
            }
        }
    }

    /// On a store of a few commits, such as a new one, builds views at once rather than at the next tick.
    pub async fn build_new_views_if_small(&self, registry: &Registry, deadline: Deadline) {
        let now = self.aws.now();
        let is_first_build = |job: &Job| {
            let Scope::Generation(generation) = &job.scope else { return false };
            let is_an_effect = self.domain.effects.iter().any(|effect| effect.name == generation.view);
            !is_an_effect
                && registry.views.get(&generation.view).is_some_and(|generations| generations.active.is_none())
        };
        let new: Vec<_> = registry
            .jobs
            .iter()
            .filter(|(_, job)| is_first_build(job) && now.since(job.started) < JUST_STARTED)
            .collect();
        let build = async {
            if !new.is_empty() && self.log.scan(ScanSegment::WHOLE_TABLE, None, SMALL_STORE).await?.next.is_none() {
                for (id, job) in new {
                    self.run_here(id, job, deadline).await?;
                }
            }
            Ok(())
        };
        if let Err(error) = deadline.finish(build).await {
            tracing::warn!(%error, "new views are left for maintenance to build");
        }
    }
}

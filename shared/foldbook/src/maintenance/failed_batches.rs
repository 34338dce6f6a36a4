//! Batches of stream records that the relay gave up on. Lambda leaves them in the bucket.

use crate::{
    aws::{Aws, Deadline},
    failure::{Failure, Result},
    handles::Handles,
    relay::{Relays, streams_in},
    work::{Backlog, ConcernKind, Fix, Survey},
};
use aws_lambda_events::dynamodb;
use foldbook_core::Tenant;
use futures::future::BoxFuture;
use serde::Deserialize;
use std::sync::Arc;

pub(crate) const FAILED_BATCHES: &str = "aws/lambda/";
const BATCHES_A_TICK: usize = 100;
/// No metric counts them, as a tick that cannot replay one fails.
const WAITING_BATCHES: ConcernKind = ConcernKind { name: "failed-batches", alarm: None };

/// One that waits to be replayed.
pub(crate) struct FailedBatch;

pub(super) struct FailedBatches {
    aws: Arc<Aws>,
    relays: Relays,
}

impl FailedBatches {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone(), relays: Relays::new(handles) }
    }

    /// Brings up each batch's streams and deletes it. Says how many batches it replayed.
    async fn replay(&self, deadline: Deadline) -> Result<usize> {
        let mut replayed = 0;
        let mut unreadable = None;
        for name in self.aws.list_objects(FAILED_BATCHES, BATCHES_A_TICK).await? {
            let Some(bytes) = self.aws.get_object(&name).await? else { continue };
            let Ok(batch) = read_batch(&bytes) else {
                unreadable = Some(Failure::fault(format!("the object {name} is not a failed batch of stream records")));
                continue;
            };
            self.relays.retry_all(&streams_in(batch), deadline).await?;
            self.aws.delete_object(&name).await?;
            replayed += 1;
        }
        unreadable.map_or(Ok(replayed), Err)
    }
}

impl Backlog for FailedBatches {
    fn name(&self) -> &'static str {
        "failed_batches"
    }

    fn try_due(&self, deadline: Deadline) -> BoxFuture<'_, Result<usize>> {
        Box::pin(self.replay(deadline))
    }

    fn survey(&self, limit: usize) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(async move {
            let batches = Vec::from_iter(
                self.aws.list_objects(FAILED_BATCHES, limit.min(1000)).await?.iter().map(|_| FailedBatch),
            );
            let what = format!("{} failed batches of the relay wait to be replayed", batches.len());
            let concern = (!batches.is_empty())
                .then(|| WAITING_BATCHES.concern(&Tenant::default(), self.aws.now(), what, Fix::DOCTOR));
            Ok(Survey::new(Vec::from_iter(concern), Vec::new(), batches))
        })
    }
}

fn read_batch(bytes: &[u8]) -> serde_json::Result<dynamodb::Event> {
    #[derive(Deserialize)]
    struct FailedInvocation {
        payload: String,
    }
    serde_json::from_str(&serde_json::from_slice::<FailedInvocation>(bytes)?.payload)
}

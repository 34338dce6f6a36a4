//! Batches of stream records that the relay gave up on. Lambda leaves them in the bucket.

use crate::{
    aws::{Aws, Deadline},
    failure::{Failure, Result},
    relay::{Relays, streams_in},
};
use aws_lambda_events::dynamodb;
use serde::Deserialize;
use std::sync::Arc;

pub(crate) const FAILED_BATCHES: &str = "aws/lambda/";
const BATCHES_A_TICK: usize = 100;

pub(crate) struct FailedBatches {
    pub aws: Arc<Aws>,
    pub relays: Relays,
}

impl FailedBatches {
    /// How many wait to be replayed, up to `limit` or 1,000.
    pub async fn count(&self, limit: usize) -> Result<usize> {
        Ok(self.aws.list_objects(FAILED_BATCHES, limit).await?.len())
    }

    /// Brings up each batch's streams and deletes it. Says how many batches it replayed.
    pub(super) async fn replay(&self, deadline: Deadline) -> Result<usize> {
        let (mut replayed, mut unreadable) = (0, None);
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

fn read_batch(bytes: &[u8]) -> serde_json::Result<dynamodb::Event> {
    #[derive(Deserialize)]
    struct FailedInvocation {
        payload: String,
    }
    serde_json::from_str(&serde_json::from_slice::<FailedInvocation>(bytes)?.payload)
}

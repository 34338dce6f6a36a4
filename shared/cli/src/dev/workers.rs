//! Feeding the worker's handler from the work queue, as Lambda does.

use super::INVOCATION;
use crate::{causes, local::WORK_QUEUE};
use anyhow::Result;
use aws_config::SdkConfig;
use foldbook::{Store, lambda::handlers};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

/// The template's figures.
const BATCH_SIZE: i32 = 10;
const MAX_WORKERS: usize = 50;
const POLL_EVERY: Duration = Duration::from_millis(50);

/// Takes one batch from the work queue, and gives its bodies.
pub async fn due_messages(sqs: &aws_sdk_sqs::Client) -> Result<Vec<String>> {
    let received = sqs.receive_message().queue_url(WORK_QUEUE).max_number_of_messages(BATCH_SIZE).send().await?;
    Ok(received.messages.into_iter().flatten().filter_map(|message| message.body).collect())
}

/// Never ends.
pub async fn run_workers(store: Store, config: SdkConfig) {
    let sqs = aws_sdk_sqs::Client::new(&config);
    let workers = Arc::new(Semaphore::new(MAX_WORKERS));
    while let Ok(worker) = workers.clone().acquire_owned().await {
        let bodies = due_messages(&sqs).await.unwrap_or_else(|error| {
            tracing::warn!(error = causes(&*error), "the work queue does not answer");
            Vec::new()
        });
        let store = store.clone();
        if bodies.is_empty() {
            sleep(POLL_EVERY).await;
            continue;
        }
        tokio::spawn(async move {
            handlers::work(&store, &bodies, Instant::now() + INVOCATION).await;
            drop(worker);
        });
    }
}

//! Messages in the queues that were the stack's inbox before `InboxQueueType` changed, or the stack was made again.

use super::{
    findings::{Check, Fault, Findings},
    functions::Function,
    stack::{Stack, queue_name},
};
use crate::Connection;
use anyhow::{Context, Result, anyhow};
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName::{
    self, ApproximateNumberOfMessages, ApproximateNumberOfMessagesDelayed, ApproximateNumberOfMessagesNotVisible,
    QueueArn,
};

/// A message that keeps failing is nearly always invisible.
const COUNTS: [QueueAttributeName; 3] =
    [ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible, ApproximateNumberOfMessagesDelayed];
const QUEUE: &str = "InboxQueue";
const DEAD_LETTERS: &str = "InboxDeadLetters";

/// A queue that holds messages.
struct Holding {
    arn: String,
    /// In words, with the queue's name first.
    what: String,
}

pub(super) async fn check(findings: &Findings, connection: &Connection, stack: &Stack) {
    let sqs = Client::new(&connection.config);
    for (logical_id, part) in [(QUEUE, "earlier inbox queues"), (DEAD_LETTERS, "earlier dead letters of the inbox")] {
        let is_shortened =
            stack.id_of(logical_id).is_ok_and(|url| !queue_name(url).starts_with(&prefix(stack, logical_id)));
        if is_shortened && findings.wants(Check::Leftovers) {
            findings.pass_over(Check::Leftovers, "the queues' names lack the stack's, so earlier ones cannot be found");
        } else {
            findings.check(Check::Leftovers, part, are_empty(&sqs, stack, logical_id)).await;
        }
    }
}

/// The inbox's dead letters and its earlier queues, in words, if they hold messages. No function reads those.
pub(crate) async fn stranded_messages(connection: &Connection, stack: &str) -> Result<Vec<String>> {
    let sqs = Client::new(&connection.config);
    let stack = Stack::read(&connection.config, stack).await?;
    let find = async {
        let mut urls = earlier(&sqs, &stack, QUEUE).await?;
        urls.extend(earlier(&sqs, &stack, DEAD_LETTERS).await?);
        urls.push(stack.id_of(DEAD_LETTERS)?.into());
        holding_messages(&sqs, &urls).await
    };
    let found = find.await.map_err(|fault| anyhow!("the inbox's queues: {}", fault.cause))?;
    Ok(found.into_iter().map(|queue| queue.what).collect())
}

async fn are_empty(sqs: &Client, stack: &Stack, logical_id: &str) -> Result<(), Fault> {
    let found = holding_messages(sqs, &earlier(sqs, stack, logical_id).await?).await?;
    let Some(Holding { arn, what }) = found.first() else { return Ok(()) };
    let inbox = stack.id_of(&Function::Inbox.logical_id())?;
    Err(Fault::new(
        what,
        format!(
            "aws lambda create-event-source-mapping --function-name {inbox} --event-source-arn {arn} \
             --function-response-types ReportBatchItemFailures --scaling-config MaximumConcurrency=2"
        ),
    ))
}

fn prefix(stack: &Stack, logical_id: &str) -> String {
    format!("{}-{logical_id}-", stack.name)
}

/// The URLs of the queues that had this logical id before.
async fn earlier(sqs: &Client, stack: &Stack, logical_id: &str) -> Result<Vec<String>, Fault> {
    let current = queue_name(stack.id_of(logical_id)?);
    let listed = sqs.list_queues().queue_name_prefix(prefix(stack, logical_id)).send().await?;
    Ok(listed.queue_urls.into_iter().flatten().filter(|url| queue_name(url) != current).collect())
}

async fn holding_messages(sqs: &Client, urls: &[String]) -> Result<Vec<Holding>, Fault> {
    let mut found = Vec::new();
    for url in urls {
        let read = sqs.get_queue_attributes().queue_url(url).set_attribute_names(Some(COUNTS.into()));
        let attributes = read.attribute_names(QueueArn).send().await?.attributes.unwrap_or_default();
        let counts = COUNTS.iter().map(|name| attributes.get(name)?.parse::<u64>().ok());
        let count = counts.sum::<Option<u64>>().context("SQS did not count the messages")?;
        let arn = attributes.get(&QueueArn).context("SQS did not name the queue")?.clone();
        let name = queue_name(url);
        let what = format!("{name} still has messages ({count}), which SQS deletes 14 days after they were sent");
        found.extend((count > 0).then_some(Holding { arn, what }));
    }
    Ok(found)
}

//! The settings that get the functions run, and that get a person told when they do not.

use super::{
    data::describe,
    findings::{Check, Fault, Findings, require},
    functions::Function,
    stack::{Stack, queue_name},
};
use crate::Connection;
use anyhow::Context;
use aws_sdk_lambda::types::{EventSourceMappingConfiguration as Mapping, EventSourcePosition, FunctionResponseType};

const DEPLOY_AGAIN: &str =
    "give the mapping the template's settings again; a plain deploy does not undo a change by hand";

pub(super) async fn check_mappings(findings: &Findings, connection: &Connection, stack: &Stack) {
    findings.check(Check::Mapping, &Function::Relay.to_string(), reads_the_stream(connection, stack)).await;
    let queues =
        [(Function::Inbox, "InboxQueue"), (Function::Maintenance, "JobsQueue"), (Function::Worker, "WorkQueue")];
    for (function, queue) in queues {
        let check = async {
            let name = queue_name(stack.id_of(queue)?);
            let scaling = working_mapping(stack, function, &format!(":{name}")).await?.scaling_config;
            require(
                scaling.is_some_and(|scaling| scaling.maximum_concurrency.is_some()),
                "its mapping has no maximum concurrency, so a burst of messages can take all of the account's",
                DEPLOY_AGAIN,
            )
        };
        findings.check(Check::Mapping, &function.to_string(), check).await;
    }
}

async fn reads_the_stream(connection: &Connection, stack: &Stack) -> Result<(), Fault> {
    let stream = describe(connection, &connection.resources.events_table).await?.latest_stream_arn;
    let mapping = working_mapping(stack, Function::Relay, &stream.context("the events table has no stream")?).await?;
    let skips = mapping.starting_position == Some(EventSourcePosition::Latest);
    require(
        !skips,
        "its mapping starts at LATEST, which can skip commits",
        "deploy with TRIM_HORIZON, and run `foldbook reconcile`",
    )?;
    let destination = mapping.destination_config.and_then(|destinations| destinations.on_failure?.destination);
    let is_kept = destination.is_some_and(|arn| arn.ends_with(&format!(":::{}", connection.resources.bucket)));
    require(is_kept, "a batch that its mapping gives up on does not go to the stack's bucket", DEPLOY_AGAIN)
}

/// The function's mapping whose source's ARN ends with `source`.
async fn working_mapping(stack: &Stack, function: Function, source: &str) -> Result<Mapping, Fault> {
    let list = stack.lambda.list_event_source_mappings().function_name(stack.id_of(&function.logical_id())?);
    let mut mappings = list.into_paginator().items().send().try_collect().await?.into_iter();
    let mapping = mappings.find(|mapping| mapping.event_source_arn().is_some_and(|arn| arn.ends_with(source)));
    let none = || Fault::new(format!("it has no mapping from {}", source.trim_start_matches(':')), DEPLOY_AGAIN);
    let mapping = mapping.ok_or_else(none)?;
    let state = mapping.state().unwrap_or_default();
    let uuid = mapping.uuid().unwrap_or_default();
    require(
        state == "Enabled",
        &format!("its mapping is off: the state is {state}"),
        format!("aws lambda update-event-source-mapping --uuid {uuid} --enabled; after a deploy, wait a few minutes"),
    )?;
    let result = mapping.last_processing_result().unwrap_or_default();
    require(!result.starts_with("PROBLEM"), &format!("its mapping says {result}"), "see the function's log and role")?;
    require(
        mapping.function_response_types().contains(&FunctionResponseType::ReportBatchItemFailures),
        "its mapping lacks ReportBatchItemFailures, so what fails counts as done",
        DEPLOY_AGAIN,
    )?;
    Ok(mapping)
}

/// A rule is no part of the stack, so it stays aimed at a queue that a deploy has replaced.
pub(super) async fn check_rules(findings: &Findings, connection: &Connection, stack: &Stack) {
    let events = aws_sdk_eventbridge::Client::new(&connection.config);
    let queue = stack.output("InboxQueueArn");
    // A pattern names no one rule, and another account's cannot be read.
    let is_readable = |rule: &&str| !rule.contains(['*', '?']) && rule.split(':').nth(4) == queue.split(':').nth(4);
    for arn in stack.text("InboxRuleArns").split(',').filter(is_readable) {
        let Some((_, path)) = arn.split_once(":rule/") else { continue };
        let (bus, rule) = path.rsplit_once('/').unwrap_or(("default", path));
        let check = async {
            let listed = events.list_targets_by_rule().event_bus_name(bus).rule(rule).send().await?;
            require(
                listed.targets().iter().any(|target| target.arn() == queue),
                "it is not aimed at the inbox's queue, so its events do not arrive",
                format!("give it the target {queue}, with `aws events put-targets`"),
            )
        };
        findings.check(Check::Mapping, &format!("the rule {path}"), check).await;
    }
}

pub(super) async fn check_schedule(findings: &Findings, connection: &Connection, stack: &Stack) {
    let check = async {
        let rule = stack.id_of("MaintenanceFunctionTick")?;
        let described = aws_sdk_eventbridge::Client::new(&connection.config).describe_rule().name(rule).send().await?;
        let state = described.state().map_or("in no state", |state| state.as_str());
        let cause = format!("its rule is {state}, so timers and retries wait");
        require(state.starts_with("ENABLED"), &cause, format!("aws events enable-rule --name {rule}"))
    };
    findings.check(Check::Schedule, &Function::Maintenance.to_string(), check).await;
}

pub(super) async fn check_alarms(findings: &Findings, connection: &Connection, stack: &Stack) {
    let check = async {
        let topic = stack.id_of("AlarmTopic")?;
        let list = aws_sdk_sns::Client::new(&connection.config).list_subscriptions_by_topic().topic_arn(topic);
        let subscriptions = list.into_paginator().items().send().try_collect().await?;
        // One that nobody has confirmed has a word in place of its ARN.
        require(
            subscriptions.iter().any(|one| one.subscription_arn().is_some_and(|arn| arn.starts_with("arn:"))),
            "it has no confirmed subscription, so no alarm reaches anyone",
            format!("aws sns subscribe --topic-arn {topic} --protocol email --notification-endpoint ADDRESS"),
        )
    };
    findings.check(Check::Alarms, "the alarms' topic", check).await;
}

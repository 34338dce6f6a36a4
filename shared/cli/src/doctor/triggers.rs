//! The settings that get the functions run, and that get a person told when they do not.

use super::{
    data::describe,
    findings::{Check, Fault, Findings, require},
    functions::Function,
    stack::Stack,
};
use crate::Connection;
use aws_sdk_dynamodb::types::BillingMode;
use aws_sdk_lambda::types::{EventSourceMappingConfiguration as Mapping, EventSourcePosition, FunctionResponseType};

/// Instances that the API, the relay and the inbox should find free while all workers are busy.
const SPARE_CONCURRENCY: i32 = 10;
/// Lambda allows this many synchronous requests a second for each unit of the account's concurrency.
const REQUESTS_A_UNIT: i32 = 10;
const DEPLOY_AGAIN: &str =
    "give the mapping the template's settings again; a plain deploy does not undo a change by hand";

pub(super) async fn check_mappings(findings: &Findings, connection: &Connection, stack: &Stack) {
    findings.check(Check::Mapping, &Function::Relay.to_string(), reads_the_stream(connection, stack)).await;
    let queues =
        [(Function::Inbox, "InboxQueue"), (Function::Maintenance, "JobsQueue"), (Function::Worker, "WorkQueue")];
    for (function, queue) in queues.into_iter().filter(|(function, _)| function.is_in(stack)) {
        let check = async {
            let name = stack.id_of(queue)?.rsplit('/').next().unwrap_or_default();
            working_mapping(stack, function, &format!(":{name}")).await.map(drop)
        };
        findings.check(Check::Mapping, &function.to_string(), check).await;
    }
}

async fn reads_the_stream(connection: &Connection, stack: &Stack) -> Result<(), Fault> {
    let stream = describe(connection, &connection.resources.events_table).await?.latest_stream_arn;
    let mapping = working_mapping(stack, Function::Relay, &stream.ok_or("the events table has no stream")?).await?;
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
    let (state, uuid) = (mapping.state().unwrap_or_default(), mapping.uuid().unwrap_or_default());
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

pub(super) async fn check_schedule(findings: &Findings, connection: &Connection, stack: &Stack) {
    let check = async {
        let rule = stack.id_of("MaintenanceFunctionTick")?;
        let state = connection.store.operator().state_of_rule(rule).await?;
        let cause = format!("its rule is {state}, so timers and retries wait");
        require(state.starts_with("ENABLED"), &cause, format!("aws events enable-rule --name {rule}"))
    };
    findings.check(Check::Schedule, &Function::Maintenance.to_string(), check).await;
}

pub(super) async fn check_quotas(findings: &Findings, connection: &Connection, stack: &Stack) {
    findings.check(Check::Quotas, "Lambda's concurrency", has_concurrency(stack)).await;
    let table = &connection.resources.events_table;
    let check = async {
        let described = describe(connection, table).await?;
        let units = match described.billing_mode_summary.and_then(|summary| summary.billing_mode) {
            Some(BillingMode::PayPerRequest) => {
                described.on_demand_throughput.and_then(|cap| cap.max_write_request_units)
            }
            _ => described.provisioned_throughput.and_then(|capacity| capacity.write_capacity_units),
        };
        // A cap that has been lifted is -1.
        let units = units.filter(|units| *units > 0).unwrap_or(i64::MAX);
        let rate = stack.number("ApiRateLimit");
        let cause = format!("it takes {units} write units a second, and the API lets {rate} commands through");
        require(units >= rate.into(), &cause, "give the table more capacity, or lower ApiRateLimit")
    };
    findings.check(Check::Quotas, table, check).await;
}

async fn has_concurrency(stack: &Stack) -> Result<(), Fault> {
    let limits = stack.lambda.get_account_settings().send().await?.account_limit.ok_or("Lambda named no quota")?;
    let raise = "ask Service Quotas for more of Lambda's concurrent executions";
    let free = limits.unreserved_concurrent_executions.unwrap_or(limits.concurrent_executions);
    let workers = stack.number("WorkerConcurrency").saturating_add(stack.number("JobConcurrency"));
    require(
        free >= workers.saturating_add(SPARE_CONCURRENCY),
        &format!(
            "the account may run {free} instances, and {workers} workers would leave the API under {SPARE_CONCURRENCY}"
        ),
        format!("{raise}, or lower WorkerConcurrency and JobConcurrency"),
    )?;
    let (allowed, rate) = (limits.concurrent_executions.saturating_mul(REQUESTS_A_UNIT), stack.number("ApiRateLimit"));
    require(
        allowed >= rate.saturating_mul(2),
        &format!(
            "Lambda takes {allowed} requests a second, and the API lets {rate} commands and {rate} queries through"
        ),
        format!("{raise}, or lower ApiRateLimit"),
    )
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

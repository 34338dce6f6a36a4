//! Whether the account and the events table have room for all that the stack's parameters let through.

use super::{
    data::describe,
    findings::{Check, Fault, Findings, require},
    stack::Stack,
};
use crate::Connection;
use anyhow::Context;
use aws_sdk_dynamodb::types::BillingMode;
use aws_sdk_lambda::types::AccountLimit;

/// Instances that the API, the relay and the schedules should find free while every queue is busy.
/// A small account keeps a third of its quota instead.
const SPARE_CONCURRENCY: i64 = 10;
/// Lambda takes no lower maximum for a queue's mapping.
const LEAST_CONCURRENCY: i64 = 2;
/// Lambda allows this many synchronous requests a second for each unit of the account's concurrency.
const REQUESTS_A_UNIT: i64 = 10;
const RAISE: &str = "ask Service Quotas for more of Lambda's concurrent executions";

/// A parameter that limits the use of a quota.
#[derive(Clone, Copy, Debug)]
struct Cap {
    parameter: &'static str,
    value: i64,
    /// The lowest value that the parameter takes.
    least: i64,
    /// How many routes or mappings may each use that much.
    users: i64,
}

pub(super) async fn check(findings: &Findings, connection: &Connection, stack: &Stack) {
    findings.check(Check::Quotas, "Lambda's concurrency", has_concurrency(stack)).await;
    findings.check(Check::Quotas, "Lambda's requests a second", has_request_rate(stack)).await;
    let table = &connection.resources.events_table;
    findings.check(Check::Quotas, table, has_write_units(connection, stack, table)).await;
}

async fn account_limit(stack: &Stack) -> Result<AccountLimit, Fault> {
    Ok(stack.lambda.get_account_settings().send().await?.account_limit.context("Lambda named no quota")?)
}

async fn has_concurrency(stack: &Stack) -> Result<(), Fault> {
    let limit = account_limit(stack).await?;
    let free = i64::from(limit.unreserved_concurrent_executions.unwrap_or(limit.concurrent_executions));
    let spare = SPARE_CONCURRENCY.min(free / 3);
    let cap = |parameter| Cap { parameter, value: stack.number(parameter).into(), least: LEAST_CONCURRENCY, users: 1 };
    let caps = ["InboxConcurrency", "JobConcurrency", "WorkerConcurrency"].map(cap);
    let taken = total(&caps);
    let cause = format!(
        "the account may run {free} instances, and {taken} for the inbox, jobs and workers would leave the API under {spare}"
    );
    require(taken <= free - spare, &cause, advice(&caps, free - spare))
}

async fn has_request_rate(stack: &Stack) -> Result<(), Fault> {
    let allowed = i64::from(account_limit(stack).await?.concurrent_executions) * REQUESTS_A_UNIT;
    let caps = throttles(stack);
    let passed = total(&caps);
    let cause = format!("Lambda takes {allowed} requests a second, and the API's routes let {passed} through");
    require(passed <= allowed, &cause, advice(&caps, allowed))
}

/// The gateway throttles each route apart.
fn throttles(stack: &Stack) -> Vec<Cap> {
    let prefixes = if stack.is_on("AllowIamCallers") { 2 } else { 1 };
    let public = if stack.is_on("PublicRoutes") { 2 } else { 0 };
    let preflights = if stack.text("CorsOrigins").is_empty() { 0 } else { prefixes };
    let cap = |parameter, users| Cap { parameter, value: stack.number(parameter).into(), least: 1, users };
    let caps = [cap("ApiRateLimit", 2 * prefixes), cap("AnonymousRateLimit", public + preflights)];
    caps.into_iter().filter(|cap| cap.users > 0).collect()
}

async fn has_write_units(connection: &Connection, stack: &Stack, table: &str) -> Result<(), Fault> {
    let described = describe(connection, table).await?;
    let units = match described.billing_mode_summary.and_then(|summary| summary.billing_mode) {
        Some(BillingMode::PayPerRequest) => described.on_demand_throughput.and_then(|cap| cap.max_write_request_units),
        _ => described.provisioned_throughput.and_then(|capacity| capacity.write_capacity_units),
    };
    // A cap that has been lifted is -1.
    let units = units.filter(|units| *units > 0).unwrap_or(i64::MAX);
    let rate = stack.number("ApiRateLimit");
    let cause = format!("it takes {units} write units a second, and the API lets {rate} commands through");
    require(units >= rate.into(), &cause, "give the table more capacity, or lower ApiRateLimit")
}

fn total(caps: &[Cap]) -> i64 {
    caps.iter().map(|cap| cap.value * cap.users).sum()
}

fn advice(caps: &[Cap], room: i64) -> String {
    let Some(lowered) = lowered_to_fit(caps, room) else { return RAISE.into() };
    let settings = Vec::from_iter(lowered.iter().map(|cap| format!("{} = {}", cap.parameter, cap.value)));
    format!("{RAISE}, or set {} in samconfig.toml and deploy", settings.join(", "))
}

/// Each cap keeps its least value, and its share of the remaining room. None if the least values are too many.
fn lowered_to_fit(caps: &[Cap], room: i64) -> Option<Vec<Cap>> {
    let least: i64 = caps.iter().map(|cap| cap.least * cap.users).sum();
    if room < least {
        return None;
    }
    let excess = |cap: &Cap| (cap.value - cap.least).max(0);
    let all_excess: i64 = caps.iter().map(|cap| excess(cap) * cap.users).sum();
    let share = |cap: &Cap| excess(cap).saturating_mul(room - least).checked_div(all_excess).unwrap_or(0);
    Some(caps.iter().map(|cap| Cap { value: cap.least + share(cap), ..*cap }).collect())
}

#[cfg(test)]
mod tests {
    use super::{Cap, lowered_to_fit, total};

    #[test]
    fn lowered_caps_fit_and_are_values_that_the_template_takes() {
        let cap = |value, users| Cap { parameter: "", value, least: 2, users };
        // A parameter that a team has taken out of its template reads as 0.
        for caps in [[cap(20, 1), cap(4, 1), cap(50, 1)], [cap(1000, 1), cap(2, 1), cap(0, 1)], [cap(9, 1); 3]] {
            assert!(lowered_to_fit(&caps, 5).is_none());
            for room in 6..total(&caps) {
                let lowered = lowered_to_fit(&caps, room).unwrap();
                assert!((room - 2..=room).contains(&total(&lowered)), "{room}: {lowered:?}");
                assert!(lowered.iter().all(|cap| cap.value >= 2), "{room}: {lowered:?}");
            }
        }
    }
}

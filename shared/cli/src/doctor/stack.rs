//! What CloudFormation says of a deployed stack.

use super::findings::Fault;
use crate::causes;
use anyhow::{Context, Result, anyhow};
use aws_config::{SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use std::{collections::BTreeMap, time::Duration};

/// A probe's calls end well within this, even on a cold start.
const INVOCATION: Duration = Duration::from_secs(40);

pub(super) struct Stack {
    pub name: String,
    pub lambda: aws_sdk_lambda::Client,
    /// Physical ids, by logical id.
    resources: BTreeMap<String, String>,
    pub parameters: BTreeMap<String, String>,
    outputs: BTreeMap<String, String>,
}

impl Stack {
    pub async fn read(config: &SdkConfig, name: &str) -> Result<Self> {
        let read = Self::try_reading(config, name).await;
        read.map_err(|error| anyhow!("cannot list the stack {name:?}: {}", causes(&*error)))
    }

    async fn try_reading(config: &SdkConfig, name: &str) -> Result<Self> {
        let cloudformation = aws_sdk_cloudformation::Client::new(config);
        let listed = cloudformation.list_stack_resources().stack_name(name).into_paginator().items().send();
        let resources = listed.try_collect().await?.into_iter();
        let described = cloudformation.describe_stacks().stack_name(name).send().await?.stacks;
        let described = described.into_iter().flatten().next().context("CloudFormation did not describe it")?;
        let parameters = described.parameters.into_iter().flatten();
        let outputs = described.outputs.into_iter().flatten();
        // A second invocation would find the first one's append in its way.
        let lambda = aws_sdk_lambda::config::Builder::from(config).retry_config(RetryConfig::disabled());
        let lambda = lambda.timeout_config(TimeoutConfig::builder().operation_timeout(INVOCATION).build());
        Ok(Self {
            name: name.into(),
            lambda: aws_sdk_lambda::Client::from_conf(lambda.build()),
            resources: resources.filter_map(|made| made.logical_resource_id.zip(made.physical_resource_id)).collect(),
            parameters: parameters.filter_map(|given| given.parameter_key.zip(given.parameter_value)).collect(),
            outputs: outputs.filter_map(|given| given.output_key.zip(given.output_value)).collect(),
        })
    }

    pub fn id_of(&self, logical_id: &str) -> Result<&str, Fault> {
        let missing = || Fault::new(format!("the stack has no {logical_id}"), "keep that logical id in the template");
        self.resources.get(logical_id).map(String::as_str).ok_or_else(missing)
    }

    /// Empty for a parameter that the stack's template lacks.
    pub fn text(&self, parameter: &str) -> &str {
        self.parameters.get(parameter).map_or("", String::as_str)
    }

    /// Empty for an output that the stack's template lacks.
    pub fn output(&self, name: &str) -> &str {
        self.outputs.get(name).map_or("", String::as_str)
    }

    pub fn is_on(&self, parameter: &str) -> bool {
        self.text(parameter) == "true"
    }

    /// Zero for a parameter that the stack's template lacks.
    pub fn number(&self, parameter: &str) -> i32 {
        self.text(parameter).parse().unwrap_or_default()
    }
}

/// A queue's physical id is its URL.
pub(super) fn queue_name(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or_default()
}

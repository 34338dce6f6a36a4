//! Making the four tables from `tables.json`, which mirrors the deployment template.

use crate::causes;
use anyhow::{Result, anyhow};
use aws_sdk_dynamodb::{
    Client,
    config::{Builder, retry::RetryConfig},
    error::BuildError,
    types::{
        AttributeDefinition, GlobalSecondaryIndex, KeySchemaElement, Projection, StreamSpecification, TableStatus,
    },
};
use serde_json::{Map, Value};
use std::time::Duration;

const TABLES: &str = include_str!("tables.json");
/// A call is lost each time that a data folder's holder ends, and these are all safe to repeat.
const ATTEMPTS: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(20);

pub(super) struct Definition {
    pub name: String,
    /// The body of its `CreateTable`, less the name.
    pub request: Value,
}

pub(super) fn definitions(prefix: &str) -> Result<Vec<Definition>> {
    let by_role = serde_json::from_str::<Map<String, Value>>(TABLES)?.into_iter();
    Ok(by_role.map(|(role, request)| Definition { name: format!("{prefix}-{role}"), request }).collect())
}

/// Makes whichever of `{prefix}-events`, `-state`, `-views` and `-keys` do not exist, and waits for them.
pub async fn create_missing_tables(config: &aws_config::SdkConfig, prefix: &str) -> Result<()> {
    let retries = RetryConfig::standard().with_max_attempts(ATTEMPTS).with_initial_backoff(FIRST_BACKOFF);
    let client = Client::from_conf(Builder::from(config).retry_config(retries).build());
    for Definition { name, request } in definitions(prefix)? {
        let made = create_missing(&client, &name, &request).await;
        made.map_err(|error| anyhow!("cannot prepare the table {name}: {}", causes(&*error)))?;
    }
    Ok(())
}

async fn create_missing(client: &Client, name: &str, request: &Value) -> Result<()> {
    for _ in 0..600 {
        match client.describe_table().table_name(name).send().await {
            Ok(found) => match found.table.and_then(|table| table.table_status) {
                Some(TableStatus::Creating) => tokio::time::sleep(Duration::from_millis(100)).await,
                _ => return Ok(()),
            },
            Err(error) if error.as_service_error().is_some_and(|error| error.is_resource_not_found_exception()) => {
                create(client, name, request).await?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Err(anyhow!("it is still being created after a minute"))
}

async fn create(client: &Client, name: &str, request: &Value) -> Result<()> {
    let mut create = client
        .create_table()
        .table_name(name)
        .billing_mode(text(&request["BillingMode"]).into())
        .set_key_schema(Some(key_schema(request)?));
    for attribute in list(&request["AttributeDefinitions"]) {
        let definition = AttributeDefinition::builder()
            .attribute_name(text(&attribute["AttributeName"]))
            .attribute_type(text(&attribute["AttributeType"]).into());
        create = create.attribute_definitions(definition.build()?);
    }
    for index in list(&request["GlobalSecondaryIndexes"]) {
        let projection = Projection::builder().projection_type(text(&index["Projection"]["ProjectionType"]).into());
        let index = GlobalSecondaryIndex::builder()
            .index_name(text(&index["IndexName"]))
            .set_key_schema(Some(key_schema(index)?))
            .projection(projection.build());
        create = create.global_secondary_indexes(index.build()?);
    }
    if let Some(view) = request["StreamSpecification"]["StreamViewType"].as_str() {
        let stream = StreamSpecification::builder().stream_enabled(true).stream_view_type(view.into());
        create = create.stream_specification(stream.build()?);
    }
    match create.send().await {
        // Another process was first.
        Err(error) if error.as_service_error().is_some_and(|error| error.is_resource_in_use_exception()) => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

fn key_schema(table_or_index: &Value) -> Result<Vec<KeySchemaElement>, BuildError> {
    let element = |key: &Value| {
        KeySchemaElement::builder()
            .attribute_name(text(&key["AttributeName"]))
            .key_type(text(&key["KeyType"]).into())
            .build()
    };
    list(&table_or_index["KeySchema"]).map(element).collect()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

//! Reading and deleting DynamoDB items of any shape.

use super::handle::Aws;
use crate::failure::{Failure, Result};
use aws_sdk_dynamodb::{
    operation::{query::builders::QueryFluentBuilder, scan::builders::ScanFluentBuilder},
    types::AttributeValue,
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::HashMap;

pub(crate) type Item = HashMap<String, AttributeValue>;

/// The key of an item in any table but the events table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ItemKey {
    pub pk: String,
    pub sk: String,
}

impl ItemKey {
    pub fn new(pk: impl Into<String>, sk: impl Into<String>) -> Self {
        Self { pk: pk.into(), sk: sk.into() }
    }

    pub fn item(&self) -> Item {
        let text = |text: &String| AttributeValue::S(text.clone());
        Item::from([("pk".into(), text(&self.pk)), ("sk".into(), text(&self.sk))])
    }
}

pub(crate) fn number(number: u64) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

pub(crate) fn from_item<T: DeserializeOwned>(item: Item) -> Result<T> {
    serde_dynamo::from_item(item).map_err(|error| Failure::fault("a stored item does not read").because(error))
}

pub(crate) fn to_item(value: &impl Serialize) -> Result<Item> {
    serde_dynamo::to_item(value).map_err(unbuilt)
}

/// Reports a request that the SDK could not build.
pub(crate) fn unbuilt(error: impl std::error::Error + Send + Sync + 'static) -> Failure {
    Failure::fault("a request could not be built").because(error)
}

impl Aws {
    pub(crate) async fn get_item(&self, table: &str, key: &ItemKey) -> Result<Option<Item>> {
        let request = self.dynamodb.get_item().table_name(table).set_key(Some(key.item())).consistent_read(true);
        Ok(self.call("GetItem", || request.clone().send()).await?.item)
    }

    pub(crate) async fn delete_item(&self, table: &str, key: &ItemKey) -> Result<()> {
        let request = self.dynamodb.delete_item().table_name(table).set_key(Some(key.item()));
        self.call("DeleteItem", || request.clone().send()).await?;
        Ok(())
    }

    /// Up to `limit` items of a query, through however many short or empty pages.
    pub(crate) async fn query(&self, request: QueryFluentBuilder, limit: usize) -> Result<Vec<Item>> {
        self.query_where(request, limit, |_| true).await
    }

    /// The same, of the items that are wanted.
    pub(super) async fn query_where(
        &self,
        mut request: QueryFluentBuilder,
        limit: usize,
        is_wanted: impl Fn(&Item) -> bool,
    ) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        let mut has_left_some_out = false;
        while items.len() < limit {
            let missing = limit - items.len();
            request = request.limit(if has_left_some_out { 1000 } else { missing.min(1000) as i32 });
            let page = self.call("Query", || request.clone().send()).await?;
            let found = page.items.unwrap_or_default();
            has_left_some_out |= !found.iter().all(&is_wanted);
            items.extend(found.into_iter().filter(&is_wanted).take(missing));
            let Some(last) = page.last_evaluated_key else { break };
            request = request.set_exclusive_start_key(Some(last));
        }
        Ok(items)
    }

    /// The pages of a Scan. Each is read when it is asked for.
    pub(crate) fn scan(&self, request: ScanFluentBuilder) -> BoxStream<'_, Result<Vec<Item>>> {
        let read = move |request: Option<ScanFluentBuilder>| async move {
            let Some(request) = request else { return Ok(None) };
            let page = self.call("Scan", || request.clone().send()).await?;
            let next = page.last_evaluated_key.map(|last| request.set_exclusive_start_key(Some(last)));
            Ok(Some((page.items.unwrap_or_default(), next)))
        };
        stream::try_unfold(Some(request), read).boxed()
    }
}

//! Going through the keys of any table a page at a time, for work that may take more than one invocation.

use super::{
    concurrency::all_of,
    handle::{Aws, KeyShape},
    items::{Item, from_item, to_item},
    record::tenant_in,
};
use crate::failure::Result;
use foldbook_core::Tenant;
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The key after which a Scan goes on, in a form that can be stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScanPlace(Value);

pub(crate) struct KeyPage {
    shape: KeyShape,
    keys: Vec<Item>,
    /// None at the table's end.
    pub next: Option<ScanPlace>,
}

impl KeyPage {
    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        let name = if let KeyShape::Commit = self.shape { "s" } else { "pk" };
        self.keys.iter().filter_map(move |key| key.get(name)?.as_s().ok().map(String::as_str))
    }

    /// The tenant of each key.
    pub fn tenants(&self) -> impl Iterator<Item = Tenant> {
        self.partitions().map(|partition| match self.shape {
            KeyShape::Record => tenant_in(partition),
            KeyShape::Commit | KeyShape::Row => Tenant::split(partition).0,
        })
    }
}

impl Aws {
    /// The keys that `owner` sees in one page. The call is this handle's, since one of a removed tenant makes none.
    pub(crate) async fn scan_keys(
        &self,
        owner: &Self,
        table: &str,
        shape: KeyShape,
        after: Option<&ScanPlace>,
    ) -> Result<KeyPage> {
        let after = after.map(|ScanPlace(key)| to_item(key)).transpose()?;
        let key = if let KeyShape::Commit = shape { "s, v" } else { "pk, sk" };
        let request = self.dynamodb.scan().table_name(table).consistent_read(true).projection_expression(key);
        let request = owner.own_scan(request, shape).set_exclusive_start_key(after);
        let page = self.call("Scan", || request.clone().send()).await?;
        let next = page.last_evaluated_key.map(from_item).transpose()?.map(ScanPlace);
        Ok(KeyPage { shape, keys: page.items.unwrap_or_default(), next })
    }

    /// Says how many items those were.
    pub(crate) async fn delete_keys(&self, table: &str, page: &KeyPage) -> Result<u64> {
        let mut deletes = Vec::new();
        for key in &page.keys {
            let request = self.dynamodb.delete_item().table_name(table).set_key(Some(key.clone()));
            deletes.push(async move { Ok(self.call("DeleteItem", || request.clone().send()).await?) }.boxed());
        }
        Ok(all_of(deletes).await?.len() as u64)
    }
}

//! Reading, writing and deleting items of the views table. Keys get their tenant here, on their way out.

use super::{
    cursor,
    rows::{StoredRow, generation_of, row_key},
    selection::{Count, Range, Start},
};
use crate::{
    aws::{Aws, Item, ItemKey, KeyShape, PlannedWrite, all_of, from_item, number, to_item, unbuilt},
    failure::Result,
    handles::Handles,
    progress::GenerationId,
    streams::MAX_PAGE_BYTES,
};
use aws_sdk_dynamodb::{
    operation::query::builders::QueryFluentBuilder,
    types::{AttributeValue::S, Put, Select},
};
use foldbook_core::Tenant;
use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use std::sync::Arc;

const MAX_COUNTED: i32 = 10_000;
/// Each is up to 1 MB.
const MAX_COUNTED_PAGES: usize = 32;

/// What must hold of the stored row for a write to go through.
#[derive(Clone, Copy)]
pub(super) enum PutIf {
    StoredIsOlder,
    /// Exactly this version; zero if there is no row.
    StoredIsAt(u64),
}

/// Which page of a query is wanted.
#[derive(Clone, Copy)]
pub(super) struct Paging<'a> {
    pub limit: usize,
    pub cursor: Option<&'a str>,
}

pub(super) struct RowPage {
    pub rows: Vec<StoredRow>,
    pub next: Option<String>,
}

pub(crate) struct SweptPage {
    pub deleted: u64,
    pub more_after: Option<ItemKey>,
}

fn without_tenant(item: Item) -> Result<StoredRow> {
    let mut row: StoredRow = from_item(item)?;
    let prefix_bytes = row.pk.len() - Tenant::split(&row.pk).1.len();
    for name in [&mut row.pk].into_iter().chain(&mut row.group) {
        *name = name.get(prefix_bytes..).unwrap_or_default().into();
    }
    Ok(row)
}

/// The version of the last event that has changed one of a stream's rows, if its view is not shared.
pub(crate) struct RowReach {
    pub tenant: Tenant,
    pub generation: GenerationId,
    /// The stream's id.
    pub id: String,
    pub version: u64,
}

impl RowReach {
    fn of(row: StoredRow) -> Option<Self> {
        let (tenant, partition) = Tenant::split(&row.pk);
        let (generation, id) = partition.split_once('#').filter(|_| row.is_row())?;
        Some(Self { tenant, generation: GenerationId::parse(generation)?, id: id.into(), version: row.version })
    }
}

pub(super) fn cursor_under(row: &StoredRow) -> String {
    cursor::write(&row.sk)
}

#[derive(Clone)]
pub(crate) struct RowsTable {
    aws: Arc<Aws>,
}

impl RowsTable {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone() }
    }

    fn name(&self) -> &str {
        &self.aws.resources.views_table
    }

    /// Whose a partition or a group is. Both start with their view's name.
    fn owner_of(&self, name: &str) -> Tenant {
        self.aws.owner_of_rows(name.split('@').next().unwrap_or_default())
    }

    fn stored(&self, name: &str) -> String {
        self.owner_of(name).scoped(name)
    }

    pub(super) fn stored_key(&self, key: &ItemKey) -> ItemKey {
        ItemKey::new(self.stored(&key.pk), &key.sk)
    }

    pub(super) async fn get(&self, key: &ItemKey) -> Result<Option<StoredRow>> {
        self.aws.get_item(self.name(), &self.stored_key(key)).await?.map(without_tenant).transpose()
    }

    /// Says whether the row was written.
    pub(super) async fn put(&self, row: &StoredRow, put_if: PutIf) -> Result<bool> {
        self.aws.write(vec![self.plan_put(row, put_if)?]).await.held()
    }

    pub(super) fn plan_put(&self, row: &StoredRow, put_if: PutIf) -> Result<PlannedWrite> {
        let (condition, version) = match put_if {
            PutIf::StoredIsOlder => ("attribute_not_exists(pk) OR v < :v", row.version),
            PutIf::StoredIsAt(0) => ("attribute_not_exists(pk) OR v = :v", 0),
            PutIf::StoredIsAt(version) => ("v = :v", version),
        };
        self.aws.check_may_write(&self.owner_of(&row.pk))?;
        let mut put =
            Put::builder().table_name(self.name()).set_item(Some(to_item(row)?)).item("pk", S(self.stored(&row.pk)));
        if let Some(group) = &row.group {
            put = put.item("g", S(self.stored(group)));
        }
        let put = put.condition_expression(condition).expression_attribute_values(":v", number(version));
        Ok(PlannedWrite::builder().put(put.build().map_err(unbuilt)?).build())
    }

    /// Up to `limit` of the items whose key has this first segment.
    pub(super) async fn all_under(
        &self,
        generation: &GenerationId,
        first: &str,
        limit: usize,
    ) -> Result<Vec<StoredRow>> {
        let request = (self.query().consistent_read(true).key_condition_expression("pk = :pk"))
            .expression_attribute_values(":pk", S(self.stored(&row_key(generation, first).pk)));
        self.aws.query(request, limit).await?.into_iter().map(without_tenant).collect()
    }

    /// A page of the items whose keys start with `prefix`. [`cursor_under`] gives its cursors.
    pub(super) async fn page_under(&self, prefix: ItemKey, paging: Paging<'_>) -> Result<RowPage> {
        let prefix = self.stored_key(&prefix);
        let after = paging.cursor.map(|cursor| cursor::read(cursor, &prefix.sk)).transpose()?;
        let request = (self.query().consistent_read(true))
            .key_condition_expression("pk = :pk AND begins_with(sk, :sk)")
            .set_exclusive_start_key(after.map(|after| ItemKey::new(&prefix.pk, after).item()))
            .expression_attribute_values(":pk", S(prefix.pk))
            .expression_attribute_values(":sk", S(prefix.sk));
        self.page(request, paging.limit, cursor_under).await
    }

    /// A page of a listing. It comes from an index, which can lag behind the rows.
    pub(super) async fn page_listed(&self, range: &Range<'_>, paging: Paging<'_>) -> Result<RowPage> {
        let start = paging.cursor.map(|cursor| range.start(cursor)).transpose()?.map(|Start { item, place }| {
            let mut key = self.stored_key(&item).item();
            key.extend([("g".into(), S(self.stored(&range.group))), ("o".into(), S(place))]);
            key
        });
        let request = self.listed(range).scan_index_forward(!range.is_descending).set_exclusive_start_key(start);
        self.page(request, paging.limit, |row| range.cursor_after(row)).await
    }

    /// DynamoDB bills a count like a read of the rows, so it stops at a number of them and at a number of pages.
    pub(super) async fn count_listed(&self, range: &Range<'_>) -> Result<Count> {
        let mut request = self.listed(range).select(Select::Count);
        let mut count = 0;
        for _ in 0..MAX_COUNTED_PAGES {
            request = request.limit(MAX_COUNTED + 1 - count);
            let page = self.aws.call("Query", || request.clone().send()).await?;
            count += page.count;
            if count > MAX_COUNTED {
                break;
            }
            let Some(last) = page.last_evaluated_key else { return Ok(Count { count: count as u64, more: false }) };
            request = request.set_exclusive_start_key(Some(last));
        }
        Ok(Count { count: count.min(MAX_COUNTED) as u64, more: true })
    }

    fn listed(&self, range: &Range<'_>) -> QueryFluentBuilder {
        let mut request =
            self.query().index_name("listed").expression_attribute_values(":g", S(self.stored(&range.group)));
        for (name, bound) in [(":least", &range.least), (":most", &range.most)] {
            request = bound
                .iter()
                .fold(request, |request, bound| request.expression_attribute_values(name, S(bound.clone())));
        }
        request.key_condition_expression(match (&range.least, &range.most) {
            (Some(_), Some(_)) => "g = :g AND o BETWEEN :least AND :most",
            (Some(_), None) => "g = :g AND o >= :least",
            (None, Some(_)) => "g = :g AND o <= :most",
            (None, None) => "g = :g",
        })
    }

    fn query(&self) -> QueryFluentBuilder {
        self.aws.dynamodb.query().table_name(self.name())
    }

    /// Reads one row more than it gives, so that the cursor is null exactly at the end. Tombstones
    /// count against the limit, which bounds the work but can make a page short.
    async fn page(
        &self,
        mut request: QueryFluentBuilder,
        limit: usize,
        cursor_after: impl Fn(&StoredRow) -> String,
    ) -> Result<RowPage> {
        let mut rows = Vec::<StoredRow>::new();
        let mut bytes = 0;
        loop {
            request = request.limit((limit + 1 - rows.len()) as i32);
            let page = self.aws.call("Query", || request.clone().send()).await?;
            for item in page.items.unwrap_or_default() {
                if rows.len() == limit || bytes > MAX_PAGE_BYTES {
                    return Ok(RowPage { next: rows.last().map(cursor_after), rows });
                }
                let row = without_tenant(item)?;
                bytes += row.bytes();
                rows.push(row);
            }
            let Some(last) = page.last_evaluated_key else { return Ok(RowPage { rows, next: None }) };
            request = request.set_exclusive_start_key(Some(last));
        }
    }

    /// Scans the table, deletes all tenants' items of the generations that are `unwanted`, and says how many that was.
    pub async fn delete_generations(&self, unwanted: impl Fn(GenerationId) -> bool) -> Result<u64> {
        let mut page = self.delete_in_page(None, &unwanted).await?;
        let mut deleted = page.deleted;
        while page.more_after.is_some() {
            page = self.delete_in_page(page.more_after, &unwanted).await?;
            deleted += page.deleted;
        }
        Ok(deleted)
    }

    /// The same for one page of the Scan.
    pub async fn delete_in_page(
        &self,
        after: Option<ItemKey>,
        unwanted: &impl Fn(GenerationId) -> bool,
    ) -> Result<SweptPage> {
        let request =
            self.aws.dynamodb.scan().table_name(self.name()).consistent_read(true).projection_expression("pk, sk");
        let request = request.set_exclusive_start_key(after.map(|last| last.item()));
        let page = self.aws.call("Scan", || request.clone().send()).await?;
        let mut keys = page.items.into_iter().flatten().map(from_item).collect::<Result<Vec<ItemKey>>>()?;
        keys.retain(|key| generation_of(key).is_some_and(unwanted));
        all_of(keys.iter().map(|key| self.aws.delete_item(self.name(), key).boxed()).collect()).await?;
        Ok(SweptPage { deleted: keys.len() as u64, more_after: page.last_evaluated_key.map(from_item).transpose()? })
    }
}

impl RowsTable {
    /// Those of all rows that its handles see, a page at a time.
    pub fn reaches(&self) -> BoxStream<'_, Result<Vec<RowReach>>> {
        let request =
            self.aws.dynamodb.scan().table_name(self.name()).consistent_read(true).projection_expression("pk, sk, v");
        let read = |items: Vec<Item>| items.into_iter().flat_map(from_item).filter_map(RowReach::of).collect();
        self.aws.scan(self.aws.own_scan(request, KeyShape::Row)).map_ok(read).boxed()
    }
}

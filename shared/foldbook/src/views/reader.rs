//! Answering queries of views.

use super::{
    current::{CurrentRow, CurrentRows},
    cursor,
    joining::{JoinedRow, Joiner, ROWS_AT_ONCE, seen_in, watched_row, with_pieces},
    min_version::{MinVersion, Patience},
    rows::{StoredRow, item_at, lines_key},
    selection::{Count, Range, RowSelection, no_listing},
    serving::{ServedView, ServedViews, Serving, ViewQuery, not_ready},
    stored_keys::stored_prefix,
    table::{Paging, RowPage, RowsTable, cursor_under},
};
use crate::{
    aws::Aws,
    encoding::raw_json,
    failure::{Failure, Result},
    handles::Handles,
    streams::MAX_PAGE_BYTES,
    vault::Vault,
    work::{Extent, Observation},
};
use foldbook_core::{Ask, erased::ViewDef};
use serde::Serialize;
use serde_json::value::RawValue;
use std::sync::Arc;

#[derive(Serialize)]
pub(crate) struct ViewRow {
    pub(super) key: String,
    pub(super) version: u64,
    pub(super) data: Box<RawValue>,
}

impl ViewRow {
    fn of(JoinedRow { key, version, json, .. }: JoinedRow) -> Result<Self> {
        Ok(Self { key, version, data: raw_json(json)? })
    }
}

#[derive(Serialize)]
pub(crate) struct ViewRows {
    pub(super) items: Vec<ViewRow>,
}

#[derive(Serialize)]
pub(crate) struct ViewAnswer<T> {
    #[serde(flatten)]
    pub(super) found: T,
    /// Absent where there are no pages, and null on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) next: Option<Option<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stale: bool,
}

/// One row's answer, with what a watch needs to know of it.
pub(crate) struct RowRead {
    pub answer: Option<ViewAnswer<ViewRow>>,
    pub own: Observation,
    pub looked_up: Vec<Observation>,
}

pub(crate) struct ViewReader {
    aws: Arc<Aws>,
    serving: Serving,
    table: RowsTable,
    current: CurrentRows,
    vault: Arc<Vault>,
}

impl ViewReader {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            serving: Serving::new(handles),
            table: RowsTable::new(handles),
            current: CurrentRows::new(handles),
            vault: handles.vault.clone(),
        }
    }

    /// One row, with a page of its lines if it has those.
    pub async fn row(&self, key: &str, query: ViewQuery<'_>) -> Result<RowRead> {
        let mut ask = Ask::new(query.caller, None);
        ask.key = Some(key);
        let min = self.serving.admit(ask, &query).await?;
        let mut patience = Patience::of(min.as_ref());
        loop {
            match self.row_at(key, &query, min.as_ref()).await {
                Err(failure) => patience.wait_out(failure).await?,
                found => return found,
            }
        }
    }

    async fn row_at(&self, key: &str, query: &ViewQuery<'_>, min: Option<&MinVersion>) -> Result<RowRead> {
        let answering = self.serving.answering(query, min).await?;
        let view = answering.own.view;
        if query.cursor.is_some() && !view.lines {
            return Err(Failure::invalid(format!(
                "cursor does not apply to a row of {}, which has no lines",
                view.name
            )));
        }
        let current = self.current.get(&answering.own, key).await?;
        let mut joiner = self.joiner(&answering, query);
        let row = joiner.join(current.row.as_slice()).await?.pop().flatten();
        let own = Observation { of: watched_row(view, key), seen: seen_in(current.row.as_ref(), row.as_ref()) };
        let looked_up = joiner.looked_up;
        let Some(mut row) = row else { return Ok(RowRead { answer: None, own, looked_up }) };
        let mut next = None;
        if view.lines {
            let lines = self.lines(&answering.own, key, current, self.paging(query)?).await?;
            row.json = with_lines(&row.json, &lines)?;
            next = Some(self.with_tenant_prefix(lines.next));
        }
        let mut found = ViewRow::of(row)?;
        self.vault.open_each(query.open_for, vec![&mut found.data]).await?;
        Ok(RowRead { answer: Some(ViewAnswer { found, next, stale: answering.is_stale() }), own, looked_up })
    }

    /// How far a stored row has come; none while its view is not served. No rule is asked.
    pub async fn seen_now(&self, view: &str, key: &str) -> Result<Option<Extent>> {
        let Some(served) = self.serving.active(view).await? else { return Ok(None) };
        let stored = self.current.get(&served, key).await?.row;
        let joined = with_pieces(&self.table, &served, stored.as_ref()).await?;
        Ok(Some(seen_in(stored.as_ref(), joined.as_ref())))
    }

    /// A page of a row's lines: those that are stored, and then those that it has been given in memory.
    async fn lines(&self, served: &ServedView<'_>, key: &str, row: CurrentRow, paging: Paging<'_>) -> Result<RowPage> {
        let mut page = self.table.page_under(lines_key(&served.generation, key), paging).await?;
        // Lines are written before their row. Those that the row does not count yet end the stored ones.
        if page.rows.iter().any(|line| line.version > row.stored_version) {
            page.rows.retain(|line| line.version <= row.stored_version);
            page.next = None;
        }
        if page.next.is_some() {
            return Ok(page);
        }
        let after = paging.cursor.map(|cursor| cursor::read(cursor, "")).transpose()?.unwrap_or_default();
        let version = row.row.map_or(0, |row| row.version);
        let mut bytes: usize = page.rows.iter().map(StoredRow::bytes).sum();
        for line in row.new_lines.into_iter().filter(|line| line.sk > after && line.version <= version) {
            if page.rows.len() == paging.limit || bytes > MAX_PAGE_BYTES {
                page.next = page.rows.last().map(cursor_under);
                break;
            }
            bytes += line.bytes();
            page.rows.push(line);
        }
        Ok(page)
    }

    fn joiner<'a>(&'a self, answering: &'a ServedViews<'a>, query: &ViewQuery<'a>) -> Joiner<'a> {
        Joiner::new(&self.table, &self.current, &self.serving, answering, query.caller)
    }

    pub async fn rows(&self, selection: &RowSelection, query: ViewQuery<'_>) -> Result<ViewAnswer<ViewRows>> {
        let min = self.admit_rows(selection, &query).await?;
        let mut patience = Patience::of(min.as_ref());
        loop {
            match self.rows_at(selection, &query, min.as_ref()).await {
                Err(failure) => patience.wait_out(failure).await?,
                found => return found,
            }
        }
    }

    async fn rows_at(
        &self,
        selection: &RowSelection,
        query: &ViewQuery<'_>,
        min: Option<&MinVersion>,
    ) -> Result<ViewAnswer<ViewRows>> {
        let answering = self.serving.answering(query, min).await?;
        let (RowPage { rows, mut next }, range) = match &selection.prefix {
            Some(prefix) => {
                let start = item_at(&answering.own.generation, &stored_prefix(prefix).map_err(Failure::invalid)?);
                (self.table.page_under(start, self.paging(query)?).await?, None)
            }
            None => {
                let range = self.range(selection, &answering.own)?;
                (self.table.page_listed(&range, self.paging(query)?).await?, Some(range))
            }
        };
        let (mut items, taken) = joined_page(self.joiner(&answering, query), &rows).await?;
        if let Some(end) = rows[..taken].last().filter(|_| taken < rows.len()) {
            next = Some(range.map_or_else(|| cursor_under(end), |range| range.cursor_after(end)));
        }
        self.vault.open_each(query.open_for, items.iter_mut().map(|row| &mut row.data).collect()).await?;
        Ok(ViewAnswer {
            found: ViewRows { items },
            next: Some(self.with_tenant_prefix(next)),
            stale: answering.is_stale(),
        })
    }

    pub async fn count(&self, selection: &RowSelection, query: ViewQuery<'_>) -> Result<ViewAnswer<Count>> {
        if selection.prefix.is_some() || query.cursor.is_some() {
            return Err(Failure::invalid("a count is of a whole listing or range, and takes no prefix or cursor"));
        }
        self.admit_rows(selection, &query).await?;
        let served = self.serving.answering(&query, None).await?.own;
        let found = self.table.count_listed(&self.range(selection, &served)?).await?;
        Ok(ViewAnswer { found, next: None, stale: served.stale })
    }

    fn paging<'a>(&self, query: &ViewQuery<'a>) -> Result<Paging<'a>> {
        let prefix = cursor::tenant_prefix(&self.aws.tenant);
        let own = |cursor: &'a str| cursor.strip_prefix(&prefix).ok_or_else(cursor::not_of_this_query);
        Ok(Paging { limit: query.limit, cursor: query.cursor.map(own).transpose()? })
    }

    fn with_tenant_prefix(&self, next: Option<String>) -> Option<String> {
        next.map(|next| cursor::tenant_prefix(&self.aws.tenant) + &next)
    }

    async fn admit_rows(&self, selection: &RowSelection, query: &ViewQuery<'_>) -> Result<Option<MinVersion>> {
        selection.check()?;
        if selection.prefix.is_none() && query.min_version.is_some() {
            let cause = "min_version does not apply to a view's index, which can lag behind its rows";
            return Err(Failure::invalid(cause));
        }
        let mut ask = Ask::new(query.caller, None);
        ask.prefix = selection.prefix.as_deref();
        ask.listing = self.listing_name(selection, query.view)?;
        ask.group = selection.group.as_deref();
        self.serving.admit(ask, query).await
    }

    /// The listing that is read, if any. The rules and the query both go by this name, so leaving it out of a
    /// query cannot get past a rule.
    fn listing_name<'a>(&self, selection: &'a RowSelection, view: &str) -> Result<Option<&'a str>> {
        if selection.prefix.is_some() {
            return Ok(None);
        }
        Ok(selection.listing.as_deref().or(self.serving.latest(view)?.default_listing()))
    }

    fn range<'a>(&self, selection: &RowSelection, served: &'a ServedView<'_>) -> Result<Range<'a>> {
        let ServedView { view, generation, .. } = served;
        let name = self.listing_name(selection, view.name)?;
        let index_in = |view: &ViewDef| view.listings.iter().position(|listing| Some(listing.name) == name);
        let is_in_a_later_version =
            || self.serving.versions(view.name).any(|other| other.version > view.version && index_in(other).is_some());
        match index_in(view) {
            Some(index) if served.has_built(index) => Range::of(selection, view, index, generation),
            None if !is_in_a_later_version() => Err(no_listing(view, name)),
            _ => Err(not_ready(format!("that listing of the view {} is being built", view.name))),
        }
    }
}

/// Joined rows can be far larger than stored ones, so a page may end sooner. Gives the items, and
/// how many of the stored rows they stand for.
async fn joined_page(mut joiner: Joiner<'_>, stored: &[StoredRow]) -> Result<(Vec<ViewRow>, usize)> {
    let mut items = Vec::new();
    let mut taken = 0;
    let mut bytes = 0;
    for group in stored.chunks(ROWS_AT_ONCE) {
        if joiner.bytes_read > MAX_PAGE_BYTES || bytes > MAX_PAGE_BYTES {
            break;
        }
        for row in joiner.join(group).await? {
            if bytes <= MAX_PAGE_BYTES {
                taken += 1;
                bytes += row.as_ref().map_or(0, |row| row.json.len());
                items.extend(row.map(ViewRow::of).transpose()?);
            }
        }
    }
    Ok((items, taken))
}

/// Adds the field `lines` to a row's JSON. It is done on the text, so that no number is rounded.
fn with_lines(row: &str, lines: &RowPage) -> Result<String> {
    let lines = lines.rows.iter().filter_map(|line| line.json.as_deref()).collect::<Vec<_>>().join(",");
    let fields = row.strip_suffix('}').ok_or_else(|| Failure::fault("a row with lines must be a struct"))?;
    Ok(format!("{fields}{}\"lines\":[{lines}]}}", if fields == "{" { "" } else { "," }))
}

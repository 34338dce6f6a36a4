//! Reading a view from Rust, in its own type.

use super::{
    reader::{ViewReader, ViewRow},
    selection::{Bound, Count, RowSelection},
    serving::ViewQuery,
};
use crate::{
    failure::{Failure, Result},
    streams::{Page, check_limit},
    vault::OpenFor,
};
use foldbook_core::{Caller, Projection, SortValue};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;

/// A row of a view. Personal values in it are open, unless forgotten.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Row<P> {
    /// Its key, as in its URL.
    pub key: String,
    /// The version of the last event that changed it; for a shared row, the number of changes.
    pub version: u64,
    /// The row.
    pub data: P,
}

/// Which rows of a view to list. The default is the first 100 of its first listing, if that has no groups.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Select {
    rows: RowSelection,
    limit: Option<usize>,
    cursor: Option<String>,
}

impl Select {
    /// The rows whose keys start with this. Its first segment must be whole.
    pub fn prefix(prefix: &str) -> Self {
        Self { rows: RowSelection { prefix: Some(prefix.into()), ..RowSelection::default() }, ..Self::default() }
    }

    /// The rows of the listing with this name. If it has groups, go on with [`Select::in_group`].
    pub fn listing(name: &str) -> Self {
        Self { rows: RowSelection { listing: Some(name.into()), ..RowSelection::default() }, ..Self::default() }
    }

    /// The rows of the view's first listing that are in this group.
    pub fn group(group: &str) -> Self {
        Self::default().in_group(group)
    }

    /// Those in this group.
    pub fn in_group(mut self, group: &str) -> Self {
        self.rows.group = Some(group.into());
        self
    }

    /// Those whose order is at least this. It must be of the listing's type.
    pub fn from(mut self, least: impl SortValue) -> Self {
        self.rows.from = Some(Bound::Typed(least.key()));
        self
    }

    /// Those whose order is at most this.
    pub fn to(mut self, most: impl SortValue) -> Self {
        self.rows.to = Some(Bound::Typed(most.key()));
        self
    }

    /// The greatest first.
    pub fn descending(mut self) -> Self {
        self.rows.is_descending = true;
        self
    }

    /// At most this many, from 1 to 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Goes on from the `next` of an earlier page.
    pub fn cursor(self, cursor: Option<String>) -> Self {
        Self { cursor, ..self }
    }
}

impl ViewReader {
    pub async fn typed_row<P: Projection>(&self, key: &str, caller: &Caller) -> Result<Option<Row<P>>> {
        // A row's lines are no part of its type, so as few as can be are read.
        self.row(key, query(P::NAME, caller, 1, None)).await?.answer.map(|answer| typed(answer.found)).transpose()
    }

    pub async fn typed_count<P: Projection>(&self, select: &Select, caller: &Caller) -> Result<Count> {
        Ok(self.count(&select.rows, query(P::NAME, caller, 1, select.cursor.as_deref())).await?.found)
    }

    pub async fn typed_rows<P: Projection>(&self, select: &Select, caller: &Caller) -> Result<Page<Row<P>>> {
        let Page { items, next } = self.json_rows(P::NAME, select, caller).await?;
        let rows = items.into_iter().map(|Row { key, version, data }| typed(ViewRow { key, version, data }));
        Ok(Page { items: rows.collect::<Result<_>>()?, next })
    }

    /// The same as JSON, for code whose types are erased.
    pub async fn json_rows(&self, view: &str, select: &Select, caller: &Caller) -> Result<Page<Row<Box<RawValue>>>> {
        let limit = check_limit(select.limit.unwrap_or(100))?;
        let answer = self.rows(&select.rows, query(view, caller, limit, select.cursor.as_deref())).await?;
        let row = |ViewRow { key, version, data }| Row { key, version, data };
        Ok(Page { items: answer.found.items.into_iter().map(row).collect(), next: answer.next.flatten() })
    }
}

fn query<'a>(view: &'a str, caller: &'a Caller, limit: usize, cursor: Option<&'a str>) -> ViewQuery<'a> {
    ViewQuery {
        view,
        caller,
        open_for: OpenFor::Code,
        limit,
        cursor,
        min_version: None,
        stream: None,
        candidate: false,
        takes_stale: false,
    }
}

fn typed<P: Projection>(ViewRow { key, version, data }: ViewRow) -> Result<Row<P>> {
    // Serde's message could quote a personal value.
    let unread = |_| {
        Failure::fault(format!(
            "a row of {} does not read as version {}: is that still being built?",
            P::NAME,
            P::VERSION
        ))
    };
    Ok(Row { key, version, data: serde_json::from_str(data.get()).map_err(unread)? })
}

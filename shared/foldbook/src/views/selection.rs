//! Which rows a query lists, and the range of the index that holds them.

use super::{
    cursor, order,
    rows::{StoredRow, group_key, item_at, listed_item_key},
    stored_keys::stored_prefix,
};
use crate::{
    aws::ItemKey,
    encoding::{derived_id, time_in_a_url},
    failure::{Failure, Result},
    progress::GenerationId,
};
use foldbook_core::erased::{ListingDef, SortKey, SortKind, ViewDef, is_between_millis, quoted};
use schemars::JsonSchema;
use serde::Serialize;

/// Either a prefix, or any of the rest.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowSelection {
    /// What their keys start with. The first segment must be whole.
    pub prefix: Option<String>,
    /// With none, the view's first.
    pub listing: Option<String>,
    pub group: Option<String>,
    pub is_descending: bool,
    pub from: Option<Bound>,
    pub to: Option<Bound>,
}

/// One end of a range, which includes it.
#[derive(Clone, Debug)]
pub(crate) enum Bound {
    /// Only the listing says which type it is to be read as.
    FromUrl(String),
    Typed(SortKey),
}

/// How many rows a listing has, up to 10,000 or 32 MB of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Count {
    /// The rows that were counted.
    pub count: u64,
    /// Whether the count stopped at its bound.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more: bool,
}

impl RowSelection {
    pub(super) fn check(&self) -> Result<()> {
        let Some(prefix) = &self.prefix else { return Ok(()) };
        stored_prefix(prefix).map_err(Failure::invalid)?;
        if self.group.is_some() {
            return Err(Failure::invalid("give prefix or group, not both"));
        }
        if self.listing.is_some() || self.is_descending || self.from.is_some() || self.to.is_some() {
            return Err(Failure::invalid("listing, order, from and to do not apply to a list by prefix"));
        }
        Ok(())
    }
}

/// A part of one group of one listing, in one direction.
pub(super) struct Range<'a> {
    generation: &'a GenerationId,
    view: &'a ViewDef,
    /// The listing's place among the view's.
    index: usize,
    pub group: String,
    pub least: Option<String>,
    pub most: Option<String>,
    pub is_descending: bool,
    /// What its cursors start with, so that no other query takes them. It holds across generations.
    tag: String,
}

impl<'a> Range<'a> {
    /// `index` is the place among the view's listings of the one that is read.
    pub fn of(selection: &RowSelection, view: &'a ViewDef, index: usize, generation: &'a GenerationId) -> Result<Self> {
        let ListingDef { name, kind, is_grouped, .. } = view.listings[index];
        let group = selection.group.as_deref().unwrap_or_default();
        if is_grouped && selection.group.is_none() {
            return Err(Failure::invalid(format!("the listing {name} has groups: name one with ?group=")));
        }
        if !is_grouped && !group.is_empty() {
            return Err(Failure::invalid(format!("the listing {name} has no groups: leave group out")));
        }
        let read = |end, bound: &Option<Bound>| bound.as_ref().map(|bound| bound.read(end, kind)).transpose();
        let least = read("from", &selection.from)?.map(|value| match &selection.from {
            Some(Bound::FromUrl(text)) if kind == SortKind::Time && is_between_millis(text) => {
                order::just_after(&value)
            }
            _ => order::place(&value, ""),
        });
        let most = read("to", &selection.to)?.map(|value| order::just_after(&value));
        if most.is_some() && least > most {
            return Err(Failure::invalid("from is greater than to; from is the lesser end in either order"));
        }
        let is_descending = selection.is_descending;
        let query = format!("{:?}", (view.name, name, group, &least, &most, is_descending));
        let tag = format!("{}.", &derived_id(&[query.as_bytes()])[..8]);
        Ok(Self { generation, view, index, group: group_key(generation, name, group), least, most, is_descending, tag })
    }

    pub fn cursor_after(&self, row: &StoredRow) -> String {
        format!("{}{}", self.tag, cursor::write(row.order.as_deref().unwrap_or_default()))
    }

    pub fn start(&self, cursor: &str) -> Result<Start> {
        let encoded = cursor.strip_prefix(&self.tag).ok_or_else(cursor::not_of_this_query)?;
        let place = cursor::read(encoded, "")?;
        // DynamoDB fails a query that starts outside its range.
        if self.least.iter().any(|least| place < *least) || self.most.iter().any(|most| place > *most) {
            return Err(cursor::not_of_this_query());
        }
        let row = item_at(self.generation, order::key_at(&place));
        Ok(Start { item: listed_item_key(row, self.view, self.index), place })
    }
}

/// The entry of the index after which a page starts.
pub(super) struct Start {
    pub item: ItemKey,
    pub place: String,
}

pub(super) fn no_listing(view: &ViewDef, asked: Option<&str>) -> Failure {
    let names = view.listings.iter().map(|listing| listing.name).collect::<Vec<_>>().join(", ");
    let view = view.name;
    Failure::invalid(match asked {
        Some(asked) if !names.is_empty() => format!("the view {view} has no listing {}; it has {names}", quoted(asked)),
        _ => format!("the view {view} has no listings: list it with ?prefix=ID"),
    })
}

impl Bound {
    fn read(&self, end: &str, kind: SortKind) -> Result<SortKey> {
        let (value, wanted) = match kind {
            SortKind::Integer => (self.as_integer(), "a whole number of up to 64 bits"),
            SortKind::Time => (self.as_time(), "a date and time with a zone, such as 2026-03-31T23:59:59Z"),
            SortKind::Text => (self.as_text(), "text of up to 200 bytes"),
        };
        value.ok_or_else(|| Failure::invalid(format!("{end} must be {wanted} for this listing, not {}", self.shown())))
    }

    fn as_integer(&self) -> Option<SortKey> {
        let number = match self {
            Self::FromUrl(text) => text.trim().parse().ok()?,
            Self::Typed(SortKey::Integer(number)) => *number,
            Self::Typed(_) => return None,
        };
        (i64::MIN.into()..=u64::MAX.into()).contains(&number).then_some(SortKey::Integer(number))
    }

    fn as_time(&self) -> Option<SortKey> {
        match self {
            Self::FromUrl(text) => time_in_a_url(text).ok().map(SortKey::Time),
            Self::Typed(value) => matches!(value, SortKey::Time(_)).then(|| value.clone()),
        }
    }

    fn as_text(&self) -> Option<SortKey> {
        let (Self::FromUrl(text) | Self::Typed(SortKey::Text(text))) = self else { return None };
        Some(SortKey::Text(text.clone())).filter(|value| !order::is_too_long(value))
    }

    fn shown(&self) -> String {
        match self {
            Self::FromUrl(text) | Self::Typed(SortKey::Text(text)) => quoted(text),
            Self::Typed(SortKey::Integer(number)) => number.to_string(),
            Self::Typed(SortKey::Time(time)) => time.to_string(),
        }
    }
}

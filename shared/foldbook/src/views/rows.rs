//! The item shape of the views table.
//!
//! The partition key is a generation and the first segment of the row's key, so one stream's rows
//! are stored together. Rows sort under `r/`, and their lines under `l/`. An item has one place in the index, so
//! a row stands in its view's first listing itself, and in each further one by a copy under `i/`.
//! The pieces that are merged into a row when it is read, which are parts and shares, are stored under `p/`.

use super::{
    order::{self, END},
    stored_keys::{stored_group, stored_key},
};
use crate::{aws::ItemKey, encoding::sortable, progress::GenerationId};
use foldbook_core::{
    Tenant, Version,
    erased::{EncodedRow, ListingDef, ListingPlace, ViewDef, limits::MAX_ROW_BYTES, quoted},
};
use serde::{Deserialize, Serialize};

/// A row, a copy or a piece of one, a line or a tombstone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredRow {
    pub pk: String,
    pub sk: String,
    /// The version of the last event that changed it; for a shared row, the number of changes.
    #[serde(rename = "v")]
    pub version: u64,
    /// None in a tombstone, which keeps a late write from bringing the row back.
    #[serde(rename = "b", default, skip_serializing_if = "Option::is_none")]
    pub json: Option<String>,
    /// These two are the keys of the index `listed`.
    #[serde(rename = "g", default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(rename = "o", default, skip_serializing_if = "Option::is_none")]
    pub order: Option<String>,
    /// The row's key, where `pk` and `sk` hold only a hash of it.
    #[serde(rename = "k", default, skip_serializing_if = "Option::is_none")]
    whole_key: Option<String>,
}

pub(super) fn row_key(generation: &GenerationId, key: &str) -> ItemKey {
    item_at(generation, &stored_key(key))
}

/// The same for a key that is in its stored form already.
pub(super) fn item_at(generation: &GenerationId, stored_key: &str) -> ItemKey {
    let (first, rest) = stored_key.split_once('/').unwrap_or((stored_key, ""));
    ItemKey::new(format!("{generation}#{first}"), format!("r/{rest}"))
}

/// What the keys of a row's lines start with.
pub(super) fn lines_key(generation: &GenerationId, key: &str) -> ItemKey {
    let row = row_key(generation, key);
    ItemKey::new(row.pk, format!("l{}{END}", &row.sk[1..]))
}

pub(super) fn line_key(generation: &GenerationId, key: &str, version: Version, index: usize) -> ItemKey {
    let lines = lines_key(generation, key);
    ItemKey::new(lines.pk, format!("{}{}.{index:06}", lines.sk, sortable(version.get())))
}

/// The key of a stream's part of a row, or of a numbered share. With no `owner`, what all of those start with.
pub(super) fn piece_key(generation: &GenerationId, key: &str, owner: &str) -> ItemKey {
    let row = row_key(generation, key);
    ItemKey::new(row.pk, format!("p{}{END}{owner}", &row.sk[1..]))
}

/// The key of the item that stands for a row in the view's listing at `index`.
pub(super) fn listed_item_key(row: ItemKey, view: &ViewDef, index: usize) -> ItemKey {
    match view.listings.get(index) {
        Some(ListingDef { name, .. }) if index > 0 => ItemKey::new(row.pk, format!("i{}{END}{name}", &row.sk[1..])),
        _ => row,
    }
}

pub(super) fn group_key(generation: &GenerationId, listing: &str, group: &str) -> String {
    format!("{generation}/{listing}#{}", stored_group(group))
}

/// The generation that an item belongs to; none for one that is no row.
pub(super) fn generation_of(key: &ItemKey) -> Option<GenerationId> {
    GenerationId::parse(Tenant::split(&key.pk).1.split_once('#')?.0)
}

/// The items of one row.
pub(super) struct RowItems {
    pub row: StoredRow,
    /// One for each further listing. It is a tombstone where the row is not in that listing.
    pub copies: Vec<StoredRow>,
}

impl RowItems {
    /// With no `row`, tombstones.
    pub fn new(
        view: &ViewDef,
        generation: &GenerationId,
        key: &str,
        version: u64,
        row: Option<EncodedRow>,
    ) -> Result<Self, String> {
        let item = |index: usize| {
            let place = row.as_ref().and_then(|row| row.places.get(index)?.as_ref());
            let json = row.as_ref().filter(|_| index == 0 || place.is_some()).map(|row| row.json.clone());
            let item = listed_item_key(row_key(generation, key), view, index);
            let stored = StoredRow::new(item, key, version, json)?;
            Ok(match view.listings.get(index).zip(place) {
                Some((listing, place)) => stored.listed(generation, listing, place),
                None => stored,
            })
        };
        Ok(Self { row: item(0)?, copies: (1..view.listings.len()).map(item).collect::<Result<_, String>>()? })
    }
}

impl StoredRow {
    /// With no `json`, a tombstone.
    pub fn new(item: ItemKey, key: &str, version: u64, json: Option<String>) -> Result<Self, String> {
        let whole_key = (json.is_some() && stored_key(key) != key).then(|| key.to_owned());
        if [&json, &whole_key].into_iter().flatten().map(String::len).sum::<usize>() > MAX_ROW_BYTES {
            return Err(format!("the row {} is over the limit of {} KiB", quoted(key), MAX_ROW_BYTES / 1024));
        }
        Ok(Self { pk: item.pk, sk: item.sk, version, json, group: None, order: None, whole_key })
    }

    fn listed(self, generation: &GenerationId, listing: &ListingDef, place: &ListingPlace) -> Self {
        let group = Some(group_key(generation, listing.name, &place.group));
        Self { group, order: Some(order::place(&place.order, &stored_key(&self.key()))), ..self }
    }

    pub fn tombstone(&self, version: u64) -> Self {
        Self { version, json: None, group: None, order: None, whole_key: None, ..self.clone() }
    }

    /// What it counts as against a page's bytes.
    pub fn bytes(&self) -> usize {
        self.json.as_ref().map_or(0, String::len)
    }

    pub fn is_row(&self) -> bool {
        self.sk.starts_with("r/")
    }

    pub fn is_copy(&self) -> bool {
        self.sk.starts_with("i/")
    }

    pub fn is_piece(&self) -> bool {
        self.sk.starts_with("p/")
    }

    /// Of a piece: the aggregate whose stream has written it. None for a share.
    pub fn aggregate(&self) -> Option<&str> {
        Some(self.sk.split_once(END)?.1.split_once('-')?.0)
    }

    /// The row's key as routes have it.
    pub fn key(&self) -> String {
        if let Some(key) = &self.whole_key {
            return key.clone();
        }
        let first = self.pk.split_once('#').unwrap_or_default().1;
        match self.sk.get(2..).and_then(|rest| rest.split(END).next()).unwrap_or_default() {
            "" => first.into(),
            rest => format!("{first}/{rest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use foldbook_core::erased::{SortKey, SortKind};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        /// A listing's cursor is a row's place in the index, and the row's key is found again from that.
        #[test]
        fn a_row_gives_back_its_key(key in "([a#@é/\u{1}\u{7f}]|x{300}){0,6}", order in "[a\u{1}]{0,3}") {
            let generation = GenerationId::new("total", 2);
            let item_key = row_key(&generation, &key);
            prop_assert_eq!(generation_of(&item_key), Some(generation.clone()));
            let listing = ListingDef { name: "text", kind: SortKind::Text, is_grouped: true, is_by_key: false };
            let place = ListingPlace { group: "g".into(), order: SortKey::Text(order) };
            let stored = StoredRow::new(item_key, &key, 1, Some("{}".into())).unwrap().listed(&generation, &listing, &place);
            let found = item_at(&generation, order::key_at(stored.order.as_ref().unwrap()));
            prop_assert_eq!((stored.key(), found.pk, found.sk), (key, stored.pk, stored.sk));
        }
    }
}

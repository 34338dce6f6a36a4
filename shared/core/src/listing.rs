//! The orders in which a view lists its rows.

use crate::Timestamp;
use std::fmt;

/// One listing of the rows `P`, for [`Projection::listings`](crate::Projection::listings).
///
/// ```
/// # use foldbook_core::ListedBy;
/// struct ShowRow { venue: String, price: u32, free_seats: u32 }
///
/// let on_sale = ListedBy::new("price", |show: &ShowRow| show.price)
///     .grouped(|show| show.venue.clone())
///     .only(|show| show.free_seats > 0);
/// ```
#[must_use]
pub struct ListedBy<P> {
    pub(crate) name: &'static str,
    pub(crate) kind: SortKind,
    order: Box<dyn Fn(&P) -> SortKey>,
    pub(crate) group: Option<fn(&P) -> String>,
    is_listed: fn(&P) -> bool,
    pub(crate) is_by_key: bool,
}

impl<P: 'static> ListedBy<P> {
    /// Lists rows by `order`, and then by key. The name is from `a-z 0-9 -`.
    pub fn new<O: SortValue + 'static>(name: &'static str, order: fn(&P) -> O) -> Self {
        let order = Box::new(move |row: &P| order(row).key());
        Self { name, kind: O::KIND, order, group: None, is_listed: |_| true, is_by_key: false }
    }

    /// Lists rows by key alone, so that none ever moves. A schedule can go through such a listing.
    pub fn key(name: &'static str) -> Self {
        Self { is_by_key: true, ..Self::new(name, |_| "") }
    }

    /// Splits it into groups, each listed on its own.
    pub fn grouped(self, group: fn(&P) -> String) -> Self {
        Self { group: Some(group), ..self }
    }

    /// Leaves out the rows for which this is false.
    pub fn only(self, is_listed: fn(&P) -> bool) -> Self {
        Self { is_listed, ..self }
    }

    pub(crate) fn place(&self, row: &P) -> Option<ListingPlace> {
        let group = || self.group.map(|group| group(row)).unwrap_or_default();
        (self.is_listed)(row).then(|| ListingPlace { group: group(), order: (self.order)(row) })
    }
}

/// Where a row stands in one listing.
#[derive(Clone, Debug)]
pub struct ListingPlace {
    /// Empty in a listing with no groups.
    pub group: String,
    /// Its order within that group.
    pub order: SortKey,
}

/// A store keeps hashes of this text, so a change to its spelling would rebuild views.
impl fmt::Display for ListingPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.order {
            SortKey::Integer(order) => write!(f, "{}/{order}", self.group),
            SortKey::Time(order) => write!(f, "{}/{order}", self.group),
            SortKey::Text(order) => write!(f, "{}/{order}", self.group),
        }
    }
}

/// The type of a listing's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortKind {
    /// From the least `i64` to the greatest `u64`.
    Integer,
    /// A [`Timestamp`].
    Time,
    /// By Unicode code point, so `Z` comes before `a`.
    Text,
}

/// A value of some [`SortKind`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SortKey {
    /// Within the range of [`SortKind::Integer`].
    Integer(i128),
    /// An instant.
    Time(Timestamp),
    /// Any text.
    Text(String),
}

/// What a listing can be ordered by: an integer of up to 64 bits, a [`Timestamp`], or text, by its first 200 bytes.
///
/// It is not for apps to implement: give a listing one of these.
pub trait SortValue {
    #[doc(hidden)]
    const KIND: SortKind;
    #[doc(hidden)]
    fn key(self) -> SortKey;
}

macro_rules! sort_values {
    ($kind:ident: $($type:ty),+) => {$(
        impl SortValue for $type {
            const KIND: SortKind = SortKind::$kind;
            fn key(self) -> SortKey {
                SortKey::$kind(self.into())
            }
        }
    )+};
}

sort_values!(Integer: i8, i16, i32, i64, u8, u16, u32, u64);
sort_values!(Time: Timestamp);
sort_values!(Text: String, &str);

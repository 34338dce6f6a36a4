//! Read models.

use crate::{
    Aggregate, Caller, Join, ListedBy, Recorded,
    erased::{Change, EncodedRow, RowChange},
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use std::marker::PhantomData;

/// A view of an aggregate's events, and with [`Projection::joins`] of others' too. The implementing type is a row.
///
/// A stream's rows are stored under its id: in `account-42`, the key `""` is served at
/// `GET /views/{NAME}/42` and the key `"2026-03"` at `GET /views/{NAME}/42/2026-03`.
///
/// ```
#[doc = include_str!("hidden_example.txt")]
/// #[derive(Default, Serialize, Deserialize, JsonSchema)]
/// struct Total { total: i64 }
///
/// impl Projection for Total {
///     type Source = Till;
///     const NAME: &str = "total";
///
///     fn project(_: &Recorded<Event>, till: &Till, rows: &mut Rows<Self>) {
///         rows.put("", Self { total: till.total });
///     }
/// }
/// ```
pub trait Projection: Default + Serialize + DeserializeOwned + JsonSchema + 'static {
    /// The aggregate whose events it follows.
    type Source: Aggregate;
    /// Its name in routes, from `a-z 0-9 -`.
    const NAME: &'static str;
    /// A view whose rows change is built again by itself. Give the changed view a higher version and register both,
    /// to keep the old one current until then.
    const VERSION: u32 = 1;
    /// Whether many streams feed one row. Keys then stand alone, without the stream's id, and each
    /// write is a transaction, at twice the price.
    const SHARED: bool = false;
    /// Whether rows have lines: see [`Rows::add_line`].
    const LINES: bool = false;

    /// Says which rows an event changes. `state` is the stream's state just after the event.
    fn project(event: &Recorded<<Self::Source as Aggregate>::Event>, state: &Self::Source, rows: &mut Rows<Self>);

    /// Up to eight orders in which `GET /views/{NAME}?listing=…` lists the rows of all streams. A query that
    /// names none gets the first.
    fn listings() -> Vec<ListedBy<Self>> {
        Vec::new()
    }

    /// Up to 16 things that are added to a row when it is read: other streams' parts, other views'
    /// rows, or shares of a total.
    fn joins() -> Vec<Join<Self>> {
        Vec::new()
    }

    /// Says who may read. It is asked first with no state, which covers every row and list. If that
    /// is denied and the rows are one stream's, it is asked again with that stream's current state.
    /// [`App::allow_view`](crate::App::allow_view) adds rules that see the key or group.
    fn permit(_caller: &Caller, _state: Option<&Self::Source>) -> bool {
        false
    }
}

/// The changes that one event makes to a view. A key is any text, with `/` between segments.
pub struct Rows<P> {
    pub(crate) changes: Vec<RowChange>,
    row: PhantomData<P>,
}

impl<P: Projection> Rows<P> {
    pub(crate) fn new() -> Self {
        Self { changes: Vec::new(), row: PhantomData }
    }

    /// Sets a row. This is the cheapest change, as the old row is not read.
    pub fn put(&mut self, key: impl Into<String>, row: P) {
        self.push(key, Change::Put(encode(&row)));
    }

    /// Changes a row, which starts as `P::default()`. Use a `move` closure.
    pub fn update(&mut self, key: impl Into<String>, change: impl FnOnce(&mut P) + Send + 'static) {
        self.push(key, Change::update(change, encode));
    }

    /// Removes a row. This costs a write even if there is no such row.
    pub fn remove(&mut self, key: impl Into<String>) {
        self.push(key, Change::Remove);
    }

    /// Adds a line to a row that this event also puts or updates. Each line is stored apart, so a
    /// row can have any number; they are served in pages as the row's `lines`.
    pub fn add_line(&mut self, key: impl Into<String>, line: impl Serialize) {
        let row = crate::json::text(&line).map(|json| EncodedRow { json, places: Vec::new() });
        self.push(key, Change::Line(row));
    }

    fn push(&mut self, key: impl Into<String>, change: Change) {
        self.changes.push(RowChange { key: key.into(), change, is_of_a_part: false });
    }
}

fn encode<P: Projection>(row: &P) -> Result<EncodedRow, String> {
    let places = P::listings().iter().map(|listing| listing.place(row)).collect();
    Ok(EncodedRow { json: crate::json::text(row)?, places })
}

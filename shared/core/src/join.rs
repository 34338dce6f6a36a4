//! Rows that are put together when they are read.

use crate::{
    Aggregate, Projection, Recorded,
    erased::{Change, EncodedRow, JoinDef, LookupDef, PartsDef, RowChange, SharesDef, cast, guarded, text},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{any::type_name, marker::PhantomData};

/// Something that is added to the rows `P` when they are read, for [`Projection::joins`].
/// A listing, and `update`, see a row without it.
///
/// ```
#[doc = include_str!("hidden_example.txt")]
/// use foldbook_core::Join;
///
/// /// Each till's takings, beside those of all tills.
/// #[derive(Default, Serialize, Deserialize, JsonSchema)]
/// struct Share { own: i64, of_all: i64 }
///
/// impl Projection for Share {
///     type Source = Till;
///     const NAME: &str = "share";
///
///     fn project(_: &Recorded<Event>, till: &Till, rows: &mut Rows<Self>) {
///         rows.put("", Self { own: till.total, of_all: 0 });
///     }
///
///     fn joins() -> Vec<Join<Self>> {
///         vec![Join::lookup(|_| ["all".to_owned()], |row, _, all: Takings| row.of_all = all.total)]
///     }
/// }
///
/// #[derive(Default, Serialize, Deserialize, JsonSchema)]
/// struct Takings { total: i64 }
///
/// impl Projection for Takings {
///     type Source = Till;
///     const NAME: &str = "takings";
///     const SHARED: bool = true;
///
///     fn project(event: &Recorded<Event>, _: &Till, rows: &mut Rows<Self>) {
///         let Event::Taken { amount } = event.data;
///         rows.update("all", move |row| row.total += amount);
///     }
///
///     fn joins() -> Vec<Join<Self>> {
///         vec![Join::shares(16, |row, share| row.total += share.total)]
///     }
/// }
/// ```
#[must_use]
pub struct Join<P> {
    pub(crate) def: JoinDef,
    row: PhantomData<P>,
}

impl<P: Projection> Join<P> {
    /// Has the view follow the aggregate `A` too. Each of its streams keeps a part of any rows that
    /// `project` names, and `merge` adds a row's parts to it in the order of their streams' names.
    pub fn parts<A: Aggregate, T: Default + Serialize + DeserializeOwned + 'static>(
        project: fn(&Recorded<A::Event>, &A, &mut Parts<T>),
        merge: fn(&mut P, T),
    ) -> Self {
        let project = move |event: &dyn std::any::Any, state: &dyn std::any::Any| {
            guarded(|| {
                let mut parts = Parts { changes: Vec::new(), part: PhantomData };
                project(cast(event)?, cast(state)?, &mut parts);
                Ok(parts.changes)
            })
        };
        let merge = Box::new(move |row: &str, parts: &[&str]| merged(row, parts, merge));
        Self::of(JoinDef::Parts(PartsDef { source: A::NAME, project: Box::new(project), merge }))
    }

    /// Fills in fields from the rows of the view `Q` that have these keys, up to 100. A row that does
    /// not exist, or that the caller may not read, is passed over. It comes without its own lookups.
    pub fn lookup<Q: Projection, K: IntoIterator<Item = String> + 'static>(
        keys: fn(&P) -> K,
        fill: fn(&mut P, &str, Q),
    ) -> Self {
        let keys = move |row: &str| guarded(|| Ok(keys(&read(row)?).into_iter().collect()));
        let fill = move |row: &str, found: &[(&str, &str)]| {
            changed(row, |row| found.iter().try_for_each(|(key, other)| read(other).map(|other| fill(row, key, other))))
        };
        Self::of(JoinDef::Lookup(LookupDef {
            view: Q::NAME,
            version: Q::VERSION,
            keys: Box::new(keys),
            fill: Box::new(fill),
        }))
    }

    /// Spreads each row of a [`SHARED`](Projection::SHARED) view over 2 to 100 shares, so that its streams do not
    /// all take turns at one item. `rows.update` changes one share, and `add` adds a share to the row.
    pub fn shares(count: u8, add: fn(&mut P, P)) -> Self {
        Self::of(JoinDef::Shares(SharesDef { count, merge: Box::new(move |row, shares| merged(row, shares, add)) }))
    }

    fn of(def: JoinDef) -> Self {
        Self { def, row: PhantomData }
    }
}

/// The changes that one event makes to its stream's parts of rows. A key is a row's whole key, as in its URL.
pub struct Parts<T> {
    changes: Vec<RowChange>,
    part: PhantomData<T>,
}

impl<T: Default + Serialize + DeserializeOwned + 'static> Parts<T> {
    /// Sets this stream's part of a row.
    pub fn put(&mut self, key: impl Into<String>, part: T) {
        self.push(key, Change::Put(encode(&part)));
    }

    /// Changes this stream's part of a row, which starts as `T::default()`. Use a `move` closure.
    pub fn update(&mut self, key: impl Into<String>, change: impl FnOnce(&mut T) + Send + 'static) {
        self.push(key, Change::update(change, encode));
    }

    /// Takes this stream's part out of a row.
    pub fn remove(&mut self, key: impl Into<String>) {
        self.push(key, Change::Remove);
    }

    fn push(&mut self, key: impl Into<String>, change: Change) {
        self.changes.push(RowChange { key: key.into(), change, is_of_a_part: true });
    }
}

fn encode<T: Serialize>(part: &T) -> Result<EncodedRow, String> {
    Ok(EncodedRow { json: text(part)?, places: Vec::new() })
}

fn read<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| format!("what is stored does not read as {}: {error}", type_name::<T>()))
}

fn changed<P: Projection>(row: &str, change: impl FnOnce(&mut P) -> Result<(), String>) -> Result<String, String> {
    guarded(|| {
        let mut row = read(row)?;
        change(&mut row)?;
        text(&row)
    })
}

fn merged<P: Projection, T: DeserializeOwned>(
    row: &str,
    parts: &[&str],
    merge: fn(&mut P, T),
) -> Result<String, String> {
    changed(row, |row| parts.iter().try_for_each(|part| read(part).map(|part| merge(row, part))))
}

//! Views behind function pointers. Rows and their parts pass as JSON.

use super::{Domain, ListingPlace, SchemaOf, SortKind, cast, guarded, limits::MAX_TRANSACTION_ITEMS, quietly, text};
use crate::{Aggregate, Caller, Projection, Rows, StreamId, reading::Form};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use std::any::Any;

/// Each is written on every change of a row.
const MAX_LISTINGS: usize = 8;
const MAX_JOINS: usize = 16;
const MAX_SHARES: u8 = 100;

/// A row, a part or a line as JSON.
#[derive(Clone, Debug)]
pub struct EncodedRow {
    pub json: String,
    /// Where a row stands in each of its view's listings.
    pub places: Vec<Option<ListingPlace>>,
}

#[derive(Clone, Copy)]
pub struct ListingDef {
    pub name: &'static str,
    pub kind: SortKind,
    pub is_grouped: bool,
    pub is_by_key: bool,
}

impl ListingDef {
    /// What can be told of its index keys without running its closures: `price:integer:grouped`. The registry
    /// stores this text, so a change to its spelling would rebuild every view that has a listing.
    pub fn layout(&self) -> String {
        let kind = match self.kind {
            SortKind::Integer => "integer",
            SortKind::Time => "time",
            SortKind::Text => "text",
        };
        format!("{}:{kind}{}", self.name, if self.is_grouped { ":grouped" } else { "" })
    }
}

/// Makes a row from the JSON of the one before it.
pub type Update = Box<dyn FnOnce(Option<&str>) -> Result<EncodedRow, String> + Send>;

pub enum Change {
    Put(Result<EncodedRow, String>),
    Update(Update),
    Remove,
    Line(Result<EncodedRow, String>),
}

impl Change {
    /// What it makes of the JSON of the `old` row; none if it removes that. A line gives itself.
    pub fn apply(self, old: Option<&str>) -> Result<Option<EncodedRow>, String> {
        match self {
            Self::Put(new) | Self::Line(new) => new.map(Some),
            Self::Update(update) => update(old).map(Some),
            Self::Remove => Ok(None),
        }
    }

    /// What the change makes of a made-up row, or of none. None for a removal, and where the app's code fails on that.
    pub fn tried_on(self, row: Option<&str>) -> Option<EncodedRow> {
        match self {
            Self::Put(row) | Self::Line(row) => row.ok(),
            Self::Update(update) if cfg!(panic = "unwind") => quietly(|| update(row)).ok(),
            Self::Update(_) | Self::Remove => None,
        }
    }

    pub(crate) fn update<T: Default + DeserializeOwned + 'static>(
        change: impl FnOnce(&mut T) + Send + 'static,
        encode: fn(&T) -> Result<EncodedRow, String>,
    ) -> Self {
        Self::Update(Box::new(move |old| {
            let mut row = match old {
                Some(json) => serde_json::from_str(json)
                    .map_err(|error| format!("a stored row no longer reads ({error}): rebuild the view"))?,
                None => T::default(),
            };
            guarded(|| {
                change(&mut row);
                encode(&row)
            })
        }))
    }
}

pub struct RowChange {
    pub key: String,
    pub change: Change,
    /// Whether it changes the stream's part of that row, and not the row itself.
    pub is_of_a_part: bool,
}

/// It is given an event as a `Recorded`, and the state after it.
type Project = Box<dyn Fn(&dyn Any, &dyn Any) -> Result<Vec<RowChange>, String> + Send + Sync>;
/// Adds parts or shares to a row.
pub type Merge = Box<dyn Fn(&str, &[&str]) -> Result<String, String> + Send + Sync>;
type LookupKeys = Box<dyn Fn(&str) -> Result<Vec<String>, String> + Send + Sync>;
/// It is given a row, and the key and JSON of each row that was found for it.
type Fill = Box<dyn Fn(&str, &[(&str, &str)]) -> Result<String, String> + Send + Sync>;

pub enum JoinDef {
    Parts(PartsDef),
    Shares(SharesDef),
    Lookup(LookupDef),
}

pub struct PartsDef {
    pub source: &'static str,
    pub(crate) project: Project,
    pub merge: Merge,
}

pub struct SharesDef {
    pub count: u8,
    pub merge: Merge,
}

impl SharesDef {
    /// The number of the share that a stream changes. Stored rows depend on it.
    pub fn share_of(&self, stream: &StreamId) -> u16 {
        let hash = Sha256::digest(stream.as_str());
        u16::from_be_bytes([hash[0], hash[1]]) % u16::from(self.count)
    }
}

pub struct LookupDef {
    pub view: &'static str,
    pub version: u32,
    pub keys: LookupKeys,
    pub fill: Fill,
}

pub struct ViewDef {
    pub name: &'static str,
    pub version: u32,
    /// The aggregate whose streams write the rows themselves.
    pub source: &'static str,
    pub shared: bool,
    pub listings: Vec<ListingDef>,
    pub lines: bool,
    pub schema: SchemaOf,
    /// The form of its rows.
    pub form: fn() -> Form,
    pub permit: fn(&Caller, Option<&dyn Any>) -> Result<bool, String>,
    /// The JSON of the default row.
    pub empty_row: fn() -> Result<String, String>,
    project: Project,
    joins: Vec<JoinDef>,
}

impl ViewDef {
    pub(crate) fn of<P: Projection>() -> Self {
        let listings = P::listings().into_iter().map(|listing| ListingDef {
            name: listing.name,
            kind: listing.kind,
            is_grouped: listing.group.is_some(),
            is_by_key: listing.is_by_key,
        });
        Self {
            name: P::NAME,
            version: P::VERSION,
            source: P::Source::NAME,
            shared: P::SHARED,
            listings: listings.collect(),
            lines: P::LINES,
            schema: |generator| generator.subschema_for::<P>(),
            form: || Form::of::<P>().without_defaults(),
            permit: |caller, state| {
                guarded(|| Ok(caller.is_system() || P::permit(caller, state.map(cast).transpose()?)))
            },
            empty_row: || guarded(|| text(&P::default())),
            project: Box::new(|event, state| {
                guarded(|| {
                    let mut rows = Rows::new();
                    P::project(cast(event)?, cast(state)?, &mut rows);
                    Ok(rows.changes)
                })
            }),
            joins: P::joins().into_iter().map(|join| join.def).collect(),
        }
    }

    /// The name of the listing that a query gets if it names none.
    pub fn default_listing(&self) -> Option<&'static str> {
        self.listings.first().map(|listing| listing.name)
    }

    /// Every aggregate that it follows.
    pub fn sources(&self) -> impl Iterator<Item = &'static str> {
        [self.source].into_iter().chain(self.parts().map(|parts| parts.source))
    }

    pub fn follows(&self, aggregate: &str) -> bool {
        self.sources().any(|source| source == aggregate)
    }

    /// What an event of `aggregate` changes, given the state after it.
    pub fn project(&self, aggregate: &str, event: &dyn Any, state: &dyn Any) -> Result<Vec<RowChange>, String> {
        let mut changes = if aggregate == self.source { (self.project)(event, state)? } else { Vec::new() };
        for parts in self.parts().filter(|parts| parts.source == aggregate) {
            changes.extend((parts.project)(event, state)?);
        }
        Ok(changes)
    }

    /// The key, as routes have it, of the row that an event of `stream` changes. It fails if this view allows no such change.
    pub fn key_changed(&self, stream: &StreamId, row: &RowChange) -> Result<String, String> {
        if self.shares().is_some() && !row.is_of_a_part && !matches!(row.change, Change::Update(_)) {
            return Err("a view with shares can only update its rows".into());
        }
        if matches!(row.change, Change::Line(_)) && (!self.lines || self.shared) {
            return Err("add_line needs a view with LINES and without SHARED".into());
        }
        Ok(match row.key.as_str() {
            key if self.shared || row.is_of_a_part => key.into(),
            "" => stream.id().into(),
            key => format!("{}/{key}", stream.id()),
        })
    }

    /// How many shared rows one commit may change. Their transaction also holds a position, and each row's copies.
    pub fn most_shared_rows(&self) -> usize {
        (MAX_TRANSACTION_ITEMS - 1) / self.listings.len().max(1)
    }

    pub fn parts(&self) -> impl Iterator<Item = &PartsDef> {
        self.joins.iter().filter_map(|join| if let JoinDef::Parts(parts) = join { Some(parts) } else { None })
    }

    pub fn shares(&self) -> Option<&SharesDef> {
        self.joins.iter().find_map(|join| if let JoinDef::Shares(shares) = join { Some(shares) } else { None })
    }

    pub fn lookups(&self) -> impl Iterator<Item = &LookupDef> {
        self.joins.iter().filter_map(|join| if let JoinDef::Lookup(lookup) = join { Some(lookup) } else { None })
    }

    /// Whether a row is stored in more items than its own.
    pub fn has_pieces(&self) -> bool {
        self.parts().next().is_some() || self.shares().is_some()
    }

    /// Labels of which an app may have no two alike.
    pub(crate) fn labels(&self) -> impl Iterator<Item = String> {
        let listings = self.listings.iter().map(|listing| format!("listing {}", listing.name));
        let joins = self.joins.iter().filter_map(|join| match join {
            JoinDef::Parts(parts) => Some(format!("join with {}", parts.source)),
            JoinDef::Shares(_) => Some("split into shares".into()),
            JoinDef::Lookup(_) => None,
        });
        listings.chain(joins).map(|label| format!("{label} of {} v{}", self.name, self.version))
    }

    pub(crate) fn mistake(&self, domain: &Domain) -> Option<String> {
        let views = &domain.views;
        let mut of_all_versions = views.iter().filter(|view| view.name == self.name).flat_map(Self::sources);
        let is_mixed = of_all_versions.any(|source| domain.is_common(source) != domain.is_common(self.source));
        let unknown = self.lookups().find(|lookup| views.iter().all(|view| view.name != lookup.view));
        let mistake = match self.shares() {
            _ if let Some(lookup) = unknown => format!("looks up {}, which is not registered", lookup.view),
            _ if self.listings.len() > MAX_LISTINGS => format!("is over the limit of {MAX_LISTINGS} listings"),
            _ if is_mixed => "follows COMMON aggregates and others: use a lookup".into(),
            _ if self.joins.len() > MAX_JOINS => format!("is over the limit of {MAX_JOINS} joins"),
            Some(shares) if !(2..=MAX_SHARES).contains(&shares.count) => format!("may have 2 to {MAX_SHARES} shares"),
            Some(_) if !self.shared => "has shares, and so must be SHARED".into(),
            Some(_) if !self.listings.is_empty() => "has shares, so no item holds a whole row to be listed by".into(),
            _ => return None,
        };
        Some(format!("the view {} {mistake}", self.name))
    }
}

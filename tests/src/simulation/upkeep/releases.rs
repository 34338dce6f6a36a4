//! The builds that an upkeep run deploys.

use super::desks::{AnyDesk, Board, DECLARED, Deed, Desk, Done, Enter, FIRST, OTHER, Shown, Told, UNDECLARED};
use crate::simulation::world::World;
use foldbook::{Error, Request, Store};
use foldbook_core::{App, Caller, Projection};

/// How a build's desks and view differ from the first one's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Edit {
    #[default]
    None,
    ViewVersion,
    /// `project` changes, and `VERSION` does not.
    ViewBody,
    Evolve,
    /// An earlier build, whose seats are not unique yet.
    NoRule,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Naming {
    #[default]
    First,
    Declared,
    /// No deploy may let this through.
    Undeclared,
}

/// The default is the first build.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Release {
    pub edit: Edit,
    /// Of the saga and the publisher that every build has.
    pub naming: Naming,
    pub has_a_late_saga: bool,
    pub lacks_a_publisher: bool,
}

type Usual = Desk<1, true>;
type Heavy = Desk<2, true>;
type Lawless = Desk<1, false>;

impl Release {
    pub fn any_second(world: &World) -> Self {
        Self {
            edit: [Edit::None, Edit::ViewVersion, Edit::ViewBody, Edit::Evolve][world.index(4)],
            naming: [Naming::First, Naming::Declared][world.index(2)],
            has_a_late_saga: world.one_in(2),
            lacks_a_publisher: world.one_in(2),
        }
    }

    pub fn app(self) -> App {
        // Each cold start leaks these few bytes.
        let app = App::new("desks").aggregate::<Board>().built_from(format!("{self:?}").leak());
        match self.edit {
            Edit::None => self.add::<Usual, Done<_, 1, 1>>(app),
            Edit::ViewVersion => self.add::<Usual, Done<_, 2, 2>>(app),
            Edit::ViewBody => self.add::<Usual, Done<_, 1, 2>>(app),
            Edit::Evolve => self.add::<Heavy, Done<_, 1, 1>>(app),
            Edit::NoRule => self.add::<Lawless, Done<_, 1, 1>>(app),
        }
    }

    fn add<D: AnyDesk, V: Projection<Source = D>>(self, app: App) -> App {
        let app = app.aggregate::<D>().projection::<V>();
        let app = match self.naming {
            Naming::First => app.saga::<Enter<D, FIRST>>().publisher::<Told<D, FIRST>>(),
            Naming::Declared => app.saga::<Enter<D, DECLARED>>().publisher::<Told<D, DECLARED>>(),
            Naming::Undeclared => app.saga::<Enter<D, UNDECLARED>>().publisher::<Told<D, UNDECLARED>>(),
        };
        let app = if self.has_a_late_saga { app.saga::<Enter<D, OTHER>>() } else { app };
        if self.lacks_a_publisher { app } else { app.publisher::<Told<D, OTHER>>() }
    }

    /// `store` must run this build.
    pub async fn send(self, store: &Store, desk: &str, deed: Deed) -> Result<(), Error> {
        let request = Request::by(Caller::local());
        let sent = match self.edit {
            Edit::None | Edit::ViewVersion | Edit::ViewBody => store.execute::<Usual>(desk, deed, request).await,
            Edit::Evolve => store.execute::<Heavy>(desk, deed, request).await,
            Edit::NoRule => store.execute::<Lawless>(desk, deed, request).await,
        };
        sent.map(drop)
    }

    pub async fn row(self, store: &Store, desk: &str) -> Result<Option<Shown>, Error> {
        match self.edit {
            Edit::None => row::<Usual, 1, 1>(store, desk).await,
            Edit::ViewVersion => row::<Usual, 2, 2>(store, desk).await,
            Edit::ViewBody => row::<Usual, 1, 2>(store, desk).await,
            Edit::Evolve => row::<Heavy, 1, 1>(store, desk).await,
            Edit::NoRule => row::<Lawless, 1, 1>(store, desk).await,
        }
    }

    /// The row of a desk with these operations.
    pub fn due_row(self, ops: &[u32]) -> Option<Shown> {
        let mark = if matches!(self.edit, Edit::ViewVersion | Edit::ViewBody) { 2 } else { 1 };
        let weight = ops.len() * if self.edit == Edit::Evolve { 2 } else { 1 };
        (!ops.is_empty()).then(|| Shown { ops: ops.iter().map(|op| (*op, mark)).collect(), weight })
    }
}

async fn row<D: AnyDesk, const VERSION: u32, const MARK: u32>(
    store: &Store,
    desk: &str,
) -> Result<Option<Shown>, Error> {
    Ok(store.row::<Done<D, VERSION, MARK>>(desk, &Caller::local()).await?.map(|row| row.data.shown))
}

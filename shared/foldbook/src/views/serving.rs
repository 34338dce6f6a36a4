//! Who may read a view, and which of its generations answers.

use super::min_version::MinVersion;
use crate::{
    error::Error,
    failure::{Failure, Result},
    handles::Handles,
    progress::{GenerationId, InlineState, Live, PositionRecords, Positions, Registrar, Registry},
    streams::Streams,
    vault::OpenFor,
};
use foldbook_core::{
    Ask, Caller, StreamId, Version,
    erased::{Domain, ViewDef, quoted},
};
use std::sync::Arc;

/// No generation has this number, so it has no row and no position.
const UNBUILT: u32 = 0;

/// What to read of a view.
pub(crate) struct ViewQuery<'a> {
    pub view: &'a str,
    pub caller: &'a Caller,
    pub open_for: OpenFor,
    pub limit: usize,
    pub cursor: Option<&'a str>,
    pub min_version: Option<Version>,
    /// The stream that `min_version` refers to, if the key does not name it.
    pub stream: Option<StreamId>,
    /// Reads the generation being built, once it is complete, to check it before the switch.
    pub candidate: bool,
    /// Whether the answer can say that it is stale. A typed one cannot: its reader would take it for current.
    pub takes_stale: bool,
}

/// A generation that answers.
pub(super) struct ServedView<'a> {
    /// The version that built it, or the latest if this code lacks that.
    pub view: &'a ViewDef,
    pub generation: GenerationId,
    /// The version that built it.
    pub version: u32,
    /// Whether it is known to have missed events.
    pub stale: bool,
    /// The layouts of the listings that its index holds.
    listings: Vec<String>,
    /// What its rows may lack of `min_version`.
    pub missing: Option<MissingEvents>,
}

/// Events of one stream that a generation's position has not reached.
pub(super) struct MissingEvents {
    pub stream: StreamId,
    pub reached: Version,
    pub wanted: Version,
    pub state: Option<InlineState>,
}

impl MissingEvents {
    pub fn not_reached(&self, view: &str) -> Failure {
        let Self { stream, reached, wanted, .. } = self;
        not_ready(format!("the view {view} has reached version {reached} of {stream}, not yet {wanted}"))
    }
}

impl<'a> ServedView<'a> {
    /// A view with nothing stored, whose rows are folded from their stream's start.
    fn unbuilt(view: &'a ViewDef) -> Self {
        let generation = GenerationId::new(view.name, UNBUILT);
        Self { view, generation, version: view.version, stale: false, listings: Vec::new(), missing: None }
    }

    fn reached(&self, positions: &Positions) -> Version {
        positions.of(&self.generation.clone().into()).version
    }

    /// Notes what it lacks. It fails if that cannot be folded in memory, and so must wait for the relay.
    fn hold_to(&mut self, min: &MinVersion, positions: &Positions, may_fold: bool) -> Result<()> {
        let aggregate = min.stream.aggregate();
        let reached = self.reached(positions);
        if !self.view.follows(aggregate) || reached >= min.wanted {
            return Ok(());
        }
        let missing =
            MissingEvents { stream: min.stream.clone(), reached, wanted: min.wanted, state: positions.state.clone() };
        let writes_only_own_rows = !self.view.shared && self.view.parts().all(|parts| parts.source != aggregate);
        if !may_fold || self.stale || !writes_only_own_rows {
            return Err(missing.not_reached(self.view.name));
        }
        self.missing = Some(missing);
        Ok(())
    }

    /// Whether the index holds the listing that `view` has at this place. If not, a query would miss rows.
    pub fn has_built(&self, index: usize) -> bool {
        self.view.listings.get(index).is_some_and(|listing| self.listings.get(index) == Some(&listing.layout()))
    }
}

/// The generations that answer one query.
pub(super) struct ServedViews<'a> {
    pub own: ServedView<'a>,
    /// One for each of its lookups.
    pub looked_up: Vec<ServedView<'a>>,
}

impl<'a> ServedViews<'a> {
    fn all(&self) -> impl Iterator<Item = &ServedView<'a>> {
        [&self.own].into_iter().chain(&self.looked_up)
    }

    pub fn is_stale(&self) -> bool {
        self.all().any(|served| served.stale)
    }
}

pub(super) struct Serving {
    domain: Arc<Domain>,
    positions: PositionRecords,
    registrar: Arc<Registrar>,
    streams: Arc<Streams>,
}

impl Serving {
    pub fn new(handles: &Handles) -> Self {
        Self {
            domain: handles.domain.clone(),
            positions: handles.positions.clone(),
            registrar: handles.registrar.clone(),
            streams: handles.streams.clone(),
        }
    }

    /// Authorises the read, and says what its `min_version` refers to.
    pub(super) async fn admit(&self, ask: Ask<'_>, query: &ViewQuery<'_>) -> Result<Option<MinVersion>> {
        let latest = self.latest(query.view)?;
        let own_stream = own_stream(latest, ask.key.or(ask.prefix))?;
        self.check_named_stream(latest, query.stream.as_ref(), own_stream.as_ref())?;
        let mut ask = ask;
        ask.stream = own_stream.as_ref();
        if !self.is_allowed(latest, &ask).await? {
            return Err(Error::Forbidden.into());
        }
        let Some(wanted) = query.min_version else { return Ok(None) };
        let unnamed = || Failure::invalid("min_version needs ?stream=NAME here, to say whose version it is");
        let stream = query.stream.as_ref().or(own_stream.as_ref()).ok_or_else(unnamed)?;
        let is_own = Some(stream) == own_stream.as_ref();
        Ok(Some(MinVersion { stream: stream.clone(), wanted, is_of_one_row: ask.key.is_some(), is_own }))
    }

    /// Whether `caller` could read this row at its own URL. No row has a key that is not of its view's streams.
    pub(super) async fn may_read(&self, view: &str, key: &str, caller: &Caller) -> Result<bool> {
        let view = self.latest(view)?;
        let Ok(stream) = own_stream(view, Some(key)) else { return Ok(false) };
        let mut ask = Ask::new(caller, stream.as_ref());
        ask.key = Some(key);
        self.is_allowed(view, &ask).await
    }

    pub(super) fn versions(&self, name: &str) -> impl Iterator<Item = &ViewDef> {
        self.domain.views.iter().filter(move |view| view.name == name)
    }

    pub(super) fn latest(&self, name: &str) -> Result<&ViewDef> {
        let latest = self.versions(name).max_by_key(|view| view.version);
        latest.ok_or_else(|| Failure::not_found(format!("there is no view {}", quoted(name))))
    }

    /// The view's rules are asked without a state first, which spares most callers a load.
    async fn is_allowed(&self, view: &ViewDef, ask: &Ask<'_>) -> Result<bool> {
        let is_allowed = self.domain.rules.allow_view(view, ask).map_err(Failure::inner)?;
        let Some(stream) = ask.stream.filter(|_| !is_allowed) else { return Ok(is_allowed) };
        let state = self.streams.look_at(stream).await?;
        (view.permit)(ask.caller, Some(state.folded.state())).map_err(Failure::inner)
    }

    /// A stream that the query names must be able to change the answer.
    fn check_named_stream(&self, view: &ViewDef, named: Option<&StreamId>, own: Option<&StreamId>) -> Result<()> {
        let Some(named) = named else { return Ok(()) };
        let looked_up = view.lookups().flat_map(|lookup| self.versions(lookup.view)).flat_map(ViewDef::sources);
        let mut joined: Vec<_> = view.parts().map(|parts| parts.source).chain(looked_up).collect();
        match own {
            _ if joined.contains(&named.aggregate()) => Ok(()),
            Some(own) if named != own => Err(Failure::invalid(format!("stream is {named}, but the key is of {own}"))),
            _ if named.aggregate() == view.source => Ok(()),
            _ => {
                joined.insert(0, view.source);
                let followed = joined.join(" and ");
                Err(Failure::invalid(format!("stream is {named}, but {} follows {followed} streams", view.name)))
            }
        }
    }

    /// The generations that answer a query. Each has reached `min`, or knows what it lacks.
    pub(super) async fn answering(&self, query: &ViewQuery<'_>, min: Option<&MinVersion>) -> Result<ServedViews<'_>> {
        let positions = match min {
            Some(min) => self.positions.get(&min.stream).await?,
            None => Positions::default(),
        };
        let answering_by = |registry: &Registry| match min {
            Some(min) => self.answering_at(registry, query, min, &positions),
            None => self.with_lookups(registry, query, self.served(registry, query.view, query.candidate)?),
        };
        // Around a switch the registry is read every time: a process that remembered the old generation would
        // show its callers a step back.
        let looked_up = self.versions(query.view).flat_map(ViewDef::lookups).map(|lookup| lookup.view);
        if let Some(recent) = self.registrar.recent_if_steady(looked_up.chain([query.view]))
            && let Ok(answering) = answering_by(&recent)
        {
            return Ok(answering);
        }
        answering_by(&*self.registrar.read_for_queries().await?)
    }

    /// The generation that answers plain queries, if any does.
    pub(super) async fn active(&self, view: &str) -> Result<Option<ServedView<'_>>> {
        let registry = match self.registrar.recent_if_steady([view].into_iter()) {
            Some(recent) => recent,
            None => self.registrar.read_for_queries().await?,
        };
        Ok(self.served(&registry, view, false).ok())
    }

    fn answering_at(
        &self,
        registry: &Registry,
        query: &ViewQuery<'_>,
        min: &MinVersion,
        positions: &Positions,
    ) -> Result<ServedViews<'_>> {
        let mut answering = self.with_lookups(registry, query, self.own_at(registry, query, min, positions)?)?;
        // None follows it while the first version that does is being built.
        if min.wanted > Version::ZERO && !answering.all().any(|served| served.view.follows(min.stream.aggregate())) {
            return Err(not_ready(format!("the view {} does not follow {} yet", query.view, min.stream)));
        }
        answering.own.hold_to(min, positions, min.is_of_one_row)?;
        answering.looked_up.iter_mut().try_for_each(|other| other.hold_to(min, positions, true))?;
        Ok(answering)
    }

    /// While a view is being built, as after a deploy, nothing stored may get to `min`. A row that is all one
    /// stream's needs nothing stored.
    fn own_at(
        &self,
        registry: &Registry,
        query: &ViewQuery<'_>,
        min: &MinVersion,
        positions: &Positions,
    ) -> Result<ServedView<'_>> {
        let served = self.served(registry, query.view, query.candidate);
        let view = match &served {
            Ok(served) if !served.stale || served.reached(positions) >= min.wanted => None,
            Ok(stale) => Some(stale.view),
            Err(_) => Some(self.latest(query.view)?),
        };
        let is_for_the_streams_row = min.is_own && min.is_of_one_row && min.wanted > Version::ZERO;
        match view.filter(|view| is_for_the_streams_row && !query.candidate && !view.has_pieces()) {
            Some(view) => Ok(ServedView::unbuilt(view)),
            None => served,
        }
    }

    fn with_lookups<'a>(
        &'a self,
        registry: &Registry,
        query: &ViewQuery<'_>,
        own: ServedView<'a>,
    ) -> Result<ServedViews<'a>> {
        let looked_up =
            own.view.lookups().map(|lookup| self.served(registry, lookup.view, false)).collect::<Result<_>>()?;
        let answering = ServedViews { own, looked_up };
        if answering.is_stale() && !query.takes_stale {
            return Err(not_ready(format!("the view {} is stale until it has caught up or is rebuilt", query.view)));
        }
        Ok(answering)
    }

    fn served(&self, registry: &Registry, name: &str, candidate: bool) -> Result<ServedView<'_>> {
        let chosen = registry.views.get(name).and_then(|all| all.live().find(|live| live.is_candidate == candidate));
        if candidate && chosen.is_none() {
            return Err(Failure::not_found(format!("the view {name} has no generation waiting")));
        }
        let code = self.registrar.code();
        // The rules and keys of this code would not fit the rows of other streams.
        let is_of_our_streams = |live: &Live| {
            let ours = code.version(name, live.version).or(code.latest(name));
            live.shape.zip(ours).is_none_or(|(theirs, ours)| theirs.owner == ours.shape.owner)
        };
        let live = chosen.filter(|live| live.complete || !live.is_candidate).filter(is_of_our_streams);
        let live = live.ok_or_else(|| not_ready(format!("the view {name} is being built")))?;
        let view = self.versions(name).find(|view| view.version == live.version);
        Ok(ServedView {
            view: view.map_or_else(|| self.latest(name), Ok)?,
            generation: GenerationId::new(name, live.number),
            version: live.version,
            stale: !live.complete || !code.feeds(name, live),
            listings: registry.views.get(name).map(|all| all.listings(live.number).to_vec()).unwrap_or_default(),
            missing: None,
        })
    }
}

pub(super) fn not_ready(text: String) -> Failure {
    Error::ViewNotReady(text).into()
}

/// The stream whose row has this key, unless the view is shared.
fn own_stream(view: &ViewDef, key: Option<&str>) -> Result<Option<StreamId>> {
    let id = key.filter(|_| !view.shared).and_then(|key| key.split('/').next());
    Ok(id.map(|id| StreamId::new(view.source, id)).transpose()?)
}

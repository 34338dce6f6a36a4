//! Who may read a view, and which of its generations answers.

use crate::{
    error::Error,
    failure::{Failure, Result},
    handles::Handles,
    progress::{GenerationId, Live, PositionRecords, Registrar, Registry},
    streams::Streams,
    vault::OpenFor,
};
use foldbook_core::{
    Ask, Caller, StreamId, Version,
    erased::{Domain, ViewDef, quoted},
};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

const MIN_VERSION_WAIT: Duration = Duration::from_secs(3);
/// The pause between looks at a view that is behind doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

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
}

impl ServedView<'_> {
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

    /// Authorises the read, and finds the generations once they have reached any `min_version`.
    pub(super) async fn serve(&self, ask: Ask<'_>, query: &ViewQuery<'_>) -> Result<ServedViews<'_>> {
        let latest = self.latest(query.view)?;
        let own_stream = own_stream(latest, ask.key.or(ask.prefix))?;
        self.check_named_stream(latest, query.stream.as_ref(), own_stream.as_ref())?;
        let mut ask = ask;
        ask.stream = own_stream.as_ref();
        if !self.is_allowed(latest, &ask).await? {
            return Err(Error::Forbidden.into());
        }
        let Some(wanted) = query.min_version else { return self.answering(query).await };
        let unnamed = || Failure::invalid("min_version needs ?stream=NAME here, to say whose version it is");
        self.once_at(wanted, query.stream.as_ref().or(own_stream.as_ref()).ok_or_else(unnamed)?, query).await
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

    async fn once_at(&self, wanted: Version, stream: &StreamId, query: &ViewQuery<'_>) -> Result<ServedViews<'_>> {
        let give_up = Instant::now() + MIN_VERSION_WAIT;
        let mut pause = FIRST_PAUSE;
        loop {
            match self.answering_at(wanted, stream, query).await {
                Err(failure) if matches!(failure.for_caller(), Error::ViewNotReady(_)) && Instant::now() < give_up => {}
                outcome => return outcome,
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn answering_at(&self, wanted: Version, stream: &StreamId, query: &ViewQuery<'_>) -> Result<ServedViews<'_>> {
        let answering = self.answering(query).await?;
        let positions = self.positions.get(stream).await?;
        let following = answering.all().filter(|served| served.view.follows(stream.aggregate()));
        let reached =
            following.map(|served| (positions.of(&served.generation.clone().into()).version, served.view.name));
        // None follows it while the first version that does is being built.
        match reached.min().unwrap_or((Version::ZERO, query.view)) {
            (reached, view) if reached < wanted => {
                Err(not_ready(format!("the view {view} has reached version {reached} of {stream}, not yet {wanted}")))
            }
            _ => Ok(answering),
        }
    }

    /// Around a switch the registry is read every time: a process that remembered the old generation would
    /// show its callers a step back.
    async fn answering(&self, query: &ViewQuery<'_>) -> Result<ServedViews<'_>> {
        let looked_up = self.versions(query.view).flat_map(ViewDef::lookups).map(|lookup| lookup.view);
        if let Some(recent) = self.registrar.recent_if_steady(looked_up.chain([query.view]))
            && let Ok(answering) = self.answering_by(&recent, query)
        {
            return Ok(answering);
        }
        self.answering_by(&*self.registrar.read_for_queries().await?, query)
    }

    fn answering_by(&self, registry: &Registry, query: &ViewQuery<'_>) -> Result<ServedViews<'_>> {
        let own = self.served(registry, query.view, query.candidate)?;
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

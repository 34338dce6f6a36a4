//! Finding the app's code for a stream, and its rules.

use super::sources::fingerprint;
use crate::{
    aws::lock,
    encoding::derived_id,
    error::Error,
    failure::{Failure, Result},
};
use foldbook_core::{
    Ask, Caller, StreamId, Unique,
    erased::{AggregateDef, Domain, Guarded, Rules},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

/// The aggregates that the app has registered.
#[derive(Clone)]
pub(crate) struct Aggregates {
    domain: Arc<Domain>,
    /// Those whose stored events this code would misread, each with the cause.
    stopped: Arc<Mutex<BTreeMap<String, String>>>,
}

impl Aggregates {
    pub fn new(domain: &Arc<Domain>) -> Self {
        Self { domain: domain.clone(), stopped: Arc::default() }
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    /// Fails for a stream that only other code knows, as during a deploy, or that this code would misread.
    pub fn of(&self, stream: &StreamId) -> Result<&AggregateDef> {
        let name = stream.aggregate();
        if let Some(cause) = lock(&self.stopped).get(name) {
            let stopped = Failure::fault("this code does not fit the store, and does not serve the stream");
            return Err(stopped.in_stream(stream).because(cause.clone()));
        }
        let unknown = || Failure::fault(format!("the aggregate {name} is unknown to this code")).in_stream(stream);
        self.domain.aggregate(name).ok_or_else(unknown)
    }

    /// Has [`Aggregates::of`] fail for just these.
    pub fn stop(&self, causes: BTreeMap<String, String>) {
        *lock(&self.stopped) = causes;
    }

    /// Stands for the code that has folded a state, wherever one is stored. A state of another shape is ignored.
    pub fn shape(&self, aggregate: &AggregateDef) -> String {
        let mut parts = vec![aggregate.shape.as_bytes()];
        parts.extend((!aggregate.keeps_states).then(|| fingerprint(&self.domain).as_bytes()));
        derived_id(&parts)[..12].to_owned()
    }

    pub(super) fn rules(&self) -> &Rules {
        &self.domain.rules
    }

    /// Fails unless a rule lets `caller` do something that needs no stream's state.
    pub fn authorize(&self, what: Guarded<'_>, caller: &Caller, stream: Option<&StreamId>) -> Result<()> {
        self.require(what, &Ask::new(caller, stream))
    }

    pub fn authorize_lookup(&self, value: &Unique, caller: &Caller) -> Result<()> {
        let mut ask = Ask::new(caller, None);
        ask.key = Some(&value.value);
        ask.group = Some(value.within.as_str()).filter(|scope| !scope.is_empty());
        self.require(Guarded::Lookup(&value.name), &ask)
    }

    /// Whether `caller` may give a forgotten subject new personal values. The app's own code may not, since a
    /// step can be a late copy of what was forgotten.
    pub fn may_return(&self, subject: &StreamId, caller: &Caller) -> bool {
        !caller.is_system() && self.authorize(Guarded::Return, caller, Some(subject)).is_ok()
    }

    fn require(&self, what: Guarded<'_>, ask: &Ask<'_>) -> Result<()> {
        let is_allowed = self.rules().allow(what, ask).map_err(Failure::inner)?;
        if is_allowed { Ok(()) } else { Err(Error::Forbidden.into()) }
    }

    pub fn know(&self, stream: &StreamId) -> bool {
        self.domain.aggregate(stream.aggregate()).is_some()
    }
}

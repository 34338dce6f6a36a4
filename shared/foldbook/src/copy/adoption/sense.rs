//! Whether history makes sense: by each aggregate's rule, by the views, and by the sagas. Nothing here writes.

use super::{
    arrival::Arrival,
    half_done::{DryRun, FinalStates},
    report::{Adoption, Flaw},
};
use crate::{
    aws::all_of,
    failure::{Failure, Result},
    handles::Handles,
    log::Commit,
    streams::{Evolved, Past},
    views::ViewTrial,
};
use foldbook_core::{
    StreamId,
    erased::{Folded, Occurrence, Ruling, quoted},
};
use futures::FutureExt;
use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Provenance {
    /// No command of this app has decided its events, and nothing says how far its sagas have come.
    AnotherSystem,
    AnotherStore,
}

/// A stream as far as it has been read.
pub(super) struct StreamSoFar {
    pub state: Box<dyn Folded>,
    views: ViewTrial,
    /// Those of `Needs::once` that its events have used.
    once_keys: BTreeSet<String>,
}

impl StreamSoFar {
    pub fn empty(handles: &Handles, stream: &StreamId) -> Result<Self> {
        Ok(Self {
            state: handles.aggregates.of(stream)?.initial(),
            views: ViewTrial::default(),
            once_keys: BTreeSet::new(),
        })
    }
}

/// A total that is not zero so far, and where it began.
struct OpenTotal {
    sum: i128,
    place: String,
}

pub(super) struct Sense<'a> {
    handles: &'a Handles,
    origin: Provenance,
    asks_rules: bool,
    /// The aggregates that have been met, and those found to have no rule.
    met: BTreeSet<String>,
    without_a_rule: BTreeSet<String>,
    totals: BTreeMap<String, OpenTotal>,
    sagas: DryRun,
    /// What the app's code lacks. Each is said once, and stops no stream.
    pub gaps: Vec<Flaw>,
}

impl<'a> Sense<'a> {
    pub fn new(handles: &'a Handles, origin: Provenance, terms: Adoption<'_>) -> Self {
        Self {
            handles,
            origin,
            asks_rules: !terms.unchecked,
            met: BTreeSet::new(),
            without_a_rule: BTreeSet::new(),
            totals: BTreeMap::new(),
            sagas: DryRun::default(),
            gaps: Vec::new(),
        }
    }

    pub fn check_states_once_keys(&mut self, Arrival { stream, place, states_once_keys, .. }: &Arrival) {
        let name = stream.aggregate();
        if *states_once_keys || self.origin == Provenance::AnotherStore || self.met.contains(name) {
            return;
        }
        self.met.insert(name.into());
        if self.handles.domain.aggregate(name).is_some_and(|aggregate| aggregate.may_have_needs()) {
            let cause = "may have a command with Needs::once, which could then run again: implement once_keys_of, \
                         with an empty list where there is no such key";
            self.gaps.push(Flaw::at(place, format!("the aggregate {name} {cause}")));
        }
    }

    /// Folds an event in, if it makes sense. Without `is_whole`, events before it may be missing, and no rule is asked.
    pub fn follow(
        &mut self,
        stream: &mut StreamSoFar,
        at: Occurrence<'_>,
        place: &str,
        is_whole: bool,
    ) -> Result<(), String> {
        if self.asks_rules && is_whole {
            self.ask_the_rule(&*stream.state, at, place)?;
        }
        self.fold_in(stream, at, place)
    }

    /// A rewrite's keys were the source's own, and have been enforced there.
    pub fn check_once_keys(&self, stream: &mut StreamSoFar, keys: &[String]) -> Result<(), String> {
        let mut asked = keys.iter().filter(|_| self.asks_rules && self.origin == Provenance::AnotherSystem);
        let repeated = asked.find(|key| !stream.once_keys.insert((*key).clone()));
        repeated.map_or(Ok(()), |key| Err(format!("what may be done only once is done again: {}", quoted(key))))
    }

    /// Takes in commits that are stored. No rule can refuse those any more.
    pub fn recall(&mut self, name: &StreamId, commits: &[Commit]) -> Result<StreamSoFar> {
        let mut stream = StreamSoFar::empty(self.handles, name)?;
        stream.once_keys.extend(commits.iter().flat_map(|commit| commit.keys.clone()));
        for at in commits.iter().flat_map(Commit::occurrences) {
            let place = &format!("{name} version {} in the store", at.version);
            if let (true, Ok(Ruling::Taken(amounts))) = (self.asks_rules, stream.state.check_adopted(at)) {
                amounts.into_iter().for_each(|(total, amount)| self.add(total, amount, place));
            }
            self.fold_in(&mut stream, at, place).map_err(|cause| Failure::invalid(format!("{place}: {cause}")))?;
        }
        Ok(stream)
    }

    fn fold_in(&mut self, stream: &mut StreamSoFar, at: Occurrence<'_>, place: &str) -> Result<(), String> {
        let Some(event) = stream.state.evolve(at)? else { return Ok(()) };
        let evolved = Evolved { at, event, state: &*stream.state };
        stream.views.add(&self.handles.domain, &evolved)?;
        if self.origin == Provenance::AnotherSystem {
            self.sagas.add(&self.handles.domain, &evolved, place);
        }
        Ok(())
    }

    fn ask_the_rule(&mut self, state: &dyn Folded, at: Occurrence<'_>, place: &str) -> Result<(), String> {
        let name = at.stream.aggregate();
        match state.check_adopted(at)? {
            Ruling::Taken(amounts) => amounts.into_iter().for_each(|(total, amount)| self.add(total, amount, place)),
            Ruling::Refused(refusal) => {
                return Err(format!("{} makes no sense in {}: {refusal}", at.event.kind, at.stream));
            }
            Ruling::NoRule if self.origin == Provenance::AnotherSystem && self.without_a_rule.insert(name.into()) => {
                let cause = "has no rule for adopted events: implement check_adopted, or give --unchecked";
                self.gaps.push(Flaw::at(place, format!("the aggregate {name} {cause}")));
            }
            Ruling::NoRule => {}
        }
        Ok(())
    }

    fn add(&mut self, total: String, amount: i64, place: &str) {
        let mut total = match self.totals.entry(total) {
            Entry::Occupied(total) => total,
            Entry::Vacant(new) => new.insert_entry(OpenTotal { sum: 0, place: place.into() }),
        };
        total.get_mut().sum += i128::from(amount);
        if total.get().sum == 0 {
            total.remove();
        }
    }

    /// The totals that have not come to zero, and the steps that sagas have yet to send.
    pub async fn unfinished(self, mut states: BTreeMap<StreamId, Box<dyn Folded>>) -> Result<Vec<Flaw>> {
        let Handles { domain, aws, streams, log, .. } = self.handles;
        let in_the_store = async |stream: &StreamId| {
            let head = log.head_version(stream).await?;
            if head.get() == 0 {
                return Ok(None);
            }
            Ok(Some((stream.clone(), streams.state_at(stream, Past::Version(head)).await?.folded)))
        };
        let others = BTreeSet::from_iter(self.sagas.streams().filter(|stream| !states.contains_key(stream)));
        let loaded = all_of(others.into_iter().map(|stream| in_the_store(stream).boxed()).collect()).await?;
        states.extend(loaded.into_iter().flatten());

        let of = &|stream: &StreamId| states.get(stream).map(|state| &**state);
        let mut flaws = self.sagas.half_done(&FinalStates { domain, tenant: &aws.tenant, of });
        let open = |(name, OpenTotal { sum, place })| {
            Flaw::at(
                &place,
                format!("{name}: that is {sum} and must be 0, so the source is wrong or has work half done"),
            )
        };
        flaws.extend(self.totals.into_iter().map(open));
        Ok(flaws)
    }
}

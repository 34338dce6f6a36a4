//! The unique values that adopted streams hold at their ends. Who held one earlier does not matter.

use super::{erasures::Erasures, report::Flaw};
use crate::{
    aws::{Limit, all_of},
    commands::{ValueName, taken_by},
    failure::{Failure, Result},
    handles::Handles,
};
use foldbook_core::{StreamId, erased::Claimed};
use futures::{FutureExt, future::try_join_all};
use std::collections::{BTreeMap, HashMap};

const AT_ONCE: usize = 1000;

/// A stream's last take or release of a slot.
struct LastWord {
    claim: Claimed,
    place: String,
}

#[derive(Default)]
pub(crate) struct Holdings {
    last_words: BTreeMap<(StreamId, ValueName), LastWord>,
    /// What an earlier run took, and another stream now needs.
    in_the_way: Vec<(StreamId, Claimed)>,
}

impl LastWord {
    /// None if it is a release.
    fn value(&self) -> Option<&str> {
        taken_by(&self.claim).map(|(value, _)| value)
    }
}

impl Holdings {
    pub fn note(&mut self, stream: &StreamId, claim: Claimed, place: &str) {
        let slot = ValueName::of(&claim);
        self.last_words.insert((stream.clone(), slot), LastWord { claim, place: place.into() });
    }

    /// Keeps those of streams that have new events. For the others, the store is the truth.
    pub fn retain(&mut self, has_new_events: impl Fn(&StreamId) -> bool) {
        self.last_words.retain(|(stream, _), _| has_new_events(stream));
    }

    /// The values that two streams would hold, be they of the source or the store. An erasure frees personal ones.
    pub async fn clashes(&mut self, handles: &Handles, erasures: &Erasures) -> Result<Vec<Flaw>> {
        let takes =
            self.last_words.iter().filter_map(|((stream, slot), word)| Some((stream, slot, word, word.value()?)));
        let stored = handles.holders();
        let mut firsts = BTreeMap::new();
        let mut flaws = Vec::new();
        let takes = Vec::from_iter(takes);
        for some in takes.chunks(AT_ONCE) {
            let holders = try_join_all(some.iter().map(|(_, slot, _, value)| stored.holder(slot, value)));
            for (&(stream, slot, word, value), holder) in some.iter().zip(holders.await?) {
                let clash = |other| Flaw::at(&word.place, format!("{stream} takes {}{other}", slot.describe()));
                if let Some((first, place)) = firsts.insert((slot, value), (stream, &word.place)) {
                    flaws.push(clash(format!(", which {first} takes too, at {place}")));
                } else if let Some(holder) = holder.filter(|holder| holder != stream && !erasures.frees(holder, slot)) {
                    match self.last_words.contains_key(&(holder.clone(), slot.clone())) {
                        true => self.in_the_way.push((holder, slot.release())),
                        false => flaws.push(clash(format!(", which {holder} holds in the store"))),
                    }
                }
            }
        }
        Ok(flaws)
    }

    /// It is harmless to repeat. Releases go first, so that a value can pass between streams.
    pub async fn write(&self, handles: &Handles) -> Result<()> {
        let words = |takes| self.last_words.iter().filter(move |(_, word)| word.value().is_some() == takes);
        let claims = |takes| words(takes).map(|((stream, _), word)| (stream, &word.claim));
        let releases = claims(false).chain(self.in_the_way.iter().map(|(stream, claim)| (stream, claim)));
        write_all(handles, releases.collect()).await?;
        write_all(handles, claims(true).collect()).await
    }
}

async fn write_all(handles: &Handles, claims: Vec<(&StreamId, &Claimed)>) -> Result<()> {
    for some in claims.chunks(AT_ONCE) {
        // A stream's personal claims share one record, so they take turns.
        let mut by_stream = HashMap::<_, Vec<_>>::new();
        some.iter().for_each(|(stream, claim)| by_stream.entry(*stream).or_default().push(*claim));
        all_of(by_stream.into_iter().map(|(stream, own)| write_own(handles, stream, own).boxed()).collect()).await?;
    }
    Ok(())
}

async fn write_own(handles: &Handles, stream: &StreamId, claims: Vec<&Claimed>) -> Result<()> {
    for claim in claims {
        let mut tries = handles.aws.tries(Limit::ONE_RECORD);
        while !try_writing(handles, stream, claim.clone()).await.map_err(|failure| failure.in_stream(stream))? {
            tries.again().await?;
        }
    }
    Ok(())
}

async fn try_writing(handles: &Handles, stream: &StreamId, claim: Claimed) -> Result<bool, Failure> {
    let writes = handles.holders().plan(stream, claim).await?;
    if writes.is_empty() {
        return Ok(true);
    }
    handles.aws.write(writes).await.held()
}

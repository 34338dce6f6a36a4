//! What all runs have reached. An exploration that gets nowhere would pass every invariant, so it fails here.

use super::{
    inputs::Inputs,
    moves::{Move, Sender},
    playing::Attempt,
    run::Run,
    setup::Setup,
};
use crate::Refusal;
use std::collections::{BTreeMap, BTreeSet};

/// What has become of one kind of command or message.
#[derive(Default)]
struct Tally {
    accepted: usize,
    /// Those that the test's `only_if` has ruled out.
    left_out: usize,
    /// By code.
    refusals: BTreeMap<String, Refused>,
}

struct Refused {
    count: usize,
    /// The first one's.
    detail: String,
    body: String,
}

impl Tally {
    fn refuse(&mut self, code: &str, detail: &str, body: &str) {
        match self.refusals.get_mut(code) {
            Some(refused) => refused.count += 1,
            None => {
                drop(self.refusals.insert(code.into(), Refused { count: 1, detail: detail.into(), body: body.into() }))
            }
        }
    }

    fn told(&self, name: &str) -> Option<String> {
        let all: usize = self.refusals.values().map(|refused| refused.count).sum();
        let (code, Refused { count, detail, body }) = self.refusals.iter().max_by_key(|(_, refused)| refused.count)?;
        let accepted =
            if self.accepted == 0 { "never accepted".into() } else { format!("accepted {} times", self.accepted) };
        Some(format!(
            "  {name} was {accepted}, and refused {all} times. For {count} of those, such as {body}, it was\n    {code}: {detail}\n"
        ))
    }
}

pub(super) struct Coverage {
    /// In the order of the inputs.
    inputs: Vec<(String, Tally)>,
    steps: BTreeMap<String, Tally>,
    /// As in `account/Deposited`.
    events: BTreeSet<String>,
}

impl Coverage {
    pub fn new(inputs: &Inputs) -> Self {
        let inputs = inputs.all.iter().map(|input| (input.name(), Tally::default())).collect();
        Self { inputs, steps: BTreeMap::new(), events: BTreeSet::new() }
    }

    pub fn note_attempt(&mut self, input: usize, made: &Move, attempt: &Attempt) {
        let Some(body) = made.body() else { return };
        let tally = &mut self.inputs[input].1;
        match attempt {
            // What becomes of a message shows at the end of its run.
            Attempt::Made if matches!(made, Move::Message { .. }) => {}
            Attempt::Made | Attempt::Unchanged => tally.accepted += 1,
            Attempt::Impossible => tally.left_out += 1,
            Attempt::Refused(refusal) => tally.refuse(&refusal.code, &refusal.detail, body),
            Attempt::Unreadable(cause) | Attempt::Unknown(cause) => tally.refuse("the body does not read", cause, body),
        }
    }

    pub fn note_run(&mut self, run: &Run<'_>) {
        let events = run.world.streams.entries.iter().filter(|entry| entry.event.is_some());
        let kinds = BTreeSet::from_iter(events.map(|entry| (entry.stream.aggregate(), entry.kind())));
        self.events.extend(kinds.into_iter().map(|(aggregate, kind)| format!("{aggregate}/{kind}")));
        for (kind, _) in run.world.handled.values() {
            self.input_named(kind).into_iter().for_each(|tally| tally.accepted += 1);
        }
        for sent in run.played.iter().filter_map(|played| played.sent.as_ref()) {
            let Some(by) = &sent.by else { continue };
            let tally = self.steps.entry(format!("{}/{}", sent.stream.aggregate(), sent.name)).or_default();
            let Some(Refusal { code, detail, .. }) = &sent.refusal else {
                tally.accepted += 1;
                continue;
            };
            let body = &run.world.streams.sealed.shown(&sent.fields);
            tally.refuse(code, detail, body);
            if let Sender::Message(kind) = &by.sender {
                self.input_named(kind).into_iter().for_each(|tally| tally.refuse(code, detail, body));
            }
        }
    }

    fn input_named(&mut self, name: &str) -> Option<&mut Tally> {
        self.inputs.iter_mut().find(|(own, _)| own == name).map(|(_, tally)| tally)
    }

    /// Every name that `unreached` may be given.
    pub fn names(&self, setup: &Setup) -> Vec<String> {
        event_types(setup).chain(self.inputs.iter().map(|(name, _)| name.clone())).collect()
    }

    /// Fails unless each event type has been stored, and each input accepted.
    pub fn check(&self, setup: &Setup) -> Result<(), String> {
        let is_ruled_out = |tally: &Tally| tally.left_out > 0 && tally.refusals.is_empty();
        let unaccepted = self.inputs.iter().filter(|(_, tally)| tally.accepted == 0 && !is_ruled_out(tally));
        let events = event_types(setup).filter(|name| !self.events.contains(name));
        let mut unreached = Vec::from_iter(events.chain(unaccepted.map(|(name, _)| name.clone())));
        unreached.retain(|name| !setup.unreached.contains(name));
        let Some(first) = unreached.first() else { return Ok(()) };
        Err(format!(
            "no run has reached {}\n\n{}\nGive an `example` of a command that is accepted, an `internal_example` of what only a route sends, \
             an effect's missing `answer`,\nor more `moves`. If it is meant to be out of reach, say so: `.unreached({first:?})`",
            unreached.join(", "),
            self.obstacles(&unreached)
        ))
    }

    /// The commands that were never accepted. If each was, those of the same aggregates that were refused at times.
    fn obstacles(&self, unreached: &[String]) -> String {
        let tallies = || self.inputs.iter().map(|(name, tally)| (name, tally)).chain(&self.steps);
        let never = String::from_iter(
            tallies().filter(|(_, tally)| tally.accepted == 0).filter_map(|(name, tally)| tally.told(name)),
        );
        if !never.is_empty() {
            return never;
        }
        let is_near = |name: &str| unreached.iter().any(|other| other.split('/').next() == name.split('/').next());
        let near =
            String::from_iter(tallies().filter(|(name, _)| is_near(name)).filter_map(|(name, tally)| tally.told(name)));
        format!("  Every command that was sent was also accepted.\n{near}")
    }
}

fn event_types(setup: &Setup) -> impl Iterator<Item = String> {
    let aggregates = setup.domain.aggregates.iter();
    aggregates.flat_map(|aggregate| aggregate.event_forms().keys().map(|kind| format!("{}/{kind}", aggregate.name)))
}

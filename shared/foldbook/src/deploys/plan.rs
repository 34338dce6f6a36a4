//! What the store will do for a build that is admitted. Nothing here makes a call.

use super::sample::Sampled;
use crate::progress::{Code, Deploy, Finding, FollowerId, Manifest, Registry, Scope, ViewCode};
use foldbook_core::{Timestamp, erased::Domain};
use std::collections::BTreeMap;

/// A build and a store, as one read has found them.
#[derive(Clone, Copy)]
pub(super) struct Situation<'a> {
    pub build: &'a str,
    pub domain: &'a Domain,
    pub code: &'a Code,
    pub registry: &'a Registry,
    pub manifest: &'a Manifest,
    pub now: Timestamp,
}

impl Situation<'_> {
    pub fn is_the_running_build(self) -> bool {
        self.manifest.running(self.registry).is_some_and(|running| running.build == self.build)
    }

    /// The build's entry in the manifest.
    pub fn deploy(self, sampled: &Sampled) -> Deploy {
        let number = self.manifest.next_number(self.registry);
        let revision = |view: &ViewCode| if self.has_changed(view, sampled) { number } else { view.shape.revision };
        let revisions = self.code.views().iter().map(|view| (view.label(), revision(view)));
        let lapsed = self.manifest.lapsed_names(self.registry);
        let unfinished =
            self.manifest.running(self.registry).filter(|running| self.registry.backfilled < running.number);
        let was_unfinished = |name: &String| unfinished.is_some_and(|running| running.backfill.contains(name));
        let missed = sampled.unique_names.iter().filter(|name| lapsed.contains(name) || was_unfinished(name));
        Deploy {
            number,
            build: self.build.into(),
            at: self.now,
            has_run: false,
            stopped: BTreeMap::new(),
            revisions: BTreeMap::from_iter(revisions.filter(|(_, revision)| *revision > 0)),
            unique_names: sampled.unique_names.clone(),
            backfill: missed.chain(&sampled.wrongly_held).cloned().collect(),
        }
    }

    /// A generation that other code is still building starts again, unless the sample has seen some of it.
    fn has_changed(self, view: &ViewCode, sampled: &Sampled) -> bool {
        let generations = self.registry.views.get(view.name);
        let is_being_built =
            generations.and_then(|all| all.live().find(|live| view.feeds(*live))).is_some_and(|live| live.is_candidate);
        match sampled.views.get(&(view.name, view.version)) {
            Some(differing) => differing.is_some(),
            None => {
                is_being_built && !view.is_effect && !self.is_the_running_build() && self.has_streams(view, sampled)
            }
        }
    }

    fn has_streams(self, view: &ViewCode, sampled: &Sampled) -> bool {
        let mut sources = self.domain.views.iter().filter(|own| own.name == view.name).flat_map(|own| own.sources());
        sources.any(|source| sampled.aggregates.contains_key(source))
    }

    /// What follows from `deploy`, found by aligning a copy of the registry.
    pub fn consequences(self, deploy: &Deploy, sampled: &Sampled) -> Vec<Finding> {
        if self.registry.app.is_none() {
            return Vec::new();
        }
        let mut after = self.registry.clone();
        let jobs = self.code.deployed(deploy).align(&mut after, self.now);
        let built =
            jobs.iter().filter_map(|job| if let Scope::Generation(id) = job { Some(id.view.as_str()) } else { None });
        let built = Vec::from_iter(built);
        let retired = after.views.iter().filter(|(view, all)| {
            all.retired.is_some() && self.registry.views.get(*view).is_some_and(|before| before.retired.is_none())
        });
        let mut handled = Vec::from_iter(built.iter().map(|view| self.of_a_build(view, sampled)));
        handled.extend(
            retired.map(|(view, _)| format!("the view {view} is retired, and its rows are deleted after a week")),
        );
        handled.extend(after.joined.keys().filter_map(|id| self.of_a_follower(id, &after)));
        handled.extend(deploy.backfill.iter().map(|name| {
            format!("the unique {name} values of earlier events are backfilled, and a command that takes one gets 503 until then")
        }));
        handled.into_iter().map(Finding::handled).chain(self.blind_spots(&built, sampled)).collect()
    }

    fn of_a_build(self, view: &str, sampled: &Sampled) -> String {
        let differing =
            sampled.views.iter().find_map(|((name, _), differing)| differing.as_ref().filter(|_| *name == view));
        match (self.registry.views.get(view).and_then(|all| all.active), differing) {
            (None, _) => format!("the view {view} is new, and is built from all events"),
            (Some(_), Some(stream)) => {
                format!("the view {view} is rebuilt, since this build gives {stream} other rows")
            }
            (Some(_), None) => format!("the view {view} is rebuilt, since it is not the one that is served"),
        }
    }

    fn of_a_follower(self, id: &FollowerId, after: &Registry) -> Option<String> {
        let was_absent = self.registry.absent.iter().any(|absent| absent.means(id));
        let news = match (id.start_in(&self.registry.joined), self.code.followers.get(id)) {
            (None, Some(Some(since))) => format!("is new, and acts on the events since {since}"),
            (None, _) => "is new, and starts at this deploy".into(),
            (Some(_), Some(_)) if was_absent && !after.absent.contains(id) => {
                "returns, and catches up on the events that it has missed".into()
            }
            (Some(_), None) if !was_absent && after.absent.contains(id) => "is removed".into(),
            (Some(_), _) => return None,
        };
        Some(format!("{} {news}", id.in_words()))
    }

    /// What a new build goes on using although the sample had nothing of it.
    fn blind_spots(self, built: &[&str], sampled: &Sampled) -> Vec<Finding> {
        if self.is_the_running_build() {
            return Vec::new();
        }
        let is_unseen = |view: &&ViewCode| {
            !built.contains(&view.name)
                && !sampled.views.contains_key(&(view.name, view.version))
                && self.has_streams(view, sampled)
        };
        let views = self.code.views().iter().filter(is_unseen).map(|view| {
            let what = format!("the sample has no row of the view {}, so a change of it would not show", view.name);
            Finding::warning(what, "if its rows change, raise its VERSION")
        });
        let keeping = self
            .domain
            .aggregates
            .iter()
            .filter(|own| self.manifest.passes_on_states(own) && sampled.aggregates.get(own.name) == Some(&false));
        let states = keeping.map(|aggregate| {
            let what =
                format!("the sample has no stored state of {}, so a change of `evolve` would not show", aggregate.name);
            Finding::warning(what, "if it has changed, raise STATE_VERSION")
        });
        views.chain(states).collect()
    }
}

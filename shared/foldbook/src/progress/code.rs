//! What the running code has, and making the registry agree with it.
//!
//! Old and new code run side by side during a deploy, and each aligns the registry before it handles
//! a commit. So whatever one of them cannot feed is marked as behind, and the other scans for it.

use super::{
    consumer_id::GenerationId,
    registry::{Registry, Scope},
};
use foldbook_core::{
    Timestamp,
    erased::{Domain, ListingDef},
};
use std::collections::BTreeSet;

#[derive(Clone, Default)]
pub(crate) struct Code {
    pub app: &'static str,
    /// Each registered version of each view and replayable effect.
    views: Vec<ViewVersion>,
    /// The names of its sagas, effects and publishers.
    pub joiners: BTreeSet<&'static str>,
    pub feed_partitions: u32,
}

#[derive(Clone, PartialEq)]
struct ViewVersion {
    name: &'static str,
    version: u32,
    is_effect: bool,
    /// The layout of each of its listings.
    listings: Vec<String>,
}

impl Code {
    pub fn of(domain: &Domain, feed_partitions: u32) -> Self {
        let views = domain.views.iter().map(|view| ViewVersion {
            name: view.name,
            version: view.version,
            is_effect: false,
            listings: view.listings.iter().map(ListingDef::layout).collect(),
        });
        let replayable = (domain.effects.iter()).filter_map(|effect| {
            Some(ViewVersion { name: effect.name, version: effect.replayable?, is_effect: true, listings: Vec::new() })
        });
        let joiners = (domain.sagas.iter().map(|saga| saga.name))
            .chain(domain.effects.iter().map(|effect| effect.name))
            .chain(domain.publishers.iter().map(|publisher| publisher.kind));
        Self { app: domain.name, views: views.chain(replayable).collect(), joiners: joiners.collect(), feed_partitions }
    }

    pub fn view_names(&self) -> impl Iterator<Item = &'static str> {
        self.views.iter().map(|view| view.name)
    }

    /// Whether these generations are a replayable effect's.
    pub fn is_effect(&self, view: &str) -> bool {
        self.views.iter().any(|known| known.name == view && known.is_effect)
    }

    pub fn has_version(&self, view: &str, version: u32) -> bool {
        self.views.iter().any(|known| known.name == view && known.version == version)
    }

    pub fn latest_version(&self, view: &str) -> Option<u32> {
        self.views.iter().filter(|known| known.name == view).map(|known| known.version).max()
    }

    pub fn listings(&self, view: &str, version: u32) -> &[String] {
        let found = self.views.iter().find(|known| known.name == view && known.version == version);
        found.map_or(&[], |known| &known.listings)
    }

    /// Makes the registry agree with this code, and gives the jobs that must start for that.
    /// `joining` is the time now, or none in a store where no code has worked yet.
    pub(super) fn align(&self, registry: &mut Registry, joining: Option<Timestamp>) -> Vec<Scope> {
        registry.app = Some(self.app.into());
        self.invalidate_unfed(registry);
        let mut jobs = self.add_new_versions(registry);
        jobs.extend(self.align_listings(registry));
        jobs.extend(self.align_feed(registry));
        jobs.extend(self.align_joiners(registry, joining));
        jobs
    }

    /// This code is about to handle commits without feeding the generations whose version it lacks.
    fn invalidate_unfed(&self, registry: &mut Registry) {
        let mut unfed = Vec::new();
        for (view, generations) in &registry.views {
            let lacked = generations.live().filter(|live| !self.has_version(view, live.version));
            unfed.extend(lacked.map(|live| GenerationId::new(view, live.number)));
        }
        unfed.iter().for_each(|generation| registry.invalidate(generation));
    }

    fn add_new_versions(&self, registry: &mut Registry) -> Vec<Scope> {
        let mut jobs = Vec::new();
        for &ViewVersion { name, version, ref listings, .. } in &self.views {
            let generations = registry.views.entry(name.into()).or_default();
            let is_new =
                self.latest_version(name) == Some(version) && generations.live().all(|live| live.version < version);
            if is_new && generations.declined != Some(version) {
                jobs.push(Scope::Generation(registry.add_generation(name, version, listings)));
            }
        }
        jobs
    }

    /// A view whose listings have changed under one version is built again. Its rows are still right, so the old
    /// generation is fed and served meanwhile, but for the listings that it lacks.
    fn align_listings(&self, registry: &mut Registry) -> Vec<Scope> {
        let mut jobs = Vec::new();
        for &ViewVersion { name, version, ref listings, .. } in &self.views {
            let generations = registry.views.entry(name.into()).or_default();
            generations.keep_listings(version, listings);
            let newest = generations.live().next();
            if newest.is_some_and(|live| live.version == version && generations.listings(live.number) != listings) {
                // A build that an operator holds stays held, and a version that was declined stays so.
                let generation = GenerationId::new(name, generations.add_on_the_same_terms(version, listings));
                registry.make_candidate(&generation);
                jobs.push(Scope::Generation(generation));
            }
        }
        jobs
    }

    /// This code feeds only the feed with its own partition count. The others fall behind.
    fn align_feed(&self, registry: &mut Registry) -> Option<Scope> {
        let own = self.feed_partitions;
        registry.feeds.iter_mut().for_each(|(partitions, complete)| *complete &= *partitions == own);
        registry.jobs.retain(|_, job| !matches!(job.scope, Scope::Feed(partitions) if partitions != own));
        if own == 0 || registry.feeds.contains_key(&own) {
            return None;
        }
        registry.feeds.insert(own, false);
        Some(Scope::Feed(own))
    }

    /// One that joins or returns needs a Scan: the events that it has yet to see may lie in streams that have gone quiet.
    fn align_joiners(&self, registry: &mut Registry, joining: Option<Timestamp>) -> Option<Scope> {
        let lacked = registry.joined.keys().filter(|name| !self.joiners.contains(name.as_str()));
        registry.absent.extend(lacked.cloned());
        let mut needs_a_scan = false;
        for &name in &self.joiners {
            needs_a_scan |= registry.absent.remove(name);
            if !registry.joined.contains_key(name) {
                registry.joined.insert(name.into(), joining);
                needs_a_scan |= joining.is_some();
            }
        }
        needs_a_scan.then_some(Scope::Joined)
    }

    /// Whatever has missed events, has no job, and can be fed by this code.
    pub fn needed_jobs(&self, registry: &Registry) -> Vec<Scope> {
        let mut scopes = Vec::new();
        for (view, generations) in &registry.views {
            let behind = generations.live().filter(|live| !live.complete && self.has_version(view, live.version));
            scopes.extend(behind.map(|live| Scope::Generation(GenerationId::new(view, live.number))));
        }
        if registry.feeds.get(&self.feed_partitions) == Some(&false) {
            scopes.push(Scope::Feed(self.feed_partitions));
        }
        scopes.retain(|scope| registry.jobs.values().all(|job| job.scope != *scope));
        scopes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use proptest::{collection::vec, prelude::*};

    fn code(versions: &[u32], sagas: &[&'static str], feed_partitions: u32) -> Code {
        let views = versions
            .iter()
            .map(|&version| ViewVersion { name: "total", version, is_effect: false, listings: Vec::new() })
            .collect();
        Code { app: "bank", views, joiners: sagas.iter().copied().collect(), feed_partitions }
    }

    fn generation(number: u32) -> Scope {
        Scope::Generation(GenerationId::new("total", number))
    }

    #[test]
    fn after_a_rollback_the_newer_code_scans_for_what_was_missed() {
        let old = code(&[1], &[], 1);
        let new = code(&[1, 2], &["mail"], 1);
        let now = Some(Timestamp::default());
        let mut registry = Registry::default();
        assert_eq!(old.align(&mut registry, None), [generation(1), Scope::Feed(1)]);
        assert_eq!(new.align(&mut registry, now), [generation(2), Scope::Joined]);
        registry.views.get_mut("total").unwrap().set_complete(2, true);
        assert_eq!(new.needed_jobs(&registry), [Scope::Feed(1)]);

        assert_eq!(old.align(&mut registry, now), []);
        assert_eq!(new.align(&mut registry, now), [Scope::Joined]);
        assert_eq!(new.needed_jobs(&registry), [generation(2), Scope::Feed(1)]);
    }

    fn with_listings(mut code: Code, listings: &[&str]) -> Code {
        code.views.iter_mut().for_each(|view| view.listings = listings.iter().map(|&layout| layout.into()).collect());
        code
    }

    #[test]
    fn a_generation_keeps_the_listings_before_the_first_that_changed() {
        for (built, deployed, kept, is_built_again) in [
            (&["a", "b"][..], &["a", "b"][..], &["a", "b"][..], false),
            (&["a", "b"], &["a"], &["a"], false),
            (&["a"], &["a", "b"], &["a"], true),
            (&["a", "b"], &["c", "b"], &[], true),
            (&[], &["a"], &[], true),
        ] {
            let mut registry = Registry::default();
            with_listings(code(&[1], &[], 0), built).align(&mut registry, None);
            registry.views.get_mut("total").unwrap().set_complete(1, true);
            registry.views.get_mut("total").unwrap().switch();
            let jobs = with_listings(code(&[1], &[], 0), deployed).align(&mut registry, None);
            assert_eq!(jobs, Vec::from_iter(is_built_again.then(|| generation(2))), "{built:?} to {deployed:?}");
            let generations = &registry.views["total"];
            assert!(generations.is_complete(1) && generations.listings(1) == kept, "{built:?} to {deployed:?}");
        }
    }

    #[test]
    fn a_build_for_changed_listings_keeps_an_operators_terms() {
        let mut registry = Registry::default();
        code(&[1], &[], 0).align(&mut registry, None);
        let generations = registry.views.get_mut("total").unwrap();
        generations.hold = true;
        generations.declined = Some(2);
        assert_eq!(with_listings(code(&[1, 2], &[], 0), &["a"]).align(&mut registry, None), [generation(2)]);
        let generations = &registry.views["total"];
        assert_eq!((generations.hold, generations.declined, generations.all[&2].version), (true, Some(2), 1));
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Every batch aligns the registry, and would otherwise pay for a write.
        #[test]
        fn aligning_again_changes_nothing(deploys in vec((vec(1..4u32, 0..3), 0..3usize, 0..3u32, 0..3usize), 1..6)) {
            let mut registry = Registry::default();
            let now = Some(Timestamp::default());
            for (versions, sagas, partitions, listings) in deploys {
                let code = code(&versions, &["mail", "charge"][..sagas], partitions);
                let code = with_listings(code, &["a", "b"][listings..]);
                code.align(&mut registry, now);
                let aligned = registry.clone();
                prop_assert_eq!(code.align(&mut registry, now), []);
                prop_assert_eq!(&registry, &aligned);
            }
        }
    }
}

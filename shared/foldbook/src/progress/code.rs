//! What the running code has, and making the registry agree with it.
//!
//! Old and new code run side by side during a deploy, and each aligns the registry before it handles
//! a commit. So whatever one of them cannot feed is marked as behind, and the other scans for it. Only the code of the
//! newest deploy *leads*: it alone replaces or retires what other code has built.

use super::{
    consumer_id::GenerationId,
    finding::{Finding, StoppedPart},
    followers::{FollowerId, Starts},
    generations::{Generations, Live, RowShape, ViewCode},
    manifest::Deploy,
    registry::{Registry, Scope},
};
use crate::encoding::earlier_by;
use crate::encoding::{json_text, short_hash};
use foldbook_core::{
    Timestamp,
    erased::{Domain, ListingDef, ViewDef},
};
use std::{collections::BTreeSet, time::Duration};

/// Code that no check has seen is taken to have served for this long when the store first hears of it.
const UNANNOUNCED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct Code {
    pub app: &'static str,
    views: Vec<ViewCode>,
    /// Those that it runs, each with its `SINCE`.
    pub followers: Starts,
    pub feed_partitions: u32,
    /// None if it has not passed the check, or has yet to read the manifest.
    pub deploy: Option<Deploy>,
    /// The unique values that it may not take until the deploy with this number has been backfilled.
    backfill: Option<(u64, BTreeSet<String>)>,
    /// For code that has not passed the check, what the manifest holds against it.
    pub refusals: Vec<Finding>,
}

fn view_code(view: &ViewDef) -> ViewCode {
    let parts = Vec::from_iter(view.parts().map(|parts| parts.source));
    let fields = ((view.form)(), view.lines, parts, view.shares().map(|shares| shares.count));
    let shape = RowShape {
        owner: short_hash(&format!("{} {}", view.source, view.shared)),
        fields: short_hash(&json_text(&fields).unwrap_or_default()),
        revision: 0,
    };
    let listings = view.listings.iter().map(ListingDef::layout).collect();
    ViewCode { name: view.name, version: view.version, shape, is_effect: false, listings }
}

/// When code that no check has seen is taken to have been deployed.
pub(crate) fn unannounced_start(now: Timestamp) -> Timestamp {
    earlier_by(now, UNANNOUNCED_FOR)
}

/// What it has.
impl Code {
    pub fn of(domain: &Domain, feed_partitions: u32) -> Self {
        let replayable = domain.effects.iter().filter_map(|effect| {
            let shape = RowShape { owner: short_hash(effect.source), ..RowShape::default() };
            Some(ViewCode {
                name: effect.name,
                version: effect.replayable?,
                shape,
                is_effect: true,
                listings: Vec::new(),
            })
        });
        let views = domain.views.iter().map(view_code).chain(replayable).collect();
        Self { app: domain.name, views, followers: FollowerId::all_of(domain), feed_partitions, ..Self::default() }
    }

    /// The same code as the one of `deploy`.
    pub fn deployed(&self, deploy: &Deploy) -> Self {
        let mut code = self.following(Some(deploy));
        code.followers.retain(|id, _| !deploy.stopped.contains_key(id));
        Self { deploy: Some(deploy.clone()), ..code }
    }

    /// The same code as the next after `running`, whose views and unique values it is taken to share.
    pub(super) fn unchecked(&self, running: Option<&Deploy>, refusals: Vec<Finding>) -> Self {
        let mut code = self.following(running);
        let is_stopped = |id: &FollowerId| {
            refusals.iter().any(|found| matches!(&found.stops, Some(StoppedPart::Follower(own)) if own == id))
        };
        code.followers.retain(|id, _| !is_stopped(id));
        Self { refusals, ..code }
    }

    fn following(&self, deploy: Option<&Deploy>) -> Self {
        let mut code = self.clone();
        for view in &mut code.views {
            view.shape.revision = deploy.and_then(|deploy| deploy.revisions.get(&view.label())).copied().unwrap_or(0);
        }
        code.backfill =
            deploy.filter(|deploy| !deploy.backfill.is_empty()).map(|deploy| (deploy.number, deploy.backfill.clone()));
        code
    }

    /// Whether it is the code of the newest deploy that has worked here.
    pub fn leads(&self, registry: &Registry) -> bool {
        self.deploy.as_ref().is_some_and(|deploy| deploy.number >= registry.deploy)
    }

    /// The names of the unique values that it may not take yet, given the registry's `backfilled`.
    pub fn awaiting_backfill(&self, backfilled: u64) -> impl Iterator<Item = &String> {
        self.backfill.iter().filter(move |(deploy, _)| backfilled < *deploy).flat_map(|(_, names)| names)
    }

    pub fn views(&self) -> &[ViewCode] {
        &self.views
    }

    /// Whether these generations are a replayable effect's.
    pub fn is_effect(&self, view: &str) -> bool {
        self.views.iter().any(|known| known.name == view && known.is_effect)
    }

    pub fn version(&self, view: &str, version: u32) -> Option<&ViewCode> {
        self.views.iter().find(|known| known.name == view && known.version == version)
    }

    pub fn latest(&self, view: &str) -> Option<&ViewCode> {
        self.views.iter().filter(|known| known.name == view).max_by_key(|known| known.version)
    }

    /// Whether it writes this generation of the view.
    pub fn feeds(&self, view: &str, live: Live) -> bool {
        self.version(view, live.version).is_some_and(|code| code.feeds(live))
    }
}

/// Aligning.
impl Code {
    /// Makes the registry agree with this code, and gives the jobs that must start for that.
    pub fn align(&self, registry: &mut Registry, now: Timestamp) -> Vec<Scope> {
        let has_worked = registry.app.replace(self.app.into()).is_some();
        self.invalidate_unfed(registry);
        if self.leads(registry) {
            self.take_the_lead(registry, now);
        }
        let mut jobs = self.add_generations(registry);
        jobs.extend(self.align_listings(registry));
        jobs.extend(self.align_feed(registry));
        let start = self.deploy.as_ref().map_or(unannounced_start(now), |deploy| deploy.at);
        jobs.extend(self.align_followers(registry, has_worked.then_some(start)));
        jobs
    }

    /// This code is about to handle commits without feeding the generations of other code.
    fn invalidate_unfed(&self, registry: &mut Registry) {
        let mut unfed = Vec::new();
        for (view, generations) in &registry.views {
            let lacked = generations.live().filter(|live| !self.feeds(view, *live));
            unfed.extend(lacked.map(|live| GenerationId::new(view, live.number)));
        }
        unfed.iter().for_each(|generation| registry.invalidate(generation));
    }

    /// Retires the views that this code lacks, and gives up what earlier code had begun.
    fn take_the_lead(&self, registry: &mut Registry, now: Timestamp) {
        let number = self.deploy.as_ref().map_or(0, |deploy| deploy.number);
        let is_first_time = std::mem::replace(&mut registry.deploy, number) != number;
        if is_first_time {
            registry.older_code_gone = None;
        }
        registry.jobs.retain(|_, job| !matches!(job.scope, Scope::Backfill(deploy) if deploy != number));
        for (view, generations) in &mut registry.views {
            if self.latest(view).is_none() {
                generations.retired = generations.retired.or((!generations.all.is_empty()).then_some(now));
                continue;
            }
            generations.retired = None;
            if is_first_time {
                self.give_up_earlier_builds(view, generations);
            }
        }
    }

    fn give_up_earlier_builds(&self, view: &str, generations: &mut Generations) {
        if generations.live().any(|live| live.is_candidate && !self.feeds(view, live)) {
            generations.candidate = None;
            generations.hold = false;
        }
        // What an operator has declined was not this code.
        if !self.feeds_any(view, generations) {
            generations.declined = None;
        }
    }

    fn feeds_any(&self, view: &str, generations: &Generations) -> bool {
        generations.live().any(|live| self.feeds(view, live))
    }

    /// A version that is higher than any live one gets a new generation. So does a view of which leading code feeds
    /// nothing, unless that is a rollback to rows which are still there.
    fn add_generations(&self, registry: &mut Registry) -> Vec<Scope> {
        let leads = self.leads(registry);
        let is_replaced = self.deploy.is_some() && !leads;
        let has_run_before = self.deploy.as_ref().is_some_and(|deploy| deploy.has_run);
        let mut jobs = Vec::new();
        for code in self.views.iter().filter(|code| self.latest(code.name) == Some(code)) {
            let generations = registry.views.entry(code.name.into()).or_default();
            let is_newer = !is_replaced && generations.live().all(|live| live.version < code.version);
            let is_unfed = leads && !self.feeds_any(code.name, generations);
            if generations.declined == Some(code.version) || !(is_newer || is_unfed) {
                continue;
            }
            let generation = match generations.served_before(code).filter(|_| has_run_before) {
                Some(earlier) => GenerationId::new(code.name, earlier),
                None => registry.add_generation(code),
            };
            registry.make_candidate(&generation);
            jobs.push(Scope::Generation(generation));
        }
        jobs
    }

    /// A view whose listings alone have changed is built again. Its rows are still right, so the old
    /// generation is fed and served meanwhile, but for the listings that it lacks.
    fn align_listings(&self, registry: &mut Registry) -> Vec<Scope> {
        let mut jobs = Vec::new();
        for code in &self.views {
            let generations = registry.views.entry(code.name.into()).or_default();
            generations.take_on(code);
            let newest = generations.live().next();
            if newest.is_some_and(|live| code.feeds(live) && generations.listings(live.number) != code.listings) {
                // A build that an operator holds stays held, and a version that was declined stays so.
                let generation = GenerationId::new(code.name, generations.add_on_the_same_terms(code));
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
    /// `start` is none in a store where no code has worked yet.
    fn align_followers(&self, registry: &mut Registry, start: Option<Timestamp>) -> Option<Scope> {
        let mut needs_a_scan = false;
        for id in self.followers.keys() {
            let known = id.start_in(&registry.joined);
            needs_a_scan |=
                registry.absent.iter().any(|absent| absent.means(id)) || (known.is_none() && start.is_some());
            registry.joined.insert(id.clone(), known.unwrap_or(start));
        }
        let is_replaced = |id: &FollowerId| matches!(id, FollowerId::Bare(name) if self.is_effect(name) || self.followers.keys().any(|own| id.means(own)));
        registry.joined.retain(|id, _| !is_replaced(id));
        registry.absent = registry.joined.keys().filter(|id| !self.followers.contains_key(id)).cloned().collect();
        needs_a_scan.then_some(Scope::Joined)
    }

    /// Drops every generation and job, as all may be of a lost history, and gives the jobs that take their place.
    pub fn start_again(&self, registry: &mut Registry) -> Vec<Scope> {
        registry.jobs.clear();
        let mut jobs = vec![Scope::Everything];
        for (view, mut generations) in registry.views.clone() {
            let declined = generations.declined;
            let served = generations.live().last().and_then(|live| self.version(&view, live.version));
            generations.remove_all();
            generations.retired = None;
            if let Some(code) = served.filter(|_| declined.is_some()).or(self.latest(&view)) {
                let number = generations.add(code);
                generations.candidate = Some(number);
                generations.declined = declined.filter(|version| *version != code.version);
                jobs.push(Scope::Generation(GenerationId::new(&view, number)));
            }
            registry.views.insert(view, generations);
        }
        jobs
    }

    /// Whatever has missed events or awaits its backfill, has no job, and can be done by this code.
    pub fn needed_jobs(&self, registry: &Registry, now: Timestamp) -> Vec<Scope> {
        let mut scopes = Vec::new();
        for (view, generations) in &registry.views {
            let behind = generations.live().filter(|live| !live.complete && self.feeds(view, *live));
            scopes.extend(behind.map(|live| Scope::Generation(GenerationId::new(view, live.number))));
        }
        if registry.feeds.get(&self.feed_partitions) == Some(&false) {
            scopes.push(Scope::Feed(self.feed_partitions));
        }
        // Older code appends without the claims, so the Scan would miss what it wrote later.
        let is_alone = self.leads(registry) && registry.older_code_gone.is_some_and(|gone| gone <= now);
        if is_alone && self.awaiting_backfill(registry.backfilled).next().is_some() {
            scopes.push(Scope::Backfill(registry.deploy));
        }
        if !registry.knows_mentions && !registry.format.is_migrating() {
            scopes.push(Scope::Mentions);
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

    const NOW: Timestamp = Timestamp::from_millis(1 << 40);

    fn code(versions: &[u32], sagas: &[&'static str], feed_partitions: u32) -> Code {
        let views =
            versions.iter().map(|&version| ViewCode { name: "total", version, ..ViewCode::default() }).collect();
        let followers = sagas.iter().map(|saga| (format!("account/saga:{saga}").into(), None)).collect();
        Code { app: "bank", views, followers, feed_partitions, ..Code::default() }
    }

    fn generation(number: u32) -> Scope {
        Scope::Generation(GenerationId::new("total", number))
    }

    #[test]
    fn after_a_rollback_the_newer_code_scans_for_what_was_missed() {
        let old = code(&[1], &[], 1);
        let new = code(&[1, 2], &["mail"], 1);

        let mut registry = Registry::default();
        registry.knows_mentions = true;
        assert_eq!(old.align(&mut registry, NOW), [generation(1), Scope::Feed(1)]);
        assert_eq!(new.align(&mut registry, NOW), [generation(2), Scope::Joined]);
        registry.views.get_mut("total").unwrap().set_complete(2, true);
        assert_eq!(new.needed_jobs(&registry, NOW), [Scope::Feed(1)]);

        assert_eq!(old.align(&mut registry, NOW), []);
        assert_eq!(new.align(&mut registry, NOW), [Scope::Joined]);
        assert_eq!(new.needed_jobs(&registry, NOW), [generation(2), Scope::Feed(1)]);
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
            with_listings(code(&[1], &[], 0), built).align(&mut registry, NOW);
            registry.views.get_mut("total").unwrap().set_complete(1, true);
            registry.views.get_mut("total").unwrap().switch();
            let jobs = with_listings(code(&[1], &[], 0), deployed).align(&mut registry, NOW);
            assert_eq!(jobs, Vec::from_iter(is_built_again.then(|| generation(2))), "{built:?} to {deployed:?}");
            let generations = &registry.views["total"];
            assert!(generations.is_complete(1) && generations.listings(1) == kept, "{built:?} to {deployed:?}");
        }
    }

    #[test]
    fn a_build_for_changed_listings_keeps_an_operators_terms() {
        let mut registry = Registry::default();
        code(&[1], &[], 0).align(&mut registry, NOW);
        let generations = registry.views.get_mut("total").unwrap();
        generations.hold = true;
        generations.declined = Some(2);
        assert_eq!(with_listings(code(&[1, 2], &[], 0), &["a"]).align(&mut registry, NOW), [generation(2)]);
        let generations = &registry.views["total"];
        assert_eq!((generations.hold, generations.declined, generations.all[&2].version), (true, Some(2), 1));
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Every batch aligns the registry, and would otherwise pay for a write.
        #[test]
        fn aligning_again_changes_nothing(deploys in vec((vec(1..4u32, 0..3), 0..3usize, 0..3u32, 0..3usize), 1..6)) {
            let mut registry = Registry::default();

            for (versions, sagas, partitions, listings) in deploys {
                let code = code(&versions, &["mail", "charge"][..sagas], partitions);
                let code = with_listings(code, &["a", "b"][listings..]);
                code.align(&mut registry, NOW);
                let aligned = registry.clone();
                prop_assert_eq!(code.align(&mut registry, NOW), []);
                prop_assert_eq!(&registry, &aligned);
            }
        }
    }
}

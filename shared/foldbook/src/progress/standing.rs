//! How this process's code stands with the store: which deploy it is, or what is held against it.

use super::{
    code::Code, differences::refusals, finding::StoppedPart, followers::FollowerId, manifest::Manifest,
    registry::Registry,
};
use crate::{
    aws::{Aws, lock},
    encoding::{derived_id, json_text},
    streams::{Aggregates, fingerprint},
};
use foldbook_core::erased::Domain;
use std::sync::{Arc, Mutex, OnceLock};

pub(super) struct Standing {
    aggregates: Aggregates,
    /// The code as it is before anything is known of the store.
    plain: Arc<Code>,
    build: OnceLock<String>,
    known: Mutex<Option<KnownCode>>,
}

struct KnownCode {
    code: Arc<Code>,
    /// The registry's deploy when the manifest was read.
    seen: u64,
}

impl Standing {
    pub fn new(aggregates: &Aggregates, aws: &Aws) -> Self {
        let plain = Arc::new(Code::of(aggregates.domain(), aws.resources.feed_partitions));
        Self { aggregates: aggregates.clone(), plain, build: OnceLock::new(), known: Mutex::default() }
    }

    pub fn code(&self) -> Arc<Code> {
        lock(&self.known).as_ref().map_or(&self.plain, |known| &known.code).clone()
    }

    /// The same in each binary of one app, if that has a fingerprint of its sources.
    pub fn build(&self, aws: &Aws) -> &str {
        self.build.get_or_init(|| {
            let domain = self.aggregates.domain();
            let registered = if domain.sources.is_some() { String::new() } else { registrations(domain, &self.plain) };
            let claim = aws.resources.tenant_claim.as_deref().unwrap_or_default();
            derived_id(&[fingerprint(domain), domain.name, claim, &registered].map(str::as_bytes))[..16].into()
        })
    }

    /// Whether the next read needs the manifest too. Code that has been replaced may be deployed again at any time.
    pub fn needs_the_manifest(&self) -> bool {
        let is_replaced = |known: &KnownCode| known.code.deploy.as_ref().is_some_and(|own| own.number < known.seen);
        lock(&self.known).as_ref().is_none_or(is_replaced)
    }

    pub fn is_known(&self) -> bool {
        lock(&self.known).is_some()
    }

    /// Whether no other deploy has begun to work since the manifest was read.
    pub fn holds_for(&self, registry: &Registry) -> bool {
        let is_own = |code: &Code| code.deploy.as_ref().is_some_and(|own| own.number == registry.deploy);
        lock(&self.known).as_ref().is_some_and(|known| known.seen == registry.deploy || is_own(&known.code))
    }

    pub fn learn(&self, aws: &Aws, registry: &Registry, manifest: &Manifest) {
        let code = match manifest.deploy_of(self.build(aws)) {
            Some(deploy) => self.plain.deployed(deploy),
            None => {
                let refusals = refusals(self.aggregates.domain(), aws, registry, manifest);
                self.plain.unchecked(manifest.running(registry), refusals)
            }
        };
        let stopped = code.refusals.iter().filter_map(|finding| match &finding.stops {
            Some(StoppedPart::Aggregate(name)) => Some((name.clone(), finding.to_string())),
            _ => None,
        });
        self.aggregates.stop(stopped.collect());
        *lock(&self.known) = Some(KnownCode { code: Arc::new(code), seen: registry.deploy });
    }
}

/// One binary can hold several apps of one name, as a test does.
fn registrations(domain: &Domain, code: &Code) -> String {
    let aggregates = domain.aggregates.iter().map(|own| (own.name, own.is_common, &own.shape, own.event_forms()));
    let declared = json_text(&(Vec::from_iter(aggregates), FollowerId::all_of(domain))).unwrap_or_default();
    format!("{declared} {:?}", code.views())
}

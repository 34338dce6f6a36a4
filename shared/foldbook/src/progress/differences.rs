//! What the manifest and the registry alone hold against a build. It is pure, so any process can ask at its start.

use super::{
    event_type::EventType,
    finding::{Finding, StoppedPart},
    followers::{FollowerId, Starts},
    manifest::Manifest,
    registry::Registry,
};
use crate::aws::Aws;
use foldbook_core::erased::{AggregateDef, Domain, Misreading};
use std::collections::BTreeSet;

pub(crate) fn refusals(domain: &Domain, aws: &Aws, registry: &Registry, manifest: &Manifest) -> Vec<Finding> {
    if let Some(another_app) = another_app(domain, aws, registry) {
        return vec![another_app];
    }
    let mut found = Vec::from_iter(tenants_switched_off(aws, registry).or_else(|| another_claim(aws, registry)));
    for (name, types) in manifest.stored_types(registry) {
        let noted = registry.stored.get(name);
        let Some(aggregate) = domain.aggregate(name) else {
            found.extend(missing_aggregate(name, domain, manifest).into_iter().map(perhaps_unless(noted.is_some())));
            continue;
        };
        found.extend(changed_owner(aggregate, registry, manifest));
        for stored in types {
            let is_noted = noted.is_some_and(|noted| noted.contains(stored));
            found.extend(misread(aggregate, stored, manifest).into_iter().map(perhaps_unless(is_noted)));
        }
    }
    let ran_last = if manifest.aggregates.is_empty() { &registry.joined } else { &manifest.followers };
    found.extend(renamed_followers(domain, ran_last, &manifest.former_followers));
    found
}

fn perhaps_unless(is_sure: bool) -> impl Fn(Finding) -> Finding {
    let doubt =
        if is_sure { "" } else { " (the store is older than its manifest, so it is taken to have such events)" };
    move |finding| Finding { what: finding.what + doubt, ..finding }
}

fn another_app(domain: &Domain, aws: &Aws, registry: &Registry) -> Option<Finding> {
    let theirs = registry.app.as_ref().filter(|theirs| *theirs != domain.name)?;
    let what = format!("the store is of the app {theirs:?}, and this is {:?}", domain.name);
    let change = format!("App={}", domain.name);
    (!aws.resources.confirms(&change)).then(|| Finding::unconfirmed(what, &change))
}

/// A process without tenants would take every tenant's callers and messages for the default tenant's.
pub(super) fn tenants_switched_off(aws: &Aws, registry: &Registry) -> Option<Finding> {
    let fix = match &registry.tenant_claim {
        Some(claim) => format!("set TenantClaim or --tenant-claim to {claim:?}"),
        None => "give the app its `tenants` function again".into(),
    };
    let refusal = || Finding::refused("this store has tenants, which cannot be switched off".into(), fix);
    (registry.has_tenants && !aws.tenancy.is_on).then(|| refusal().stopping(StoppedPart::Everything))
}

fn another_claim(aws: &Aws, registry: &Registry) -> Option<Finding> {
    let claim = &aws.resources.tenant_claim;
    let change = format!("TenantClaim={}", claim.as_deref().unwrap_or_default());
    if !registry.has_tenants || registry.tenant_claim == *claim || aws.resources.confirms(&change) {
        return None;
    }
    let [before, after] = [&registry.tenant_claim, claim].map(|claim| match claim {
        Some(claim) => format!("the claim {claim:?}"),
        None => "the app's function".into(),
    });
    let what = format!("tenants were found by {before} and would be by {after}, so a token could enter another tenant");
    Some(Finding::unconfirmed(what, &change))
}

/// An aggregate that is new may be the missing one. If it ran, a stream could be opened a second time.
fn missing_aggregate(name: &str, domain: &Domain, manifest: &Manifest) -> Vec<Finding> {
    let missing = missing_aggregate_named(name);
    let new = domain.aggregates.iter().filter(|aggregate| !manifest.aggregates.contains_key(aggregate.name));
    let stopped = new.map(|aggregate| missing.clone().stopping(StoppedPart::Aggregate(aggregate.name.into())));
    stopped.chain([missing.clone()]).collect()
}

pub(crate) fn missing_aggregate_named(name: &str) -> Finding {
    Finding::refused(
        format!("the store has streams of the aggregate {name}, and this build lacks it"),
        format!(
            "keep an aggregate whose NAME is {name:?}. To rename its streams, copy the store with `foldbook rewrite`"
        ),
    )
}

fn changed_owner(aggregate: &AggregateDef, registry: &Registry, manifest: &Manifest) -> Option<Finding> {
    let AggregateDef { name, is_common, .. } = *aggregate;
    let was_common = manifest.aggregates.get(name)?.is_common;
    let what = format!("COMMON of the aggregate {name} has changed, so tenants would get other streams than they had");
    let fix = format!("set COMMON back to {was_common}, and add a new aggregate for the other kind");
    let refusal = || Finding::refused(what, fix).stopping(StoppedPart::Aggregate(name.into()));
    (registry.has_tenants && was_common != is_common).then(refusal)
}

fn misread(aggregate: &AggregateDef, stored: &EventType, manifest: &Manifest) -> Vec<Finding> {
    let EventType { kind, schema } = stored;
    if !aggregate.codec.knows(kind, *schema) {
        return vec![Finding::refused(
            format!("{} has stored events {kind} v{schema}, which this build cannot read", aggregate.name),
            format!(
                "keep that variant and its upcasters, or add Upcaster::new({kind:?}, {schema}, |_| {{}}).renamed(\"NEW\")"
            ),
        )];
    }
    let forms = manifest.aggregates.get(aggregate.name).and_then(|known| known.forms.get(stored));
    let all = forms.into_iter().flatten().flat_map(|form| aggregate.misreadings(kind, *schema, form));
    BTreeSet::from_iter(all).iter().map(|misreading| misread_field(aggregate.name, stored, misreading)).collect()
}

pub(crate) fn misread_field(
    aggregate: &str,
    EventType { kind, schema }: &EventType,
    misreading: &Misreading,
) -> Finding {
    let events = format!("{aggregate}'s stored events {kind} v{schema}");
    let upcaster = format!("Upcaster::new({kind:?}, {schema}, …)");
    let silent = StoppedPart::Aggregate(aggregate.into());
    match misreading {
        Misreading::Lost(field) => Finding::refused(
            format!("{events} would lose the value of {field}"),
            format!("move it with {upcaster}, or if it is no longer needed, add Upcaster::drops({kind:?}, {field:?})"),
        )
        .stopping(silent),
        Misreading::OtherDefault(field) => Finding::refused(
            format!("{events} that lack {field} would get another default"),
            format!("fill in the old default with {upcaster}"),
        )
        .stopping(silent),
        Misreading::Aliased(field) => Finding::refused(
            format!("{events} would be written without {field}, and older code would take its default for it"),
            format!("keep its stored name with #[serde(rename = {field:?})], or move it with {upcaster}"),
        ),
        Misreading::Required(field) => Finding::refused(
            format!("{events} can lack {field}, which is now required"),
            format!("fill it in with {upcaster}, or give it #[serde(default)]"),
        ),
        Misreading::Retyped(field) => Finding::refused(
            format!("{events} can have a value of {field} that no longer reads"),
            format!("convert it with {upcaster}"),
        ),
    }
}

/// A new follower beside one that is gone may be the same under another name, and would then do its work again. So
/// may one that has the very `SINCE` of a follower that went earlier.
pub(crate) fn renamed_followers(domain: &Domain, ran_last: &Starts, former: &Starts) -> Vec<Finding> {
    let own = FollowerId::all_of(domain);
    let is_replayable =
        |id: &FollowerId| domain.effects.iter().any(|effect| *id == FollowerId::Bare(effect.name.into()));
    let is_gone = |id: &&FollowerId| !own.keys().any(|own| id.means(own)) && !is_replayable(id);
    let mut found = Vec::new();
    for (new, since) in own.iter().filter(|(id, _)| id.start_in(ran_last).is_none()) {
        let of_its_since =
            former.iter().filter(|(_, old)| since.is_some() && *old == since && !former.contains_key(new));
        let mut gone = ran_last.keys().chain(of_its_since.map(|(id, _)| id)).filter(is_gone);
        found.extend(gone.find(|old| new.could_replace(old)).map(|old| renamed(old, new)));
    }
    found
}

fn renamed(old: &FollowerId, new: &FollowerId) -> Finding {
    let what =
        format!("{} is gone and {} is new, so work could be done twice or not at all", old.in_words(), new.in_words());
    let fix = format!(
        "if it was renamed, give it `const FORMERLY: Option<&str> = Some({:?});`. If it is another, add the one and \
         remove the other in separate deploys",
        old.name()
    );
    Finding::refused(what, fix).stopping(StoppedPart::Follower(new.clone()))
}

//! The one comparison of a build with a store. `sam deploy`, `dev` and `compare` all run it.

use super::{
    plan::Situation,
    reacting::Reactor,
    sample::{Sampled, Sampler},
    waiting::WaitingWork,
};
use crate::{
    aws::Deadline,
    encoding::json_text,
    failure::Result,
    handles::Handles,
    progress::{Deploy, Finding, FindingKind, FollowerId, Manifest, StoppedPart, refusals},
};
use foldbook_core::Timestamp;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// DynamoDB's limit on an item is 400 KB.
const MAX_MANIFEST_BYTES: usize = 350 * 1024;

/// What a deploy of a build would come to.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// Whether the build would be refused.
    pub refused: bool,
    /// Whether it is the build that runs there now.
    pub running: bool,
    /// Whether it has run there before the one that runs now.
    pub rollback: bool,
    /// How many streams were folded.
    pub streams: usize,
    /// Refusals first.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    deploy: Deploy,
}

impl Comparison {
    /// The same with further findings, such as those about a stack's parameters.
    pub fn and(mut self, findings: Vec<Finding>) -> Self {
        self.findings.extend(findings);
        self.findings.sort_by_key(|finding| finding.kind);
        let mut seen = BTreeSet::new();
        self.findings.retain(|finding| seen.insert(finding.to_string()));
        self.refused = self.findings.iter().any(|finding| finding.kind == FindingKind::Refused);
        self
    }

    pub(crate) fn refusals(&self) -> Vec<String> {
        self.findings.iter().filter(|finding| finding.kind == FindingKind::Refused).map(Finding::to_string).collect()
    }
}

pub(crate) struct Checker {
    handles: Handles,
}

impl Checker {
    pub fn new(handles: &Handles) -> Self {
        Self { handles: handles.whole_stack() }
    }

    /// It only reads. A build that has run here before is refused only for a setting: a team must be able to go back.
    pub async fn compare(&self, deadline: Deadline) -> Result<Comparison> {
        let Handles { aws, domain, registrar, .. } = &self.handles;
        let (registry, manifest) = &registrar.read_with_manifest().await?;
        let code = &registrar.code();
        let situation = Situation { build: registrar.build(), domain, code, registry, manifest, now: aws.now() };
        let has_run = manifest.deploy_of(situation.build).is_some_and(|deploy| deploy.has_run);
        let mut findings = refusals(domain, aws, registry, manifest);
        findings.extend(too_large(situation)?);
        let mut sampled = Sampled::default();
        // What is refused already would only show again, as many streams that do not fold.
        if findings.is_empty() || has_run {
            match self.try_out(situation, deadline).await {
                Ok(tried) => sampled = tried,
                Err(failure) if has_run && !failure.is_transient() => {
                    findings
                        .push(Finding::warning(format!("no stream was compared: {failure}"), "run `foldbook verify`"));
                }
                Err(failure) => return Err(failure),
            }
            findings.append(&mut sampled.findings);
        }
        for excused in findings.iter_mut().filter(|finding| has_run && finding.stops != Some(StoppedPart::Everything)) {
            excused.kind = excused.kind.max(FindingKind::Warning);
        }
        let deploy = Deploy { stopped: stop_followers(&mut findings), ..situation.deploy(&sampled) };
        if findings.iter().all(|finding| finding.kind != FindingKind::Refused) {
            findings.extend(situation.consequences(&deploy, &sampled));
        }
        let running = situation.is_the_running_build();
        let rollback = has_run && !running;
        Ok(Comparison { refused: false, running, rollback, streams: sampled.streams, findings: Vec::new(), deploy }
            .and(findings))
    }

    /// Runs the build's code on the sample, and on the work that waits.
    async fn try_out(&self, Situation { registry, code, .. }: Situation<'_>, deadline: Deadline) -> Result<Sampled> {
        let mut sampled = Box::pin(Sampler::new(&self.handles, registry, code).take(deadline)).await?;
        sampled.findings.extend(Box::pin(WaitingWork::new(&self.handles, registry).findings()).await?);
        sampled.findings.extend(Box::pin(Reactor::new(&self.handles).moved_steps(registry)).await?);
        Ok(sampled)
    }

    /// Compares, and adds a build that passes to the manifest.
    pub async fn admit(&self, deadline: Deadline) -> Result<Comparison> {
        let comparison = self.compare(deadline).await?;
        if !comparison.refused {
            self.record(&comparison, comparison.deploy.at).await?;
        }
        Ok(comparison)
    }

    /// Adds the build to the manifest, as serving from `at`.
    pub(super) async fn record(&self, comparison: &Comparison, at: Timestamp) -> Result<()> {
        self.add(Deploy { at, ..comparison.deploy.clone() }, comparison.running).await
    }

    /// In a store with no events there is nothing to compare.
    pub(super) async fn record_unseen(&self, at: Timestamp) -> Result<()> {
        self.add(Deploy { number: 1, build: self.handles.registrar.build().into(), at, ..Deploy::default() }, false)
            .await
    }

    async fn add(&self, deploy: Deploy, is_running: bool) -> Result<()> {
        let add = |stored: Option<&Manifest>| {
            let mut manifest = stored.cloned().unwrap_or_default();
            let last = manifest.deploys.last();
            if is_running && last.is_some_and(|last| last.asks_all_of(&deploy)) {
                return Ok(None);
            }
            let number = deploy.number.max(last.map_or(0, |last| last.number + 1));
            manifest.add(Deploy { number, ..deploy.clone() });
            Ok(Some(manifest))
        };
        self.handles.records.update(&Manifest::key(), add).await?;
        self.handles.registrar.read_with_manifest().await.map(drop)
    }
}

/// A rollback goes through without a follower that would repeat its successor's work.
fn stop_followers(findings: &mut [Finding]) -> BTreeMap<FollowerId, String> {
    let mut stopped = BTreeMap::new();
    for finding in findings.iter_mut().filter(|finding| finding.kind == FindingKind::Warning) {
        if let Some(StoppedPart::Follower(id)) = finding.stops.clone() {
            finding.what += &format!(", and {} will not run", id.in_words());
            stopped.insert(id, finding.to_string());
        }
    }
    stopped
}

fn too_large(Situation { build, domain, registry, manifest, .. }: Situation<'_>) -> Result<Option<Finding>> {
    let mut next = manifest.clone();
    next.note_running(build, domain, registry);
    let what = format!("the forms of the app's events are over the limit of {} KiB", MAX_MANIFEST_BYTES / 1024);
    Ok((json_text(&next)?.len() > MAX_MANIFEST_BYTES)
        .then(|| Finding::refused(what, "split the app, or shorten its longest enums")))
}

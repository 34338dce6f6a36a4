//! What a tick does about deploys. In a store whose code has not changed, it makes no call.

use super::check::Checker;
use crate::{
    aws::{Deadline, lock, side_by_side},
    failure::Result,
    handles::Handles,
    migrate::deploy_has_ended,
    progress::{Deploy, Finding, Manifest, Registry, unannounced_start},
    views::RetiredViews,
    work::{Alarm, Concern, ConcernKind, Fix, WorkMessage, WorkQueue},
};
use foldbook_core::{Tenant, Timestamp};
use futures::FutureExt;
use std::{sync::Mutex, time::Duration};

const UNFIT_CODE: ConcernKind = ConcernKind { name: "unfit-code", alarm: Some(Alarm::ParkedWork) };
/// The longest timeout of a function that sends commands.
const OLDER_CODE_LASTS: Duration = Duration::from_secs(5 * 60);
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
/// The registry is read for each batch, and so must stay small.
const FINDINGS_KEPT: usize = 5;
const LONG_STREAMS: usize = 10_000;

/// When this process last found its own code unfit.
#[derive(Default)]
struct LastRefusal(Mutex<Option<Timestamp>>);

/// A concern for each thing that the check holds against code which runs all the same.
pub(crate) fn unfit_code(registry: &Registry) -> impl Iterator<Item = Concern> {
    registry.unfit.iter().map(|finding| {
        let what = format!("the deployed code does not fit the store: {finding}");
        UNFIT_CODE.concern(&Tenant::default(), Timestamp::default(), what, Fix::InStack(&["compare"]))
    })
}

pub(crate) struct Aftercare {
    handles: Handles,
}

impl Aftercare {
    pub fn new(handles: &Handles) -> Self {
        Self { handles: handles.whole_stack() }
    }

    /// It takes an aligned registry, and gives it as it ends.
    pub async fn attend(&self, mut registry: Registry, deadline: Deadline) -> Result<Registry> {
        let registrar = &self.handles.registrar;
        if !registrar.code().leads(&registry) {
            registry = self.check_late(registry, deadline).await?;
        }
        let code = registrar.code();
        let Some(deploy) = code.deploy.as_ref().filter(|_| code.leads(&registry)) else { return Ok(registry) };
        if !deploy.has_run || registry.older_code_gone.is_none() {
            self.note_running(&registry).await?;
        }
        let registry = self.note_the_end(registry, deploy).await?;
        let registry = self.renew_long_snapshots(registry).await?;
        RetiredViews::new(&self.handles).sweep(&registry, deadline).await?;
        Ok(registry)
    }

    /// For code that runs although no deploy has admitted it, or that a failed deploy has brought back.
    async fn check_late(&self, registry: Registry, deadline: Deadline) -> Result<Registry> {
        let Handles { aws, registrar, .. } = &self.handles;
        let code = registrar.code();
        let checker = Checker::new(&self.handles);
        let start = unannounced_start(aws.now());
        let mut unfit = Vec::from_iter(code.refusals.iter().map(Finding::to_string));
        if code.deploy.is_some() {
            // Without a stack to ask, it may be only an instance that has yet to be replaced.
            if aws.resources.stack.is_none() || !deploy_has_ended(aws).await? {
                return Ok(registry);
            }
            checker.record(&checker.compare(deadline).await?, start).await?;
        } else if registry.notes_every_type && registry.deploy == 0 && registry.stored.is_empty() {
            checker.record_unseen(start).await?;
            unfit.clear();
        } else if unfit.is_empty() {
            let last_refusal = self.handles.per_process(|_| LastRefusal::default());
            if lock(&last_refusal.0).is_some_and(|last| aws.now().since(last) < CHECK_AGAIN_AFTER) {
                return Ok(registry);
            }
            let comparison = checker.compare(deadline).await?;
            unfit = comparison.refusals();
            *lock(&last_refusal.0) = comparison.refused.then(|| aws.now());
            if !comparison.refused {
                checker.record(&comparison, start).await?;
            }
        }
        unfit.dedup();
        unfit.truncate(FINDINGS_KEPT);
        let note = |registry: &mut Registry| {
            registry.unfit.clone_from(&unfit);
            Ok(())
        };
        registrar.amend(note).await
    }

    async fn note_running(&self, registry: &Registry) -> Result<()> {
        let Handles { records, domain, registrar, .. } = &self.handles;
        let note = |stored: Option<&Manifest>| {
            let mut manifest = stored.cloned().unwrap_or_default();
            manifest.note_running(registrar.build(), domain, registry);
            Ok(Some(manifest).filter(|manifest| Some(manifest) != stored))
        };
        records.update(&Manifest::key(), note).await?;
        registrar.read_with_manifest().await.map(drop)
    }

    /// Notes that the deploy has ended, so that only this code runs from now on.
    async fn note_the_end(&self, registry: Registry, deploy: &Deploy) -> Result<Registry> {
        let Handles { aws, registrar, .. } = &self.handles;
        let unfit = Vec::from_iter(deploy.stopped.values().take(FINDINGS_KEPT).cloned());
        if (registry.older_code_gone.is_some() && registry.unfit == unfit) || !deploy_has_ended(aws).await? {
            return Ok(registry);
        }
        let gone = aws.now() + if aws.resources.stack.is_some() { OLDER_CODE_LASTS } else { Duration::ZERO };
        let note = |latest: &mut Registry| {
            if latest.deploy == registry.deploy {
                latest.older_code_gone.get_or_insert(gone);
                latest.unfit.clone_from(&unfit);
            }
            Ok(())
        };
        registrar.amend(note).await
    }

    /// A command folds a stream from its start once its snapshot is another build's. For a long one, a worker does that first.
    async fn renew_long_snapshots(&self, registry: Registry) -> Result<Registry> {
        let Handles { aws, registrar, snapshots, .. } = &self.handles;
        // A migration is what lists the long streams of an older store.
        if registry.settled >= registry.deploy || registry.older_code_gone.is_none() || registry.format.is_migrating() {
            return Ok(registry);
        }
        let queue = &WorkQueue::new(aws);
        let send = async |stream| queue.send(&WorkMessage::Snapshot { stream }, Duration::ZERO).await;
        side_by_side(
            snapshots.long_streams(LONG_STREAMS).await?.into_iter().map(|stream| send(stream).boxed()).collect(),
        )
        .await;
        let note = |latest: &mut Registry| {
            latest.settled = latest.settled.max(registry.deploy);
            Ok(())
        };
        registrar.amend(note).await
    }
}

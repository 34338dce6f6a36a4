//! An operator who pauses the watched tenant while it is busy, and resumes it.

use super::{callers, journal::Pause, process::Process, schedule::Shift};
use foldbook::{Error, operate::TenantAdmin};

/// `caller` has a fresh lease when the pause begins, and sends a command as soon as that has returned.
pub fn pause_for_a_while<'a>(operator: &'a mut Process, caller: &'a mut Process, pace: u64) -> Shift<'a> {
    Box::pin(async move {
        let (world, tenant) = (operator.world.clone(), operator.tenant.clone());
        world.pause(6 * pace).await;
        callers::add(caller).await;
        let paused =
            operator.invoke(async |store, _| TenantAdmin::of(store).pause(&tenant, "operator", "a test").await);
        if let Some(Ok(_)) = paused.await {
            let from = world.now();
            let took_a_command = callers::add(caller).await;
            world.pause(12_000).await;
            world.journal().pauses.push(Pause { from, until: world.now(), took_a_command });
        }
        for _ in 0..3 {
            if resume(operator).await {
                break;
            }
        }
    })
}

/// Resumes the process's tenant, and says whether that is known to be open. Maintenance does the work that has waited.
pub async fn resume(operator: &mut Process) -> bool {
    let tenant = operator.tenant.clone();
    let resumed = operator.attempt(async |store, _| match TenantAdmin::of(store).resume(&tenant, false).await {
        Err(Error::NotFound(_)) => Ok(()),
        outcome => outcome.map(drop),
    });
    resumed.await.is_some()
}

//! A run about an operator's work on a busy store: migrating it, deploying other code, restoring it and
//! importing it into another. Five relays race for its feed all the while.

mod checks;
mod desks;
mod tables;

pub use checks::Notes;
pub use desks::app;

use super::{
    Report,
    process::Process,
    schedule::{side_by_side, times, until},
    workers::{self, LULL},
    world::{Story, World},
};
use desks::{DESKS, Deed, Desk, SEATS};
use foldbook::{
    Request,
    copy::Copier,
    operate::{BuildAdmin, Rebuild},
};
use foldbook_core::Caller;
use std::{cell::Cell, collections::BTreeMap, io::Cursor, sync::Arc, time::Duration};
use tables::Backup;
use tokio::time::sleep;

/// How long a migration waits for older code to end.
const MIGRATION_LASTS: Duration = Duration::from_secs(15 * 60);

/// What the operator does during a shift.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Nothing,
    Deploy,
    /// A rollback, if the second release was deployed.
    DeployAgain,
}

pub async fn run(world: Arc<World>) -> Report {
    let mut work = BTreeMap::new();
    if world.one_in(2) {
        shift(&world, Change::Nothing).await;
    } else {
        migrate(&world).await;
        work.insert("migrations", 1);
    }
    let deploys = world.below(3);
    for change in [Change::Deploy, Change::DeployAgain].into_iter().take(deploys as usize) {
        shift(&world, change).await;
    }
    let restores = world.below(2);
    if restores > 0 {
        restore(&world).await;
    }
    if restores > 0 || deploys == 2 {
        calmly(&world, rebuild_once_jobs_have_ended).await;
    }
    let mut violations = audit(&world).await;
    let imports = u64::from(violations.is_empty() && world.one_in(3));
    if imports > 0 {
        violations = audit(&import_into_another(&world).await).await;
    }
    work.extend([("deploys", deploys), ("restores", restores), ("imports", imports)]);
    work.insert("commits", world.journal().desks.commits.len() as u64);
    Report::of(&world, violations, work)
}

async fn shift(world: &Arc<World>, change: Change) {
    let (pace, over) = ([30, 200, 900][world.index(3)], &Cell::new(false));
    let (mut writers, mut relays) = (Process::several::<3>(world, "command"), Process::several::<5>(world, "relay"));
    let [mut operator, mut maintenance, mut jobs, mut worker] =
        ["operator", "maintenance", "jobs", "worker"].map(|name| Process::new(world, name));
    let mut planned = Vec::from_iter(writers.iter_mut().map(|process| times(process, 8, pace, act)));
    planned.push(times(&mut operator, 1, pace, async |process: &mut Process| operate(process, change).await));
    planned.push(times(&mut maintenance, 2, 4 * pace, workers::tick));
    // During a deploy, instances of both releases work side by side until each is replaced.
    let relay = async |process: &mut Process| {
        if process.world.one_in(6) {
            process.recycle();
        }
        workers::relay(process).await
    };
    let mut polling = Vec::from_iter(relays.iter_mut().map(|process| until(over, process, pace, relay)));
    polling.extend([until(over, &mut jobs, pace, workers::job), until(over, &mut worker, pace, workers::work)]);
    side_by_side(planned, polling, over).await;
}

async fn act(process: &mut Process) {
    let world = process.world.clone();
    let (op, seat, desk) = (world.journal().new_id(), world.below(SEATS), world.index(DESKS).to_string());
    let deed = [Deed::Take { op, seat }, Deed::Leave { op, seat }, Deed::Note { op }][world.index(5).min(2)];
    let sent = process.invoke(async |store, _| store.execute::<Desk>(&desk, deed, Request::by(Caller::local())).await);
    match sent.await {
        Some(Ok(_)) => drop(world.journal().desks.acknowledged.insert(op)),
        Some(Err(foldbook::Error::Refused(_))) | None => {}
        Some(Err(error)) => world.journal().note_failure(&process.name, &error),
    }
}

async fn operate(operator: &mut Process, change: Change) {
    match change {
        Change::Nothing => {}
        Change::Deploy | Change::DeployAgain => {
            operator.world.journal().desks.is_second_release = change == Change::Deploy
        }
    }
}

/// Runs `work` with no trouble, once all that was on its way has landed.
async fn calmly<T>(world: &Arc<World>, work: impl AsyncFnOnce(&mut Process) -> T) -> T {
    let odds = world.calm();
    sleep(LULL).await;
    let done = work(&mut Process::new(world, "operator")).await;
    world.stir(odds);
    done
}

/// The next ticks migrate a store that already has a feed. Commands and relays go on before the raise, during the
/// feed's pause and while a job fills it.
async fn migrate(world: &Arc<World>) {
    calmly(world, workers::tick).await;
    shift(world, Change::Nothing).await;
    calmly(world, async |_| tables::go_back_to_format_1(world).await).await;
    shift(world, Change::Nothing).await;
    calmly(world, workers::tick).await;
    sleep(MIGRATION_LASTS).await;
    shift(world, Change::Nothing).await;
}

/// Loses a shift's commits, as docs/restoring.md has it, but reopens at once.
async fn restore(world: &Arc<World>) {
    let (resources, events_alone) = (&world.resources, world.one_in(2));
    let tables = [&resources.events_table, &resources.state_table];
    let backup = Backup::take(world, &tables[..if events_alone { 1 } else { 2 }]).await;
    let kept = world.journal().desks.clone();
    shift(world, Change::Nothing).await;
    calmly(world, async |operator| {
        backup.restore(world).await;
        world.journal().desks = Notes { seats_are_stale: events_alone, ..kept };
        workers::start_reconcile(operator).await;
    })
    .await;
    shift(world, Change::Nothing).await;
}

/// What the docs ask of an operator after a restore or a rollback.
async fn rebuild_once_jobs_have_ended(operator: &mut Process) {
    for _ in 0..2 {
        workers::tick(operator).await;
        if !workers::deliver_all(operator).await {
            return;
        }
    }
    operator.attempt(async |store, _| BuildAdmin::of(store).start_rebuild("done", Rebuild::default()).await).await;
}

/// Imports the store's export into a new one, under trouble, until a run ends.
async fn import_into_another(world: &Arc<World>) -> Arc<World> {
    let mut file = Vec::new();
    Process::new(world, "exporter").attempt(async |store, _| Copier::of(store).export(true, &mut file).await).await;
    let other = Arc::new(World::new(Story::Upkeep, world.below(u64::MAX), false).await);
    other.journal().desks.is_second_release = world.journal().desks.is_second_release;
    let (mut importer, mut relay) = (Process::new(&other, "importer"), Process::new(&other, "relay"));
    for attempt in 0..12 {
        if attempt == 10 {
            other.calm();
            sleep(LULL).await;
        }
        if importer.attempt(async |store, _| Copier::of(store).import(Cursor::new(&file)).await).await.is_some() {
            break;
        }
        workers::relay(&mut relay).await;
    }
    other.calm();
    sleep(LULL).await;
    other.journal().desks = world.journal().desks.clone();
    other
}

async fn audit(world: &Arc<World>) -> Vec<(&'static str, String)> {
    world.calm();
    sleep(LULL).await;
    let auditor = &mut Process::new(world, "auditor");
    workers::reconcile_if_records_were_lost(auditor).await;
    let settled = workers::come_to_rest(auditor).await;
    let notes = world.journal().desks.clone();
    let mut violations = checks::all(auditor, &notes).await;
    violations.extend(
        super::checks::nothing_failed_and_all_ended(&world.journal(), settled)
            .err()
            .map(|finding| ("recovery", finding)),
    );
    violations
}

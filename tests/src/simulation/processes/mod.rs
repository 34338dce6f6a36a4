//! A run about long processes: branches that are refused, fail or have to wait, schedules through outages, messages
//! that come early, and an effect that polls. In half of the runs, tables also go back in time.

mod checks;
mod posts;

pub use posts::app;

use super::{
    Report,
    process::Process,
    restores::tables::{self, Backup, Role},
    schedule::{side_by_side, times, until},
    workers::{self, LULL, calmly},
    world::World,
};
use checks::Truth;
use foldbook::{Request, operate::RecoveryAdmin};
use foldbook_core::Caller;
use posts::{Kind, Post, mark};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
    time::Duration,
};
use tokio::time::sleep;

/// What the callers have done.
#[derive(Default)]
struct Callers {
    ops: Cell<u64>,
    payments: RefCell<Vec<u64>>,
}

pub async fn run(world: Arc<World>) -> Report {
    let callers = &Callers::default();
    calmly(&world, enrol).await;
    let mut backups = Vec::new();
    for _ in 0..3 {
        shift(&world, callers).await;
        backups.push(Backup::take(&world).await);
    }
    let mut violations = calmly(&world, while_some_are_held_up).await;
    backups.push(Backup::take(&world).await);
    calmly(&world, open_the_posts).await;
    for _ in 0..2 {
        shift(&world, callers).await;
    }
    let is_restored = world.one_in(2);
    if is_restored {
        calmly(&world, async |operator| restore(operator, &backups[world.index(backups.len())], callers).await).await;
        shift(&world, callers).await;
    }

    world.calm();
    sleep(LULL).await;
    let auditor = &mut Process::new(&world, "auditor");
    workers::reconcile_if_records_were_lost(auditor).await;
    let settled = come_to_rest(auditor).await;
    let truth = Truth::of(&world).await;
    violations.extend(checks::at_rest(&truth, &callers.payments.borrow()));
    let ended = super::checks::nothing_failed_and_all_ended(&world.journal(), settled);
    violations.extend(ended.err().map(|finding| ("recovery", finding)));
    let work = [
        ("branches", truth.count(Kind::Done) + truth.count(Kind::Failed)),
        ("occurrences of a stream's schedule", truth.count(Kind::Beat)),
        ("rows that a schedule has reached", truth.count(Kind::Round)),
        ("restores of processes", is_restored.into()),
    ];
    Report::of(&world, violations, BTreeMap::from(work))
}

async fn send(process: &mut Process, post: &str, kind: Kind, op: u64) {
    let request = Request::by(Caller::local());
    process.attempt(async |store, _| store.execute::<Post>(post, mark(kind, op), request).await).await;
}

/// Some runs have more rows than a page.
async fn enrol(operator: &mut Process) {
    workers::tick(operator).await;
    let count = if operator.world.one_in(6) { 105 } else { 3 };
    for post in (0..count).map(|number| format!("member{number}")).chain(["gate".into(), "ill".into()]) {
        send(operator, &post, Kind::Join, 0).await;
    }
    workers::deliver_all(operator).await;
}

async fn open_the_posts(operator: &mut Process) {
    send(operator, "gate", Kind::Open, 0).await;
    send(operator, "ill", Kind::Open, 0).await;
}

async fn act(process: &mut Process, callers: &Callers) {
    let world = process.world.clone();
    let op = callers.ops.replace(callers.ops.get() + 1);
    match [Kind::Fan, Kind::Fan, Kind::Start, Kind::Ask, Kind::Pay][world.index(5)] {
        Kind::Pay => {
            callers.payments.borrow_mut().push(op);
            world.send_payment(&process.tenant, &op.to_string(), 0, op as u32);
        }
        Kind::Start => send(process, "hub0", Kind::Start, op).await,
        kind => send(process, &format!("hub{}", world.below(2)), kind, op).await,
    }
}

/// Nothing runs for up to 25 minutes before it, which is an outage.
async fn shift(world: &Arc<World>, callers: &Callers) {
    sleep(Duration::from_secs(world.below(25 * 60))).await;
    let pace = [30, 200, 2000][world.index(3)];
    let over = &Cell::new(false);
    let mut relays = Process::several::<2>(world, "relay");
    let mut ticks = Process::several::<2>(world, "maintenance");
    let [mut writer, mut jobs, mut worker, mut inbox] =
        ["command", "jobs", "worker", "inbox"].map(|name| Process::new(world, name));
    let mut planned = Vec::from_iter(ticks.iter_mut().map(|process| times(process, 2, 3 * pace, workers::tick)));
    planned.push(times(&mut writer, 3, pace, async |process: &mut Process| act(process, callers).await));
    let mut polling = Vec::from_iter(relays.iter_mut().map(|process| until(over, process, pace, workers::relay)));
    polling.extend([
        until(over, &mut jobs, pace, workers::job),
        until(over, &mut worker, pace, workers::work),
        until(over, &mut inbox, pace, workers::inbox),
    ]);
    side_by_side(planned, polling, over).await;
}

/// With no trouble, all must get done that does not depend on `gate`, `shut` or `ill`.
async fn while_some_are_held_up(operator: &mut Process) -> Vec<(&'static str, String)> {
    let began = operator.world.now();
    workers::reconcile_if_records_were_lost(operator).await;
    for _ in 0..4 {
        workers::deliver_all(operator).await;
        workers::tick(operator).await;
        sleep(Duration::from_secs(2 * 60)).await;
    }
    checks::meanwhile(&Truth::of(&operator.world).await, began)
}

/// The payments are sent again afterwards, as docs/restoring.md has it.
async fn restore(operator: &mut Process, backup: &Backup, callers: &Callers) {
    let world = &operator.world.clone();
    for role in [&[Role::Events][..], &[Role::State], &[Role::Events, Role::State]][world.index(3)] {
        tables::restore_into_a_new_table(world, *role, &backup.0[role], 0).await;
    }
    world.read_stream().await;
    world.queues().records.clear();
    operator.recycle();
    operator.attempt(async |store, _| RecoveryAdmin::of(store).recover().await).await;
    open_the_posts(operator).await;
    for op in callers.payments.borrow().iter() {
        world.send_payment(&operator.tenant, &op.to_string(), 0, *op as u32);
    }
}

/// Steps that are told "not yet" take their time one after another, so it may need many rounds.
async fn come_to_rest(auditor: &mut Process) -> bool {
    let last_occurrence = "2026-03-10T14:00:00Z".parse::<foldbook_core::Timestamp>().unwrap();
    sleep(last_occurrence.since(auditor.world.now())).await;
    for _ in 0..4 {
        if workers::come_to_rest(auditor).await {
            return true;
        }
    }
    false
}

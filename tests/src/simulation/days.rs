//! A run about the pots: two days of work by every kind of process.

use super::{
    Report, callers,
    checks::{self, Ending},
    journal::{Change, POTS, Target},
    moving::Move,
    neighbours, pauses, pots,
    process::Process,
    schedule::{side_by_side, times, until},
    workers::{self, LULL},
    world::World,
};
use foldbook::{audit::Verifier, operate::InboxAdmin};
use std::{cell::Cell, collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::sleep;

/// Long enough for the first day's commits to be archived on the second.
const NIGHT: Duration = Duration::from_secs(25 * 60 * 60);

pub async fn run(world: Arc<World>) -> Report {
    let mut crew = Crew::new(&world).await;
    crew.work_a_day(false).await;
    sleep(NIGHT).await;
    crew.work_a_day(true).await;
    let ending = settle(&world, crew.moving).await;
    report(&world, &ending)
}

/// The processes, which stay warm overnight.
struct Crew {
    commands: [Process; 3],
    deciders: [Process; 2],
    relays: [Process; 3],
    inboxes: [Process; 2],
    maintenance: [Process; 2],
    jobs: [Process; 2],
    workers: [Process; 3],
    archivers: [Process; 2],
    operator: Process,
    exporter: Process,
    reader: Process,
    neighbours: Vec<Process>,
    /// Of the second neighbour, in half of the runs that have one.
    remover: Option<Process>,
    /// Of the third.
    moving: Option<Move>,
    /// The operator who pauses the watched tenant, and a caller.
    pausers: [Process; 2],
}

impl Crew {
    async fn new(world: &Arc<World>) -> Self {
        Self {
            commands: Process::several(world, "command"),
            deciders: Process::several(world, "decider"),
            relays: Process::several(world, "relay"),
            inboxes: Process::several(world, "inbox"),
            maintenance: Process::several(world, "maintenance"),
            jobs: Process::several(world, "jobs"),
            workers: Process::several(world, "worker"),
            archivers: Process::several(world, "archiver"),
            operator: Process::new(world, "operator"),
            exporter: Process::new(world, "exporter"),
            reader: Process::new(world, "reader"),
            neighbours: world.tenants[1..]
                .iter()
                .take(2)
                .map(|tenant| Process::new(world, tenant.as_str()).of(tenant))
                .collect(),
            remover: remover(world).filter(|_| world.one_in(2)),
            moving: Move::prepare(world).await,
            pausers: Process::several(world, "pauser"),
        }
    }

    async fn work_a_day(&mut self, is_second: bool) {
        // A slow pace leaves the relays idle; a fast one makes writers collide.
        let pace = [60, 600, 2000][self.reader.world.index(3)];
        let mut planned = Vec::new();
        planned.extend(self.commands.iter_mut().map(|process| times(process, 6, pace, callers::act)));
        planned.extend(self.deciders.iter_mut().map(|process| times(process, 4, 2 * pace, callers::pour)));
        planned.extend(self.maintenance.iter_mut().map(|process| times(process, 1, 8 * pace, workers::tick)));
        planned
            .extend(self.archivers.iter_mut().map(|process| times(process, is_second.into(), pace, workers::archive)));
        let rebuilds = self.operator.world.below(2);
        planned.push(times(&mut self.operator, rebuilds, 5 * pace, workers::rebuild));
        planned.push(times(&mut self.exporter, 2, 3 * pace, workers::export));
        planned.push(times(&mut self.reader, 10, pace, callers::look));

        planned.extend(self.neighbours.iter_mut().map(|process| times(process, 3, 2 * pace, neighbours::act)));
        planned.extend(self.remover.iter_mut().map(|process| match is_second {
            false => times(process, 1, 6 * pace, neighbours::close),
            true => times(process, 1, pace, neighbours::delete),
        }));
        planned.extend(self.moving.iter_mut().flat_map(|moving| moving.shifts(pace)));
        let [operator, caller] = &mut self.pausers;
        if operator.world.one_in(4) {
            planned.push(pauses::pause_for_a_while(operator, caller, pace));
        }
        let over = &Cell::new(false);
        let mut polling = Vec::new();
        polling.extend(self.relays.iter_mut().map(|process| until(over, process, pace, workers::relay)));
        polling.extend(self.inboxes.iter_mut().map(|process| until(over, process, pace, workers::inbox)));
        polling.extend(self.jobs.iter_mut().map(|process| until(over, process, pace, workers::job)));
        polling.extend(self.workers.iter_mut().map(|process| until(over, process, pace, workers::work)));
        side_by_side(planned, polling, over).await;
    }
}

fn remover(world: &Arc<World>) -> Option<Process> {
    Some(Process::new(world, "remover").of(world.tenants.get(2)?))
}

/// Ends the trouble, lets the system finish by itself, and reads all that it has to show.
async fn settle(world: &Arc<World>, moving: Option<Move>) -> Ending {
    world.calm();
    sleep(LULL).await;
    let process = &mut Process::new(world, "settler");
    // It finishes a removal that was killed, and does nothing to a tenant that was never closed.
    if let Some(remover) = &mut remover(world) {
        neighbours::delete(remover).await;
    }
    if let Some(mut moving) = moving {
        moving.finish().await;
    }
    pauses::resume(process).await;
    let tries_before = world.journal().tries.len();
    for _ in 0..3 {
        callers::retry(process).await;
    }
    workers::reconcile_if_records_were_lost(process).await;
    let settled = workers::come_to_rest(process).await;

    let reads_before = world.journal().reads.len();
    let process = &mut Process::new(world, "auditor");
    for pot in 0..POTS {
        for target in [Target::State, Target::History, Target::View("totals"), Target::View("odd")] {
            callers::read(process, target, pot).await;
        }
    }
    for target in pots::SHARED_VIEWS.map(Target::View).into_iter().chain(pots::LISTINGS.map(Target::Listing)) {
        callers::read(process, target, 0).await;
    }
    for partition in 0..world.resources.feed_partitions {
        while callers::follow_feed(process, partition, 1000).await {}
    }
    let mut messages = BTreeMap::new();
    let payments = world.journal().payments.clone();
    for op in payments {
        let message =
            process.attempt(async |store, _| InboxAdmin::of(store).message("/bank", &op.to_string()).await).await;
        messages.insert(op, message.map(|message| message.status));
    }
    let verified = process.attempt(async |store, _| Verifier::of(store).verify(None, std::io::sink()).await).await;
    let (mut seen, removed) = (Vec::new(), world.journal().removed.clone());
    for tenant in world.tenants[1..].iter().filter(|tenant| Some(*tenant) != removed.as_ref()) {
        seen.extend(neighbours::look(&mut Process::new(world, "auditor").of(tenant)).await);
    }
    let mut published = crate::published_in(world.folder.path());
    published.retain(|message| message["tenant"].as_str().unwrap_or("default") == world.tenants[0].as_str());
    Ending {
        neighbours: seen,
        remains: neighbours::remains(world).await,
        settled,
        tries_before,
        reads_before,
        published,
        messages,
        verified,
    }
}

fn report(world: &World, ending: &Ending) -> Report {
    let journal = world.journal();
    let changes =
        |wanted: fn(&Change) -> bool| journal.changes.iter().filter(|change| wanted(&change.3)).count() as u64;
    let facts = |kind| (0..POTS).flat_map(|pot| journal.facts(pot)).filter(|at| at.1.kind == kind).count() as u64;
    let work = BTreeMap::from([
        ("commits", changes(|change| matches!(change, Change::Insert(_)))),
        ("commits archived", changes(|change| matches!(change, Change::Remove))),
        ("commits of neighbours", journal.of_neighbours.len() as u64),
        ("tenants removed", journal.removed.is_some().into()),
        ("tenants imported", journal.is_imported.into()),
        ("pauses", journal.pauses.len() as u64),
        ("requests", journal.tries.len() as u64),
        ("reads", journal.reads.len() as u64),
        ("exports that were whole", journal.exports.iter().filter(|export| export.what.succeeded).count() as u64),
        ("exports that failed", journal.exports.iter().filter(|export| !export.what.succeeded).count() as u64),
        ("decisions sent", journal.pour_tries.len() as u64),
        ("decisions stored", facts(pots::Kind::PourOut)),
        ("saga credits", facts(pots::Kind::Get)),
        ("saga refunds", facts(pots::Kind::Return)),
        ("timers fired", facts(pots::Kind::Ring)),
        ("inbox payments", facts(pots::Kind::Pay)),
        ("effect calls", journal.payouts.len() as u64),
        ("subjects forgotten", journal.forgetting.iter().filter(|pot| pot.1).count() as u64),
        ("snapshots verified", ending.verified.as_ref().map_or(0, |verified| verified.snapshots)),
    ]);
    let violations = checks::all(&journal, ending);
    drop(journal);
    Report::of(world, violations, work)
}

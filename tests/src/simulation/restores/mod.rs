//! A run about restores. Each table goes back alone or with others, to one moment or to several, whole or torn, while
//! sagas, timers, effects, the inbox and erasures are at work. The store then recovers under trouble, and may go back again.

mod callers;
mod checks;
pub mod tables;
mod tills;

pub use callers::Notes;
pub use tills::app;

use super::{
    Report,
    process::Process,
    schedule::{side_by_side, times, until},
    workers::{self, LULL, calmly},
    world::World,
};
use foldbook::operate::RecoveryAdmin;
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
    time::Duration,
};
use tables::{Backup, Items, Role};
use tokio::time::sleep;

/// The backups of a torn restore are at most this far apart, in milliseconds.
const TORN_WITHIN: u64 = 4_000;
/// Longer than a recovery doubts what was done, so that a run shows whether it doubts enough.
const BETWEEN_SHIFTS: Duration = Duration::from_secs(10 * 60);

/// Two backups, one shortly after the other.
type Moment = [Backup; 2];

/// How much of each kind of work was done.
type Work = BTreeMap<&'static str, u64>;

pub async fn run(world: Arc<World>) -> Report {
    let kinds = ["restores of events", "restores of state", "restores of keys", "torn restores", "restores in place"];
    let mut work = Work::from(kinds.map(|kind| (kind, 0)));
    calmly(&world, workers::tick).await;
    let mut moments = Vec::new();
    let (mut safe, mut has_recovered) = (Items::new(), true);
    for number in 0..1 + world.index(2) {
        for _ in 0..2 {
            moments.push(shift(&world).await);
            sleep(if world.one_in(2) { BETWEEN_SHIFTS } else { Duration::ZERO }).await;
        }
        safe = calmly(&world, async |operator| restore(operator, &moments, number, &mut work).await).await;
        // A second restore may come before the first is recovered from, and then starts from what that has torn.
        safe.retain(|_, _| has_recovered);
        has_recovered = !world.one_in(4);
        if has_recovered {
            recover(&world).await;
        }
    }
    recover(&world).await;
    let mut violations = Vec::from_iter(calmly(&world, checks::timers_once_at_rest).await);
    shift(&world).await;
    violations.extend(audit(&world, &safe).await);
    work.insert("feed readers sent back", world.journal().tills.readers.values().map(|reader| reader.cuts).sum());
    work.insert("erasures", world.journal().tills.forgotten.len() as u64);
    Report::of(&world, violations, work)
}

/// Gives the backups that were taken during it.
async fn shift(world: &Arc<World>) -> Moment {
    let (pace, over) = ([30, 200, 900][world.index(3)], &Cell::new(false));
    let (mut writers, mut relays) = (Process::several::<3>(world, "command"), Process::several::<2>(world, "relay"));
    let [mut backup, mut maintenance, mut jobs, mut worker, mut inbox, mut reader] =
        ["backup", "maintenance", "jobs", "worker", "inbox", "reader"].map(|name| Process::new(world, name));
    let moment = RefCell::new(None);
    let take = async |_: &mut Process| {
        let first = Backup::take(world).await;
        world.pause(TORN_WITHIN.min(4 * pace)).await;
        moment.replace(Some([first, Backup::take(world).await]));
    };
    let mut planned = Vec::from_iter(writers.iter_mut().map(|process| times(process, 6, pace, callers::act)));
    planned.extend([times(&mut backup, 1, 4 * pace, take), times(&mut maintenance, 2, 4 * pace, workers::tick)]);
    let mut polling = Vec::from_iter(relays.iter_mut().map(|process| until(over, process, pace, workers::relay)));
    polling.extend([
        until(over, &mut jobs, pace, workers::job),
        until(over, &mut worker, pace, workers::work),
        until(over, &mut inbox, pace, workers::inbox),
        until(over, &mut reader, pace, callers::read),
    ]);
    side_by_side(planned, polling, over).await;
    moment.into_inner().unwrap()
}

/// Takes some tables back. Gives the commits that no recovery may then take away.
async fn restore(operator: &mut Process, moments: &[Moment], number: usize, work: &mut Work) -> Items {
    let world = &operator.world.clone();
    let (choice, is_torn, is_at_once) = (1 + world.below(7), world.one_in(2), world.one_in(2));
    let roles = Vec::from_iter(Role::ALL.into_iter().filter(|role| choice & (1 << *role as u64) > 0));
    let is_in_place = world.one_in(4);
    if is_in_place {
        // The data shows a restore only by what is derived from it.
        workers::come_to_rest(operator).await;
    }
    let shared = world.index(moments.len());
    let mut safe = tables::items(world, Role::Events).await;
    for role in roles {
        let [earlier, later] = &moments[if is_at_once { shared } else { world.index(moments.len()) }];
        let (earlier, later) = (&earlier.0[&role], &later.0[&role]);
        let items = if is_torn { tables::torn(world, earlier, later) } else { earlier.clone() };
        match is_in_place {
            true => tables::restore_in_place(world, role, &items).await,
            false => tables::restore_into_a_new_table(world, role, &items, number).await,
        }
        if role == Role::Events {
            safe = earlier.clone();
        }
        world.journal().tills.may_lack_keys |= role == Role::Keys;
        *work.entry(["restores of events", "restores of state", "restores of keys"][role as usize]).or_default() += 1;
    }
    *work.entry("torn restores").or_default() += u64::from(is_torn);
    *work.entry("restores in place").or_default() += u64::from(is_in_place);
    world.journal().tills.acknowledged.clear();
    world.journal().tills.shown.clear();
    // A restored table has a stream of its own.
    world.read_stream().await;
    world.queues().records.clear();
    if is_in_place {
        say_so(operator).await;
    }
    safe
}

/// Nothing shows by itself that items were written back, so the operator runs `reconcile`. Where its look finds
/// nothing, as when only timers have gone back, `--restored` does.
async fn say_so(operator: &mut Process) {
    operator.recycle();
    operator
        .attempt(async |store, _| match RecoveryAdmin::of(store).look_for_a_restore(true).await? {
            Some(_) => Ok(()),
            None => RecoveryAdmin::of(store).ask_for_recovery().await,
        })
        .await;
}

/// Maintenance and an operator work on it side by side, under trouble, and callers keep coming. Then all is sent again.
async fn recover(world: &Arc<World>) {
    let over = &Cell::new(false);
    let [mut operator, mut maintenance, mut writer, mut reader, mut relay, mut worker] =
        ["operator", "maintenance", "command", "reader", "relay", "worker"].map(|name| Process::new(world, name));
    let by_hand =
        async |own: &mut Process| own.attempt(async |store, _| RecoveryAdmin::of(store).recover().await).await;
    let planned = vec![times(&mut operator, 2, 60_000, by_hand), times(&mut maintenance, 3, 30_000, workers::tick)];
    let act = async |own: &mut Process| {
        callers::act(own).await;
        true
    };
    let polling = vec![
        until(over, &mut writer, 10_000, act),
        until(over, &mut reader, 2_000, callers::read),
        until(over, &mut relay, 4_000, workers::relay),
        until(over, &mut worker, 4_000, workers::work),
    ];
    side_by_side(planned, polling, over).await;
    calmly(world, by_hand).await;
    let Notes { payments, keyed, .. } = world.journal().tills.clone();
    payments.iter().for_each(|(op, till)| world.send_payment(&writer.tenant, &op.to_string(), *till, *op));
    for (till, command) in keyed.into_iter().filter(|_| world.one_in(4)) {
        callers::send(&mut writer, till, command).await;
    }
}

async fn audit(world: &Arc<World>, safe: &Items) -> Vec<(&'static str, String)> {
    world.calm();
    sleep(LULL).await;
    let auditor = &mut Process::new(world, "auditor");
    workers::reconcile_if_records_were_lost(auditor).await;
    let settled = workers::come_to_rest(auditor).await;
    let mut violations = checks::all(auditor, safe).await;
    let ended = super::checks::nothing_failed_and_all_ended(&world.journal(), settled);
    violations.extend(ended.err().map(|finding| ("recovery", finding)));
    violations
}

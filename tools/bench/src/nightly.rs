//! A nightly job over the rows of three tenants, killed at random: how its time and memory grow with the rows.

use crate::{
    Result,
    ours::{self, Account, Command, Event},
    peak_megabytes,
    rig::{deadline, ensure},
    table,
};
use foldbook::{Platform, Store, lambda::handlers};
use foldbook_cli::local::{self, Emulator};
use foldbook_core::prelude::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{
    io::Read,
    path::Path,
    process::{self, Stdio},
    time::{Duration, Instant},
};

const TENANTS: [&str; 3] = ["acme", "bolt", "cork"];
const EVENING: &str = "2026-03-10T20:00:00Z";
const NIGHT: &str = "2026-03-11T01:30:00Z";

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct OpenAccount {}

impl Projection for OpenAccount {
    type Source = Account;
    const NAME: &str = "open-accounts";

    fn project(_: &Recorded<Event>, _: &Account, rows: &mut Rows<Self>) {
        rows.put("", Self {});
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::key("all")]
    }
}

async fn on_disk(folder: &Path, time: &str) -> Result<Store> {
    let config = Emulator::on_disk(folder)?.sdk_config();
    local::create_missing_tables(&config, local::TABLE_PREFIX).await?;
    let mut resources = local::resources(local::TABLE_PREFIX);
    resources.feed_partitions = 0;
    resources.tenant_claim = Some("org".into());
    let nightly = Schedule::new("30 2 * * *", "Europe/Berlin");
    let deposit = |id: &str, _: &OpenAccount| (id.to_owned(), Command::Deposit { events: 1 });
    let app =
        ours::plain().projection::<OpenAccount>().schedule_for_each::<_, Account>("interest", nightly, "all", deposit);
    let now: Timestamp = time.parse()?;
    Ok(Store::new(app, Platform::new(&config, resources).with_clock(move || now))?)
}

fn owner_of(store: &Store, row: usize) -> Result<Store> {
    Ok(store.for_tenant(&TENANTS[row % TENANTS.len()].parse()?)?)
}

async fn tick_until_idle(store: &Store) -> Result {
    while !handlers::tick(store, deadline()).await?.was_idle() {}
    Ok(())
}

pub async fn run() -> Result {
    table(&["A nightly job over", "Killed", "Time", "Peak memory"]);
    for rows in [10_000, 100_000] {
        let folder = tempfile::tempdir()?;
        let store = on_disk(folder.path(), EVENING).await?;
        for row in 0..rows {
            ours::deposit(&owner_of(&store, row)?, row, 1, false).await?;
        }
        tick_until_idle(&store).await?;
        drop(store);

        let started = Instant::now();
        let Night { kills, megabytes } = kill_until_done(folder.path(), rows)?;
        let seconds = started.elapsed().as_secs_f64();
        let store = on_disk(folder.path(), NIGHT).await?;
        for row in 0..rows {
            ensure(ours::balance(&owner_of(&store, row)?, row).await? == 2, "a row was not reached once")?;
        }
        ensure(kills > 0, "the job was never killed")?;
        println!("| {rows} rows in three tenants | {kills} times | {seconds:.0} s | {megabytes:.0} MB |");
    }
    Ok(())
}

#[derive(Default)]
struct Night {
    kills: u32,
    /// The most that any of its processes had.
    megabytes: f64,
}

/// A process lives longer for more rows, so that memory which grows with them would show.
fn kill_until_done(folder: &Path, rows: usize) -> Result<Night> {
    let mut dice = StdRng::seed_from_u64(1);
    let mut night = Night::default();
    loop {
        let mut command = process::Command::new(std::env::current_exe()?);
        let mut child = command.arg("--night-in").arg(folder).stdout(Stdio::piped()).spawn()?;
        let end = Instant::now() + Duration::from_micros(dice.random_range(0..400 * rows as u64));
        while Instant::now() < end && child.try_wait()?.is_none() {
            std::thread::sleep(Duration::from_millis(10));
        }
        night.megabytes = night.megabytes.max(peak_megabytes(child.id()).unwrap_or_default());
        child.kill()?;
        let mut own_peak = String::new();
        child.stdout.take().ok_or("the job has no output")?.read_to_string(&mut own_peak)?;
        match child.wait()?.code() {
            Some(0) => return Ok(Night { megabytes: night.megabytes.max(own_peak.parse()?), ..night }),
            Some(_) => return Err("the job has failed".into()),
            None => night.kills += 1,
        }
    }
}

/// Prints its peak memory, if it lives to the end.
pub async fn night_in(folder: &Path) -> Result {
    tick_until_idle(&on_disk(folder, NIGHT).await?).await?;
    print!("{}", peak_megabytes(process::id())?);
    Ok(())
}

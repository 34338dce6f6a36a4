//! How a rebuild's time and memory grow with the table.

use crate::{
    Result,
    ours::{self, Balance},
    peak_megabytes,
    rig::{Rig, deadline, ensure},
    table,
};
use foldbook::{
    Platform, Store,
    operate::{BuildAdmin, Built, GenerationAdmin, Rebuild},
};
use foldbook_cli::local::{self, Emulator};
use std::{path::Path, process::Command, time::Instant};

async fn on_disk(folder: &Path) -> Result<Store> {
    let config = Emulator::on_disk(folder)?.sdk_config();
    local::create_missing_tables(&config, local::TABLE_PREFIX).await?;
    let mut resources = local::resources(local::TABLE_PREFIX);
    resources.feed_partitions = 0;
    Ok(Store::new(ours::plain().projection::<Balance<false>>(), Platform::new(&config, resources))?)
}

/// Each stream has ten commits of ten events. The rebuild gets a process of its own, so that its
/// peak memory is not that of writing them.
pub async fn run() -> Result {
    table(&["Rebuild of", "Time", "Peak memory"]);
    let folder = tempfile::tempdir()?;
    for streams in [0..1000, 1000..10_000] {
        let (store, events) = (on_disk(folder.path()).await?, streams.end * 100);
        for commit in streams.start * 10..streams.end * 10 {
            ours::deposit(&store, commit / 10, 10, false).await?;
        }
        drop(store);
        let child = Command::new(std::env::current_exe()?).arg("--rebuild-in").arg(folder.path()).output()?;
        ensure(child.status.success(), &String::from_utf8_lossy(&child.stderr))?;
        let (rows, figures) = str::from_utf8(&child.stdout)?.split_once(' ').unwrap_or_default();
        ensure(rows == streams.end.to_string(), "the view lacks rows")?;
        println!("| {events} events | {figures} |");
    }
    Ok(())
}

/// One stream whose consumers and snapshot are at its head, as a relay leaves them.
pub async fn long_stream() -> Result {
    table(&["Rebuild of one stream", "Commits read", "Read units", "Requests"]);
    let mut reads = Vec::new();
    for commits in [2000, 20_000] {
        let mut rig = Rig::on_disk().await?;
        let store = rig.deployed(ours::plain().projection::<Balance<false>>()).await?;
        for _ in 0..commits {
            ours::deposit(&store, 0, 1, false).await?;
        }
        rig.relay(&store, 99).await?;
        rig.meter.take();
        let job = BuildAdmin::of(&store).start_rebuild("balance", Rebuild::default()).await?;
        while BuildAdmin::of(&store).advance(&job, deadline()).await?.is_some() {}
        let bill = rig.meter.take();
        println!("| {commits} commits | {} | {} | {} |", bill.commits_read, bill.reads, bill.requests);
        ensure(GenerationAdmin::of(&store).built("balance", 2).await? == Built::Serving, "the view did not switch")?;
        reads.push(bill.reads);
    }
    ensure(reads[1] <= 12.0 * reads[0], "ten times the length cost over twelve times the reads")
}

/// Prints the number of rows built, and the figures.
pub async fn rebuild_in(folder: &Path) -> Result {
    let (store, started) = (on_disk(folder).await?, Instant::now());
    let job = BuildAdmin::of(&store).start_rebuild("balance", Rebuild::default()).await?;
    while BuildAdmin::of(&store).advance(&job, deadline()).await?.is_some() {}
    let (seconds, peak) = (started.elapsed().as_secs_f64(), peak_megabytes(std::process::id())?);
    let generation = BuildAdmin::of(&store).registry().await?.views.get("balance").and_then(|builds| builds.active);
    let config = Emulator::on_disk(folder)?.sdk_config();
    let scan =
        aws_sdk_dynamodb::Client::new(&config).scan().table_name(local::resources(local::TABLE_PREFIX).views_table);
    let prefix = format!("balance@{}#", generation.ok_or("the view did not switch")?);
    let text = |row: &std::collections::HashMap<_, aws_sdk_dynamodb::types::AttributeValue>, name: &str| {
        row.get(name).and_then(|value| value.as_s().ok().cloned()).unwrap_or_default()
    };
    let rows = scan.into_paginator().items().send().try_collect().await?;
    let right =
        rows.iter().filter(|row| text(row, "pk").starts_with(&prefix) && text(row, "b") == r#"{"balance":100}"#);
    print!("{} {seconds:.1} s | {peak:.0} MB", right.count());
    Ok(())
}

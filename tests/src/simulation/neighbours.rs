//! The other tenants. They use the same pots, keys and message ids as the one that is watched closely.

use super::{
    pots::{Command, Fact, Kind, Pot},
    process::Process,
    world::World,
};
use foldbook::{Request, operate::TenantAdmin};
use foldbook_core::{Caller, Tenant};
use serde_json::{Value, json};
use std::time::Duration;

/// Longer than a stall and a late write together.
const GRACE: Duration = Duration::from_secs(5 * 60);

/// Each tenant's operations have a range of their own, so that a fact shows whose it is.
pub const OPS_OF_A_TENANT: u32 = 100_000;

/// What a neighbour can read of itself at the end.
#[derive(Debug)]
pub struct Seen {
    pub tenant: Tenant,
    /// The balance in its shared view.
    pub sum: i64,
    pub events_in_its_feed: usize,
}

pub async fn act(process: &mut Process) {
    let world = process.world.clone();
    let place = world.tenants.iter().position(|tenant| *tenant == process.tenant).unwrap() as u32;
    let op = place * OPS_OF_A_TENANT + world.journal().new_id();
    // A name that the watched tenant may use too, for something else.
    let (name, pot) = ((1 + world.below(30)).to_string(), world.any_pot());
    if world.one_in(4) {
        return world.send_payment(&process.tenant, &name, pot, op);
    }
    let kind = [Kind::Add, Kind::Add, Kind::Take, Kind::Send, Kind::Arm][world.index(5)];
    let command = Command::Record { facts: vec![Fact { other: world.below(3), ..Fact::new(op, kind, 2) }] };
    let request = Request::by(Caller::local()).idempotency_key(&name);
    process.invoke(async |store, _| store.execute::<Pot>(&pot.to_string(), command, request).await).await;
}

pub async fn close(process: &mut Process) {
    let tenant = process.tenant.clone();
    process.invoke(async |store, _| TenantAdmin::of(store).close_tenant(&tenant, "operator").await).await;
}

/// Deletes the tenant, unless an earlier run has said that all is gone. Nothing may come back after that.
pub async fn delete(process: &mut Process) {
    let tenant = process.tenant.clone();
    if process.world.journal().removed.is_none() {
        let removed = process.invoke(async |store, _| TenantAdmin::of(store).delete_tenant(&tenant, GRACE).await).await;
        process.world.journal().removed = removed.and_then(Result::ok).map(|removed| removed.tenant);
    }
}

pub async fn look(process: &mut Process) -> Option<Seen> {
    let (tenant, partitions) = (process.tenant.clone(), process.world.resources.feed_partitions);
    let reading = process.attempt(async |store, _| {
        let sum = store.row::<super::pots::Sum>("all", &Caller::local()).await?.map_or(0, |row| row.data.balance);
        let mut events_in_its_feed = 0;
        for partition in 0..partitions {
            events_in_its_feed += store.feed(partition, 0, 1000, &Caller::local()).await?.items.len();
        }
        Ok(Seen { tenant, sum, events_in_its_feed })
    });
    reading.await
}

/// The keys, in any table, that still name the removed tenant.
pub async fn remains(world: &World) -> Vec<Value> {
    let Some(lead) = world.journal().removed.as_ref().map(|tenant| format!("{tenant}/")) else { return Vec::new() };
    let (client, names, mut found) =
        (aws_sdk_dynamodb::Client::new(&world.emulator.sdk_config()), &world.resources, Vec::new());
    for table in [&names.events_table, &names.state_table, &names.views_table, &names.keys_table] {
        for item in client.scan().table_name(table).into_paginator().items().send().try_collect().await.unwrap() {
            let key = item.get("pk").or(item.get("s")).unwrap().as_s().unwrap();
            found.extend(key.contains(&lead).then(|| json!(key)));
        }
    }
    found
}

//! What is done to the tables past the library: a backup, a restore, and going back to format 1.

use crate::{
    Item,
    simulation::{halves::LANDS_WITHIN, world::World},
};
use aws_sdk_dynamodb::{Client, types::AttributeValue::S};
use serde_json::Value;
use tokio::time::sleep;

fn client(world: &World) -> Client {
    Client::new(&world.emulator.sdk_config())
}

async fn items(world: &World, table: &str) -> Vec<Item> {
    client(world).scan().table_name(table).into_paginator().items().send().try_collect().await.unwrap()
}

async fn put(world: &World, table: &str, item: Item) {
    client(world).put_item().table_name(table).set_item(Some(item)).send().await.unwrap();
}

/// Some tables at one moment, as no simulated time passes while it is taken.
pub struct Backup(Vec<(String, Vec<Item>)>);

impl Backup {
    pub async fn take(world: &World, tables: &[&String]) -> Self {
        // A transaction can outlive the process that sent it. Half of one would make this a torn restore.
        while world.transactions().holds_any(|_| true) {
            sleep(LANDS_WITHIN).await;
        }
        let mut backup = Vec::new();
        for table in tables {
            backup.push((table.to_string(), items(world, table).await));
        }
        Self(backup)
    }

    pub async fn restore(self, world: &World) {
        for (table, kept) in self.0 {
            let now = items(world, &table).await;
            for mut item in now.iter().filter(|item| !kept.contains(item)).cloned() {
                let key = if table == world.resources.events_table { ["s", "v"] } else { ["pk", "sk"] };
                item.retain(|name, _| key.contains(&name.as_str()));
                client(world).delete_item().table_name(&table).set_key(Some(item)).send().await.unwrap();
            }
            for item in kept.into_iter().filter(|item| !now.contains(item)) {
                put(world, &table, item).await;
            }
        }
        // A restored table has a stream of its own.
        world.read_stream().await;
        world.queues().records.clear();
    }
}

/// Gives the registry the shape that it has in format 1.
pub async fn go_back_to_format_1(world: &World) {
    let table = &world.resources.state_table;
    let mut item = items(world, table).await.into_iter().find(|item| item["sk"] == S("registry".into())).unwrap();
    let mut registry: Value = item["b"].as_s().unwrap().parse().unwrap();
    let fields = registry.as_object_mut().unwrap();
    fields.retain(|name, _| name != "format" && name != "import_under_way");
    fields.insert("importing".into(), false.into());
    item.insert("b".into(), S(registry.to_string()));
    put(world, table, item).await;
}

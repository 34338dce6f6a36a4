//! Running the migrations: raise the format, convert records until older code is gone, and finish.

use super::{
    deployment,
    format::{Format, Migrating},
    migration::Migration,
    registry::{registry_to_read, registry_to_store},
    steps::migrations_from,
};
use crate::{
    aws::{Aws, Export, Key, Record, RecordKind, Records, Table, all_of},
    failure::{Failure, Result},
};
use foldbook_core::Timestamp;
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// Lambda allows no longer timeout.
const LONGEST_INVOCATION: Duration = Duration::from_secs(15 * 60);
/// Of each queue in one run, so that a tick has time for its other work.
const RECORDS_A_RUN: usize = 2000;

/// Whether invocations of older code may have begun before the format is raised, and still go on.
#[derive(Clone, Copy)]
pub enum OlderCode {
    /// As on AWS, or in a DynamoDB that several processes share.
    MayBeRunning,
    /// As in a data folder that no other process serves.
    IsGone,
}

#[derive(Serialize, Deserialize)]
struct RegistryJson(Value);

impl Record for RegistryJson {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "registry", export: Export::Never };
}

pub(crate) struct Migrator {
    aws: Arc<Aws>,
    records: Records,
}

impl Migrator {
    /// `aws` is of the whole stack.
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { aws: aws.clone(), records: Records::new(aws) }
    }

    /// Raises an older store's format, and gives it as it ends. None if a deploy could still bring older code back.
    pub async fn raise(&self, older: OlderCode) -> Result<Option<Format>> {
        if !deployment::is_final(&self.aws).await? {
            return Ok(None);
        }
        self.change_registry(|registry, format| raise(registry, format, self.aws.now(), older)).await.map(Some)
    }

    /// Does what can be done now of a migration that is under way.
    pub async fn go_on(&self, format: Format) -> Result<()> {
        let Some(Migrating { from, until }) = format.migrating else { return Ok(()) };
        // This is asked first, so that the last conversion starts after older code has ended.
        let mut is_over = until <= self.aws.now();
        for migration in migrations_from(from) {
            is_over &= self.convert_records(migration).await?;
        }
        if is_over {
            self.change_registry(finish).await?;
        }
        Ok(())
    }

    /// `change` gives the new format, or none to leave the registry as it is.
    async fn change_registry(&self, change: impl Fn(&mut Value, Format) -> Option<Format>) -> Result<Format> {
        let changed = |stored: Option<&RegistryJson>| {
            let Some(RegistryJson(stored)) = stored else { return Ok(None) };
            let mut registry = registry_to_read(stored.clone()).map_err(Failure::inner)?;
            let Some(format) = change(&mut registry, format_of(stored)?) else { return Ok(None) };
            tracing::info!(?format, "the store's migration goes on");
            registry["format"] = json!(format);
            Ok(Some(RegistryJson(registry_to_store(registry))))
        };
        let stored = self.records.update(&Key::unowned("registry"), changed).await?;
        stored.map_or(Ok(Format::NEWEST), |RegistryJson(stored)| format_of(&stored))
    }

    /// Says whether it has come to the end of each queue.
    async fn convert_records(&self, migration: &Migration) -> Result<bool> {
        let mut is_all = true;
        for &queue in migration.queues {
            let keys = self.records.waiting_items(queue, RECORDS_A_RUN).await?;
            is_all &= keys.len() < RECORDS_A_RUN;
            all_of(keys.iter().map(|key| self.records.replace(key, migration.convert).boxed()).collect()).await?;
        }
        Ok(is_all)
    }
}

fn format_of(registry: &Value) -> Result<Format> {
    registry.get("format").map_or(Ok(Format::default()), |format| Format::deserialize(format).map_err(Failure::inner))
}

fn raise(registry: &mut Value, format: Format, now: Timestamp, older: OlderCode) -> Option<Format> {
    if !format.awaits_migration() {
        return None;
    }
    // A store that was raised to format 2 went on with the feed of format 1 until the time in `opens`.
    let opens = Timestamp::deserialize(&registry["format"]["opens"]).ok();
    let has_just_left_format_1 = opens.is_some_and(|opens| now < opens + LONGEST_INVOCATION);
    let reached = if has_just_left_format_1 { 1 } else { format.level };
    migrations_from(reached).for_each(|migration| (migration.start)(registry));
    // An earlier release's migration may not have finished.
    let from = format.migrating.map_or(reached, |unfinished| unfinished.from);
    let until = match older {
        OlderCode::MayBeRunning => now + LONGEST_INVOCATION,
        OlderCode::IsGone => now,
    };
    Some(Format { migrating: Some(Migrating { from, until }), ..Format::NEWEST })
}

fn finish(registry: &mut Value, format: Format) -> Option<Format> {
    migrations_from(format.migrating?.from).for_each(|migration| (migration.finish)(registry));
    Some(Format::NEWEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_feed_pauses_only_where_transactions_may_still_write_it() {
        let minute = |minute: u64| Timestamp::from_millis(minute * 60_000);
        for (mut registry, pauses) in [
            (json!({}), true),
            (json!({"format": {"level": 2}}), false),
            (json!({"format": {"level": 2, "opens": minute(50)}}), true),
            (json!({"format": {"level": 2, "opens": minute(40)}}), false),
        ] {
            let format = format_of(&registry).unwrap();
            let raised = raise(&mut registry, format, minute(60), OlderCode::MayBeRunning).unwrap();
            assert_eq!(raised.migrating, Some(Migrating { from: if pauses { 1 } else { 2 }, until: minute(75) }));
            assert_eq!(registry["feed_is_paused"] == true, pauses);
            assert_eq!(raise(&mut registry, raised, minute(61), OlderCode::IsGone), None, "a second raise");
        }
    }
}

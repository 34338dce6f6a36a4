//! When each of the app's schedules got its rules. The bucket has that, since a restore of the state table may go back to
//! before a change whose commands the events still hold.

use crate::{aws::Aws, failure::Result};
use foldbook_core::{Schedule, Timestamp, erased::ScheduleDef};
use serde::{Deserialize, Serialize};

const CHANGES_KEPT: usize = 100;

#[derive(Serialize, Deserialize)]
pub(super) struct RuleChange {
    pub schedule: Schedule,
    pub at: Timestamp,
}

fn object_of(def: &ScheduleDef) -> String {
    format!("store/schedules/{}.json", def.name)
}

/// The oldest first.
pub(super) async fn changes_of(aws: &Aws, def: &ScheduleDef) -> Result<Vec<RuleChange>> {
    Ok(aws.get_json(&object_of(def)).await?.unwrap_or_default())
}

pub(super) async fn log_rule(aws: &Aws, def: &ScheduleDef) -> Result<()> {
    let mut changes = changes_of(aws, def).await?;
    if changes.last().is_some_and(|last| last.schedule == def.schedule) {
        return Ok(());
    }
    changes.push(RuleChange { schedule: def.schedule.clone(), at: aws.now() });
    changes.drain(..changes.len().saturating_sub(CHANGES_KEPT));
    aws.put_json(&object_of(def), &changes).await
}

/// A rule that came after the last event which a restore has kept, and that has been replaced, may be the very mistake that
/// the restore undoes. So its occurrences must not be sent again.
pub(crate) async fn drop_undone_rules(aws: &Aws, def: &ScheduleDef, events_to: Timestamp) -> Result<()> {
    let mut changes = changes_of(aws, def).await?;
    let current = changes.pop_if(|last| last.schedule == def.schedule);
    changes.retain(|change| change.at <= events_to);
    changes.extend(current);
    aws.put_json(&object_of(def), &changes).await
}

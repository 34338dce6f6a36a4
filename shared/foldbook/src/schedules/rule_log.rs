//! When each of the app's schedules got its rules. The bucket has that, since a restore of the state table may go back to
//! before a change whose commands the events still hold.

use crate::{aws::Aws, failure::Result};
use foldbook_core::{Schedule, Timestamp};
use serde::{Deserialize, Serialize};

const CHANGES_KEPT: usize = 100;

#[derive(Serialize, Deserialize)]
pub(super) struct RuleChange {
    /// None while the app lacks the schedule, and for a rule that a restore has undone.
    pub schedule: Option<Schedule>,
    pub at: Timestamp,
}

fn object_of(name: &str) -> String {
    format!("store/schedules/{name}.json")
}

/// The oldest first.
pub(super) async fn changes_of(aws: &Aws, name: &str) -> Result<Vec<RuleChange>> {
    Ok(aws.get_json(&object_of(name)).await?.unwrap_or_default())
}

/// When each of them was replaced.
pub(super) fn ends_of(changes: &[RuleChange]) -> Vec<Option<Timestamp>> {
    changes.iter().skip(1).map(|next| Some(next.at)).chain([None]).collect()
}

pub(super) async fn log_rule(aws: &Aws, name: &str, rule: Option<&Schedule>) -> Result<()> {
    let mut changes = changes_of(aws, name).await?;
    if changes.last().and_then(|last| last.schedule.as_ref()) == rule {
        return Ok(());
    }
    changes.push(RuleChange { schedule: rule.cloned(), at: aws.now() });
    changes.drain(..changes.len().saturating_sub(CHANGES_KEPT));
    aws.put_json(&object_of(name), &changes).await
}

/// A rule that came after the last event which a restore has kept, and that has been replaced, may be the very mistake that
/// the restore undoes. So its occurrences are not sent again. Its time goes to the `deployed` rule if that was also the one
/// before it, and otherwise to none, since any other would make up occurrences. Gives the log as it is then.
pub(super) async fn undo_rules(
    aws: &Aws,
    name: &str,
    deployed: &Schedule,
    events_to: Timestamp,
) -> Result<Vec<RuleChange>> {
    let mut changes = changes_of(aws, name).await?;
    let before = changes.iter().rfind(|change| change.at <= events_to);
    let instead = before.and_then(|change| change.schedule.clone()).filter(|rule| rule == deployed);
    for (end, change) in ends_of(&changes).into_iter().zip(&mut changes) {
        if let (Some(rule), Some(end)) = (&change.schedule, end)
            && events_to < change.at
            && rule != deployed
            && rule.next_after(change.at)? <= end
        {
            tracing::warn!(schedule = name, from = %change.at, until = %end, "the restore undoes a schedule's rule");
            change.schedule = instead.clone();
        }
    }
    aws.put_json(&object_of(name), &changes).await?;
    Ok(changes)
}

//! Holding a build's own schedules against those that run.

use crate::{
    failure::Result,
    handles::Handles,
    progress::{Finding, Registry},
    schedules::ScheduleRunner,
};
use foldbook_core::Timestamp;
use std::collections::BTreeMap;

const OWED_READ: usize = 1000;

pub(super) async fn schedule_findings(handles: &Handles, registry: &Registry) -> Result<Vec<Finding>> {
    let now = handles.aws.now();
    let owed =
        if registry.schedules.is_empty() { Vec::new() } else { ScheduleRunner::new(handles).owed(OWED_READ).await? };
    let owed = BTreeMap::<_, Timestamp>::from_iter(owed.iter().map(|(key, own)| (key.owner(), own.due)));
    let mut found = Vec::new();
    for (name, known) in &registry.schedules {
        match (handles.domain.schedule(name), owed.get(name.as_str())) {
            (None, _) if known.owed_in.is_some() => {}
            (Some(_), Some(due)) if known.owed_in.is_some() => found.push(Finding::warning(
                format!("the schedule {name} comes back, and sends each occurrence since {due}"),
                format!("to leave those out, first run `foldbook timers cancel {name}`"),
            )),
            (None, Some(due)) => found.push(Finding::refused(
                format!("the schedule {name} has not finished for {due}, and this build lacks it"),
                format!("keep it until that is done, or give that up with `foldbook timers cancel {name}`"),
            )),
            (None, None) => found.push(Finding::warning(
                format!("the schedule {name} ends, and will not run at {}", known.next),
                "if it is meant to go on, keep its name",
            )),
            (Some(def), _) if def.schedule != known.schedule => found.push(Finding::warning(
                format!(
                    "the schedule {name} next runs at {}, and not at {}",
                    def.schedule.next_after(now)?,
                    known.next
                ),
                "if that leaves a period out or has one twice, use `foldbook timers fire` or `timers cancel`",
            )),
            (Some(_), _) => {}
        }
    }
    for def in handles.domain.schedules.iter().filter(|def| !registry.schedules.contains_key(def.name)) {
        found.push(Finding::handled(format!(
            "the schedule {} first runs at {}",
            def.name,
            def.schedule.next_after(now)?
        )));
    }
    Ok(found)
}

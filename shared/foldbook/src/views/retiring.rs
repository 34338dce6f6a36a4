//! Deleting the rows of views that the deployed code no longer has.

use super::table::RowsTable;
use crate::{
    aws::{Aws, Deadline, Export, ItemKey, Key, Record, RecordKind, Records, Table},
    failure::Result,
    handles::Handles,
    progress::{GenerationId, Generations, Registrar, Registry},
};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

/// Until then a rollback only has to catch the view up.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// So that a tick has time for its other work.
const SWEEP_A_TICK: Duration = Duration::from_secs(10);

/// The last item that the Scan for one retired view has passed.
#[derive(Serialize, Deserialize)]
struct Swept {
    retired: Timestamp,
    after: ItemKey,
}

impl Record for Swept {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "sweep", export: Export::Never };
}

/// It is made from the whole stack's handles.
pub(crate) struct RetiredViews {
    aws: Arc<Aws>,
    records: Records,
    registrar: Arc<Registrar>,
    rows: RowsTable,
}

impl RetiredViews {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            records: handles.records.clone(),
            registrar: handles.registrar.clone(),
            rows: RowsTable::new(handles),
        }
    }

    /// Goes on with one view whose time is up. It can be killed at any point.
    pub async fn sweep(&self, registry: &Registry, deadline: Deadline) -> Result<()> {
        let retired = registry.views.iter().filter_map(|(view, generations)| Some((view, generations.retired?)));
        let Some((view, retired)) = retired.min_by_key(|(_, since)| *since) else { return Ok(()) };
        if self.aws.now().since(retired) < KEPT_FOR {
            return Ok(());
        }
        // The registry drops the generations first, so that no code serves one that is half deleted.
        let registry = self.if_still_retired(view, retired, Generations::remove_all).await?;
        let is_removed =
            |generation: GenerationId| generation.view == *view && registry.has_removed(&generation.into());
        let key = Key::<Swept>::unowned(view);
        let mut after = self.records.get(&key).await?.filter(|swept| swept.retired == retired).map(|swept| swept.after);
        let turn = deadline.within(SWEEP_A_TICK);
        while let Some(last) = self.rows.delete_in_page(after, &is_removed).await?.more_after {
            self.records.put(&key, &Swept { retired, after: last.clone() }).await?;
            if turn.has_passed() {
                return Ok(());
            }
            after = Some(last);
        }
        self.records.delete(&key).await?;
        self.if_still_retired(view, retired, |generations| generations.retired = None).await.map(drop)
    }

    async fn if_still_retired(&self, view: &str, since: Timestamp, change: fn(&mut Generations)) -> Result<Registry> {
        let amend = |registry: &mut Registry| {
            registry
                .views
                .get_mut(view)
                .into_iter()
                .filter(|generations| generations.retired == Some(since))
                .for_each(change);
            Ok(())
        };
        self.registrar.amend(amend).await
    }
}

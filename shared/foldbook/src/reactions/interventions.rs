//! The record of each timer that an operator has cancelled or fired.

use crate::{
    aws::{Aws, Export, Key, PlannedWrite, Record, RecordKind, Records, Span, Table},
    encoding::sortable,
    failure::Result,
    handles::Handles,
    progress::Signature,
};
use foldbook_core::{StreamId, Timestamp};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What an operator has done to a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimerAction {
    /// It was ended, or one occurrence was left out.
    Cancelled,
    /// It was made due at once.
    Fired,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Intervention {
    pub action: TimerAction,
    /// None for one of the app's schedules.
    pub stream: Option<StreamId>,
    pub name: String,
    pub due: Timestamp,
    #[serde(flatten)]
    pub signature: Signature,
}

impl Record for Intervention {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "intervention", export: Export::Always };
}

/// A tenant's all lie in one partition, by time.
fn key(sort_key: impl Into<String>) -> Key<Intervention> {
    Key::new("timers", sort_key)
}

pub(crate) struct Interventions {
    aws: Arc<Aws>,
    records: Records,
}

impl Interventions {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone(), records: handles.records.clone() }
    }

    /// For the transaction that changes the timer.
    pub fn plan(&self, made: &Intervention) -> Result<PlannedWrite> {
        let id = hex::encode(self.aws.random::<8>());
        self.records.plan_put(&key(format!("{}#{id}", sortable(made.signature.time.millis()))), made)
    }

    /// The newest first.
    pub async fn list(&self, limit: usize) -> Result<Vec<Intervention>> {
        self.records.list(&key("~"), Span::Down, limit).await?.iter().map(|raw| raw.read()).collect()
    }
}

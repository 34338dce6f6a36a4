//! Running the views on a stream's events before those are stored, to find one that would park a view. It makes no call.

use super::changes::{Changes, WriteTarget};
use crate::{
    failure::{Failure, Result},
    progress::GenerationId,
    streams::Evolved,
};
use foldbook_core::erased::{Domain, ViewDef};
use std::collections::BTreeMap;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TriedRow {
    view: &'static str,
    version: u32,
    is_a_part: bool,
    key: String,
}

/// One stream's rows. A shared row has only what this stream adds, since streams reach it in any order.
#[derive(Default)]
pub(crate) struct ViewTrial {
    rows: BTreeMap<TriedRow, String>,
}

impl ViewTrial {
    pub fn add(&mut self, domain: &Domain, evolved: &Evolved<'_>) -> Result<(), String> {
        for view in domain.views.iter().filter(|view| view.follows(evolved.at.stream.aggregate())) {
            self.add_to(view, evolved)
                .map_err(|failure| format!("the view {} fails: {}", view.name, failure.cause()))?;
        }
        Ok(())
    }

    fn add_to(&mut self, view: &ViewDef, Evolved { at, event, state }: &Evolved<'_>) -> Result<()> {
        let generation = &GenerationId::new(view.name, view.version);
        let target = WriteTarget { view, generation, stream: at.stream };
        let mut changes = Changes::default();
        for row in view.project(at.stream.aggregate(), &**event, state.state()).map_err(Failure::inner)? {
            changes.add(target, at.version, row)?;
        }
        let rows = changes.rows.into_iter().map(|row| (false, row));
        for (is_a_part, (key, edits)) in rows.chain(changes.parts.into_iter().map(|part| (true, part))) {
            let tried = TriedRow { view: view.name, version: view.version, is_a_part, key };
            let old = self.rows.remove(&tried);
            let Some(row) = edits.apply(old)? else { continue };
            let json = row.json.clone();
            if !is_a_part {
                target.items(&tried.key, at.version.get(), Some(row))?;
            }
            self.rows.insert(tried, json);
        }
        Ok(())
    }
}

//! The second half of step 2: folding a chunk, and collecting each consumer's work. It makes no call.

use super::{
    consumers::{CommitWork, Consumers},
    round::{Interrupted, Pass},
};
use crate::{
    failure::Result,
    log::Commit,
    progress::{Position, Stop},
    streams::{Evolved, Fold, evolve},
};
use std::sync::Arc;

/// For each consumer of a pass, in the same order, one task for each commit that it needs.
pub(super) type ChunkWork<'a> = Vec<Vec<CommitWork<'a>>>;

/// Moves the fold over `chunk`. An event that does not fold stops the consumers and drops the
/// fold, and the tasks of the commits before it still stand.
pub(super) fn gather<'c, 'p: 'c>(
    consumers: &Consumers,
    pass: &mut Pass<'p>,
    fold: &mut Option<Fold>,
    chunk: &'c [Commit],
) -> Result<ChunkWork<'c>, Interrupted> {
    let mut tasks: ChunkWork<'c> = pass.consumers.iter().map(|_| Vec::new()).collect();
    for commit in chunk {
        let Some(current) = fold else { break };
        check_same_history(pass, current, commit)?;
        match gather_commit(consumers, pass, current, commit) {
            Ok(new) => tasks.iter_mut().zip(new).for_each(|(tasks, task)| tasks.extend(task)),
            Err(failure) => {
                // Those already past this event stop too: they need the state that it leads to.
                pass.stop_all(&failure);
                *fold = None;
            }
        }
    }
    Ok(tasks)
}

/// The fold, and each consumer whose next event lies in this commit, must stand exactly before it.
fn check_same_history(pass: &Pass<'_>, fold: &Fold, commit: &Commit) -> Result<(), Interrupted> {
    let needing = pass.consumers.iter().filter(|consumer| consumer.needs(commit.last())).map(|consumer| consumer.at);
    let mut positions = needing.filter(|at| at.version.next() >= commit.version).chain([Position::from(fold.head)]);
    if positions.all(|at| at.leads_to(commit)) { Ok(()) } else { Err(Interrupted::Diverged) }
}

/// Gives each consumer's task, or none for one that does not need the commit or has failed on it.
fn gather_commit<'c, 'p: 'c>(
    consumers: &Consumers,
    pass: &mut Pass<'p>,
    fold: &mut Fold,
    commit: &'c Commit,
) -> Result<Vec<Option<CommitWork<'c>>>> {
    let needed = pass.consumers.iter().map(|consumer| consumer.needs(commit.last()));
    let mut tasks: Vec<_> = needed.map(|needed| needed.then(|| CommitWork::new(commit))).collect();
    evolve(&mut *fold.state, commit.occurrences(), |Evolved { at, event, state }| {
        let event = Arc::from(event);
        for (consumer, slot) in pass.consumers.iter_mut().zip(&mut tasks) {
            let Some(task) = slot else { continue };
            match consumers.work_for(consumer, pass.round.registry, commit, at, &event, state) {
                Ok(work) => task.add(at.version, work),
                Err(failure) => {
                    consumer.stop = Some(Stop::Failed(failure));
                    *slot = None;
                }
            }
        }
        Ok(())
    })?;
    fold.move_past(commit);
    fold.drop_keys();
    Ok(tasks)
}

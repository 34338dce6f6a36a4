//! A tenant that comes from another stack, with sagas and timers that have yet to run there.

use super::{neighbours, pauses, process::Process, schedule::Shift, workers, world::World};
use foldbook::copy::{Copier, PendingWork};
use std::{io::Cursor, sync::Arc};

pub struct Move {
    export: Vec<u8>,
    pending_work: PendingWork,
    importer: Process,
    /// A caller that has been sent to the new stack too early.
    caller: Process,
}

impl Move {
    /// Lets the last neighbour work in a stack of its own, and exports it.
    pub async fn prepare(world: &Arc<World>) -> Option<Self> {
        let tenant = world.tenants.get(3)?;
        let source = Arc::new(world.elsewhere().await);
        let process = &mut Process::new(&source, "source").of(tenant);
        workers::tick(process).await;
        for step in 0.. {
            neighbours::act(process).await;
            if step == 4 {
                workers::deliver_all(process).await;
            } else if step > 6 && !source.journal().of_neighbours.is_empty() {
                break;
            }
        }
        let mut export = Vec::new();
        process.invoke(async |store, _| Copier::of(store).export(true, &mut export).await.unwrap()).await;
        world.journal().of_the_source = std::mem::take(&mut source.journal().of_neighbours);
        // So that no operation's number is used in both stacks.
        let used = source.journal().new_id();
        while world.journal().new_id() < used {}
        Some(Self {
            export,
            pending_work: [PendingWork::Pause, PendingWork::Resume][world.index(2)],
            importer: Process::new(world, "importer").of(tenant),
            caller: Process::new(world, "early-caller").of(tenant),
        })
    }

    /// Up to three runs of the import, and the caller's commands once that has begun to write.
    pub fn shifts(&mut self, pace: u64) -> [Shift<'_>; 2] {
        let Self { export, pending_work, importer, caller } = self;
        let importing = async move {
            for _ in 0..3 {
                importer.world.pause(2 * pace).await;
                import(importer, export, *pending_work).await;
            }
        };
        let calling = async move {
            for _ in 0..4 {
                caller.world.pause(2 * pace).await;
                if caller.world.journal().of_neighbours.iter().any(|commit| commit.tenant == caller.tenant) {
                    neighbours::act(caller).await;
                }
            }
        };
        [Box::pin(importing), Box::pin(calling)]
    }

    /// What an operator does once the trouble has ended.
    pub async fn finish(&mut self) {
        self.importer.recycle();
        import(&mut self.importer, &self.export, self.pending_work).await;
        pauses::resume(&mut self.importer).await;
    }
}

async fn import(importer: &mut Process, export: &[u8], pending_work: PendingWork) {
    if importer.world.journal().is_imported {
        return;
    }
    let run = importer
        .attempt(async |store, _| Copier::of(store).with_pending_work(pending_work).import(Cursor::new(export)).await);
    if run.await.is_some() {
        importer.world.journal().is_imported = true;
        pauses::resume(importer).await;
    }
}

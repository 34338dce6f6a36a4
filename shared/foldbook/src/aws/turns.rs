//! Queues within one process, so that it does not race itself. DynamoDB bills a write that loses.

use super::{concurrency::lock, deadline::end_of_patience};
use crate::failure::{Failure, Result};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};
use tokio::{
    sync::{Mutex as Queue, OwnedMutexGuard},
    time::timeout_at,
};

/// A first-come, first-served queue for each key that is in use.
pub(crate) struct Turns<K>(Mutex<BTreeMap<K, TurnQueue>>);

#[derive(Default)]
struct TurnQueue {
    queue: Arc<Queue<()>>,
    /// Those who wait, and the one whose turn it is.
    members: usize,
}

/// A place in one key's queue. Dropping it lets the next one go.
pub(crate) struct Turn<'a, K: Ord> {
    turns: &'a Turns<K>,
    key: K,
    _held: Option<OwnedMutexGuard<()>>,
}

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Clone> Turns<K> {
    /// Waits for the turn of every key. All take them in the set's order, so none waits in a circle.
    pub async fn wait_for(&self, keys: BTreeSet<K>) -> Result<Vec<Turn<'_, K>>> {
        let give_up = end_of_patience();
        let mut turns = Vec::new();
        for key in keys {
            let (mut turn, queue) = self.join(key);
            turn._held = Some(timeout_at(give_up, queue.lock_owned()).await.map_err(|_| Failure::contention())?);
            turns.push(turn);
        }
        Ok(turns)
    }

    /// The key's turn, if nobody has it or waits for it.
    pub fn take_if_free(&self, key: K) -> Option<Turn<'_, K>> {
        let (mut turn, queue) = self.join(key);
        turn._held = Some(queue.try_lock_owned().ok()?);
        Some(turn)
    }

    fn join(&self, key: K) -> (Turn<'_, K>, Arc<Queue<()>>) {
        let mut lines = lock(&self.0);
        let line = lines.entry(key.clone()).or_default();
        line.members += 1;
        (Turn { turns: self, key, _held: None }, line.queue.clone())
    }
}

impl<K: Ord> Drop for Turn<'_, K> {
    fn drop(&mut self) {
        let mut lines = lock(&self.turns.0);
        let Some(line) = lines.get_mut(&self.key) else { return };
        line.members -= 1;
        if line.members == 0 {
            lines.remove(&self.key);
        }
    }
}

//! Running work side by side.

use crate::failure::Result;
use futures::{StreamExt, future::BoxFuture, stream};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// How many pieces of one list of work run at once. `Aws` bounds the calls of all lists together.
const AT_ONCE: usize = 64;

/// Runs work side by side, and gives the results in the order they end.
pub(crate) async fn side_by_side<T>(work: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    side_by_side_up_to(AT_ONCE, work).await
}

pub(crate) async fn side_by_side_up_to<T>(at_once: usize, work: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    stream::iter(work).buffer_unordered(at_once).collect().await
}

/// Like [`side_by_side`], but gives the first failure. The rest of the work still runs to its end.
pub(crate) async fn all_of<T>(work: Vec<BoxFuture<'_, Result<T>>>) -> Result<Vec<T>> {
    side_by_side(work).await.into_iter().collect()
}

/// Locks a mutex whose contents stay sound whatever panicked: no domain code runs under one.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

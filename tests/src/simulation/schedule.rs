//! When processes do their work.

use super::process::Process;
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use std::cell::Cell;

pub type Shift<'a> = LocalBoxFuture<'a, ()>;

/// Does some work `count` times, with up to `pace` milliseconds before each.
pub fn times<'a, T: 'a>(
    process: &'a mut Process,
    count: u64,
    pace: u64,
    work: impl AsyncFn(&mut Process) -> T + 'a,
) -> Shift<'a> {
    Box::pin(async move {
        for _ in 0..count {
            process.world.pause(pace).await;
            work(process).await;
        }
    })
}

pub fn until<'a>(
    over: &'a Cell<bool>,
    process: &'a mut Process,
    pace: u64,
    work: impl AsyncFn(&mut Process) -> bool + 'a,
) -> Shift<'a> {
    Box::pin(async move {
        while !over.get() {
            process.world.pause(2 * pace).await;
            work(process).await;
        }
    })
}

/// Runs all side by side, and sets `over` for those that poll once the planned have ended.
pub async fn side_by_side(planned: Vec<Shift<'_>>, polling: Vec<Shift<'_>>, over: &Cell<bool>) {
    let together = |work| FuturesUnordered::from_iter(work).collect::<()>();
    let planned = FuturesUnordered::from_iter(planned).collect::<()>();
    tokio::join!(biased; planned.map(|()| over.set(true)), together(polling));
}

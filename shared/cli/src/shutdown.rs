//! Ending a server when its user asks.

use anyhow::Result;
use std::io;

/// Runs `server` until Ctrl-C or SIGTERM. Nothing needs draining: all work survives being cut short.
pub(crate) async fn until_stopped(server: impl Future<Output = io::Result<()>>) -> Result<()> {
    Ok(tokio::select! {
        biased;
        signalled = tokio::signal::ctrl_c() => signalled,
        signalled = terminated() => signalled,
        served = server => served,
    }?)
}

/// As a container's first process, a program ignores SIGTERM unless it asks for it.
#[cfg(unix)]
async fn terminated() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

#[cfg(not(unix))]
async fn terminated() -> io::Result<()> {
    std::future::pending().await
}

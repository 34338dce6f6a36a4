//! A local stack's clock: the machine's, and how far it has been moved on. The data folder keeps that.

use super::{layout::CLOCK, private::write_whole};
use anyhow::{Context, Result};
use foldbook_core::Timestamp;
use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

#[derive(Clone)]
pub(crate) struct Clock {
    file: PathBuf,
    ahead_millis: Arc<AtomicU64>,
}

impl Clock {
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let file = folder.join(CLOCK);
        let unread = || format!("{file:?} must say by how many milliseconds the stack's clock is ahead");
        let ahead = match fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            text => text.with_context(unread)?.trim().parse().with_context(unread)?,
        };
        Ok(Self { file, ahead_millis: AtomicU64::new(ahead).into() })
    }

    pub fn ahead(&self) -> Duration {
        Duration::from_millis(self.ahead_millis.load(SeqCst))
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + self.ahead()
    }

    /// The file is written first, so that no restart finds commits that lie in its future.
    pub fn advance(&self, span: Duration) -> io::Result<()> {
        let ahead = (Timestamp::default() + self.ahead() + span).millis();
        write_whole(&self.file, ahead.to_string().as_bytes())?;
        self.ahead_millis.store(ahead, SeqCst);
        Ok(())
    }
}

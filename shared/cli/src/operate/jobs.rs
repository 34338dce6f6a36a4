//! Working on a rebuild or a reconcile from the command line.

use foldbook::{
    Error, Store,
    operate::{BuildAdmin, Progress},
};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Long enough for the slowest effect, and short enough to show progress.
const STRETCH: Duration = Duration::from_secs(180);
const PAUSE: Duration = Duration::from_secs(1);
/// Each failure here has already outlasted the store's own retries.
const MAX_SETBACKS: u32 = 5;

/// Works until the job has ended, and tells `progressed` after each stretch.
pub(super) async fn finish(store: &Store, job: &str, progressed: impl Fn(Progress)) -> Result<(), Error> {
    let mut setbacks = 0;
    loop {
        match BuildAdmin::of(store).advance(job, Instant::now() + STRETCH).await {
            Ok(None) => return Ok(()),
            Ok(Some(progress)) => {
                setbacks = 0;
                progressed(progress);
            }
            Err(error) if error.is_transient() && setbacks < MAX_SETBACKS => setbacks += 1,
            Err(error) => return Err(error),
        }
        sleep(PAUSE * (1 << setbacks)).await;
    }
}

//! What earlier runs have adopted, and this source leaves out. Whether work is half done shows only in all of it.

use super::sense::{Sense, StreamSoFar};
use crate::{failure::Result, handles::Handles, log::Commit};
use foldbook_core::{StreamId, Version};
use futures::{StreamExt, TryStreamExt, future::ready, stream};

const STREAMS_AT_ONCE: usize = 16;

/// Passes each stream's adopted commits up to a version through `sense`, and gives `then` the stream as they leave it.
pub(super) async fn recall(
    handles: &Handles,
    sense: &mut Sense<'_>,
    streams: Vec<(StreamId, Version)>,
    mut then: impl FnMut(StreamId, StreamSoFar),
) -> Result<()> {
    let read = async |(stream, until): (StreamId, Version)| -> Result<(StreamId, Vec<Commit>)> {
        let is_wanted = |commit: &Commit| ready(Ok(commit.adopted && commit.last() <= until));
        let commits = handles.log.read_all(&stream).commits().try_take_while(is_wanted).try_collect().await?;
        Ok((stream, commits))
    };
    let mut reads = stream::iter(streams).map(read).buffered(STREAMS_AT_ONCE).boxed_local();
    while let Some((stream, commits)) = reads.try_next().await? {
        if !commits.is_empty() {
            let so_far = sense.recall(&stream, &commits)?;
            then(stream, so_far);
        }
    }
    Ok(())
}

/// The same for all streams of the tenant that the source lacks.
pub(super) async fn recall_the_others(
    handles: &Handles,
    sense: &mut Sense<'_>,
    is_in_the_source: impl Fn(&StreamId) -> bool,
) -> Result<()> {
    let names = handles.log.streams(None).try_filter(|name| ready(!is_in_the_source(&name.stream)));
    let others = names.map_ok(|name| (name.stream, Version::new(u64::MAX))).try_collect().await?;
    recall(handles, sense, others, |_, _| {}).await
}

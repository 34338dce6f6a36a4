//! Finding from a tenant's files where to go on, and which of them no longer hold.

use super::{
    contents::{FiledEvent, last_event},
    destination::Destination,
    names::{FileName, Series, folder_of},
};
use crate::{
    error::Error,
    failure::{Failure, Result},
    feed::FeedReader,
    handles::Handles,
    log::Log,
};
use std::collections::BTreeMap;

/// Where a series goes on.
#[derive(Clone, Copy, Default)]
pub(super) struct SeriesEnd {
    pub position: u64,
    pub files: u64,
}

#[derive(Default)]
pub(super) struct Resumption {
    pub ends: BTreeMap<Series, SeriesEnd>,
    /// Each series' newest first, so that what is left at any moment is still a start of the feed.
    pub outdated: Vec<FileName>,
}

pub(super) struct TenantFolder {
    name: String,
    log: Log,
    feed: FeedReader,
}

impl TenantFolder {
    pub fn new(handles: &Handles) -> Self {
        Self { name: folder_of(&handles.aws.tenant), log: handles.log.clone(), feed: FeedReader::new(handles) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Oldest first.
    pub async fn files(&self, place: &impl Destination) -> Result<Vec<FileName>> {
        let mut files = Vec::from_iter(place.list(&self.name).await?.iter().filter_map(|name| FileName::parse(name)));
        files.sort();
        Ok(files)
    }

    /// It changes nothing. So if it finds the files to be another store's, they are all still there.
    pub async fn resumption(
        &self,
        place: &impl Destination,
        files: Vec<FileName>,
        current: &[Series],
    ) -> Result<Resumption> {
        let mut by_series = BTreeMap::<Series, Vec<FileName>>::new();
        for file in files {
            by_series.entry(file.series).or_default().push(file);
        }
        let mut found = Resumption::default();
        for (series, files) in by_series {
            let end = self.sound_end(place, &files).await?.filter(|_| current.contains(&series)).unwrap_or_default();
            found.outdated.extend(files[end.files as usize..].iter().rev());
            found.ends.insert(series, end);
        }
        Ok(found)
    }

    /// The end of the newest file that has none missing before it, reads, and is of the store's present history.
    async fn sound_end(&self, place: &impl Destination, files: &[FileName]) -> Result<Option<SeriesEnd>> {
        let unbroken = files.iter().zip(1..).take_while(|(file, number)| file.number == *number).count();
        for file in files[..unbroken].iter().rev() {
            let Some(last) = last_event(&place.read(&self.name, &file.to_string()).await?) else { continue };
            if self.feed.has_cut(file.series.partitions, file.series.partition, last.position).await? {
                continue;
            }
            if self.is_stored(&last).await? {
                return Ok(Some(SeriesEnd { position: last.position, files: file.number }));
            }
            if !place.is_the_stores_own() {
                return Err(self.of_another_store(file, &last));
            }
        }
        Ok(None)
    }

    async fn is_stored(&self, event: &FiledEvent) -> Result<bool> {
        let commit = self.log.commit_holding(&event.stream, event.version).await?;
        Ok(commit.is_some_and(|commit| hex::encode(commit.id) == event.commit_id))
    }

    fn of_another_store(&self, file: &FileName, FiledEvent { stream, version, .. }: &FiledEvent) -> Failure {
        let cause = format!("{}/{file} ends with version {version} of {stream}, which is not this store's", self.name);
        Error::Invalid(format!(
            "{cause}: give each store a place of its own, or delete that folder if this one replaces the other"
        ))
        .into()
    }
}

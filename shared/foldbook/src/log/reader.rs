//! Reading a stream's commits in order, from the table and the archive alike.

use super::{
    commit::Commit,
    pace::{Pace, Read},
    table::{CommitPage, Log, NO_END, missing},
};
use crate::failure::Result;
use foldbook_core::{StreamId, Version};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

const LARGEST_PAGE: usize = 1000;

/// Goes through a stream's commits a page at a time. The pages never have a hole.
pub(crate) struct Reader<'a> {
    log: &'a Log,
    stream: &'a StreamId,
    next: Version,
    until: Version,
    /// The size of the next page from the table, which doubles up to `largest`.
    limit: usize,
    largest: usize,
    /// In the last page. It tells how many more commits will reach `until`.
    events_a_commit: u64,
    pace: Option<&'a Pace>,
    /// Commits from `next` on that have been read already.
    ready: Vec<Commit>,
    /// The table was seen to lack the versions before this one, so it is not asked for them again.
    archived_before: Version,
    ended: bool,
}

impl Log {
    /// Reads from the commit that starts at `from` to the one that holds `until`.
    pub fn read<'a>(&'a self, stream: &'a StreamId, from: Version, until: Version) -> Reader<'a> {
        Reader {
            log: self,
            stream,
            next: from,
            until,
            limit: LARGEST_PAGE,
            largest: LARGEST_PAGE,
            events_a_commit: 1,
            pace: None,
            ready: Vec::new(),
            archived_before: Version::ZERO,
            ended: false,
        }
    }

    pub fn read_all<'a>(&'a self, stream: &'a StreamId) -> Reader<'a> {
        self.read(stream, Version::new(1), NO_END)
    }

    /// Like [`Log::read`], but `from` may lie inside a commit or past the head.
    pub async fn read_around<'a>(&'a self, stream: &'a StreamId, from: Version, until: Version) -> Result<Reader<'a>> {
        if from.get() <= 1 {
            return Ok(self.read(stream, Version::new(1), until));
        }
        let ready = self.commits_holding(stream, from).await?;
        let start = ready.first().map_or(from, |commit| commit.version);
        Ok(Reader { ended: ready.is_empty(), ready, ..self.read(stream, start, until) })
    }
}

impl<'a> Reader<'a> {
    /// Starts with pages of `limit` commits, which then double, for a caller that may stop early.
    pub fn starting_small(self, limit: usize) -> Self {
        Self { limit: limit.clamp(1, self.largest), ..self }
    }

    /// Takes at most this many commits from the table at a time.
    pub fn in_pages_of(self, largest: usize) -> Self {
        Self { limit: self.limit.min(largest), largest, ..self }
    }

    /// Counts its reads against a job's rate.
    pub fn at(self, pace: &'a Pace) -> Self {
        let largest = pace.page(self.largest);
        Self { pace: Some(pace), ..self.in_pages_of(largest) }
    }

    /// Where the next page starts.
    pub fn next_version(&self) -> Version {
        self.next
    }

    /// Each page is read when it is asked for, and none is empty.
    pub fn pages(self) -> BoxStream<'a, Result<Vec<Commit>>> {
        let read = |mut reader: Self| async move {
            let page = reader.page().await?;
            Ok((!page.is_empty()).then_some((page, reader)))
        };
        stream::try_unfold(self, read).boxed()
    }

    pub fn commits(self) -> BoxStream<'a, Result<Commit>> {
        self.pages().map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed()
    }

    /// The next commits; none at the end.
    pub async fn page(&mut self) -> Result<Vec<Commit>> {
        if self.ended || self.next > self.until {
            return Ok(Vec::new());
        }
        let CommitPage { mut commits, more } = match self.pace {
            _ if !self.ready.is_empty() => CommitPage { commits: std::mem::take(&mut self.ready), more: true },
            Some(pace) => pace.read(self.fetch()).await?,
            None => self.fetch().await?.found,
        };
        let within = commits.partition_point(|commit| commit.version <= self.until);
        let mut contiguous = 0;
        while let Some(commit) = commits[..within].get(contiguous).filter(|commit| commit.version == self.next) {
            self.next = commit.last().next();
            contiguous += 1;
        }
        if contiguous == 0 && !commits.is_empty() {
            return Err(missing(self.stream, self.next));
        }
        self.ended = !more && contiguous == commits.len();
        commits.truncate(contiguous);
        let events = commits.iter().map(|commit| commit.events.len()).sum::<usize>();
        self.events_a_commit = events.checked_div(contiguous).unwrap_or(1) as u64;
        Ok(commits)
    }

    /// Reads from the table, or from the archive if the table's commits start later.
    async fn fetch(&mut self) -> Result<Read<CommitPage>> {
        let mut passed_over = 0;
        if self.next >= self.archived_before {
            let page = self.query().await?;
            match page.commits.first() {
                Some(first) if first.version != self.next => self.archived_before = first.version,
                _ => return Ok(Read { commits: page.commits.len(), found: page }),
            }
            passed_over = page.commits.len();
        }
        let mut commits = self.log.archive.commits_around(self.stream, self.next).await?;
        let read = passed_over + commits.len();
        commits.retain(|commit| commit.version >= self.next);
        if commits.is_empty() {
            // A Query is not a snapshot: it can pass a version just before that is written.
            let page = self.query().await?;
            return Ok(Read { commits: read + page.commits.len(), found: page });
        }
        Ok(Read { commits: read, found: CommitPage { commits, more: true } })
    }

    async fn query(&mut self) -> Result<CommitPage> {
        // There is no upper bound in the key: an archived range must show as a gap, not as the end.
        let wanted = self.until.get().saturating_sub(self.next.get()).saturating_add(1).div_ceil(self.events_a_commit);
        let request = self.log.forwards_from(self.stream, self.next).limit(wanted.min(self.limit as u64) as i32);
        self.limit = (self.limit * 2).min(self.largest);
        self.log.first_page(request).await
    }
}

//! A digest: every stream's head at some time. Kept outside the store, it shows whether history was rewritten since.

use super::findings::Verified;
use crate::{
    aws::{Aws, all_of},
    error::Error,
    failure::Result,
    lines::{Lines, at_line},
    log::{Head, Log, TenantStream},
    operate::Walker,
    store::Store,
};
use foldbook_core::{StreamId, Timestamp};
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use std::{io::BufRead, sync::Arc};

const HEADS_AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DigestLine {
    Head(DigestHead),
    End { streams: u64, time: Timestamp },
}

#[derive(Serialize, Deserialize)]
pub(super) struct DigestHead {
    pub stream: TenantStream,
    #[serde(flatten)]
    pub head: Head,
}

struct DigestFile<R> {
    lines: Lines<R>,
    heads: u64,
}

impl<R: BufRead> DigestFile<R> {
    /// The next head; none once the footer has held.
    fn read(&mut self) -> Result<Option<DigestHead>> {
        let flaw = match self.lines.read()? {
            Some(DigestLine::Head(head)) => {
                self.heads += 1;
                return Ok(Some(head));
            }
            Some(DigestLine::End { streams, .. }) if streams != self.heads => {
                format!("the digest counts {streams} streams but has {}", self.heads)
            }
            Some(DigestLine::End { .. }) if self.lines.read::<DigestLine>()?.is_none() => return Ok(None),
            Some(DigestLine::End { .. }) => "nothing may follow the footer".into(),
            None => "the digest ends here with no footer: it is cut".into(),
        };
        Err(at_line(self.lines.number, flaw))
    }
}

/// `foldbook verify --against`.
pub struct DigestCheck {
    aws: Arc<Aws>,
    log: Log,
    walker: Walker,
}

impl DigestCheck {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self { aws: handles.aws.clone(), log: handles.log.clone(), walker: Walker::new(handles) }
    }

    /// Checks that the store still has each head of an earlier digest. With sound chains, that proves
    /// all history up to those heads unchanged.
    pub async fn verify_against(&self, only: Option<&StreamId>, digest: impl BufRead) -> Result<Verified, Error> {
        let mut file = DigestFile { lines: Lines::new(digest), heads: 0 };
        let mut verified = Verified::default();
        let mut checks = Vec::new();
        while let Some(line) = file.read()? {
            if only.map_or(self.aws.sees(&line.stream.tenant), |only| self.log.name_of(only) == line.stream) {
                checks.push(self.find_head(line).boxed());
            }
            if checks.len() == HEADS_AT_ONCE {
                all_of(std::mem::take(&mut checks)).await?.into_iter().for_each(|found| verified.add(found));
            }
        }
        all_of(checks).await?.into_iter().for_each(|found| verified.add(found));
        Ok(verified)
    }

    async fn find_head(&self, DigestHead { stream, head }: DigestHead) -> Result<Verified> {
        // A removal is on record, and so is no rewriting of history.
        let Some(handles) = self.walker.open(&stream.tenant).await? else { return Ok(Verified::default()) };
        let log = &handles.log;
        let mut found = Verified { digest_heads: 1, ..Verified::default() };
        match log.commit_holding(&stream.stream, head.version).await {
            Ok(Some(commit)) if commit.head() == head => {}
            Ok(Some(_)) => {
                let detail = "the history up to here is not the one in the digest";
                found.report(&stream, head.version, "rewritten", detail);
            }
            Ok(None) => {
                let end = log.head_version(&stream.stream).await?;
                let detail = format!("the stream ends at version {end}, and the digest has it up to {}", head.version);
                found.report(&stream, end.next(), "cut", detail);
            }
            Err(failure) if failure.is_fault() => found.report_fault(&stream, head.version, &failure),
            Err(failure) => return Err(failure),
        }
        Ok(found)
    }
}

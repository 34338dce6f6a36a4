//! Mending in place what can be worked out again: one stream's rows, and a feed that a restore has torn.

use super::operator::{Operator, no_view};
use crate::{error::Error, progress::GenerationId};
use foldbook_core::{StreamId, Version};
use futures::TryStreamExt;
use serde::Serialize;
use std::collections::BTreeMap;

/// What [`Operator::redo_stream`] did.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Redone {
    /// The version that the rows now reflect.
    pub version: Version,
    /// How many rows and lines were wrong, missing or surplus.
    pub corrected: usize,
}

/// What [`Operator::mend_feed`] did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MendedFeed {
    /// Where each partition that was cut now ends. Its readers must go back to there.
    pub cut_after: BTreeMap<u32, u64>,
    /// Streams whose position was put right.
    pub streams: usize,
}

impl Operator<'_> {
    /// Makes one stream's rows equal to a fold of its history, in each generation that is written.
    /// It holds that stream's rows and lines in memory.
    pub async fn redo_stream(self, view: &str, stream: &StreamId) -> Result<Redone, Error> {
        let versions = || self.domain().views.iter().filter(|known| known.name == view);
        if versions().next().is_none() {
            return Err(match self.modules.registrar.code.latest_version(view) {
                Some(_) => Error::Invalid(format!("{view} is an effect, and has no rows here: rebuild it whole")),
                None => no_view(view).into(),
            });
        }
        let registry = self.modules.registrar.align_with_code().await?;
        let mut total = None::<Redone>;
        // The candidate comes first, so that it is never behind the generation that it replaces.
        for live in registry.views.get(view).into_iter().flat_map(|generations| generations.live()) {
            let Some(code) = versions().find(|known| known.version == live.version) else { continue };
            if code.shared || code.has_pieces() {
                return Err(Error::Invalid(format!("many streams feed each row of {view}: rebuild it whole")));
            }
            if code.source != stream.aggregate() {
                return Err(Error::Invalid(format!("{view} follows {} streams, not {stream}", code.source)));
            }
            let redone = self.modules.redo().stream(code, &GenerationId::new(view, live.number), stream).await?;
            let corrected = total.unwrap_or_default().corrected + redone.corrected;
            total = Some(Redone { version: redone.version, corrected });
        }
        total.ok_or_else(|| Error::Invalid(format!("this code lacks the version of {view} that is served")))
    }

    /// Cuts each partition of the feed at its first tear. A reconcile afterwards adds the events that
    /// the feed then lacks. No relay may run meanwhile.
    pub async fn mend_feed(self) -> Result<MendedFeed, Error> {
        self.require_a_tenant()?;
        let streams = self.modules.log.streams(None).try_collect().await?;
        let mended = self.modules.feed_repair().mend(&Vec::from_iter(self.modules.log.own(streams))).await?;
        Ok(MendedFeed { cut_after: mended.cut_after, streams: mended.streams })
    }
}

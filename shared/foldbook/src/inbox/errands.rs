//! Errands: work that one process leaves for maintenance, because it is slow or needs that role.
//!
//! An errand is an inbox message from the store to itself. So it is done at least once, and is
//! retried, parked, shown and exported like any other message.

use super::{
    delivery::{Incoming, as_cloud_event},
    received::{MessageId, OWN_SOURCE},
    shelf::Shelf,
};
use crate::{
    aws::{PlannedWrite, SettingStore, SettingsOf},
    encoding::{derived_id, json_text},
    failure::{Failure, Result},
    outbox::{Resend, Resender, Round},
    reactions::run_within,
};
use foldbook_core::{
    Erasure, StreamId, Timestamp,
    erased::{Domain, quoted},
};
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

const ERASURE_NOTICE: &str = "foldbook.erasure-notice";
const RESEND: &str = "foldbook.resend";

const ERASURE_HANDLER_TIMEOUT: Duration = Duration::from_secs(30);
/// A resend then leaves the rest to a new errand, before the next minute's tick would start on this one again.
const RESEND_FOR: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct ErasureNotice {
    subject: StreamId,
    at: Timestamp,
}

/// One part of a resend that someone has asked for.
#[derive(Serialize, Deserialize)]
struct ResendPart {
    request: String,
    left: Resend,
}

pub(crate) struct Errands {
    pub domain: Arc<Domain>,
    pub shelf: Shelf,
    pub settings: Arc<SettingStore>,
    pub resender: Resender,
}

/// Leaving errands.
impl Errands {
    /// The write that has the app told of an erasure, unless the app does not listen for those.
    /// `key_of` is the name that the destroyed key was stored under.
    pub fn plan_erasure_notice(
        &self,
        subject: &StreamId,
        key_of: &StreamId,
        at: Timestamp,
    ) -> Result<Option<PlannedWrite>> {
        if self.domain.erasure_handlers.is_empty() {
            return Ok(None);
        }
        // An effect that opened the subject's values just before may still be copying them somewhere.
        let due = at + self.domain.effects.iter().map(|effect| effect.timeout).max().unwrap_or_default();
        let notice = ErasureNotice { subject: subject.clone(), at };
        self.plan(&format!("{key_of}@{}", at.millis()), ERASURE_NOTICE, &notice, due).map(Some)
    }

    /// A repeat with the same `request` adds nothing.
    pub async fn ask_for_resend(&self, request: &str, resend: Resend) -> Result<()> {
        self.leave_resend(request, &ResendPart { request: request.into(), left: resend }).await
    }

    async fn leave_resend(&self, id: &str, part: &ResendPart) -> Result<()> {
        let write = self.plan(id, RESEND, part, self.shelf.aws.now())?;
        self.shelf.aws.write(vec![write]).await.held().map(drop)
    }

    fn plan(&self, id: &str, kind: &str, data: &impl Serialize, due: Timestamp) -> Result<PlannedWrite> {
        let id = MessageId { source: OWN_SOURCE, id };
        self.shelf.plan_add(id, kind, &as_cloud_event(id, kind, json_text(data)?)?, due)
    }
}

/// Doing them.
impl Errands {
    pub(super) async fn run(&self, errand: &Incoming) -> Result<()> {
        let data = errand.data.as_deref().unwrap_or_default();
        match errand.kind.as_str() {
            ERASURE_NOTICE => self.tell_of_erasure(serde_json::from_str(data).map_err(Failure::inner)?).await,
            RESEND => self.resend(serde_json::from_str(data).map_err(Failure::inner)?).await,
            other => Err(Failure::fault(format!("the errand {} is unknown to this code", quoted(other)))),
        }
    }

    /// Each handler runs whatever becomes of the others, so one service that is down holds up no other's erasure.
    async fn tell_of_erasure(&self, ErasureNotice { subject, at }: ErasureNotice) -> Result<()> {
        let erasure =
            Erasure::new(self.shelf.aws.tenant.clone(), subject, at, self.settings.settings(SettingsOf::Effects));
        let mut outcome = Ok(());
        for handler in &self.domain.erasure_handlers {
            let running = async { handler(erasure.clone()).await.map_err(|error| error.to_string()) };
            outcome = outcome.and(run_within(ERASURE_HANDLER_TIMEOUT, running).await);
        }
        outcome
    }

    /// A part fails only if it has sent nothing, so that its retries do not send the same messages again and again.
    async fn resend(&self, ResendPart { request, left }: ResendPart) -> Result<()> {
        let Round { left, sent_any, failure } = self.resender.resend_for(RESEND_FOR, left).await;
        let parts = match failure {
            // The stream that is to blame is then parked alone.
            Some(failure) if failure.is_fault() && left.can_be_split() => left.split(),
            Some(failure) if !sent_any => return Err(failure),
            _ => vec![left],
        };
        for left in parts.into_iter().filter(|part| !part.is_finished()) {
            // It is named by its contents, as a second run of this part may leave something else.
            let id = format!("{request}/{}", derived_id(&[json_text(&left)?.as_bytes()]));
            self.leave_resend(&id, &ResendPart { request: request.clone(), left }).await?;
        }
        Ok(())
    }
}

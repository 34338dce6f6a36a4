//! A message out of its envelopes, in one form whoever sent it.

use super::received::MessageId;
use crate::{
    commands::{Trace, is_token},
    encoding::{json_text, raw_json},
    failure::{Failure, Result},
    tenants::check_names_a_tenant,
};
use foldbook_core::{Message, Tenant, erased::Domain};
use serde::Serialize;
use serde_json::value::RawValue;
use std::collections::BTreeSet;

/// The type of what `foldbook doctor` sends, here or in a service that this one subscribes to. No inbox keeps it.
pub(crate) const PROBE_TYPE: &str = "foldbook.probe";

/// What is recorded as one message. It holds one event, but an S3 notification can hold any number.
pub(super) struct Delivery {
    pub source: String,
    pub id: String,
    pub kind: String,
    pub events: Vec<InboundEvent>,
}

/// What one handler is given.
pub(super) struct InboundEvent {
    pub source: String,
    pub id: String,
    pub kind: String,
    /// Its text, or why it has none. That matters only if the app handles its type.
    pub data: Result<String, String>,
    pub trace: Trace,
    /// The name that its envelope gives its tenant.
    pub tenant: Option<String>,
}

impl InboundEvent {
    pub fn new(source: String, id: String, kind: String, data: Result<String, String>) -> Self {
        let causation = Some(id.clone()).filter(|id| is_token(id));
        Self {
            source,
            id,
            kind,
            data,
            tenant: None,
            trace: Trace { correlation: causation.clone(), causation, ..Trace::default() },
        }
    }
}

impl From<InboundEvent> for Delivery {
    fn from(event: InboundEvent) -> Self {
        Self { source: event.source.clone(), id: event.id.clone(), kind: event.kind.clone(), events: vec![event] }
    }
}

impl Delivery {
    /// The one tenant that its envelopes and its handlers name, if any does. An app without tenants takes
    /// only the default tenant's messages, since it would mix the others' streams.
    pub fn tenant(&self, domain: &Domain, has_tenants: bool) -> Result<Option<Tenant>, String> {
        let mut named = BTreeSet::new();
        for event in &self.events {
            let handler = domain.inboxes.iter().find(|handler| handler.kind == event.kind);
            let in_data = handler.zip(event.data.as_ref().ok()).map(|(handler, data)| (handler.tenant)(data));
            let in_data = in_data.transpose()?.flatten();
            // There a handler can answer `default` to take another app's tenant for its own.
            let in_envelope = event.tenant.as_ref().filter(|_| has_tenants || in_data.is_none());
            for name in in_envelope.into_iter().chain(&in_data) {
                named.insert(name.parse::<Tenant>().map_err(|invalid| invalid.to_string())?);
            }
        }
        match (named.pop_first(), named.pop_first()) {
            (Some(one), Some(other)) => Err(format!("the message names two tenants, {one} and {other}")),
            (Some(tenant), _) if !has_tenants && !tenant.is_default() => {
                Err(format!("the message is for the tenant {tenant}, and this app has no tenants"))
            }
            (Some(tenant), _) => check_names_a_tenant(&tenant, domain).map(|()| Some(tenant)),
            (None, _) => Ok(None),
        }
    }

    pub fn is_ignored_by(&self, domain: &Domain) -> bool {
        !self.events.is_empty() && self.events.iter().all(|event| domain.ignores(&event.kind))
    }

    /// Plain JSON, under the name that exactly one of the app's handlers gives it.
    pub fn of_plain_json(json: String, domain: &Domain) -> Result<Self, String> {
        let mut claims = Vec::new();
        for handler in &domain.inboxes {
            claims.extend((handler.identify)(&json)?.map(|message| (handler.kind, message)));
        }
        match claims.as_slice() {
            [] => Err("the message is no CloudEvent (it has no specversion), EventBridge event or S3 notification, \
                       and no handler's `identify` takes it"
                .into()),
            [(kind, message)] => {
                message.check_names()?;
                Ok(InboundEvent::new(message.source.clone(), message.id.clone(), (*kind).into(), Ok(json)).into())
            }
            [(first, _), (second, _), ..] => {
                Err(format!("the handlers of {first} and {second} both identify the message"))
            }
        }
    }
}

/// The body under which a message is kept that did not come through the queue.
pub(super) fn as_cloud_event(MessageId { source, id }: MessageId<'_>, kind: &str, data: String) -> Result<String> {
    #[derive(Serialize)]
    struct CloudEvent<'a> {
        specversion: &'a str,
        source: &'a str,
        id: &'a str,
        r#type: &'a str,
        data: Box<RawValue>,
    }
    Message::new(source, id).check_names().map_err(Failure::invalid)?;
    json_text(&CloudEvent { specversion: "1.0", source, id, r#type: kind, data: raw_json(data)? })
}

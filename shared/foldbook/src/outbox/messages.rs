//! From an event to its messages. They are never stored: the same event always gives the same ones.

use crate::{
    commands::traceparent,
    encoding::{derived_id, raw_json, sortable},
    handles::Handles,
    log::{Commit, TenantStream},
    progress::{FollowerId, Registry},
    vault::withheld,
};
use foldbook_core::{
    StreamId, Tenant, Timestamp,
    erased::{self, Domain, Folded, Occurrence, PublisherDef, limits::MAX_MESSAGE_BYTES},
};
use serde::Serialize;
use serde_json::value::RawValue;
use std::{any::Any, sync::Arc};

#[derive(Serialize)]
struct CloudEvent<'a> {
    specversion: &'static str,
    id: &'a str,
    source: String,
    r#type: &'static str,
    subject: &'a StreamId,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a Tenant>,
    time: Timestamp,
    datacontenttype: &'static str,
    sequence: String,
    correlationid: String,
    causationid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tracestate: Option<&'a str>,
    hops: u64,
    data: Box<RawValue>,
}

#[derive(Clone)]
pub(crate) struct OutgoingMessage {
    pub(super) stream: TenantStream,
    /// None in an app without tenants.
    pub(super) tenant: Option<Tenant>,
    pub kind: &'static str,
    pub(super) deduplication_id: String,
    /// The CloudEvent as JSON.
    pub body: String,
}

impl OutgoingMessage {
    /// The CloudEvent's.
    pub fn id(&self) -> String {
        let event: serde_json::Value = serde_json::from_str(&self.body).unwrap_or_default();
        event["id"].as_str().unwrap_or_default().into()
    }

    pub fn of_no_event(group: &StreamId, kind: &'static str, deduplication_id: String, body: String) -> Self {
        Self { stream: TenantStream::new(&Tenant::default(), group), tenant: None, kind, deduplication_id, body }
    }
}

#[derive(Clone)]
pub(crate) struct Messages {
    domain: Arc<Domain>,
    has_tenants: bool,
}

impl Messages {
    pub fn new(handles: &Handles) -> Self {
        Self { domain: handles.domain.clone(), has_tenants: handles.aws.tenancy.is_on }
    }

    /// The messages that an event gives, from the `chosen` publishers in the order they were registered.
    pub fn of_event(
        &self,
        chosen: impl Fn(&PublisherDef) -> bool,
        registry: &Registry,
        commit: &Commit,
        at: Occurrence<'_>,
        event: &dyn Any,
        state: &dyn Folded,
    ) -> Result<Vec<OutgoingMessage>, String> {
        let mut messages = Vec::new();
        let follows = |publisher: &&PublisherDef| {
            !commit.adopted && publisher.source == at.stream.aggregate() && chosen(publisher)
        };
        for publisher in self.domain.publishers.iter().filter(follows) {
            let published = (publisher.publish)(event, state.state())?;
            if !published.is_empty() && registry.should_act(&FollowerId::publisher(publisher), publisher.since, at.time)
            {
                for (index, data) in (0..).zip(published) {
                    messages.push(self.message(publisher, commit, at, index, &data)?);
                }
            }
        }
        Ok(messages)
    }

    /// `index` counts the messages of this kind for one event.
    fn message(
        &self,
        &PublisherDef { kind, stored_name, .. }: &PublisherDef,
        commit: &Commit,
        at: Occurrence<'_>,
        index: u64,
        data: &str,
    ) -> Result<OutgoingMessage, String> {
        let id =
            derived_id(&[&commit.id, &at.version.get().to_be_bytes(), stored_name.as_bytes(), &index.to_be_bytes()]);
        let tenant = Some(at.tenant).filter(|tenant| self.has_tenants || !tenant.is_default());
        let envelope = CloudEvent {
            tenant,
            specversion: "1.0",
            id: &id,
            source: format!("/{}", self.domain.name),
            r#type: kind,
            subject: at.stream,
            time: at.time,
            datacontenttype: "application/json",
            sequence: sortable(at.version.get()),
            correlationid: commit.correlation_id(),
            causationid: hex::encode(commit.id),
            traceparent: commit.traceparent.as_deref().and_then(traceparent),
            tracestate: commit.tracestate.as_deref(),
            hops: commit.hops,
            data: withheld(data).and_then(raw_json).map_err(|failure| failure.to_string())?,
        };
        // SQS refuses these two characters, but not their JSON escapes.
        let body = erased::text(&envelope)?.replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff");
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(format!("a {kind} message is over the limit of {} KiB", MAX_MESSAGE_BYTES / 1024));
        }
        Ok(OutgoingMessage { stream: commit.name(), tenant: tenant.cloned(), kind, deduplication_id: id, body })
    }
}

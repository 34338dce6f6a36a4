//! Finding out what a queue message holds: a CloudEvent, an event of AWS's own, or plain JSON.

use super::{
    delivery::{Delivery, InboundEvent},
    s3_notification,
};
use crate::commands::is_token;
use base64::{Engine, prelude::BASE64_STANDARD};
use foldbook_core::erased::{Fields, body_text, limits::MAX_MESSAGE_NAME_BYTES};
use serde_json::value::RawValue;

/// As in EventBridge to SNS to SQS, with one to spare.
const MAX_ENVELOPES: usize = 3;

pub(super) enum Content {
    Named(Delivery),
    /// An object that says nothing of itself. Only the app can name it.
    Plain(String),
}

/// Reads a message that is raw, or inside SNS or EventBridge envelopes.
pub(super) fn unwrap(body: &str) -> Result<Content, String> {
    unwrap_within(body, 0)
}

fn unwrap_within(body: &str, envelopes: usize) -> Result<Content, String> {
    if envelopes > MAX_ENVELOPES {
        return Err(format!("the message is inside more than {MAX_ENVELOPES} envelopes"));
    }
    let body = body.trim_start_matches('\u{feff}');
    let object = serde_json::from_str(body).map(Object).map_err(|error| {
        format!("the message is not a JSON object (line {}, column {})", error.line(), error.column())
    })?;
    if object.field("specversion")?.is_some() {
        return object.cloud_event().map(|event| Content::Named(event.into()));
    }
    if let Some(message) = object.text("Message") {
        let inner = unwrap_within(&message, envelopes + 1);
        // Plain JSON can have a field of that name too.
        if object.text("Type").as_deref() == Some("Notification") || matches!(inner, Ok(Content::Named(_))) {
            return inner;
        }
    }
    if let Some(detail) = object.field("detail-type")?.and(object.field("detail")?) {
        return match unwrap_within(detail.get(), envelopes + 1)? {
            Content::Plain(data) => object.event_bridge_event(data).map(|event| Content::Named(event.into())),
            named => Ok(named),
        };
    }
    Ok(s3_notification::read(body)?.map_or_else(|| Content::Plain(body.into()), Content::Named))
}

struct Object<'a>(Fields<'a>);

impl<'a> Object<'a> {
    /// A null counts as absent. A field with two values is an error, since readers differ in which they take.
    fn field(&self, name: &str) -> Result<Option<&'a RawValue>, String> {
        let mut values =
            self.0.0.iter().filter(|field| field.0 == name && field.1.get() != "null").map(|field| field.1);
        let first = values.next();
        if values.any(|other| Some(other.get()) != first.map(RawValue::get)) {
            return Err(format!("the message has {name} twice"));
        }
        Ok(first)
    }

    fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.field(name).ok()??.get()).ok()
    }

    /// A field that names the message. `whose` is for the error.
    fn name(&self, whose: &str, field: &str) -> Result<String, String> {
        let text = self.text(field).filter(|text| (1..=MAX_MESSAGE_NAME_BYTES).contains(&text.len()));
        text.ok_or_else(|| format!("the {whose}'s {field} must be one string of 1 to {MAX_MESSAGE_NAME_BYTES} bytes"))
    }

    fn event_bridge_event(&self, data: String) -> Result<InboundEvent, String> {
        let name = |field| self.name("EventBridge event", field);
        Ok(InboundEvent::new(name("source")?, name("id")?, name("detail-type")?, Ok(data)))
    }

    fn cloud_event(&self) -> Result<InboundEvent, String> {
        if self.text("specversion").as_deref() != Some("1.0") {
            return Err("the CloudEvent's specversion is not \"1.0\"".into());
        }
        let name = |field| self.name("CloudEvent", field);
        let mut event = InboundEvent::new(name("source")?, name("id")?, name("type")?, self.data());
        event.tenant = self.text("tenant").or(self.field("tenant").ok().flatten().map(|other| other.get().into()));
        let hops = self.field("hops")?.and_then(|hops| hops.get().trim_matches('"').parse::<u64>().ok());
        let trace = &mut event.trace;
        trace.correlation = self.text("correlationid").filter(|id| is_token(id)).or(trace.correlation.take());
        trace.join(self.text("traceparent").as_deref(), &self.text("tracestate").unwrap_or_default());
        trace.hops = hops.map_or(0, |hops| hops.saturating_add(1));
        Ok(event)
    }

    fn data(&self) -> Result<String, String> {
        match (self.field("data")?, self.field("data_base64")?) {
            (Some(_), Some(_)) => Err("the CloudEvent has both data and data_base64, which its format forbids".into()),
            (Some(data), None) => Ok(data.get().into()),
            (None, None) if self.0.0.iter().any(|field| field.0 == "data") => Ok("null".into()),
            (None, None) => Ok("{}".into()),
            (None, Some(_)) => {
                let bytes = self.text("data_base64").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
                let bytes = bytes.ok_or("the CloudEvent's data_base64 is not base64")?;
                body_text(&bytes).map(Into::into).map_err(|error| format!("the CloudEvent's data_base64: {error}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn event() -> Value {
        json!({"specversion": "1.0", "source": "bank", "id": "1", "type": "paid", "data": {"amount": 5}})
    }

    fn in_sns(inner: &Value) -> Value {
        json!({"Type": "Notification", "Message": inner.to_string()})
    }

    fn in_event_bridge(inner: &Value) -> Value {
        json!({"id": "e", "source": "bus", "detail-type": "payment", "detail": inner})
    }

    /// Its source, id, type and data, or its text if it has no name.
    fn read(body: impl ToString) -> Result<String, String> {
        Ok(match unwrap(&body.to_string())? {
            Content::Named(Delivery { source, id, kind, mut events }) => {
                format!("{source} {id} {kind} {}", events.remove(0).data?)
            }
            Content::Plain(text) => text,
        })
    }

    #[test]
    fn an_event_is_the_same_in_any_envelopes() {
        let event = event();
        for body in [in_sns(&event), in_event_bridge(&event), in_sns(&in_event_bridge(&event)), event] {
            assert_eq!(read(format!("\u{feff}{body}")).unwrap(), r#"bank 1 paid {"amount":5}"#);
        }
    }

    #[test]
    fn plain_json_is_named_only_by_event_bridge() {
        let plain = json!({"Message": "hello"});
        assert_eq!(read(in_event_bridge(&plain)).unwrap(), format!("bus e payment {plain}"));
        assert_eq!([read(in_sns(&plain)), read(&plain)], [Ok(plain.to_string()), Ok(plain.to_string())]);
    }

    #[test]
    fn what_is_ambiguous_or_too_deep_is_an_error_that_says_so() {
        let with = |field: &str| format!("{{{field},{}", &event().to_string()[1..]);
        for (body, cause) in [
            (with(r#""id":"2""#), "id must be one string"),
            (with(r#""data":1"#), "has data twice"),
            (with(r#""data_base64":"e30=""#), "both data and data_base64"),
            ((0..4).fold(event(), |inner, _| in_sns(&inner)).to_string(), "more than 3 envelopes"),
            ("[]".into(), "not a JSON object"),
        ] {
            let error = read(&body).unwrap_err();
            assert!(error.contains(cause), "{body}: {error}");
        }
    }
}

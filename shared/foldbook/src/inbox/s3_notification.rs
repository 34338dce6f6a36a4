//! Reading what S3 sends when a bucket's objects change.

use super::delivery::{Delivery, InboundEvent};
use crate::encoding::derived_id;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

/// None if the JSON is no notification of S3's.
pub(super) fn read(json: &str) -> Result<Option<Delivery>, String> {
    let Ok(notification) = serde_json::from_str::<Value>(json) else { return Ok(None) };
    // S3 sends this once, when a bucket is set up to notify. It is recorded, and has nothing to handle.
    if notification["Event"] == "s3:TestEvent" {
        let id = derived_id(&[json.as_bytes()]);
        let kind = "aws.s3.TestEvent".into();
        return Ok(Some(Delivery { source: "aws.s3".into(), id, kind, events: Vec::new() }));
    }
    let records = notification["Records"].as_array().map_or(&[][..], Vec::as_slice);
    if records.first().is_none_or(|first| first["eventSource"] != "aws:s3") {
        return Ok(None);
    }
    let events = records.iter().map(event_of).collect::<Result<Vec<_>, _>>()?;
    let id = derived_id(&events.iter().map(|event| event.id.as_bytes()).collect::<Vec<_>>());
    let first = events.first().map(|first| (first.source.clone(), first.kind.clone()));
    Ok(first.map(|(source, kind)| Delivery { source, id, kind, events }))
}

/// Its data is a `foldbook_core::S3Change`.
fn event_of(record: &Value) -> Result<InboundEvent, String> {
    let optional = |pointer| record.pointer(pointer).and_then(Value::as_str);
    let required =
        |pointer| optional(pointer).ok_or_else(|| format!("a record of the S3 notification has no {pointer}"));
    let event = required("/eventName")?;
    let bucket = required("/s3/bucket/name")?;
    let key = required("/s3/object/key")?;
    let key = key.replace('+', " ");
    let key = percent_decode_str(&key).decode_utf8().map_err(|_| "the S3 notification's key is not UTF-8 text")?;
    let version_id = optional("/s3/object/versionId");

    // S3 gives a notification no id. A repeat has the same sequencer, and a later change of the object has another.
    let occasion = optional("/s3/object/sequencer").map_or_else(|| required("/eventTime"), Ok)?;
    let id = derived_id(&[bucket, &key, version_id.unwrap_or_default(), event, occasion].map(str::as_bytes));
    let size = record["s3"]["object"]["size"].as_u64();
    let change = json!({"event": event, "bucket": bucket, "key": key, "size": size, "version_id": version_id});
    let family = event.trim_start_matches("s3:").split(':').next().unwrap_or_default();
    Ok(InboundEvent::new("aws.s3".into(), id, format!("aws.s3.{family}"), Ok(change.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delivery(key: &str, sequencer: &str) -> Delivery {
        let object = json!({"key": key, "size": 3, "sequencer": sequencer});
        let record = json!({"eventSource": "aws:s3", "eventName": "ObjectCreated:Put", "s3": {"bucket": {"name": "b"}, "object": object}});
        read(&json!({"Records": [record]}).to_string()).unwrap().unwrap()
    }

    #[test]
    fn a_key_is_decoded_and_only_a_later_change_gets_another_id() {
        let first = delivery("my+file%2B%C3%A9", "01");
        let data: Value = first.events[0].data.as_ref().unwrap().parse().unwrap();
        assert_eq!((first.kind.as_str(), &data["key"]), ("aws.s3.ObjectCreated", &json!("my file+é")));
        assert_eq!(["01", "02"].map(|sequencer| delivery("my+file%2B%C3%A9", sequencer).id == first.id), [true, false]);
        assert!(read(r#"{"Records": [{"eventSource": "aws:sqs"}]}"#).unwrap().is_none());
    }
}

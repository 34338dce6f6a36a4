//! Personal values. As in a store, only `decide` and effects can read them. Nothing is encrypted here: a marker holds a number.

use crate::{StreamId, erased::replace_markers};
use serde_json::value::RawValue;

/// The nonce and the tag that a store adds to a value.
const OVERHEAD_BYTES: usize = 40;

/// The JSON of each value that has been sealed.
#[derive(Clone, Default)]
pub(super) struct Sealed {
    first_number: usize,
    values: Vec<String>,
}

impl Sealed {
    /// For values that may yet be [added](Sealed::add) to these.
    pub fn further(&self) -> Self {
        Self { first_number: self.first_number + self.values.len(), values: Vec::new() }
    }

    pub fn add(&mut self, further: Self) {
        self.values.extend(further.values);
    }

    /// Each marker is as long as the store's, and like that equals no other.
    pub fn seal(&mut self, json: &str, stream: &StreamId) -> Result<String, String> {
        replace_markers(json, "$clear", &mut |inner| {
            let (subject, value) = clear_value(inner)?;
            let number = (self.first_number + self.values.len()).to_string();
            let zeros = "0".repeat(((value.len() + OVERHEAD_BYTES) * 4).div_ceil(3) - number.len());
            self.values.push(value.into());
            Ok(format!(r#"{{"$sealed":"{}/{zeros}{number}"}}"#, subject.as_ref().unwrap_or(stream)))
        })
    }

    /// As an effect gets it.
    pub fn open(&self, json: &str) -> Result<String, String> {
        replace_markers(json, "$sealed", &mut |inner| {
            let (subject, number) = inner.trim_matches('"').split_once('/').unwrap_or_default();
            let value = number.parse().ok().and_then(|number: usize| self.values.get(number));
            Ok(format!(r#"{{"$clear":["{subject}",{}]}}"#, value.ok_or("a sealed value is not of this run")?))
        })
    }

    /// As an authorised caller is shown it.
    pub fn shown(&self, json: &str) -> String {
        self.open(json).and_then(|open| unmarked(&open)).unwrap_or_else(|_| json.into())
    }
}

/// The JSON with each open personal value as a caller would write it.
pub(super) fn unmarked(json: &str) -> Result<String, String> {
    replace_markers(json, "$clear", &mut |inner| Ok(clear_value(inner)?.1.into()))
}

fn clear_value(inner: &str) -> Result<(Option<StreamId>, &str), String> {
    let (subject, value): (_, &RawValue) = serde_json::from_str(inner).map_err(|_| "the key $clear is reserved")?;
    if value.get().contains(r#"{"$clear":"#) || value.get().contains(r#"{"$sealed":"#) {
        return Err("a personal value may not hold another".into());
    }
    Ok((subject, value.get()))
}

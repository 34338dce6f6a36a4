//! The streams that a rewrite gives another name. As subjects of personal values, they get that name too.

use super::markers::{CLEAR, Clear, replace};
use crate::failure::Result;
use foldbook_core::StreamId;
use std::collections::BTreeMap;

/// New names, by old ones.
#[derive(Default)]
pub(crate) struct Renames(pub BTreeMap<StreamId, StreamId>);

impl Renames {
    pub fn of(&self, old: &StreamId) -> StreamId {
        self.0.get(old).cloned().or_else(|| self.of_one_that_came_back(old)).unwrap_or_else(|| old.clone())
    }

    /// `returning.rs` explains names such as `customer__2-ada`.
    fn of_one_that_came_back(&self, old: &StreamId) -> Option<StreamId> {
        let (aggregate, number) = old.aggregate().rsplit_once("__")?;
        let new = self.0.get(&StreamId::new(aggregate, old.id()).ok()?)?;
        StreamId::new(&format!("{}__{number}", new.aggregate()), new.id()).ok()
    }

    /// The JSON with the subject of each clear value renamed.
    pub fn in_json(&self, json: &str) -> Result<String> {
        replace(json, CLEAR, |inner| {
            let Clear { subject, value } = Clear::read(inner)?;
            let subject = serde_json::json!(subject.map(|old| self.of(&old)));
            Ok(format!(r#"{{"{CLEAR}":[{subject},{}]}}"#, value.get()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_renamed_also_after_it_has_come_back() {
        let renames = Renames([("member-ada".parse().unwrap(), "user-7".parse().unwrap())].into());
        let values = |names: [&str; 3]| names.map(|name| format!(r#"{{"$clear":[{name},{{"a":1}}]}}"#)).join(",");
        let renamed = renames.in_json(&values([r#""member-ada""#, r#""member__2-ada""#, "null"])).unwrap();
        assert_eq!(renamed, values([r#""user-7""#, r#""user__2-7""#, "null"]));
    }
}

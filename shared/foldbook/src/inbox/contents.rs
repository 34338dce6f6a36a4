//! Telling a repeat of a message from another message with the same id.

use crate::{commands::Fingerprint, encoding::derived_id};
use foldbook_core::erased::{InboxDef, Order};
use serde::{Deserialize, Serialize};

/// Of each hash, since a message's record never expires.
const DIGITS: usize = 12;

/// Two hashes of a message, neither of which covers a personal value. A sender may change fields that no handler
/// reads, and a deploy may change what a handler sends. So a message is a repeat if either is the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Contents {
    /// Of its type and data.
    data: String,
    /// Of the commands that its handler makes of it, if it makes any.
    commands: Option<String>,
    /// Whether `data` leaves out the fields that the schema does not name. The handler may read one under an alias.
    #[serde(skip)]
    is_partial: bool,
}

impl Contents {
    pub fn of(kind: &str, data: &str, handler: Option<&InboxDef>, orders: Option<&[Order]>) -> Self {
        let personal = handler.filter(|handler| (handler.personal)());
        let data = match personal {
            Some(handler) => (handler.without_personal)(data).unwrap_or_default(),
            None => data.into(),
        };
        let command = |order: &Order| format!("[\"{}\",{}]", order.stream, order.command);
        let commands = orders.map(|orders| format!("[{}]", Vec::from_iter(orders.iter().map(command)).join(",")));
        Self {
            data: hash(kind, &data),
            commands: commands.map(|commands| hash("", &commands)),
            is_partial: personal.is_some(),
        }
    }

    pub fn repeats(&self, first: &Self) -> bool {
        match (&self.commands, &first.commands) {
            (Some(own), Some(other)) if own == other || self.is_partial => own == other,
            _ => self.data == first.data,
        }
    }

    /// Tells this message from the others that have its id.
    pub fn mark(&self) -> &str {
        self.commands.as_ref().unwrap_or(&self.data)
    }
}

fn hash(kind: &str, json: &str) -> String {
    let json = Fingerprint::of(json).map_or_else(|_| json.to_owned(), |fingerprint| fingerprint.open);
    derived_id(&[kind.as_bytes(), json.as_bytes()])[..DIGITS].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(data: &str, commands: Option<&str>, is_partial: bool) -> Contents {
        Contents { data: data.into(), commands: commands.map(Into::into), is_partial }
    }

    #[test]
    fn a_message_repeats_the_first_if_its_data_or_its_commands_are_the_same() {
        let first = contents("d", Some("c"), false);
        for (later, repeats) in [
            (contents("d", Some("other"), false), true),
            (contents("other", Some("c"), false), true),
            (contents("d", None, false), true),
            (contents("other", Some("other"), false), false),
            (contents("other", None, false), false),
            // Equal data proves nothing where fields were left out of it.
            (contents("d", Some("other"), true), false),
        ] {
            assert_eq!(later.repeats(&first), repeats, "{later:?}");
        }
    }

    #[test]
    fn its_hash_covers_the_type_and_the_values_but_not_their_spelling() {
        let hash = |kind, data| Contents::of(kind, data, None, None).data;
        let first = hash("paid", r#"{"a":1,"b":2}"#);
        let others =
            [hash("paid", r#"{ "b": 2, "a": 1 }"#), hash("paid", r#"{"a":1,"b":3}"#), hash("sent", r#"{"a":1,"b":2}"#)];
        assert_eq!(others.map(|other| other == first), [true, false, false]);
    }
}

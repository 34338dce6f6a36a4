//! Telling a repeat of a keyed request from another request with the same key.

use crate::{
    encoding::derived_id,
    failure::{Failure, Result},
};
use foldbook_core::erased::{self, Node};

pub(crate) struct Fingerprint {
    /// A digest that leaves personal values out, so it cannot confirm a guess at them.
    pub open: String,
    /// A digest that covers personal values too, if there are any. It is only ever stored sealed.
    pub personal: Option<u128>,
}

impl Fingerprint {
    pub fn of(json: &str) -> Result<Self> {
        let digest = |json: &str| {
            let mut hashed = String::new();
            write(&erased::canonical(json).map_err(Failure::inner)?, &mut hashed);
            Ok::<_, Failure>(derived_id(&[hashed.as_bytes()]))
        };
        let blanked = erased::replace_markers(json, "$clear", &mut |_| Ok("0".into())).map_err(Failure::inner)?;
        let personal = (blanked != json).then(|| digest(json)).transpose()?;
        Ok(Self { open: digest(&blanked)?, personal: personal.and_then(|hex| u128::from_str_radix(&hex, 16).ok()) })
    }
}

/// The text that is hashed. Commits hold its hash, so it must not change. It drops nulls, as a later release of
/// the app may add an optional field.
fn write(node: &Node, out: &mut String) {
    match node {
        Node::Scalar(json) => out.push_str(json),
        Node::List(items) => {
            out.push('[');
            items.iter().for_each(|item| write(item, out));
        }
        Node::Object(fields) => {
            out.push('{');
            for (name, value) in
                fields.iter().filter(|(_, value)| !matches!(value, Node::Scalar(json) if json == "null"))
            {
                out.push_str(&serde_json::Value::from(name.as_str()).to_string());
                write(value, out);
            }
        }
    }
    out.push(';');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(json: &str) -> String {
        Fingerprint::of(json).unwrap().open
    }

    #[test]
    fn the_digest_that_commits_store_is_fixed() {
        assert_eq!(open(r#"{"b":true,"a":[1,"x"]}"#), "e03f738172f25a4e1033c64c0b5f0c2c");
    }

    #[test]
    fn only_the_order_of_fields_and_null_fields_make_no_difference() {
        for (one, other, is_same) in [
            (r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#, true),
            (r#"{"a":{"b":1}}"#, r#"{"a":{"b":1,"c":null}}"#, true),
            (r#"{"a":1}"#, r#"{"b":1}"#, false),
            (r#"{"a":"null"}"#, "{}", false),
            ("[1,2]", "[2,1]", false),
            ("[1,2]", "[12]", false),
            ("[[1],2]", "[[1,2]]", false),
            ("[null]", "[]", false),
            ("[]", "{}", false),
        ] {
            assert_eq!(open(one) == open(other), is_same, "{one} and {other}");
        }
    }

    #[test]
    fn personal_values_count_only_in_the_personal_digest() {
        let of = |name| Fingerprint::of(&format!(r#"{{"name":{{"$clear":[null,"{name}"]}}}}"#)).unwrap();
        assert_eq!(of("Ada").open, of("Bob").open);
        assert_ne!(of("Ada").personal.unwrap(), of("Bob").personal.unwrap());
        assert_eq!(Fingerprint::of(r#"{"name":"Ada"}"#).unwrap().personal, None);
    }
}

//! Who is calling.

use crate::{Invalid, StreamId, stream::quoted};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::fmt;

/// Claims that issuers or API Gateway give as one text, with the character between their items.
const JOINED_CLAIMS: [(&str, char); 3] = [("scope", ' '), ("scp", ' '), ("cognito:groups", ',')];

/// Whoever a command or query is run for.
#[derive(Clone, PartialEq, Eq)]
pub struct Caller {
    actor: String,
    scopes: Vec<String>,
    claims: Map<String, Value>,
}

impl Caller {
    fn named(actor: String) -> Self {
        Self { actor, scopes: Vec::new(), claims: Map::new() }
    }

    /// The holder of a verified token with these claims, which must be an object that has a `sub`.
    /// Its scopes are those in `scope` and `scp`.
    #[doc(hidden)]
    pub fn from_claims(claims: Value) -> Result<Self, Invalid> {
        let Value::Object(claims) = claims else { return Err(Invalid("the claims must be a JSON object".into())) };
        let subject = claims.get("sub").and_then(Value::as_str).filter(|subject| !subject.is_empty());
        let subject =
            subject.ok_or_else(|| Invalid("the claim \"sub\" must be a text that names the caller".into()))?;
        let mut caller = Self { actor: format!("jwt:{subject}"), scopes: Vec::new(), claims };
        caller.scopes = [caller.items("scope"), caller.items("scp")].concat();
        Ok(caller)
    }

    /// The same caller with one more claim, as for a test of a rule.
    #[must_use]
    pub fn with_claim(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.claims.insert(name.into(), value.into());
        self
    }

    /// The same caller with further scopes, which a gateway has listed apart from the claims.
    #[doc(hidden)]
    #[must_use]
    pub fn with_scopes(mut self, scopes: impl IntoIterator<Item = String>) -> Self {
        self.scopes.extend(scopes);
        self
    }

    /// The holder of a verified token, with its `sub` claim and scopes.
    pub fn jwt<S: Into<String>>(subject: &str, scopes: impl IntoIterator<Item = S>) -> Self {
        let scopes = scopes.into_iter().map(Into::into).collect();
        Self { scopes, ..Self::named(format!("jwt:{subject}")) }.with_claim("sub", subject)
    }

    /// A caller that IAM let through, by ARN.
    pub fn iam(arn: &str) -> Self {
        Self::named(format!("iam:{arn}"))
    }

    /// The app's own code, or an operator with access to the tables. No rule is consulted for it.
    pub fn system(name: &str) -> Self {
        Self::named(format!("system:{name}"))
    }

    /// The developer in a local run. No rule is consulted for it.
    pub fn local() -> Self {
        Self::system("local")
    }

    /// What commits record as their actor: `jwt:SUBJECT`, `iam:ARN` or `system:NAME`.
    pub fn actor(&self) -> &str {
        &self.actor
    }

    /// Whether IAM let this caller through.
    pub fn is_iam(&self) -> bool {
        self.actor.starts_with("iam:")
    }

    /// Whether this is the app itself, an operator or a local run.
    pub fn is_system(&self) -> bool {
        self.actor.starts_with("system:")
    }

    /// Whether the caller's token has this scope.
    pub fn has_scope(&self, scope: &str) -> bool {
        self.scopes.iter().any(|held| held == scope)
    }

    /// The `sub` of the caller's token. IAM callers and the app itself have none.
    pub fn subject(&self) -> Option<&str> {
        self.actor.strip_prefix("jwt:")
    }

    /// The stream or subject that is named after the caller: `customer-ada`, for `"customer"` and a token of `ada`.
    ///
    /// Any byte but `A-Z a-z 0-9 . _ -` is written as `:` and two hexadecimal digits, so Auth0's `auth0|7`
    /// gives `customer-auth0:7C7`. There is none without a token, or if the id would be over 100 bytes.
    pub fn own_stream(&self, name: &str) -> Option<StreamId> {
        let spelled = |byte: u8| match byte {
            b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-' => char::from(byte).to_string(),
            _ => format!(":{byte:02X}"),
        };
        StreamId::new(name, &self.subject()?.bytes().map(spelled).collect::<String>()).ok()
    }

    /// A claim of the caller's token, or a value of its authorizer's context.
    ///
    /// API Gateway hands these over as text, so `"5"` reads as a number, `"true"` as a `bool`, and any
    /// other JSON as what it spells. One text reads as a list of one.
    pub fn claim<T: DeserializeOwned>(&self, name: &str) -> Result<T, Invalid> {
        let value =
            self.claims.get(name).ok_or_else(|| Invalid(format!("the caller has no claim {}", quoted(name))))?;
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        (T::deserialize(value).ok())
            .or_else(|| serde_json::from_str(&text).ok())
            .or_else(|| T::deserialize(Value::from(self.items(name))).ok())
            .or_else(|| T::deserialize(Value::from(text)).ok().filter(|_| value.is_number() || value.is_boolean()))
            // Serde's message would quote the claim, which may be personal.
            .ok_or_else(|| {
                Invalid(format!("the claim {} does not read as {}", quoted(name), std::any::type_name::<T>()))
            })
    }

    /// Whether a claim is `item`, or is a list that holds it: `claim_includes("cognito:groups", "staff")`.
    pub fn claim_includes(&self, name: &str, item: &str) -> bool {
        self.items(name).iter().any(|held| held == item)
    }

    /// A claim as a list of texts. A text stays one item whatever it holds, since a user may have chosen it.
    fn items(&self, name: &str) -> Vec<String> {
        let as_text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), Into::into);
        let split = |text: &str, between| text.split(between).filter(|item| !item.is_empty()).map(Into::into).collect();
        match self.claims.get(name) {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(items)) => items.iter().map(as_text).collect(),
            Some(other) => match JOINED_CLAIMS.iter().find(|(joined, _)| *joined == name) {
                Some((_, between)) => split(&as_text(other), *between),
                None => Vec::from_iter(Some(as_text(other)).filter(|text| !text.is_empty())),
            },
        }
    }
}

/// Claims can be personal, so only their names are shown.
impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let claims: Vec<_> = self.claims.keys().collect();
        f.debug_struct("Caller")
            .field("actor", &self.actor)
            .field("scopes", &self.scopes)
            .field("claims", &claims)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn with(name: &str, value: Value) -> Caller {
        Caller::from_claims(json!({"sub": "ada", name: value})).unwrap()
    }

    #[test]
    fn every_spelling_of_a_list_reads_alike() {
        for (name, value) in [
            ("https://example.com/roles", json!(["staff", "audit"])),
            ("cognito:groups", json!("staff,audit")),
            ("scp", json!("staff audit")),
        ] {
            let caller = with(name, value);
            assert_eq!(caller.claim::<Vec<String>>(name).unwrap(), ["staff", "audit"], "{name}");
            assert!(caller.claim_includes(name, "audit") && !caller.claim_includes(name, "aud"), "{name}");
        }
    }

    #[test]
    fn a_text_with_a_space_is_one_item_and_an_empty_one_is_none() {
        for text in ["not staff", "[staff]", r#"["staff"]"#] {
            assert!(!with("role", json!(text)).claim_includes("role", "staff"));
        }
        assert!(!with("role", json!("")).claim_includes("role", ""));
    }

    #[test]
    fn numbers_and_flags_read_whether_or_not_they_came_as_text() {
        for seats in [json!(5), json!("5")] {
            let caller = with("seats", seats);
            assert_eq!((caller.claim("seats"), caller.claim("seats")), (Ok(5u8), Ok("5".to_owned())));
        }
        assert_eq!(with("email_verified", json!("true")).claim("email_verified"), Ok(true));
    }

    #[test]
    fn no_two_subjects_have_the_same_own_stream() {
        let own = |subject: &str| Caller::jwt(subject, [""; 0]).own_stream("customer").map(|stream| stream.to_string());
        assert_eq!(own("auth0|7").unwrap(), "customer-auth0:7C7");
        assert_eq!(own("auth0:7C7").unwrap(), "customer-auth0:3A7C7");
        assert_eq!((own(&"x".repeat(101)), Caller::iam("arn").own_stream("customer")), (None, None));
    }

    #[test]
    fn a_bad_claim_is_named_and_not_quoted() {
        let caller = with("seats", json!("many"));
        assert_eq!(caller.claim::<u8>("seats").unwrap_err().to_string(), r#"the claim "seats" does not read as u8"#);
        assert_eq!(caller.claim::<u8>("org").unwrap_err().to_string(), r#"the caller has no claim "org""#);
        assert!(Caller::from_claims(json!({"sub": 7})).is_err() && !format!("{caller:?}").contains("many"));
    }
}

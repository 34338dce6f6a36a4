//! What the console's JSON routes share: whose data a request is for, its parameters, and the answer.

use axum::{
    extract::FromRequestParts,
    http::{header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use foldbook::{Error, Store, audit::PersonalValues, http::named_tenant, operate::TenantAdmin};
use serde::Serialize;
use std::{collections::BTreeMap, fmt::Display, str::FromStr};

/// The page sends it once its reader has asked to see personal values.
const PERSONAL_HEADER: &str = "x-foldbook-show-personal";

pub(super) type Answer = Result<Response, Shown>;

/// An error with its whole cause. The API keeps that from its callers, but the console's reader is an operator.
pub(super) struct Shown(Error);

impl<E: Into<Error>> From<E> for Shown {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Shown {
    fn into_response(self) -> Response {
        foldbook::http::whole_problem(&self.0)
    }
}

pub(super) fn answer(body: &impl Serialize) -> Answer {
    let text = serde_json::to_string(body).map_err(|error| Error::Fault(error.to_string()))?;
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

pub(super) fn personal_values(parts: &Parts) -> PersonalValues {
    if parts.headers.contains_key(PERSONAL_HEADER) { PersonalValues::Shown } else { PersonalValues::Withheld }
}

/// One request of the page.
pub(super) struct Asked {
    /// Of the tenant that the page has chosen. With none, its lists cover all tenants, and a name is the default one's.
    pub store: Store,
    pub personal: PersonalValues,
    parameters: BTreeMap<String, String>,
}

impl FromRequestParts<Store> for Asked {
    type Rejection = Shown;

    async fn from_request_parts(parts: &mut Parts, store: &Store) -> Result<Self, Shown> {
        let store = match named_tenant(&parts.headers)? {
            Some(tenant) => {
                let own = store.for_tenant(&tenant)?;
                TenantAdmin::of(&own).require_known().await?;
                own
            }
            None => store.clone(),
        };
        let query = parts.uri.query().unwrap_or_default();
        let parameters = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        Ok(Self { store, personal: personal_values(parts), parameters })
    }
}

impl Asked {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Error> {
        self.text(name).map(str::parse).transpose().map_err(|error| Error::Invalid(format!("{name}: {error}")))
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Error> {
        self.optional(name)?.ok_or_else(|| Error::Invalid(format!("the parameter {name} is missing")))
    }
}

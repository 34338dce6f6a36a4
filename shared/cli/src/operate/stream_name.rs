//! A stream as an operator types it: `account-42`, or as lists print it, `acme/account-42`.

use crate::Target;
use anyhow::{Result, bail};
use foldbook_core::{Invalid, StreamId, Tenant};
use std::str::FromStr;

#[derive(Clone, Debug)]
pub(super) struct StreamName {
    tenant: Option<Tenant>,
    pub id: StreamId,
}

impl FromStr for StreamName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // In `account-a/b`, it is the id that is wrong.
        match text.split_once('/').and_then(|(tenant, id)| Some((tenant, id.parse().ok()?))) {
            Some((tenant, id)) => Ok(Self { tenant: Some(tenant.parse()?), id }),
            None => Ok(Self { tenant: None, id: text.parse()? }),
        }
    }
}

impl Target {
    /// The same, in the tenant that a stream's name starts with.
    pub(super) fn for_stream(&self, stream: Option<&StreamName>) -> Result<Self> {
        let Some(named) = stream.and_then(|stream| stream.tenant.clone()) else { return Ok(self.clone()) };
        match &self.tenant {
            Some(given) if *given != named => bail!("the stream is of the tenant {named}, and --tenant is {given}"),
            _ => Ok(Self { tenant: Some(named), ..self.clone() }),
        }
    }
}

pub(super) fn id_of(stream: &Option<StreamName>) -> Option<&StreamId> {
    stream.as_ref().map(|stream| &stream.id)
}

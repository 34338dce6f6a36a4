//! A stream's name among those of all tenants.

use foldbook_core::{Invalid, StreamId, Tenant};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// As text it is what the table has: `acme/account-42`, or for the default tenant `account-42`.
/// It sorts by its stream first, so that one request's streams sort as their ids do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct TenantStream {
    pub stream: StreamId,
    pub tenant: Tenant,
}

impl TenantStream {
    pub fn new(tenant: &Tenant, stream: &StreamId) -> Self {
        Self { stream: stream.clone(), tenant: tenant.clone() }
    }
}

impl FromStr for TenantStream {
    type Err = Invalid;

    fn from_str(stored: &str) -> Result<Self, Invalid> {
        let (tenant, stream) = Tenant::split(stored);
        Ok(Self { stream: stream.parse()?, tenant })
    }
}

impl TryFrom<String> for TenantStream {
    type Error = Invalid;

    fn try_from(stored: String) -> Result<Self, Invalid> {
        stored.parse()
    }
}

impl From<TenantStream> for String {
    fn from(name: TenantStream) -> Self {
        name.to_string()
    }
}

impl fmt::Display for TenantStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tenant.scoped(&self.stream).fmt(f)
    }
}

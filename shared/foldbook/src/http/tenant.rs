//! Which tenant a request is for.

use super::{incoming::header, problem::problem};
use crate::{
    failure::Failure,
    store::Store,
    tenants::{TENANT_HEADER, check_names_a_tenant, removed, tenant_of},
};
use axum::{
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use foldbook_core::{Caller, Tenant};

/// Why a request is let into no tenant.
pub(super) enum TurnedAway {
    Forbidden { code: &'static str, detail: String },
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for TurnedAway {
    fn from(failure: E) -> Self {
        Self::Failed(failure.into())
    }
}

impl IntoResponse for TurnedAway {
    fn into_response(self) -> Response {
        match self {
            Self::Forbidden { code, detail } => problem(StatusCode::FORBIDDEN, code, &detail, None),
            Self::Failed(failure) => failure.into_response(),
        }
    }
}

/// The tenant that a request's header names.
pub fn named_tenant(headers: &HeaderMap) -> Result<Option<Tenant>, crate::error::Error> {
    Ok(header(headers, TENANT_HEADER)?.map(str::parse).transpose()?)
}

/// The store of the caller's tenant. A token's holder has that of the token, whatever the header says.
pub(super) async fn store_of(store: &Store, caller: &Caller, headers: &HeaderMap) -> Result<Store, TurnedAway> {
    let forbidden = |code, detail| TurnedAway::Forbidden { code, detail };
    let tenant = match (tenant_of(caller, &store.handles().domain, &store.handles().aws), named_tenant(headers)?) {
        (Some(Err(cause)), _) => return Err(forbidden("no-tenant", cause)),
        (Some(Ok(own)), Some(named)) if named != own => {
            return Err(forbidden(
                "forbidden",
                format!("a token's holder cannot choose a tenant with {TENANT_HEADER}"),
            ));
        }
        (Some(Ok(tenant)), _) => tenant,
        (None, Some(tenant)) if caller.is_system() => tenant,
        (None, Some(tenant)) => {
            check_names_a_tenant(&tenant, &store.handles().domain).map_err(Failure::invalid)?;
            tenant
        }
        (None, None) if caller.is_system() || store.tenant().is_some() => store.handles().aws.tenant.clone(),
        (None, None) => return Err(Failure::invalid(format!("name the tenant in the header {TENANT_HEADER}")).into()),
    };
    tracing::Span::current().record("tenant", tenant.as_str());
    let bound = store.for_tenant(&tenant)?;
    if bound.handles().aws.is_removed().await? {
        return Err(forbidden("tenant-removed", removed(&tenant).to_string()));
    }
    Ok(bound)
}

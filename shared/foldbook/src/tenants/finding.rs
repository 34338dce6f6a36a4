//! A caller's tenant.

use crate::aws::Aws;
use foldbook_core::{
    Caller, Tenant,
    erased::{Domain, guarded, quoted},
};

/// Where a trusted service names the tenant that it acts for.
pub(crate) const TENANT_HEADER: &str = "X-Foldbook-Tenant";

/// In an app with tenants: the tenant of a token's holder, or why there is none. Other callers have none of their own.
pub(crate) fn tenant_of(caller: &Caller, domain: &Domain, aws: &Aws) -> Option<Result<Tenant, String>> {
    caller.subject()?;
    let name = match (&domain.tenant_of, &aws.resources.tenant_claim) {
        (Some(tenant_of), _) => guarded(|| Ok(tenant_of(caller)))
            .ok()
            .flatten()
            .ok_or_else(|| "the app finds no tenant for this token".into()),
        (None, claim) => only_item(caller, claim.as_deref()?),
    };
    Some(name.and_then(|name| name.parse::<Tenant>().map_err(|invalid| invalid.to_string())))
}

/// Some issuers give the claim as a list. With several items, nothing says which is meant.
fn only_item(caller: &Caller, claim: &str) -> Result<String, String> {
    match <[String; 1]>::try_from(caller.claim::<Vec<String>>(claim).unwrap_or_default()) {
        Ok([name]) => Ok(name),
        Err(names) if names.is_empty() => Err(format!("the token has no claim {} to name its tenant", quoted(claim))),
        Err(_) => Err(format!("the token's claim {} names several tenants", quoted(claim))),
    }
}

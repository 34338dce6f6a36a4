//! The settings that decide who gets in.

use super::{
    findings::{Check, Fault, Findings},
    stack::Stack,
};
use crate::Connection;
use foldbook::http::public_paths;

/// OpenID Connect's claims about a person, which issuers take from the profile that the person edits.
const PROFILE: [&str; 16] = [
    "address",
    "birthdate",
    "email",
    "family_name",
    "gender",
    "given_name",
    "locale",
    "middle_name",
    "name",
    "nickname",
    "phone_number",
    "picture",
    "preferred_username",
    "profile",
    "website",
    "zoneinfo",
];
/// Where Auth0, Supabase and Clerk keep what users set for themselves.
const METADATA: [&str; 2] = ["user_metadata", "unsafe_metadata"];

/// `claim` is empty if no claim names the tenant.
pub(super) async fn check_claim(findings: &Findings, claim: &str) {
    if claim.is_empty() {
        return;
    }
    let check = async {
        let Some(reason) = why_users_can_write(claim) else { return Ok(()) };
        Err(Fault::new(
            format!("{claim} {reason}, so a user can choose any tenant"),
            "name the tenant in a claim that only an administrator sets. For Cognito, follow Foldbook's docs/cognito.md",
        ))
    };
    findings.check(Check::Claim, "the tenant's claim", check).await;
}

fn why_users_can_write(claim: &str) -> Option<&'static str> {
    // A JSON Pointer reaches inside the claim that its first part names.
    let outermost = claim.strip_prefix('/').and_then(|pointer| pointer.split('/').next()).unwrap_or(claim);
    if outermost.starts_with("custom:") {
        Some("is a custom attribute of Cognito, which users can write through any app client that does not forbid it")
    } else if PROFILE.contains(&outermost) {
        Some("is part of the profile that users edit")
    } else if claim.split('/').any(|part| METADATA.contains(&part)) {
        Some("is metadata that users set for themselves")
    } else {
        None
    }
}

pub(super) async fn check_routes(findings: &Findings, connection: &Connection, stack: &Stack) {
    let public = Vec::from_iter(public_paths(connection.store.domain()));
    let check = async {
        match (public.is_empty(), stack.is_on("PublicRoutes")) {
            (false, false) => Err(Fault::new(
                format!("the app declares {} public, and the gateway lets in no anonymous request", public.join(", ")),
                "set PublicRoutes = \"true\" in samconfig.toml, and deploy",
            )),
            (true, true) => Err(Fault::new(
                "the app has no public route, and anyone can run its functions through /_public/ at your cost",
                "set PublicRoutes = \"false\" in samconfig.toml, and deploy",
            )),
            (false, true) | (true, false) => Ok(()),
        }
    };
    findings.check(Check::Routes, "the public routes", check).await;
}

#[cfg(test)]
mod tests {
    use super::why_users_can_write;

    #[test]
    fn a_claim_is_judged_by_where_its_value_comes_from() {
        for writable in ["custom:tenant", "/custom:org", "nickname", "/address/country", "/user_metadata/org"] {
            assert!(why_users_can_write(writable).is_some(), "{writable}");
        }
        for safe in ["tenant", "cognito:groups", "/organization/name", "/app_metadata/org", "https://a.example/name"] {
            assert_eq!(why_users_can_write(safe), None, "{safe}");
        }
    }
}

//! The paths that API Gateway sends for stages and for a custom domain's base path.

use foldbook::{
    http::axum::{Router, extract::Request},
    lambda::handlers,
};
use foldbook_tests::{Gateway, Identity, Instance, Stack, deadline};
use serde_json::{Value, json};

const SERVICE: Identity = Identity::Iam("arn:aws:sts::123456789012:assumed-role/payments/worker");

/// One segment, several, a mapping that names no stage, and two that look like routes.
const BASE_PATHS: [&str; 5] = ["/bank", "/bank/v1", "/bank/live", "/accounts", "/feed"];

async fn success(instance: &Instance, payload: Value) -> Value {
    let answer = instance.invoke(payload.clone()).await;
    assert_eq!(answer["statusCode"], 200, "{answer} for {payload}");
    serde_json::from_str(answer["body"].as_str().unwrap()).unwrap()
}

async fn routes_match_under_every_base_path(gateway: Gateway) {
    let stack = Stack::ledger().await;
    for (n, base) in BASE_PATHS.into_iter().enumerate() {
        let call = |route: String, body| success(&stack, gateway.mapped(base, &SERVICE, &route, body));
        call(format!("POST /accounts/{n}/open"), r#"{"currency": "USD"}"#).await;
        call(format!("POST /accounts/{n}/deposit"), r#"{"amount": 7}"#).await;
        assert_eq!(call(format!("GET /accounts/{n}?version=2"), "").await["state"]["balance"], 7);
        assert!(call("GET /feed".into(), "").await["items"].is_array());
    }
}

#[tokio::test]
async fn a_rest_api_serves_under_a_base_path() {
    routes_match_under_every_base_path(Gateway::RestApi).await;
}

#[tokio::test]
async fn an_http_api_with_version_1_payloads_serves_under_a_base_path() {
    routes_match_under_every_base_path(Gateway::HttpApiVersion1).await;
}

#[tokio::test]
async fn an_http_api_with_version_2_payloads_serves_under_a_base_path() {
    routes_match_under_every_base_path(Gateway::HttpApi).await;
}

/// The path that the function's router is given for a payload.
async fn routed_path(stack: &Stack, payload: Value) -> String {
    let echo = Router::new().fallback(async |request: Request| request.uri().path().to_owned());
    let answer = handlers::gateway(&stack.store, &echo, payload, false, deadline()).await;
    answer["body"].as_str().unwrap().into()
}

#[tokio::test]
async fn the_router_gets_what_the_gateways_route_matched_as_the_client_wrote_it() {
    let stack = Stack::ledger().await;
    for (path, resource, parameters, expected) in [
        ("/bank/accounts/42", "/accounts/{id}", json!({"id": "42"}), "/accounts/42"),
        ("/bank/feed", "/feed", Value::Null, "/feed"),
        ("/bank", "/", Value::Null, "/"),
        ("/bank/own/a/b", "/own/{rest+}", json!({"rest": "a/b"}), "/own/a/b"),
        ("/bank/a/b/", "/{proxy+}", json!({"proxy": "a/b"}), "/a/b/"),
        ("/bank/a%2Fb%20c", "/{proxy+}", json!({"proxy": "a%2Fb%20c"}), "/a%2Fb%20c"),
        ("/bank/a%2Fb%20c", "/{proxy+}", json!({"proxy": "a/b c"}), "/a%2Fb%20c"),
        ("/bank/é", "/{proxy+}", json!({"proxy": "é"}), "/%C3%A9"),
        // Where the route does not explain the path, the path stands.
        ("/accounts/42", "/{proxy+}", json!({"proxy": "accounts/7"}), "/accounts/42"),
        ("/accounts/42", "/{proxy+}", json!({"proxy": "2"}), "/accounts/42"),
        ("/accounts/42", "/{proxy+}", Value::Null, "/accounts/42"),
    ] {
        let mut payload = Gateway::RestApi.payload(&SERVICE, &format!("GET {path}"), "");
        payload["resource"] = resource.into();
        payload["pathParameters"] = parameters;
        assert_eq!(routed_path(&stack, payload).await, expected, "{path} on {resource}");
    }
}

#[tokio::test]
async fn the_default_route_loses_only_a_named_stage() {
    let stack = Stack::ledger().await;
    for (stage, path, expected) in
        [("$default", "/live/42", "/live/42"), ("live", "/live/live/42", "/live/42"), ("live", "/lively", "/lively")]
    {
        let mut payload = Gateway::HttpApi.payload(&SERVICE, "GET /", "");
        payload["routeKey"] = "$default".into();
        payload["pathParameters"] = Value::Null;
        payload["rawPath"] = path.into();
        payload["requestContext"]["stage"] = stage.into();
        assert_eq!(routed_path(&stack, payload).await, expected);
    }
}

#[tokio::test]
async fn a_stage_with_the_name_of_a_collection_takes_nothing_from_a_mapped_path() {
    let stack = Stack::ledger().await;
    let mut payload = Gateway::HttpApiVersion1.mapped("", &SERVICE, "GET /accounts/42", "");
    payload["requestContext"]["stage"] = "accounts".into();
    assert_eq!(routed_path(&stack, payload).await, "/accounts/42");
}

#[tokio::test]
async fn only_the_gateways_own_iam_route_loses_its_prefix() {
    let stack = Stack::ledger().await;
    for gateway in [Gateway::HttpApi, Gateway::RestApi] {
        assert_eq!(routed_path(&stack, gateway.payload(&SERVICE, "GET /_iam/feed", "")).await, "/feed");
        assert_eq!(
            routed_path(&stack, gateway.payload_of_catch_all(&SERVICE, "GET /_iam/feed", "")).await,
            "/_iam/feed"
        );
    }
}

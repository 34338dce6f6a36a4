//! Packed requests and streamed answers, locally and on Lambda.

use super::signature;
use axum::{Json, body::Body};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use foldbook::{
    http::{AppRoutes, Incoming, Route, Webhook},
    lambda::handlers,
};
use foldbook_core::{App, Settings};
use foldbook_tests::{Gateway, Identity, Stack};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use std::{io::Write, time::Duration};
use tokio::time::Instant;

const STAFF: Identity = Identity::Jwt("sam", "ledger/staff");
const LAMBDA_BYTES: usize = 6 << 20;

fn chunks(chunks: impl IntoIterator<Item = Result<Vec<u8>, &'static str>, IntoIter: Send + 'static>) -> Body {
    Body::from_stream(stream::iter(chunks))
}

async fn signed(webhook: Webhook) -> Result<Body, foldbook::Error> {
    webhook.verify("X-Signature", &Settings::fixed([("KEY", crate::tickets::BANK_SECRET)]).secret("KEY").await?)?;
    Ok(webhook.body.into())
}

fn app() -> App {
    let silent = async || Body::from_stream(stream::iter([Ok::<_, &str>("a")]).chain(stream::pending()));
    ledger::app()
        .route(Route::post("/incoming", async |incoming: Incoming<Vec<u8>>| Json(incoming.body)))
        .route(Route::post("/json", async |json: Json<Vec<u8>>| json))
        .route(Route::post("/_public/signed", signed).public())
        .route(Route::post("/stream", async || chunks([Ok("a".into()), Ok("b".into())])))
        .route(Route::post("/broken", async || chunks([Ok("a".into()), Err("the source is gone")])))
        // Finite, so that code with no limit fails the test and does not exhaust the machine.
        .route(Route::post("/flood", async || chunks(std::iter::repeat_n(Ok(vec![b'a'; 1 << 20]), 16))))
        .route(Route::post("/repeat", async |Json((byte, count)): Json<(u8, usize)>| vec![byte; count]))
        .route(Route::get("/silent", silent))
}

/// Posts locally and through an HTTP API, checks that both answer alike, and gives the status and the body.
async fn post(stack: &Stack, path: &str, headers: &[(&str, &str)], body: &[u8]) -> (u16, String) {
    let mut api = stack.api.caller("sam", "ledger/staff");
    let mut payload = Gateway::HttpApi.payload(&STAFF, &format!("POST {path}"), "");
    for (name, value) in headers.iter().chain(&[("content-type", "application/json")]) {
        api = api.with(name, value);
        payload["headers"][name] = json!(value);
    }
    payload["body"] = BASE64_STANDARD.encode(body).into();
    payload["isBase64Encoded"] = true.into();
    let deployed = stack.invoke(payload).await;
    assert!(deployed.to_string().len() <= LAMBDA_BYTES, "Lambda would not return the answer of {path}");
    let local = api.send("POST", path, body).await.unwrap();
    assert_eq!((&deployed["statusCode"], &deployed["body"]), (&json!(local.status), &json!(local.text)), "{path}");
    (local.status, local.text)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

const GZIP: (&str, &str) = ("content-encoding", "gzip");

#[tokio::test]
async fn a_gzipped_body_is_read_by_commands_own_routes_and_webhooks() {
    let stack = Stack::new(app).await;
    stack.api.open_account("1", 0).await;
    let keyed = [GZIP, ("idempotency-key", "k")];
    assert_eq!(post(&stack, "/accounts/1/deposit", &keyed, &gzip(r#"{"amount": 5}"#)).await.0, 200);
    assert_eq!(stack.api.account("1").await, (2, 5));
    for path in ["/incoming", "/json"] {
        for (coding, body) in [("gzip", gzip("[7]")), ("X-GZip", gzip("[7]")), ("identity", "[7]".into())] {
            assert_eq!(post(&stack, path, &[("content-encoding", coding)], &body).await, (200, "[7]".into()));
        }
    }
    // Senders differ in whether they sign before or after packing.
    let packed = gzip("[7]");
    for (mac, status) in [(signature("[7]"), 200), (signature(&packed), 200), (signature("[8]"), 401)] {
        let answer = post(&stack, "/_public/signed", &[GZIP, ("x-signature", &hex::encode(mac))], &packed).await;
        assert_eq!((answer.0, answer.1 == "[7]"), (status, status == 200));
    }
}

#[tokio::test]
async fn a_packed_body_that_cannot_be_read_is_told_why() {
    let stack = Stack::new(app).await;
    let whole = gzip("[7]");
    for (path, coding, body, status, cause) in [
        ("/incoming", "gzip", gzip(&" ".repeat(257 << 10)), 413, "256 KiB"),
        ("/json", "gzip", gzip(&" ".repeat(2 << 20)), 413, "unpacks to over the limit of 1024 KiB"),
        ("/_public/signed", "gzip", "[7]".into(), 400, "not gzip"),
        ("/incoming", "gzip", whole[..whole.len() - 1].into(), 400, "not gzip"),
        ("/accounts/1/open", "br", whole.clone(), 415, "unsupported-encoding"),
        ("/_public/signed", "gzip, gzip", whole.clone(), 415, "gzip, gzip"),
    ] {
        let answer = post(&stack, path, &[("content-encoding", coding)], &body).await;
        assert!(answer.0 == status && answer.1.contains(cause), "{path} {coding}: {answer:?}");
    }
}

#[tokio::test]
async fn a_body_that_a_rest_api_has_unpacked_is_not_unpacked_again() {
    let mut payload = Gateway::RestApi.payload(&STAFF, "POST /incoming", "[7]");
    payload["multiValueHeaders"]["Content-Encoding"] = json!(["gzip"]);
    assert_eq!(Stack::new(app).await.invoke(payload).await["body"], "[7]");
}

#[tokio::test]
async fn a_streamed_answer_is_sent_whole_or_not_at_all() {
    let stack = Stack::new(app).await;
    for (path, status, text) in
        [("/stream", 200, "ab"), ("/broken", 500, "failed before its end"), ("/flood", 500, "limit of 6080 KiB")]
    {
        let answer = post(&stack, path, &[], b"").await;
        assert!(answer.0 == status && answer.1.contains(text), "{path}: {answer:?}");
    }
}

#[tokio::test]
async fn an_answer_that_lambda_would_not_return_fails_locally_too() {
    let stack = Stack::new(app).await;
    for (byte, count, status) in [(b'a', 6080 << 10, 200), (b'"', 4 << 20, 500), (0xff, 5 << 20, 500)] {
        assert_eq!(post(&stack, "/repeat", &[], json!([byte, count]).to_string().as_bytes()).await.0, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_never_ends_is_a_503_at_the_deadline() {
    let stack = Stack::new(app).await;
    let router = foldbook::http::router(stack.store.clone());
    let payload = Gateway::HttpApi.payload(&STAFF, "GET /silent", "");
    let answering = handlers::gateway(&stack.store, &router, payload, false, Instant::now() + Duration::from_secs(28));
    let answer: Value = tokio::time::timeout(Duration::from_secs(29), answering).await.unwrap();
    assert_eq!(answer["statusCode"], 503);
}

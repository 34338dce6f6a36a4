//! Spans from a request through relay, saga and effect, as a collector gets them over OTLP.

use super::shop::{self, Event, Order, Step};
use axum::{Json, body::Body, extract::ConnectInfo, http::HeaderMap, routing::post};
use foldbook::lambda::handlers;
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Stack};
use futures::stream;
use serde_json::{Value, json};
use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLERS_SPAN: &str = "00f067aa0ba902b7";
const STATE: &str = "ot=th:8,rojo=00f067aa0ba902b7";

struct PayAtOnce;

impl Saga for PayAtOnce {
    type Source = Order;
    const NAME: &str = "pay";

    fn react(event: &Recorded<Event>, _: &Order, steps: &mut Steps) {
        if let Event::Added { .. } = event.data {
            steps.send::<Order>("pay", event.stream.id(), shop::Command::Pay);
        }
    }
}

/// It stores the `traceparent` that it was given as the charge.
struct Charge;

impl Effect for Charge {
    type Source = Order;
    const NAME: &str = "charge";

    fn wants(event: &Event) -> bool {
        matches!(event, Event::Paid {})
    }

    async fn run(&self, call: Call<Order>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        steps.send_internal::<Order>("note", "1", Step::NoteCharge(call.traceparent.unwrap_or_default()));
        Ok(steps)
    }
}

/// Runs an order to its end under a caller's trace. Gives the spans, and what the effect was given.
async fn spans_of_an_order(flags: &str) -> (Vec<Value>, Value) {
    let spans = Arc::new(Mutex::new(Vec::new()));
    let kept = spans.clone();
    let collect = async move |headers: HeaderMap, Json(export): Json<Value>| {
        let resource = &export["resourceSpans"][0];
        assert_eq!(headers["x-team"], "a b");
        assert_eq!(
            resource["resource"]["attributes"],
            json!([{"key": "service.name", "value": {"stringValue": "shop"}}])
        );
        kept.lock().unwrap().extend(resource["scopeSpans"][0]["spans"].as_array().unwrap().clone());
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let stack = Stack::new(|| shop::app().saga::<PayAtOnce>().effect(Charge)).await;
    stack.set("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}/", listener.local_addr().unwrap()));
    stack.set("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b");
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/v1/traces", post(collect))).into_future());

    let instance = stack.another().await;
    let api = instance.api.with("traceparent", &format!("00-{TRACE}-{CALLERS_SPAN}-{flags}")).with("tracestate", STATE);
    api.post("/orders/1/add", json!({"amount": 1})).await.ok();
    stack.relay_on(&instance).await;
    handlers::work(&instance.store, &stack.work_messages().await, foldbook_tests::deadline()).await;
    handlers::export_spans(&instance.store).await;
    let given = api.get("/orders/1").await.ok()["state"]["charges"][0].clone();
    (spans.lock().unwrap().clone(), given)
}

#[tokio::test]
async fn spans_form_one_chain_from_the_caller_to_the_effect_s_command() {
    let (spans, given) = spans_of_an_order("01").await;
    let effect = spans.iter().find(|span| span["name"] == "effect:charge").unwrap();
    assert_eq!(given, format!("00-{TRACE}-{}-01", effect["spanId"].as_str().unwrap()));

    let (mut chain, mut at) = (Vec::new(), spans.iter().find(|span| span["parentSpanId"] == effect["spanId"]));
    while let Some(span) = at {
        chain.insert(0, span);
        at = spans.iter().find(|parent| parent["spanId"] == span["parentSpanId"]);
    }
    let names = Vec::from_iter(chain.iter().map(|span| &span["name"]));
    assert_eq!(names, ["command:order", "saga:pay", "command:order", "effect:charge", "command:order"]);
    assert_eq!(chain[0]["parentSpanId"], CALLERS_SPAN);
    assert!(spans.iter().any(|span| span["name"] == "relay" && span["parentSpanId"] == chain[0]["spanId"]));
    for span in &spans {
        let nanos = |field: &str| span[field].as_str().unwrap().parse::<u64>().unwrap();
        assert!(span["traceId"] == TRACE && span["traceState"] == STATE && span["status"] == json!({}), "{span}");
        assert!(nanos("startTimeUnixNano") < nanos("endTimeUnixNano"), "{span}");
    }
}

#[tokio::test]
async fn a_trace_that_is_not_sampled_has_no_spans_and_is_still_passed_on() {
    assert_eq!(spans_of_an_order("00").await, (Vec::new(), format!("00-{TRACE}-{CALLERS_SPAN}-00").into()));
}

/// What a collector saw of one export.
#[derive(Clone, Debug, PartialEq)]
struct Export {
    from: SocketAddr,
    key: Option<String>,
}

/// Makes three exports a minute apart, with `ssm` as the answer to each call for a setting. Also counts those calls.
async fn three_exports(ssm: Fault) -> (Vec<Export>, usize) {
    let exports = Arc::new(Mutex::new(Vec::new()));
    let seen = exports.clone();
    let collect = async move |ConnectInfo(from): ConnectInfo<SocketAddr>, headers: HeaderMap, _: String| {
        seen.lock().unwrap().push(Export { from, key: headers.get("x-key").map(|key| key.to_str().unwrap().into()) });
        Body::from_stream(stream::iter(["{", "}"].map(Ok::<_, Infallible>)))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let stack = Stack::unstarted(shop::app, |resources| resources.settings_path = Some("/foldbook/shop".into())).await;
    stack.set("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}", listener.local_addr().unwrap()));
    let collector = axum::Router::new().route("/v1/traces", post(collect));
    tokio::spawn(axum::serve(listener, collector.into_make_service_with_connect_info::<SocketAddr>()).into_future());

    stack.faults.always(ssm, |call| call.body.contains("/foldbook/shop/traces/OTEL_EXPORTER_OTLP_HEADERS"));
    for _ in 0..3 {
        stack.api.post("/orders/1/add", json!({"amount": 1})).await.ok();
        handlers::export_spans(&stack.store).await;
        stack.clock.advance(Duration::from_secs(60));
    }
    (exports.lock().unwrap().clone(), stack.faults.injected())
}

fn stored_key() -> Fault {
    Fault::Reply(200, json!({"Parameter": {"Value": "x-key=k3y"}}).to_string())
}

#[tokio::test]
async fn exports_share_one_connection() {
    let (exports, _) = three_exports(stored_key()).await;
    assert_eq!(exports, vec![exports[0].clone(); 3]);
}

#[tokio::test]
async fn the_collectors_key_is_a_secret_that_a_collector_can_also_do_without() {
    let error = |code: &str| Fault::Reply(400, json!({"__type": code}).to_string());
    for (ssm, key, calls) in [
        (stored_key(), Some("k3y"), 1),
        (error("ResourceNotFoundException"), None, 2),
        (error("AccessDeniedException"), None, 3),
        (error("ThrottlingException"), None, 3),
    ] {
        let (exports, made) = three_exports(ssm).await;
        assert_eq!(Vec::from_iter(exports.iter().map(|export| export.key.as_deref())), [key; 3]);
        assert_eq!(made, calls);
    }
}

/// It stores the `tracestate` that it was given as the charge.
struct NoteState;

impl Effect for NoteState {
    type Source = Order;
    const NAME: &str = "note-state";

    fn wants(event: &Event) -> bool {
        matches!(event, Event::Paid {})
    }

    async fn run(&self, call: Call<Order>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        steps.send_internal::<Order>("note", "1", Step::NoteCharge(call.tracestate.unwrap_or_default()));
        Ok(steps)
    }
}

#[tokio::test]
async fn a_tracestate_reaches_effects_and_integration_events_and_is_no_part_of_the_hash() {
    let stack = Stack::new(|| shop::app().saga::<PayAtOnce>().effect(NoteState).publisher::<shop::ItemAdded>()).await;
    let orphan = stack.api.with("tracestate", "ot=th:8").with("tracestate", "rojo=00f067aa0ba902b7");
    let traced = orphan.with("traceparent", &format!("00-{TRACE}-{CALLERS_SPAN}-01"));
    for api in [traced, orphan] {
        api.post("/orders/1/add", json!({"amount": 1})).await.ok();
        stack.relay().await;
    }
    assert_eq!(stack.api.get("/orders/1").await.ok()["state"]["charges"], json!([STATE, ""]));
    assert_eq!(
        Vec::from_iter(stack.published().iter().map(|event| event.get("tracestate"))),
        [Some(&json!(STATE)), None]
    );
    // This reader follows the stored format as it was before commits had a tracestate.
    let stored = crate::tables::commit(&stack, "order-1", 1).await;
    assert_eq!(stored.hash, stored.computed_hash());
}

#[tokio::test]
async fn a_tracestate_comes_in_with_a_cloud_event() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 0).await;
    let mut payment = super::support::payment("p", "1", 5);
    payment["traceparent"] = format!("00-{TRACE}-{CALLERS_SPAN}-01").into();
    payment["tracestate"] = STATE.into();
    stack.api.post("/dev/inbox", payment).await.ok();
    stack.relay().await;
    assert_eq!(stack.published().last().unwrap()["tracestate"], STATE);
}

//! Pages of other origins. tests/browser has the same with Chromium.

use crate::command_line::FOLDBOOK;
use foldbook::{
    Store,
    http::{AppCors, Origin, allow_origins, router},
    lambda::handlers,
};
use foldbook_tests::{Gateway, Identity, Server, Stack, deadline, foldbook_command};
use serde_json::{Value, json};

const SHOP: &str = "https://shop.example";

#[tokio::test]
async fn a_function_answers_a_named_origin_with_the_headers_that_the_template_names() {
    let stack = Stack::ledger().await;
    let api = allow_origins(router(stack.store.clone()), &stack.store, &[SHOP.parse().unwrap()], &[]);
    let ask = async |route, origin: &str| {
        let mut payload = Gateway::HttpApi.payload(&Identity::Nobody, route, "");
        payload["headers"]["origin"] = origin.into();
        handlers::gateway(&stack.store, &api, payload, false, deadline()).await
    };
    let (preflight, refused) = (ask("OPTIONS /accounts/1/open", SHOP).await, ask("GET /accounts/1", SHOP).await);
    assert_eq!((&preflight["statusCode"], &refused["statusCode"]), (&json!(200), &json!(401)));
    assert_eq!([&preflight, &refused].map(|answer| &answer["headers"]["access-control-allow-origin"]), [SHOP; 2]);
    let other = ask("OPTIONS /accounts/1/open", "https://shop.example.test").await;
    assert_eq!(other["headers"]["access-control-allow-origin"], Value::Null);

    let template: String = include_str!("../../../../template.yaml").split_whitespace().collect();
    let exposed = refused["headers"]["access-control-expose-headers"].as_str().unwrap();
    assert!(template.contains(&format!("ExposeHeaders:[{exposed}]")), "{exposed}");
}

#[tokio::test]
async fn a_function_and_dev_take_the_same_headers_and_the_app_adds_to_them() {
    let stack = Stack::new(|| ledger::app().cors_header("X-Cart")).await;
    let origins = vec![SHOP.parse().unwrap()];
    let function = allow_origins(router(stack.store.clone()), &stack.store, &origins, &[]);
    let dev = foldbook_cli::dev::router(stack.store.clone(), origins);
    for api in [function, dev] {
        let ask_for = async |headers: &str| {
            let mut payload = Gateway::HttpApi.payload(&Identity::Nobody, "OPTIONS /accounts/1/open", "");
            payload["headers"] = json!({"origin": SHOP, "access-control-request-headers": headers});
            handlers::gateway(&stack.store, &api, payload, false, deadline()).await
        };
        let passed = ask_for("baggage, X-Foldbook-Tenant,x-cart,").await;
        assert_eq!(passed["statusCode"], 200, "{passed}");
        let allowed = passed["headers"]["access-control-allow-headers"].as_str().unwrap();
        for name in ["baggage", "x-foldbook-tenant", "x-cart"] {
            assert!(allowed.split(',').any(|listed| listed == name), "{name} is not in {allowed}");
        }
        let refused = ask_for("baggage,x-coupon").await;
        assert_eq!(refused["statusCode"], 403, "{refused}");
        assert!(refused["body"].as_str().unwrap().contains("x-coupon"), "{refused}");
    }
}

#[tokio::test]
async fn an_app_that_adds_what_is_no_header_does_not_start() {
    let stack = Stack::ledger().await;
    for wrong in ["*", "", "x-a, x-b"] {
        let started = Store::new(ledger::app().cors_header(wrong), stack.platform(&stack.faults));
        assert!(started.is_err_and(|error| error.to_string().contains("is not the name of a header")), "{wrong}");
    }
}

#[test]
fn an_origin_that_cannot_be_deployed_is_refused_locally_too() {
    let refused = "capacitor://localhost".parse::<Origin>().unwrap_err();
    assert!(refused.to_string().contains("only http and https"), "{refused}");
}

#[tokio::test]
async fn dev_opens_its_api_to_a_named_origin_and_never_its_console() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::dev(FOLDBOOK, folder.path(), &["--cors", "HTTPS://Shop.Example:443/"]);
    let page = server.api.with("Origin", SHOP);
    let preflight = page.send("OPTIONS", "/accounts/1/open", "").await.unwrap();
    assert!(preflight.header("access-control-allow-headers").contains("x-dev-claims"));
    assert_eq!(
        page.post("/accounts/1/open", json!({"currency": "USD"})).await.header("access-control-allow-origin"),
        SHOP
    );
    server.console().with("Origin", SHOP).get("/status").await.problem(403);
    server.api.with("Origin", "https://other.example").get("/accounts/1").await.problem(403);

    for wrong in ["*", "https://*.example", "shop.example", "https://shop.example/app", "null"] {
        let output = foldbook_command(FOLDBOOK).args(["dev", "--cors", wrong]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("is not an origin"), "{wrong}");
    }
}

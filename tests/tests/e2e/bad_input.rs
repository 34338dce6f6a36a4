//! Requests that must be refused by name, and text that must come back unchanged.

use foldbook_core::prelude::*;
use foldbook_tests::{Stack, column};
use serde_json::json;

#[tokio::test]
async fn bad_input_gets_a_problem_that_names_the_cause_and_writes_nothing() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 100).await;
    let before = stack.scan("events").await;
    let refused = async |path: &str, body: &[u8], status, cause: &str| {
        let problem = stack.api.send("POST", path, body).await.unwrap().problem(status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{path}: no {cause:?} in {problem}");
    };

    let deposit = "/accounts/42/deposit";
    for amount in
        ["0", "-5", "1.5", "1e-2", "\"5\"", "null", "true", "[5]", "9007199254740992", "1e999", &"9".repeat(40)]
    {
        refused(deposit, format!(r#"{{"amount": {amount}}}"#).as_bytes(), 400, "amount").await;
    }
    let nested = format!(r#"{{"amount": 1, "reference": {}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    let long_reference = json!({"amount": 1, "reference": "x".repeat(1001)}).to_string();
    for (body, cause) in [
        (r#"{"amount": 5"#, "not valid JSON"),
        (r#"{"amount": 5} {"amount": 6}"#, "not valid JSON"),
        ("amount=5", "not valid JSON"),
        ("", "amount"),
        ("[5, null]", "object"),
        (r#"{"amount": 5, "refrence": "x"}"#, "refrence"),
        (r#"{"amount": 5, "amount": 500}"#, "repeated"),
        (r#"{"amount": 5, "reference": 7}"#, "reference"),
        (&nested, "nested"),
        (&long_reference, "limit of 1000"),
    ] {
        refused(deposit, body.as_bytes(), 400, cause).await;
    }
    refused(deposit, b"{\"amount\": 5, \"reference\": \"\xff\"}", 400, "UTF-8").await;
    refused(
        deposit,
        json!({"amount": 5, "reference": "x".repeat(foldbook::http::MAX_BODY_BYTES)}).to_string().as_bytes(),
        413,
        "body",
    )
    .await;
    refused(deposit, br#"{"amount": 9007199254740991}"#, 422, "would pass").await;

    for id in ["a%20b", "a%2Fb", "a%23b", "%00", "%E0%B8%81", "%FF", &"x".repeat(101)] {
        refused(&format!("/accounts/{id}/open"), br#"{"currency": "USD"}"#, 400, "id").await;
    }
    refused("/accounts/43/open", br#"{"currency": "dollars"}"#, 400, "ISO 4217").await;
    refused("/accounts/43/open", br#"{"currency": "USD", "overdraft_limit": -1}"#, 400, "overdraft_limit").await;
    refused("/transfers/t1/request", br#"{"from": "42", "to": "4 3", "amount": 1}"#, 400, "\"to\"").await;
    refused("/accounts/42/refund", br#"{"transfer": "t1", "amount": 5}"#, 404, "refund").await;
    assert_eq!(stack.scan("events").await, before);
}

#[tokio::test]
async fn a_whole_amount_may_have_a_zero_fraction() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 0).await;
    let answer = stack.api.send("POST", "/accounts/42/deposit", r#"{"amount": 100.0}"#).await.unwrap();
    assert!(answer.text.contains(r#""data":{"amount":100}"#), "{}", answer.text);
    stack.api.send("POST", "/accounts/42/deposit", r#"{"amount": 100.00000000000000001}"#).await.unwrap().problem(400);
}

#[tokio::test]
async fn a_traceparent_is_published_only_as_its_standard_says() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 0).await;
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let usual = format!("00-{trace}-{parent}-01");
    let cases = [
        (usual.clone(), Some(&usual)),
        (format!("cc-{trace}-{parent}-09-what-the-future-adds"), Some(&usual)),
        (format!("ff-{trace}-{parent}-01"), None),
        (format!("00-{:032}-{parent}-01", 0), None),
        (format!("00-{trace}-{:016}-01", 0), None),
        (format!("{usual}-more"), None),
    ];
    for (sent, _) in &cases {
        stack.api.with("traceparent", sent).deposit("42", 1).await.ok();
    }
    stack.relay().await;
    assert_eq!(column(&stack.published(), "/traceparent"), cases.map(|(_, published)| json!(published)));
}

#[tokio::test]
async fn no_new_stream_gets_an_id_that_no_url_reaches() {
    let stack = Stack::ledger().await;
    for id in [".", ".."] {
        let open = json!({"commands": [{"path": format!("/accounts/{id}/open"), "body": {"currency": "USD"}}]});
        assert!(stack.api.post("/batch", open).await.problem(400)["detail"].to_string().contains("no URL reaches"));
    }
    stack.api.open_account("...", 9).await;
    stack.api.post("/transfers/t/request", json!({"from": "...", "to": "..", "amount": 9})).await.ok();
    stack.relay().await;
    assert_eq!(stack.api.get("/transfers/t").await.ok()["state"]["status"], "refunded");
}

#[tokio::test]
async fn a_batch_with_too_many_unique_values_is_told_how_many_fit() {
    let stack = Stack::ledger().await;
    let openings = |count| {
        let body = |id| json!({"currency": "USD", "holder": {"name": "A", "email": format!("{id}@x")}});
        let open = |id| json!({"path": format!("/accounts/{id}/open"), "body": body(id)});
        json!({"commands": (0..count).map(open).collect::<Vec<_>>()})
    };
    let detail = stack.api.post("/batch", openings(34)).await.problem(413)["detail"].to_string();
    assert!(detail.contains("unique values") && detail.contains("33 fit"), "{detail}");
    stack.api.post("/batch", openings(33)).await.ok();
}

#[tokio::test]
async fn an_event_with_a_float_that_json_lacks_is_not_stored_and_says_so() {
    #[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
    struct Ratio {}
    #[derive(Clone, Serialize, Deserialize, JsonSchema)]
    enum Command {
        Divide { above: f64, below: f64 },
    }
    #[derive(Clone, Serialize, Deserialize, JsonSchema)]
    enum Event {
        Divided { results: Vec<Option<f64>> },
    }
    impl Aggregate for Ratio {
        const NAME: &str = "ratio";
        const COLLECTION: &str = "ratios";
        type Command = Command;
        type Internal = ();
        type Event = Event;
        fn decide(&self, Command::Divide { above, below }: Command, _: &Context<Self>) -> Decision<Event> {
            Ok(vec![Event::Divided { results: vec![None, Some(above / below)] }])
        }
        fn evolve(&mut self, _: &Recorded<Event>) {}
    }
    let stack = Stack::new(|| App::new("ratios").aggregate::<Ratio>()).await;
    for (above, float) in [(0, "NaN"), (1, "inf")] {
        let problem = stack.api.post("/ratios/1/divide", json!({"above": above, "below": 0})).await.problem(500);
        assert_eq!(problem["detail"], format!("ratio-1: the new event Divided cannot be stored: JSON has no {float}"));
    }
    assert_eq!(stack.api.post("/ratios/1/divide", json!({"above": 1, "below": 2})).await.ok()["version"], 1);
}

#[tokio::test]
async fn thai_and_persian_text_comes_back_unchanged() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 0).await;
    let texts = ["ค่าเช่าบ้านเดือนมีนาคม น้ำ ๑๒๓", "اجاره\u{200c}ی خانه، ۱۴۰۵\u{200f}", " e\u{301} \"\\\n\u{0}\u{ffff} "];
    for text in texts {
        let answer = stack.api.post("/accounts/42/deposit", json!({"amount": 1, "reference": text})).await.ok();
        assert_eq!(answer["events"][0]["data"]["reference"], text);
    }
    stack.relay().await;
    let cold = stack.another().await;
    assert_eq!(column(&cold.api.items("/accounts/42/events").await[1..], "/data/reference"), texts);
    let statement = format!("/views/monthly-statement/42/{}", stack.clock.now().month());
    assert_eq!(column(&cold.api.pages(&statement, "/data/lines").await, "/reference"), texts);
}

#[tokio::test]
async fn a_body_saved_on_windows_is_read() {
    let stack = Stack::ledger().await;
    let body = "\u{feff}{\r\n  \"currency\": \"usd\"\r\n}\r\n";
    let api = stack.api.with("Content-Type", "application/x-www-form-urlencoded");
    assert_eq!(api.send("POST", "/accounts/42/open", body).await.unwrap().ok()["events"][0]["data"]["currency"], "USD");
}

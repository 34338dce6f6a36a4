//! Unique values that are not about people: a product's SKUs.

use foldbook::copy::Copier;
use foldbook_core::{Caller, Unique};
use foldbook_tests::{Answer, Api, Fault, Stack};
use futures::future::join_all;
use serde_json::{Value, json};
use std::io::Cursor;

fn adding(product: &str, skus: &[&str]) -> Value {
    json!({"path": format!("/products/{product}/add-skus"), "body": {"shop": "s", "skus": skus}})
}

fn removing(product: &str, sku: &str) -> Value {
    json!({"path": format!("/products/{product}/remove-sku"), "body": {"shop": "s", "sku": sku}})
}

async fn send(api: &Api, command: Value) -> Answer {
    api.post(command["path"].as_str().unwrap(), command["body"].clone()).await
}

async fn holder(stack: &Stack, sku: &str) -> Option<String> {
    let holder = stack.store.holder(&Unique::new("sku", sku).within("s"), &Caller::local()).await.unwrap();
    holder.map(|stream| stream.id().into())
}

#[tokio::test]
async fn a_stream_holds_many_under_one_name_in_their_scope_until_it_releases_them() {
    let stack = Stack::new(decisions::app).await;
    send(&stack.api, adding("mug", &["A", "B", "A"])).await.ok();
    send(&stack.api, adding("mug", &["B", "C"])).await.ok();
    send(&stack.api, adding("cup", &["D", "C"])).await.refused("sku-taken");
    assert_eq!(holder(&stack, "D").await, None);
    stack.api.post("/products/cup/add-skus", json!({"shop": "another", "skus": ["C"]})).await.ok();

    send(&stack.api, removing("cup", "C")).await.ok();
    stack.api.post("/subjects/product-mug/forget", json!({})).await.ok();
    assert_eq!(holder(&stack, "C").await.unwrap(), "mug", "only its holder releases it, and forgetting does not");
    send(&stack.api, removing("mug", "C")).await.ok();
    send(&stack.api, adding("cup", &["C"])).await.ok();
    assert_eq!([holder(&stack, "A").await.unwrap(), holder(&stack, "C").await.unwrap()], ["mug", "cup"]);
    assert!(stack.faults.take_calls().iter().all(|call| call.operation != "GenerateDataKey"));
}

#[tokio::test]
async fn of_many_that_take_one_value_at_once_one_gets_it_and_two_can_swap() {
    let stack = Stack::new(decisions::app).await;
    let instances = join_all((0..6).map(|_| stack.another())).await;
    let delay = Fault::Slow(std::time::Duration::from_millis(20));
    instances.iter().for_each(|instance| instance.faults.always(delay.clone(), |call| !call.is_read()));
    let takes =
        (0..).zip(&instances).map(|(id, instance): (u8, _)| send(&instance.api, adding(&id.to_string(), &["A"])));
    let mut statuses: Vec<_> = join_all(takes).await.iter().map(|answer| answer.status).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 422, 422, 422, 422, 422]);

    let winner = holder(&stack, "A").await.unwrap();
    send(&stack.api, adding("x", &["B"])).await.ok();
    let swap = [adding("x", &["A"]), removing("x", "B"), adding(&winner, &["B"]), removing(&winner, "A")];
    stack.api.post("/batch", json!({"commands": swap})).await.ok();
    assert_eq!([holder(&stack, "A").await.unwrap(), holder(&stack, "B").await.unwrap()], ["x", &winner]);
}

#[tokio::test]
async fn only_those_allowed_learn_who_holds_a_value_or_that_nobody_does() {
    let stack = Stack::new(decisions::app).await;
    send(&stack.api, adding("mug", &["A/1 é&"])).await.ok();
    let clerk = stack.api.with("X-Dev-Claims", r#"{"sub": "sam", "shops": ["s"]}"#);
    let found = clerk.get("/unique-values/sku?within=s&value=A%2F1+%C3%A9%26").await.ok();
    assert_eq!(found, json!({"stream": "product-mug", "id": "mug"}));
    let missing = clerk.get("/unique-values/sku?within=s&value=B").await.problem(404);
    assert_eq!(missing["detail"], r#"no stream holds the sku "B" within "s""#);
    for path in ["sku?within=t&value=B", "sku?value=B", "ean?within=s&value=B"] {
        clerk.get(&format!("/unique-values/{path}")).await.problem(403);
    }
    clerk.get("/unique-values/sku?within=s").await.problem(400);
}

#[tokio::test]
async fn a_request_changes_99_values_of_1000_bytes_and_a_stream_holds_any_number() {
    let stack = Stack::new(decisions::app).await;
    let skus = Vec::from_iter((0..200).map(|number| format!("{number:01000}")));
    let skus = Vec::from_iter(skus.iter().map(String::as_str));
    for (some, cause) in
        [(&skus[..100], "100 unique values, which is over the limit of 99"), (&[&"x".repeat(1001)], "1000 bytes")]
    {
        let problem = send(&stack.api, adding("mug", some)).await.problem(413);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    for some in skus.chunks(99) {
        send(&stack.api, adding("mug", some)).await.ok();
    }
    assert_eq!(holder(&stack, skus[199]).await.unwrap(), "mug");
}

#[tokio::test]
async fn an_export_without_keys_carries_them_and_an_import_gives_none_a_second_holder() {
    let source = Stack::new(decisions::app).await;
    send(&source.api, adding("mug", &["A", "B"])).await.ok();
    let import = async |stack: &Stack| {
        let mut file = Vec::new();
        Copier::of(&source.store).export(false, &mut file).await.unwrap();
        Copier::of(&stack.store).import(Cursor::new(file)).await
    };

    let target = Stack::unstarted(decisions::app, |_| {}).await;
    import(&target).await.unwrap();
    send(&target.api, adding("cup", &["A"])).await.refused("sku-taken");
    send(&target.api, removing("mug", "B")).await.ok();
    import(&target).await.unwrap();
    assert_eq!(holder(&target, "B").await, None, "a second import does not take it again");

    let follower = Stack::unstarted(decisions::app, |_| {}).await;
    import(&follower).await.unwrap();
    let later = [removing("mug", "A"), removing("mug", "B"), adding("jug", &["A"])];
    source.api.post("/batch", json!({"commands": later})).await.ok();
    import(&follower).await.unwrap();
    assert_eq!([holder(&follower, "A").await, holder(&follower, "B").await], [Some("jug".into()), None]);

    let used = Stack::new(decisions::app).await;
    send(&used.api, adding("cup", &["A"])).await.ok();
    let error = import(&used).await.unwrap_err().to_string();
    assert!(error.contains(r#"product-jug holds the sku "A" within "s", which product-cup has taken"#), "{error}");
}

//! Signed webhooks, which have no token: the bank's, and those of well-known senders.

use super::signature;
use crate::tickets::{box_office, buying, state};
use axum::extract::{Path, State};
use base64::{Engine, prelude::BASE64_STANDARD};
use foldbook::{
    Error, Store,
    http::{AppRoutes, Route, Webhook},
    operate::InboxAdmin,
};
use foldbook_tests::{Answer, Api, Fault, Gateway, Identity, Stack, column};
use futures::future::join_all;
use serde_json::json;
use std::time::Duration;

/// Its spaces and line ends are part of what is signed.
const TRANSFER: &str = "{ \"transfer_id\": \"t1\",\r\n  \"order\": \"a\", \"amount\": 4000, \"note\": \"é\" }\n";

async fn held_order() -> Stack {
    let (stack, shop, _) = box_office().await;
    shop.api.post("/orders/a/buy", buying(1)).await.ok();
    stack.relay().await;
    stack
}

async fn send(api: &Api, signature: &str, body: &str) -> Answer {
    api.with("X-Bank-Signature", signature).send("POST", "/_public/bank", body).await.unwrap()
}

async fn kinds(stack: &Stack) -> Vec<serde_json::Value> {
    column(&stack.api.items("/orders/a/events").await, "/type")
}

#[tokio::test]
async fn a_crowd_of_repeats_through_several_instances_pays_once() {
    let (stack, mac) = (held_order().await, signature(TRANSFER));
    let instances = join_all((0..4).map(|_| stack.another())).await;
    let spellings =
        [hex::encode(mac), hex::encode_upper(mac), format!("sha256={}", hex::encode(mac)), BASE64_STANDARD.encode(mac)];
    let repeats = (0..32).map(|n| send(&instances[n / 8].api, &spellings[n % 4], TRANSFER));
    for answer in join_all(repeats).await {
        assert_eq!(answer.ok(), json!({"status": "handled"}));
    }
    let mut payload = Gateway::HttpApi.payload(&Identity::Nobody, "POST /_public/bank", TRANSFER);
    payload["headers"]["x-bank-signature"] = hex::encode(mac).into();
    assert_eq!(stack.invoke(payload).await["body"], r#"{"status":"handled"}"#);
    assert_eq!(kinds(&stack).await, ["Placed", "Held", "Paid", "TicketIssued"]);
}

#[tokio::test]
async fn a_forged_or_broken_request_writes_nothing_and_is_told_why() {
    let (stack, signed) = (held_order().await, |body: &str| hex::encode(signature(body)));
    let (changed, long) = (TRANSFER.replace("t1", "t2"), " ".repeat((1 << 20) + 1));
    let other_type = r#"{"specversion": "1.0", "source": "urn:foldbook:self", "id": "1", "type": "foldbook.resend"}"#;
    stack.faults.take_calls();
    for (signature, body, status, cause) in [
        (signed(TRANSFER), changed.as_str(), 401, "does not match"),
        (signed(TRANSFER), TRANSFER.trim(), 401, "does not match"),
        (signed(TRANSFER)[..32].into(), TRANSFER, 401, "is not 32 bytes"),
        (String::new(), TRANSFER, 401, "is not 32 bytes"),
        (signed("{}"), "{}", 400, "transfer_id"),
        (signed(other_type), other_type, 400, "transfer_id"),
        (signed(&long), &long, 413, "1024 KiB"),
    ] {
        let problem = send(&stack.api, &signature, body).await.problem(status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let unsigned = stack.api.send("POST", "/_public/bank", TRANSFER).await.unwrap().problem(401);
    assert_eq!(unsigned["detail"], "the header X-Bank-Signature is missing");
    stack.variables.lock().unwrap().remove("BANK_SECRET");
    let unset = send(&stack.api, &signed(TRANSFER), TRANSFER).await.problem(500);
    assert!(unset["code"] == "misconfigured" && unset["detail"].as_str().unwrap().contains("BANK_SECRET"), "{unset}");
    assert!(stack.faults.take_calls().is_empty());
}

#[tokio::test]
async fn a_message_that_cannot_be_handled_now_is_kept() {
    let (stack, mac) = (held_order().await, hex::encode(signature(TRANSFER)));
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), |call| call.is("PutItem", "events"));
    assert_eq!(send(&stack.api, &mac, TRANSFER).await.ok()["status"], "waiting");
    stack.faults.heal();
    stack.clock.advance(Duration::from_secs(120));
    stack.tick().await;
    assert_eq!(state(&stack, "/orders/a").await["status"], "paid");

    let second = TRANSFER.replace("t1", "t2");
    assert_eq!(send(&stack.api, &hex::encode(signature(&second)), &second).await.ok()["status"], "refused");
    assert!(
        InboxAdmin::of(&stack.store).message("bank", "t2").await.unwrap().reason.unwrap().contains("no unpaid seats")
    );
}

/// A message as a sender signs it.
#[derive(Clone, Copy)]
struct Sample {
    sender: &'static str,
    secret: &'static str,
    time: &'static str,
    body: &'static str,
    /// The header with the signature comes first.
    headers: &'static [(&'static str, &'static str)],
    /// What the sender puts before that signature while it signs with a second secret too.
    second: &'static str,
}

/// The example in GitHub's documentation.
const GITHUB: Sample = Sample {
    sender: "github",
    secret: "It's a Secret to Everybody",
    time: "2026-03-10T12:00:00Z",
    body: "Hello, World!",
    headers: &[("X-Hub-Signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")],
    second: "sha256=9cf7ad1595bf042206be9a7fadb8a2a980272778e172c78cd229b1777c61b101,",
};

/// Signed by Stripe's Python library, 17.2.0.
const STRIPE: Sample = Sample {
    sender: "stripe",
    secret: "whsec_new",
    time: "2026-03-10T12:00:00Z",
    body: r#"{"id": "evt_1", "object": "event"}"#,
    headers: &[(
        "Stripe-Signature",
        "t=1773144000,v1=eac77ec369b0c09e7eadc1f00bb80baadb859ae48012c991217136df603ccafd",
    )],
    second: "v0=00,v1=9cf7ad1595bf042206be9a7fadb8a2a980272778e172c78cd229b1777c61b101,",
};

/// The reference example of Standard Webhooks.
const STANDARD: Sample = Sample {
    sender: "standard",
    secret: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
    time: "2021-02-25T15:02:10Z",
    body: r#"{"test": 2432232314}"#,
    headers: &[
        ("webhook-signature", "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
        ("webhook-timestamp", "1614265330"),
    ],
    second: "v1a,AAAA v1,AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA= ",
};

async fn checked(State(store): State<Store>, Path(sender): Path<String>, webhook: Webhook) -> Result<String, Error> {
    let secret = store.settings().secret("SECRET").await?;
    match sender.as_str() {
        "github" => webhook.verify("X-Hub-Signature-256", &secret)?,
        "stripe" => webhook.verify_stripe(&secret)?,
        _ => return Ok(webhook.verify_standard(&secret)?.into()),
    }
    Ok(String::new())
}

impl Sample {
    /// A stack with the sample's secret, at its time.
    async fn receiver(self) -> Stack {
        let stack = Stack::new(|| ledger::app().route(Route::post("/_public/{sender}", checked).public())).await;
        stack.set("SECRET", self.secret);
        stack.clock.set(self.time);
        stack
    }

    async fn send(self, stack: &Stack) -> Answer {
        self.send_changed(stack, "", "").await
    }

    /// Sends it with the first `old` replaced in its body, and in each header's name and value.
    async fn send_changed(self, stack: &Stack, old: &str, new: &str) -> Answer {
        let changed = |text: &str| text.replacen(old, new, 1);
        let headers = self.headers.iter();
        let api = headers.fold(stack.api.clone(), |api, (name, value)| api.with(&changed(name), &changed(value)));
        api.send("POST", &format!("/_public/{}", self.sender), changed(self.body)).await.unwrap()
    }
}

#[track_caller]
fn assert_unverified(answer: Answer, cause: &str) {
    let problem = answer.problem(401);
    assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
}

#[tokio::test]
async fn each_senders_example_verifies_also_while_either_side_rolls_its_secret() {
    for sample in [GITHUB, STRIPE, STANDARD] {
        let stack = sample.receiver().await;
        sample.send(&stack).await.ok();
        let signature = sample.headers[0].1;
        sample.send_changed(&stack, signature, &format!("{}{signature}", sample.second)).await.ok();
        sample.send_changed(&stack, signature, &format!("{signature}, {}", sample.second)).await.ok();

        let other = "whsec_b3RoZXI=";
        for secrets in [[other, sample.secret], [sample.secret, other]] {
            stack.set("SECRET", &json!(secrets).to_string());
            sample.send(&stack).await.ok();
        }
        stack.set("SECRET", other);
        assert_unverified(sample.send(&stack).await, "does not match");
    }
    let stack = STANDARD.receiver().await;
    assert_eq!(STANDARD.send_changed(&stack, "webhook-", "svix-").await.text, "msg_p5jXN8AQM9LWM0D4loKWxJek");
}

#[tokio::test]
async fn a_signed_time_must_be_within_five_minutes() {
    for sample in [STRIPE, STANDARD] {
        let stack = sample.receiver().await;
        stack.clock.advance(Duration::from_secs(300));
        sample.send(&stack).await.ok();
        stack.clock.advance(Duration::from_secs(1));
        assert_unverified(sample.send(&stack).await, "301 seconds old");
        stack.clock.set("2020-01-01T00:00:00Z");
        assert_unverified(sample.send(&stack).await, "seconds ahead");
    }
}

#[tokio::test]
async fn a_change_to_any_signed_part_is_refused() {
    for (sample, old, new, cause) in [
        (GITHUB, "World", "world", "does not match"),
        (STRIPE, "evt_1", "evt_2", "does not match"),
        (STRIPE, "t=1773144000", "t=1773144001", "does not match"),
        (STRIPE, "t=1773144000,", "", "has no time"),
        (STRIPE, "v1=", "v0=", "is not 32 bytes"),
        (STANDARD, "2432232314", "1", "does not match"),
        (STANDARD, "msg_", "other_", "does not match"),
        (STANDARD, "1614265330", "1614265331", "does not match"),
        (STANDARD, "v1,", "v2,", "is not 32 bytes"),
        (STANDARD, "webhook-id", "other-id", "webhook-id is missing"),
    ] {
        assert_unverified(sample.send_changed(&sample.receiver().await, old, new).await, cause);
    }
}

#[tokio::test]
async fn an_empty_or_unreadable_secret_is_a_fault() {
    let stack = STANDARD.receiver().await;
    for secret in ["whsec_", "whsec_!", "[]", &json!([STANDARD.secret, ""]).to_string()] {
        stack.set("SECRET", secret);
        STANDARD.send(&stack).await.problem(500);
    }
}

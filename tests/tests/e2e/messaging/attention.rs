//! `status`, the month-end check and the alarms agree on what needs attention.

use super::support::*;
use foldbook::{
    audit::Health,
    lambda::handlers,
    operate::{BuildAdmin, InboxAdmin, InboxStatus},
};
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Instance, Stack, deadline};
use serde_json::json;
use std::time::Duration;

/// How many things need attention, once the tick's metrics, `status` and the month-end check agree on that.
async fn concerns(instance: &Instance) -> usize {
    let counted = instance.tick().await.concerns;
    let (status, month_end) = (
        Health::of(&instance.store).status(usize::MAX).await.unwrap(),
        Health::of(&instance.store).check(None).await.unwrap(),
    );
    assert_eq!([status.attention.len(), month_end.attention.len()], [counted; 2], "{status:?}");
    assert_eq!([status.healthy, Some(month_end.complete)], [Some(counted == 0); 2], "{month_end:?}");
    counted
}

async fn send_v2(instance: &Instance, id: u8) -> InboxStatus {
    let mut message = payment(&id.to_string(), "a", 5);
    message["type"] = PaymentV2::TYPE.into();
    InboxAdmin::of(&instance.store).receive(&message.to_string()).await.unwrap().status
}

/// It refuses any amount but 5.
#[derive(Deserialize, JsonSchema)]
struct PaymentV2 {
    amount: i64,
}

impl Inbox for PaymentV2 {
    const TYPE: &str = "payment.received.v2";

    fn handle(self, _: &Message, _: &mut Steps) -> Result<(), Refusal> {
        if self.amount == 5 { Ok(()) } else { Err(Refusal::new("odd-amount", "only 5 is taken")) }
    }
}

#[tokio::test]
async fn a_refused_payment_needs_attention_until_it_is_settled_or_dismissed() {
    let stack = Stack::new(|| ledger::app().inbox::<PaymentV2>()).await;
    let before = stack.clock.now();
    stack.clock.advance(Duration::from_secs(1));
    let mut refused_by_its_handler = payment("2", "a", 6);
    refused_by_its_handler["type"] = PaymentV2::TYPE.into();
    for message in [payment("1", "a", 5), refused_by_its_handler] {
        InboxAdmin::of(&stack.store).receive(&message.to_string()).await.unwrap();
    }
    crate::processes::pass(&stack, Duration::from_secs(3600)).await;
    assert_eq!(concerns(&stack).await, 2);
    assert!(Health::of(&stack.store).check(Some(before)).await.unwrap().complete);

    stack.api.open_account("a", 0).await;
    InboxAdmin::of(&stack.store).retry_message("/payments", "1").await.unwrap();
    stack.relay().await;
    assert_eq!(concerns(&stack).await, 1);
    InboxAdmin::of(&stack.store).dismiss("/payments", "2", "ann", "sent back", false).await.unwrap();
    assert_eq!(concerns(&stack).await, 0);
}

#[tokio::test]
async fn a_type_with_no_handler_needs_attention_once_and_its_messages_wait_for_one() {
    let stack = Stack::ledger().await;
    for id in 0..3 {
        assert_eq!(send_v2(&stack, id).await, InboxStatus::Refused);
    }
    assert_eq!(concerns(&stack).await, 1);

    let handling = stack.another_with(ledger::app().inbox::<PaymentV2>()).await;
    assert_eq!(concerns(&handling).await, 1);
    let retried = InboxAdmin::of(&handling.store).retry_type(PaymentV2::TYPE).await.unwrap();
    assert_eq!(Vec::from_iter(retried.iter().map(|message| message.status)), [InboxStatus::Handled; 3]);
    assert_eq!(concerns(&handling).await, 0);
}

#[tokio::test]
async fn a_type_that_the_app_ignores_needs_none_and_is_not_kept() {
    let stack = Stack::ledger().await;
    send_v2(&stack, 0).await;
    let ignoring = stack.another_with(ledger::app().ignore_messages(PaymentV2::TYPE)).await;
    ignoring.tick().await;
    assert_eq!(send_v2(&ignoring, 1).await, InboxStatus::Ignored);
    assert_eq!(concerns(&ignoring).await, 0);
    assert!(InboxAdmin::of(&stack.store).message("/payments", "1").await.is_err());
}

#[tokio::test]
async fn a_store_is_not_called_healthy_while_some_of_its_streams_are_unseen() {
    let stack = Stack::ledger().await;
    for id in ["a", "b"] {
        stack.api.post(&format!("/accounts/{id}/open"), json!({"currency": "USD"})).await.ok();
    }
    stack.relay().await;
    let healthy = async |streams| Health::of(&stack.store).status(streams).await.unwrap().healthy;
    assert_eq!([healthy(1).await, healthy(2).await], [None, Some(true)]);
}

#[tokio::test]
async fn a_queued_job_that_fails_needs_attention_and_is_queued_again_until_it_ends() {
    const JOBS: &str = "http://127.0.0.1:1/000000000000/jobs";
    let stack = Stack::unstarted(ledger::app, |resources| resources.jobs_queue_url = Some(JOBS.into())).await;
    let sqs = aws_sdk_sqs::Client::new(&stack.sdk_config());
    let tick_and_run_jobs = async || {
        stack.clock.advance(Duration::from_secs(60));
        stack.tick().await;
        let queued = sqs.receive_message().queue_url(JOBS).max_number_of_messages(i32::MAX).send().await.unwrap();
        let record = |body| json!({"body": body, "eventSourceARN": "arn:aws:sqs:local:000000000000:jobs"});
        let batch = json!({"Records": Vec::from_iter(queued.messages().iter().map(|message| record(message.body())))});
        assert!(!handlers::is_for_the_inbox(&stack.store, &batch));
        let answer = handlers::maintenance(&stack.store, batch, deadline()).await.unwrap();
        assert_eq!(answer["batchItemFailures"], json!([]));
    };
    tick_and_run_jobs().await;
    BuildAdmin::of(&stack.store).start_rebuild("account-summary", Default::default()).await.unwrap();
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), |call| call.is("Scan", "events"));
    tick_and_run_jobs().await;
    stack.faults.heal();
    assert_eq!(concerns(&stack).await, 1);
    let failing = Health::of(&stack.store).status(0).await.unwrap().attention.remove(0);
    assert_eq!((failing.kind, failing.fix.join(" ")), ("failing-job", "rebuild account-summary".into()));
    tick_and_run_jobs().await;
    assert_eq!((concerns(&stack).await, stack.tick().await.jobs), (0, 0));
}

#[tokio::test]
async fn a_batch_is_the_inboxs_unless_it_comes_from_one_of_the_stores_own_queues() {
    let stack = Stack::ledger().await;
    let work = json!({"catch-up": {"stream": "account-a", "consumer": "outbox"}}).to_string();
    for (queue, expected) in [(Some("work"), false), (Some("inbox.fifo"), true), (Some("homework"), true), (None, true)]
    {
        let arn = queue.map(|queue| format!("arn:aws:sqs:local:000000000000:{queue}"));
        let batch = json!({"Records": [{"body": work, "eventSourceARN": arn}]});
        assert_eq!(handlers::is_for_the_inbox(&stack.store, &batch), expected, "{queue:?}");
    }
    assert!(!handlers::is_for_the_inbox(&stack.store, &json!({"task": "tick"})));
}

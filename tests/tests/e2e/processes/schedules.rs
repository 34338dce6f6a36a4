//! A stream's schedule fires once for each occurrence.

use super::{desks::*, *};
use crate::messaging::support::is_complete;
use foldbook::operate::RefusedAdmin;
use foldbook_core::{Timestamp, testing::given};

fn until(stack: &Stack, time: &str) -> Duration {
    time.parse::<Timestamp>().unwrap().since(stack.clock.now())
}

#[tokio::test]
async fn a_monthly_schedule_fires_once_each_month_for_three_years() {
    let stack = Stack::new(app).await;
    send(&stack.store, "first", every("0 0 1 * *")).await;
    // Summer time skips this time in each March, and repeats it in each October.
    send(&stack.store, "sunday", every("30 2 * * 0L")).await;
    pass(&stack, until(&stack, "2026-08-20T00:00:00Z")).await;
    stack.clock.advance(75 * DAY);
    assert!(!is_complete(&stack).await);
    pass(&stack, until(&stack, "2027-05-15T00:00:00Z")).await;
    mood(&stack.store, "first", "no").await;
    pass(&stack, until(&stack, "2027-07-15T00:00:00Z")).await;
    mood(&stack.store, "first", "broken").await;
    pass(&stack, until(&stack, "2027-09-15T00:00:00Z")).await;
    assert!(concerns(&stack.store).await.contains(&"stuck-timer"));
    mood(&stack.store, "first", "yes").await;
    pass(&stack, until(&stack, "2028-02-20T00:00:00Z")).await;
    // It is set again during an outage, before what it owes has been sent.
    stack.clock.advance(45 * DAY);
    send(&stack.store, "first", every("0 0 1 * *")).await;
    pass(&stack, until(&stack, "2029-03-10T12:00:00Z")).await;

    let months = (2026 * 12 + 2..).map(|month| format!("{}-{:02}", month / 12, month % 12 + 1));
    let firsts = months.clone().skip(1).take(36).map(|month| format!("{month}-01"));
    let (refused, accepted): (Vec<_>, Vec<_>) =
        firsts.partition(|day| ["2027-06-01", "2027-07-01"].contains(&day.as_str()));
    assert_eq!(notes(&stack.store, "first").await, accepted);
    assert_eq!(RefusedAdmin::of(&stack.store).refused_steps(10).await.unwrap().len(), refused.len());
    let sundays = notes(&stack.store, "sunday").await;
    assert_eq!(Vec::from_iter(sundays.iter().map(|day| &day[..7])), Vec::from_iter(months.take(36)));
    let times = foldbook_tests::column(&stack.api.items("/desks/sunday/events").await, "/time");
    for time in ["2026-03-29T01:00", "2027-03-28T01:00", "2027-10-31T00:30", "2028-10-29T00:30", "2028-11-26T01:30"] {
        assert!(times.contains(&json!(format!("{time}:00.000Z"))), "{time} is not among {times:?}");
    }
}

#[tokio::test]
async fn one_that_skips_sends_only_the_latest_and_a_cancelled_one_nothing() {
    let stack = Stack::new(app).await;
    send(&stack.store, "poll", Do::Every { rule: "0 6 * * *".into(), zone: "UTC".into(), skips: true }).await;
    stack.relay().await;
    stack.clock.advance(10 * DAY);
    pass(&stack, DAY).await;
    send(&stack.store, "poll", Do::Stop).await;
    pass(&stack, 3 * DAY).await;
    assert_eq!(notes(&stack.store, "poll").await, ["2026-03-20", "2026-03-21"]);
    assert_eq!(waiting(&stack.store).await, [""; 0]);
}

#[tokio::test]
async fn a_new_rule_keeps_the_occurrences_that_are_owed_and_invents_none() {
    let stack = Stack::new(app).await;
    send(&stack.store, "a", every("0 0 1 * *")).await;
    stack.relay().await;
    stack.clock.set("2026-05-10T12:00:00Z");
    send(&stack.store, "a", every("0 0 * * *")).await;
    pass(&stack, DAY).await;
    assert_eq!(notes(&stack.store, "a").await, ["2026-04-01", "2026-05-01", "2026-05-11"]);
}

#[tokio::test]
async fn an_occurrence_that_is_told_not_yet_is_seen_through_before_any_is_skipped() {
    let stack = Stack::new(app).await;
    mood(&stack.store, "poll", "later").await;
    send(&stack.store, "poll", Do::Every { rule: "*/5 * * * *".into(), zone: "UTC".into(), skips: true }).await;
    pass(&stack, 66 * MINUTE).await;
    assert_eq!(concerns(&stack.store).await, ["refused-step"]);
}

#[test]
#[should_panic(expected = "the schedule \"every\": the rule \"0 0 31 * *\" is not valid: it would pass over month 2")]
fn a_bad_rule_fails_the_test_of_its_step() {
    given::<Desk>([every("0 0 31 * *")]).saga::<Clerk<0>>().and_no_more();
}

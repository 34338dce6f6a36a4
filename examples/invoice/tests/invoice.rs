use foldbook_core::testing::{assert_events_still_read, given};
use invoice::{Command::Pay, Event::PaymentTaken, Invoice};

#[test]
fn every_event_ever_written_still_reads() {
    assert_events_still_read::<Invoice>(include_str!("recorded.jsonl"));
}

#[test]
#[should_panic(expected = "line 1 no longer reads")]
fn an_event_that_no_upcaster_covers_fails_the_build() {
    assert_events_still_read::<Invoice>(r#"{"type": "Paid", "schema": 1, "data": {"dollars": 5}}"#);
}

#[test]
fn payments_add_up_by_currency() {
    let taken = |amount| PaymentTaken { amount, currency: "EUR".into() };
    let scenario = given::<Invoice>([taken(2)]).when(Pay { amount: 3, currency: "EUR".into() }).then([taken(3)]);
    assert_eq!(scenario.state().paid["EUR"], 5);
}

#[test]
#[should_panic(expected = "line 1 loses the value of tip")]
fn a_recorded_value_that_nothing_reads_fails_the_build() {
    let data = r#"{"amount": 5, "currency": "EUR", "tip": 1}"#;
    assert_events_still_read::<Invoice>(&format!(r#"{{"type": "PaymentTaken", "schema": 3, "data": {data}}}"#));
}

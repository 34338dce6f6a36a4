use crate::{checkout::*, payouts::*, seller::*};
use foldbook_cli::testing::TestStack;
use foldbook_core::{
    prelude::*,
    testing::{given, given_on},
};
use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

const HOUR: Duration = Duration::from_secs(60 * 60);

/// Money arrives at the third call for it. It keeps each call's key.
#[derive(Clone, Default)]
struct SlowBank(Arc<Mutex<Vec<String>>>);

impl Bank for SlowBank {
    async fn transfer(&self, key: &str, _: &str, _: i64) -> Result<bool, EffectError> {
        let mut calls = self.0.lock().unwrap();
        calls.push(key.into());
        Ok(calls.iter().filter(|other| *other == key).count() >= 3)
    }
}

fn names<const N: usize>(names: [&str; N]) -> BTreeSet<String> {
    names.map(String::from).into()
}

fn answer(seller: &str, accepts: bool) -> OrderCommand {
    OrderCommand::Answer { seller: seller.into(), accepts }
}

#[test]
fn each_seller_is_asked_in_a_branch_of_its_own() {
    let ask = || SellerStep::Ask { order: "7".into() };
    let placed = given_on::<Order>("7", [OrderEvent::Placed { sellers: names(["ann", "bob"]) }]);
    placed
        .saga::<Checkout>()
        .sets_timer::<Order>("deadline", "2026-01-17T12:00:00Z", "7", OrderStep::TimeOut)
        .branch("ann", |steps| steps.sends_internal::<Seller>("ask", "ann", ask()))
        .branch("bob", |steps| steps.sends_internal::<Seller>("ask", "bob", ask()))
        .and_no_more();
    placed
        .saga_refused_in::<Checkout>("bob", "ask", Refusal::new("closed", "no"))
        .sends::<Order>("decline", "7", answer("bob", false))
        .and_no_more();
    given::<Seller>([]).when_internal(ask()).then_not_yet("no-shop");
}

#[test]
fn a_payout_is_for_the_month_in_berlin() {
    let opened = given::<Seller>([SellerEvent::Opened]);
    opened.saga::<Payouts>().sets_schedule::<Seller>("payday", paydays(), "1", SellerStep::PayOut).and_no_more();
    opened
        .and([SellerEvent::Settled { order: "7".into(), earned: 500 }])
        .at_next(&paydays())
        .when_internal(SellerStep::PayOut)
        .then([SellerEvent::PayoutStarted { month: "2026-02".into(), amount: 500 }]);
}

#[tokio::test]
async fn a_transfer_is_given_up_after_twelve_attempts() {
    let started = given::<Seller>([SellerEvent::PayoutStarted { month: "2026-02".into(), amount: 500 }]);
    let transfer = Transfer(SlowBank::default());
    let asked = started.clone().on_attempt(12).effect(&transfer, Settings::fixed([])).await.unwrap_err();
    assert_eq!(asked.downcast_ref(), Some(&TryAgain::after(HOUR / 6)));
    let stuck = SellerStep::NoteTransfer { month: "2026-02".into(), has_arrived: false };
    let steps = started.on_attempt(13).effect(&transfer, Settings::fixed([])).await.unwrap();
    steps.sends_internal::<Seller>("note", "1", stuck).and_no_more();
}

#[tokio::test]
async fn a_month_of_the_marketplace() {
    let bank = SlowBank::default();
    let stack = TestStack::start(crate::app(bank.clone())).await;
    stack.execute::<Seller>("ann", SellerCommand::Open).await.unwrap();
    stack
        .execute::<Order>("7", OrderCommand::Place { sellers: names(["ann", "late", "nobody", "silent"]) })
        .await
        .unwrap();
    let placed = stack.now();

    stack.advance(HOUR / 2).await;
    stack.execute::<Seller>("late", SellerCommand::Open).await.unwrap();
    stack.execute::<Seller>("silent", SellerCommand::Open).await.unwrap();
    // It overtakes the question, and the branch still has the seller asked first.
    stack.execute::<Order>("7", answer("late", true)).await.unwrap();
    stack.execute::<Order>("7", answer("ann", true)).await.unwrap();
    stack.advance(HOUR).await;
    assert_eq!(stack.state::<Order>("7").await.awaited, names(["silent"]));

    stack.advance(HOUR * 24 * 29).await;
    assert_eq!(stack.state::<Order>("7").await.ended, Some(placed + HOUR * 48));
    assert_eq!(stack.state::<Seller>("late").await.balance, EARNINGS - 30 * RENT);
    assert_eq!(stack.state::<Seller>("silent").await.asked_by, names([]));

    stack.advance(HOUR * 47 - HOUR / 2).await;
    assert_eq!(stack.state::<Seller>("ann").await.balance, 0);
    assert_eq!(bank.0.lock().unwrap().len(), 2 * 3);
    assert_eq!(stack.problems().await, [""; 0]);
}

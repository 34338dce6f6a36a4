"""Edits that would do harm. `compare` and `dev` refuse each with its fix, and the earlier build then goes on."""

from dataclasses import dataclass

import pytest

from harness.edited import Replace as R
from harness.market import WITH_TENANTS


@dataclass
class Refused:
    changes: list
    what: str
    fix: str


def without(registration):
    return R("main.rs", registration, "")


CREDITING = """pub struct Crediting;
impl Saga for Crediting {
    type Source = Wallet; const NAME: &str = "crediting";
    fn react(event: &Recorded<Event>, _: &Wallet, steps: &mut Steps) {
        let Event::Sent { to, amount } = event.data.clone() else { return };
        steps.send_internal::<Wallet>("credit", &to, Step::Credit { amount });
    }
}"""

EDITS = {
    "rename a saga": Refused(
        [R("payouts.rs", '"payout"', '"pay-out"')],
        "the saga payout is gone and the saga pay-out is new",
        'FORMERLY: Option<&str> = Some("payout")',
    ),
    "rename an effect": Refused(
        [R("billing.rs", '"charge-card"', '"take-payment"')],
        "the effect charge-card is gone and the effect take-payment is new",
        'Some("charge-card")',
    ),
    "rename a publisher's type": Refused(
        [R("billing.rs", "market.paid.v1", "market.settled.v1")],
        "the publisher market.paid.v1 is gone",
        'Some("market.paid.v1")',
    ),
    "rename an event's defaulted field": Refused(
        [R("bill.rs", "discount", "rebate")], "Issued v1 would lose the value of discount", 'Upcaster::new("Issued", 1'
    ),
    "remove an event's field": Refused(
        [R("bill.rs", "note: Option<String>,", "")], "lose the value of note", 'Upcaster::drops("Issued", "note")'
    ),
    "rename every field by a serde attribute": Refused(
        [R("bill.rs", "pub struct Terms", '#[serde(rename_all = "camelCase")] pub struct Terms')],
        "lose the value of seconds_to_pay",
        "Upcaster::new",
    ),
    "add a required field": Refused(
        [R("bill.rs", "amount: u32,", "amount: u32, currency: String,")], "can lack currency", "#[serde(default)]"
    ),
    "change a field's default": Refused(
        [R("bill.rs", "#[serde(default)]\n    discount", '#[serde(default = "i64::max_value")] discount')],
        "that lack discount would get another default",
        "fill in the old default",
    ),
    "narrow an integer": Refused(
        [R("bill.rs", "amount: u32", "amount: u16")], "a value of amount that no longer reads", "convert it"
    ),
    "remove a value of an enum": Refused(
        [R("bill.rs", "Counter,", "")], "a value of channel that no longer reads", "convert it"
    ),
    "rename an event type": Refused(
        [R("wallet.rs", "Redeemed", "CodeUsed")], "stored events Redeemed v1, which this build cannot read", ".renamed("
    ),
    "rename a command that a timer holds": Refused(
        [R(file, "Lapse {", "Expire {") for file in ["bill.rs", "billing.rs"]],
        "holds the command Lapse, which no longer reads",
        '.former_timer::<TYPE>("Lapse"',
    ),
    "rename a defaulted field that a timer holds": Refused(
        [R(file, "penalty", "late_fee") for file in ["bill.rs", "billing.rs"]],
        "the value of Lapse.penalty would be lost",
        ".former_timer",
    ),
    "rename a pending timer": Refused(
        [R("billing.rs", '"unpaid"', '"overdue"')], "nothing would cancel the first", 'keep the timer\'s name "unpaid"'
    ),
    "remove a saga that has pending timers": Refused(
        [without(".saga::<billing::Dunning>()")], "is of a saga that this build lacks", "until its timers have fired"
    ),
    "remove a saga that is parked": Refused(
        [without(".saga::<payouts::Payout>()")], "saga:payout has parked work", "foldbook parked skip"
    ),
    "rename a step that a parked saga has finished": Refused(
        [R("payouts.rs", '"fee"', '"commission"')], 'its step "fee" has been sent', "keep that step's name"
    ),
    "send a finished step to another stream": Refused(
        [R("payouts.rs", '"fee", "house"', '"fee", "treasury"')], "has been sent to wallet-house", "name and stream"
    ),
    "move a step into a new saga": Refused(
        [
            R("payouts.rs", "", CREDITING),
            R("payouts.rs", 'steps.send_internal::<Wallet>("credit", to, Step::Credit { amount: *amount });', ""),
            R("main.rs", ".built_from(", ".saga::<payouts::Crediting>().built_from("),
        ],
        'the step "credit" moves from the saga payout to crediting',
        "give crediting a SINCE",
    ),
    "rename a defaulted field with an alias": Refused(
        [
            R("bill.rs", "discount", "rebate"),
            R("bill.rs", "#[serde(default)]\n    rebate", '#[serde(default, alias = "discount")] rebate'),
        ],
        "older code would take its default",
        '#[serde(rename = "discount")]',
    ),
    "rename a step that a parked message has finished": Refused(
        [R("payouts.rs", '"bank-fee"', '"commission"')], 'its step "bank-fee" has been sent', "keep that step's name"
    ),
    "change evolve and leave STATE_VERSION": Refused(
        [R("bill.rs", "- terms.discount", "- terms.discount / 2")],
        "differs from what this build folds",
        "raise STATE_VERSION of bill",
    ),
    "make evolve fail on a stored event": Refused(
        [R("wallet.rs", "Event::Named { .. } => {}", "Event::Named { handle } => assert!(handle.len() > 3),")],
        "this build cannot fold acme/wallet-ann",
        "have `evolve` and `claims` take it",
    ),
    "make a view fail on a stored event": Refused(
        [R("views.rs", "balance: wallet.balance", "balance: i64::from(u8::try_from(wallet.balance).unwrap())")],
        "the view balance fails on",
        "make `project` of balance take every stored event",
    ),
    "change an aggregate's NAME": Refused(
        [R("wallet.rs", '= "wallet"', '= "purse"')], "streams of the aggregate wallet", "foldbook rewrite"
    ),
    "make an aggregate COMMON": Refused(
        [R("bill.rs", "const STATE_VERSION", "const COMMON: bool = true; const STATE_VERSION")],
        "COMMON of the aggregate bill has changed",
        "set COMMON back to false",
    ),
    "start another app": Refused(
        [R("main.rs", '"market"', '"bazaar"')], 'the store is of the app "market"', "App=bazaar"
    ),
}

MISTAKES = {
    "name a collection unique-values": (
        R("wallet.rs", '"wallets"', '"unique-values"'),
        "unique-values is taken by a built-in route",
    ),
    "give a view an effect's name": (
        R("views.rs", '"takings"', '"charge-card"'),
        "a view and an effect are both named charge-card",
    ),
}

SETTINGS = {
    "change the claim that names a tenant": (["--tenant-claim", "org"], "add TenantClaim=org to the parameter Confirm"),
    "switch tenants off": ([], "this store has tenants, which cannot be switched off"),
}


def assert_dev_stops(market, flags, *texts):
    done = market.run("dev", "--port", "0", *flags)
    assert done.returncode == 1
    assert [text for text in texts if text not in done.stderr] == [], done.stderr


def assert_the_earlier_build_goes_on(market, seeded):
    market.program = seeded.program
    assert market.json("compare")["running"]
    with market.day():
        market.assert_right()


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_refused(market, seeded, deploy, name):
    edit = EDITS[name]
    deploy(edit.changes)
    compared = market.run("compare")
    assert (compared.returncode, edit.what in compared.stdout, edit.fix in compared.stdout) == (1, True, True), compared
    assert_dev_stops(market, WITH_TENANTS, edit.what, edit.fix)
    assert_the_earlier_build_goes_on(market, seeded)


@pytest.mark.parametrize("name", MISTAKES)
def test_an_app_with_a_mistake_does_not_start(market, seeded, deploy, name):
    change, text = MISTAKES[name]
    deploy([change])
    assert_dev_stops(market, WITH_TENANTS, text)
    assert_the_earlier_build_goes_on(market, seeded)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_is_refused(market, seeded, name):
    flags, text = SETTINGS[name]
    assert_dev_stops(market, flags, text)
    assert_the_earlier_build_goes_on(market, seeded)

"""Edits that go through. Each serves for a day and is rolled back, and the money is right after both."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from harness.edited import Move, build
from harness.edited import Replace as R
from harness.market import A_YEAR, TENANTS, WITH_TENANTS
from harness.waiting import until


@dataclass
class Accepted:
    changes: list
    # One piece of each finding of `compare`.
    findings: list = field(default_factory=list)
    # The facts that the edit is meant to change, while it runs and after the rollback.
    meanwhile: dict = field(default_factory=dict)
    afterwards: dict = field(default_factory=dict)
    try_out: Callable | None = None
    try_out_afterwards: Callable | None = None
    # The kinds of problem that `verify` reports, while it runs and after the rollback.
    problems: tuple = ((), ())


def registered(registration, code):
    return [R("main.rs", ".built_from(", f"{registration}.built_from("), R("main.rs", "", PRELUDE + code)]


def formerly(file, old, new):
    return R(file, f'"{old}";', f'"{new}"; const FORMERLY: Option<&str> = Some("{old}");')


def upcasters(*steps):
    method = f"fn upcasters() -> Vec<Upcaster> {{ vec![{', '.join(steps)}] }}"
    return R("bill.rs", "fn claims(", f"{method} fn claims(")


def moves(old, new):
    return f'|data| data["{new}"] = data.as_object_mut().and_then(|all| all.remove("{old}")).unwrap_or(0.into())'


def answers(path, body, status, code=None):
    def try_out(market):
        for api in map(market.api, TENANTS):
            answer = until(path, lambda api=api: api.send("POST", path, body), lambda answer: answer.status != 503)
            assert (answer.status, answer.body.get("code")) == (status, code), answer.body

    return try_out


def reads(path, wanted):
    def try_out(market):
        until(path, lambda: market.api().send("GET", path).body, lambda body: body.get("data") == wanted, seconds=30)

    return try_out


def one_holder_of_each_handle(market):
    answers("/wallets/cy/name", {"handle": "ann"}, 422, "handle-taken")(market)
    answers("/wallets/cy/name", {"handle": "twin"}, 422, "handle-taken")(market)
    clashes = market.json("status")["refused_steps"]
    assert [(clash["sender"], clash["step"]) for clash in clashes] == [("backfill", "handle")] * len(TENANTS)


def is_retired(market):
    assert market.views()["takings"][0] == "retired"


PRELUDE = "use foldbook_core::prelude::*;"
TERMS = {"number": "extra", "amount": 1, "note": None, "channel": "Counter", "seconds_to_pay": A_YEAR}
NEW_AGGREGATE = """
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)] struct Stall;
#[derive(Clone, Serialize, Deserialize, JsonSchema)] enum Change { Open }
impl Aggregate for Stall {
    const NAME: &str = "stall"; const COLLECTION: &str = "stalls";
    type Command = Change; type Internal = (); type Event = Change;
    fn decide(&self, change: Change, _: &Context<Self>) -> Decision<Change> { Ok(vec![change]) }
    fn evolve(&mut self, _: &Recorded<Change>) {}
}"""
NEW_VIEW = """
#[derive(Default, Serialize, Deserialize, JsonSchema)] struct Activity { events: u32 }
impl Projection for Activity {
    type Source = wallet::Wallet; const NAME: &str = "activity";
    fn project(_: &Recorded<wallet::Event>, _: &wallet::Wallet, rows: &mut Rows<Self>) {
        rows.update("", |row| row.events += 1);
    }
}"""
NEW_SAGA = """
struct Cashback;
impl Saga for Cashback {
    type Source = bill::Bill; const NAME: &str = "cashback";
    fn react(event: &Recorded<bill::Event>, _: &bill::Bill, steps: &mut Steps) {
        if let bill::Event::Paid {} = event.data {
            steps.send_internal::<wallet::Wallet>("back", "bob", wallet::Step::Credit { amount: 3 });
        }
    }
}"""
NEW_EFFECT = """
struct Thank;
impl Effect for Thank {
    type Source = bill::Bill; const NAME: &str = "thank";
    fn wants(event: &bill::Event) -> bool { matches!(event, bill::Event::Paid {}) }
    async fn run(&self, call: Call<bill::Bill>) -> Result<Steps, EffectError> {
        outside::call(&format!("{}/thanks/{}", call.event.tenant, call.event.stream.id()), &call.key)?;
        Ok(Steps::default())
    }
}"""
SECOND_PUBLISHER = """
#[derive(Serialize, JsonSchema)] struct WalletPaid { id: String }
impl Publisher for WalletPaid {
    type Source = wallet::Wallet; const TYPE: &str = "market.paid.v1";
    fn publish(event: &Recorded<wallet::Event>, _: &wallet::Wallet) -> Vec<Self> {
        Vec::from_iter(matches!(event.data, wallet::Event::Sent { .. }).then(|| Self { id: event.stream.id().into() }))
    }
}"""
NEW_HANDLER = """
#[derive(Deserialize, JsonSchema)] struct Ping {}
impl Inbox for Ping {
    const TYPE: &str = "bank.ping.v1";
    fn handle(self, _: &Message, _: &mut Steps) -> Result<(), Refusal> { Ok(()) }
}"""
HANDLES_ARE_UNIQUE = """fn claims(&self, event: &Event) -> Vec<Claim> {
    let Event::Named { handle } = event else { return Vec::new() };
    vec![Unique::new("handle", handle).take(Refusal::new("handle-taken", "another wallet has it"))]
}"""

HARMLESS = {
    "add an aggregate": Accepted(
        registered(".aggregate::<Stall>()", NEW_AGGREGATE),
        try_out=answers("/stalls/1/open", None, 200),
        problems=((), ("unreadable",)),
    ),
    "add a command": Accepted(
        [
            R("wallet.rs", "Name { handle: String },", "Name { handle: String }, Touch,"),
            R("wallet.rs", "Command::Fine {", "Command::Touch => Event::Deposited { amount: 0 }, Command::Fine {"),
        ],
        try_out=answers("/wallets/ann/touch", None, 200),
    ),
    "add an event type": Accepted(
        [
            R("wallet.rs", "Named { handle: String },", "Named { handle: String }, Frozen {},"),
            R("wallet.rs", "Event::Named { .. } =>", "Event::Named { .. } | Event::Frozen {} =>"),
        ]
    ),
    "add an optional field": Accepted(
        [R("bill.rs", "amount: u32,", "amount: u32, currency: Option<String>,")],
        try_out=answers("/bills/extra/issue", TERMS, 200),
    ),
    "add a defaulted field": Accepted([R("bill.rs", "amount: u32,", "amount: u32, #[serde(default)] tax: i64,")]),
    "add a route": Accepted(
        registered(
            '.route(Route::post("/ping", async || "{}"))',
            "use foldbook::http::{AppRoutes, Route};",
        ),
        try_out=answers("/ping", None, 200),
    ),
    "add an inbox handler": Accepted(registered(".inbox::<Ping>()", NEW_HANDLER)),
    "add a value to an enum": Accepted([R("bill.rs", "Phone,", "Phone, Web,")]),
    "add a field to a state": Accepted([R("wallet.rs", "pub balance: i64,", "pub balance: i64, is_frozen: bool,")]),
    "widen an integer": Accepted([R("bill.rs", "amount: u32", "amount: i64")]),
    "move a file": Accepted([Move("views.rs", "views/mod.rs")]),
    "rename Rust types": Accepted([R("bill.rs", "Terms", "Conditions"), R("bill.rs", "Channel", "Way")]),
    "write doc comments": Accepted(
        [R("bill.rs", "    Phone,", "/// By phone.\nPhone,"), R("views.rs", "    total:", "/// In cents.\ntotal:")]
    ),
    "reorder fields and variants": Accepted(
        [
            R("bill.rs", "number: String,\n    amount: u32,", "amount: u32, number: String,"),
            R("bill.rs", "Issued(Terms),\n    Paid {},", "Paid {}, Issued(Terms),"),
        ]
    ),
    "tighten a rule in decide": Accepted(
        [R("wallet.rs", "amount > self.balance", "amount > self.balance.min(20)")],
        try_out=answers("/wallets/long/withdraw", {"amount": 21}, 422, "too-much"),
    ),
    "take snapshots less often": Accepted([R("wallet.rs", "u64 = 5", "u64 = 50")]),
}

DECLARED = {
    "rename a saga that is parked": Accepted([formerly("payouts.rs", "payout", "pay-out")]),
    "rename a saga that has timers": Accepted([formerly("billing.rs", "dunning", "reminders")]),
    "rename an effect": Accepted([formerly("billing.rs", "charge-card", "take-payment")]),
    "rename a publisher's type": Accepted([formerly("billing.rs", "market.paid.v1", "market.settled.v1")]),
    "rename a field with an upcaster": Accepted(
        [
            R("bill.rs", "discount", "rebate"),
            upcasters(
                f'Upcaster::new("Issued", 1, {moves("discount", "rebate")})'
                f".still_writing_old({moves('rebate', 'discount')})"
            ),
        ],
        try_out=answers("/bills/extra/issue", TERMS | {"rebate": 1}, 200),
    ),
    "rename a field in Rust alone": Accepted(
        [
            R("bill.rs", "discount", "rebate"),
            R("bill.rs", "#[serde(default)]\n    rebate", '#[serde(default, rename = "discount")] rebate'),
        ]
    ),
    "drop a field": Accepted(
        [R("bill.rs", "note: Option<String>,", ""), upcasters('Upcaster::drops("Issued", "note")')]
    ),
    "change the command of pending timers": Accepted(
        [
            *[R(file, "Lapse {", "Expire {") for file in ["bill.rs", "billing.rs"]],
            *[R(file, "penalty", "late_fee") for file in ["bill.rs", "billing.rs"]],
            *registered(f'.former_timer::<bill::Bill>("Lapse", "Expire", {moves("penalty", "late_fee")})', ""),
        ]
    ),
    "change evolve and raise STATE_VERSION": Accepted(
        [R("bill.rs", "+= surcharge", "+= 2 * surcharge"), R("bill.rs", "u32 = 1;", "u32 = 2;")],
        meanwhile={"bill/late": 74},
    ),
}

HANDLED = {
    "mend evolve": Accepted(
        [R("wallet.rs", "Fined { amount } => self.balance +=", "Fined { amount } => self.balance -=")],
        ["the view balance is rebuilt, since this build gives acme/wallet-long other rows"],
        meanwhile={"wallet/long": 100, "row/long": 100, "rich": []},
        try_out=answers("/wallets/long/withdraw", {"amount": 1000}, 422, "too-much"),
    ),
    "have serde skip a field of a state": Accepted(
        [R("wallet.rs", "used_codes: Vec", "#[serde(skip)] used_codes: Vec")],
        ["wallet-long does not come back equal from serde"],
        try_out=answers("/wallets/long/redeem", {"code": "welcome"}, 422, "used"),
        problems=(("unstorable-state",), ()),
    ),
    "add a field to a row": Accepted(
        [
            R("views.rs", "    balance: i64,", "balance: i64, events: u32,"),
            R(
                "views.rs",
                'rows.put("", Self { balance: wallet.balance });',
                "let balance = wallet.balance;"
                'rows.update("", move |row| *row = Self { balance, events: row.events + 1 });',
            ),
        ],
        ["the view balance is rebuilt"],
        try_out=reads("/views/balance/long", {"balance": 1000, "events": 14}),
        try_out_afterwards=reads("/views/balance/long", {"balance": 1000}),
    ),
    "change what a view computes": Accepted(
        [R("views.rs", "balance: wallet.balance }", "balance: wallet.balance.min(999) }")],
        ["the view balance is rebuilt"],
        meanwhile={"row/long": 999},
    ),
    "change what a shared view computes": Accepted(
        [R("views.rs", "row.total += owed", "row.total += owed * 2")],
        ["the view takings is rebuilt"],
        meanwhile={"takings": 240},
    ),
    "set a shared total where it was added to": Accepted(
        [R("views.rs", "row.total += owed", "row.total = owed")],
        ["the view takings is rebuilt"],
        meanwhile={"takings": 60},
    ),
    "change which rows a listing has": Accepted(
        [R("views.rs", ">= 500", ">= 50")], ["the view balance is rebuilt"], meanwhile={"rich": ["ann", "bob", "long"]}
    ),
    "add a listing": Accepted(
        [R("views.rs", "vec![ListedBy", 'vec![ListedBy::new("all", |_| ""), ListedBy')], ["the view balance is rebuilt"]
    ),
    "add a view": Accepted(
        registered(".projection::<Activity>()", NEW_VIEW),
        ["the view activity is new"],
        try_out=reads("/views/activity/long", {"events": 14}),
    ),
    "remove a view": Accepted(
        [R("main.rs", ".projection::<views::Takings>()", "")],
        ["the view takings is retired"],
        meanwhile={"takings": None},
        try_out=is_retired,
    ),
    "add a unique rule": Accepted(
        [R("wallet.rs", "fn evolve(", f"{HANDLES_ARE_UNIQUE} fn evolve(")],
        ["the unique handle values of earlier events are backfilled"],
        try_out=one_holder_of_each_handle,
    ),
    "remove a unique rule": Accepted(
        [R("bill.rs", "let Event::Issued(terms) = event else", "let (Event::Issued(terms), 0) = (event, 1) else")],
        try_out=answers("/bills/extra/issue", TERMS, 200),
        try_out_afterwards=answers("/bills/other/issue", TERMS, 422, "number-taken"),
    ),
    "add a saga": Accepted(
        registered(".saga::<Cashback>()", NEW_SAGA),
        ["the saga cashback is new, and starts at this deploy"],
        meanwhile={"wallet/bob": 53, "row/bob": 53},
        afterwards={"wallet/bob": 63, "row/bob": 63},
    ),
    "add an effect": Accepted(
        registered(".effect(Thank)", NEW_EFFECT),
        ["the effect thank is new, and starts at this deploy"],
        meanwhile={"thanks/first": 1},
        afterwards={"thanks/first": 1},
    ),
    "remove an effect": Accepted(
        [R("main.rs", ".effect(billing::ChargeCard)", "")],
        ["the effect charge-card is removed"],
        meanwhile={"charge/first": None},
    ),
    "remove a publisher": Accepted(
        [R("main.rs", ".publisher::<billing::BillPaid>()", "")],
        ["the publisher market.paid.v1 is removed"],
        meanwhile={"message/first": None},
    ),
    "add a second publisher of one type": Accepted(
        registered(".publisher::<WalletPaid>()", SECOND_PUBLISHER),
        ["the publisher market.paid.v1 is new, and starts at this deploy"],
        meanwhile={"message/ann": 1},
        afterwards={"message/ann": 1},
    ),
}


def problems(market):
    return tuple(sorted({problem["kind"] for problem in market.json("verify")["problems"]}))


def deploy_and_roll_back(market, seeded, deploy, edit):
    """Gives the views' states and generations after each."""
    deploy(edit.changes)
    findings = [finding["what"] for finding in market.json("compare")["findings"]]
    assert len(findings) == len(edit.findings), findings
    assert all(piece in finding for piece, finding in zip(edit.findings, findings, strict=True)), findings
    views = []
    for facts, try_out, known in [
        (edit.meanwhile, edit.try_out, edit.problems[0]),
        (edit.afterwards, edit.try_out_afterwards, edit.problems[1]),
    ]:
        with market.day():
            if try_out:
                try_out(market)
            market.assert_right(but=facts)
            assert problems(market) == known
            views.append(market.views())
        market.program = seeded.program
    return views


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_needs_nothing_and_rebuilds_no_view(market, seeded, deploy, name):
    assert HARMLESS[name].findings == []
    before = market.views()
    assert deploy_and_roll_back(market, seeded, deploy, HARMLESS[name]) == [before, before]


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_edit_carries_on(market, seeded, deploy, name):
    deploy_and_roll_back(market, seeded, deploy, DECLARED[name])


@pytest.mark.parametrize("name", HANDLED)
def test_the_store_handles_an_edit(market, seeded, deploy, name):
    deploy_and_roll_back(market, seeded, deploy, HANDLED[name])


def test_another_claim_goes_through_once_it_is_confirmed_and_so_does_the_way_back(market):
    for claim in ["org", WITH_TENANTS[1]]:
        with market.day(["--tenant-claim", claim, "--confirm", f"TenantClaim={claim}"]):
            market.assert_right()


def test_a_fingerprint_covers_a_module_named_like_a_folder_that_it_passes_over(market, tmp_path):
    moved = [
        Move("wallet.rs", "tests/wallet.rs"),
        R("main.rs", "mod wallet;", '#[path = "tests/wallet.rs"] mod wallet;'),
    ]
    market.program = build(tmp_path / "earlier", moved)
    with market.day():
        market.assert_right()
    market.program.unlink()
    market.program = build(tmp_path / "build", [R("wallet.rs", "u64 = 5", "u64 = 6"), *moved])
    assert not market.json("compare")["running"]


def test_a_saga_may_stop_setting_one_of_its_two_timers(market, tmp_path):
    remind = 'steps.set_timer::<Bill>("remind", due, event.stream.id(), Step::Lapse { penalty: 0 });'
    market.program = build(tmp_path / "earlier", [R("billing.rs", "steps.set_timer", f"{remind} steps.set_timer")])
    with market.day():
        market.issue("reminded", A_YEAR)
        market.assert_right()
    market.program.unlink()
    market.program = build(tmp_path / "build", [R("billing.rs", "penalty: 7", "penalty: 8")])
    assert market.json("compare")["findings"] == []

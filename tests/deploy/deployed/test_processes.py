"""Branches, schedules and "not yet" on the same template, with the marketplace example."""

import json

import pytest

from harness.http import Api
from harness.programs import build_of
from harness.stack import Stack
from harness.tools import DEBUG, ROOT
from harness.waiting import until

PROGRAM = DEBUG / "marketplace"


@pytest.fixture(scope="module")
def market(account, tmp_path_factory):
    build = build_of(tmp_path_factory.mktemp("market"), ROOT / "template.yaml", lambda crate: [PROGRAM, crate])
    stack = Stack(account, "processes", build)
    stack.program = PROGRAM
    return stack


@pytest.fixture(scope="module")
def api(market):
    return Api(market.url, market.caller("market-clerk"))


def timers(stack, *arguments):
    done = stack.foldbook("timers", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def pending(stack, stream):
    return {timer["name"]: timer for timer in timers(stack, "list", "--stream", stream)["items"]}


def kinds(api, seller):
    return [event["type"] for event in api.get(f"/sellers/{seller}/events")["items"]]


def after_ticks(stack, what, holds):
    until(what, lambda: stack.invoke("MaintenanceFunction", {"task": "tick"}) and holds())


def test_a_branch_waits_through_a_deploy_and_holds_up_no_other(market, api):
    for seller in ["ann", "closed"]:
        api.post(f"/sellers/{seller}/open", {})
    api.post("/sellers/closed/close", {})
    api.post("/orders/1/place", {"sellers": ["ann", "closed", "late"]})
    until("the refusal", lambda: api.get("/orders/1")["state"]["awaited"] == ["ann", "late"])
    api.post("/orders/1/answer", {"seller": "ann", "accepts": True})
    until("the sale", lambda: "Settled" in kinds(api, "ann"))
    assert pending(market, "order-1")["checkout@late"]["waits"].startswith("not yet: no-shop")

    market.deploy(LogRetentionDays="7")
    api.post("/sellers/late/open", {})
    after_ticks(market, "the late question", lambda: "Asked" in kinds(api, "late"))
    timers(market, "fire", "checkout/deadline", "--stream", "order-1", "--by", "sam", "--reason", "a test")
    until("the end", lambda: "Settled" in kinds(api, "late"))
    assert pending(market, "order-1") == {}


def test_maintenance_runs_a_schedule_for_each_row_and_a_streams_schedule_goes_on(market, api):
    api.post("/sellers/bob/open", {})
    api.post("/orders/2/place", {"sellers": ["bob"]})
    api.post("/orders/2/answer", {"seller": "bob", "accepts": True})
    after_ticks(market, "the rent", lambda: {"RentCharged", "Settled"} <= set(kinds(api, "bob")))

    first = pending(market, "seller-bob")["payouts/payday"]["due"]
    timers(market, "fire", "payouts/payday", "--early", "--stream", "seller-bob", "--by", "sam", "--reason", "a test")
    until("the payout", lambda: "PayoutArrived" in kinds(api, "bob"))
    assert pending(market, "seller-bob")["payouts/payday"]["due"] > first
    assert json.loads(market.foldbook("status", "--json").stdout)["attention"] == []

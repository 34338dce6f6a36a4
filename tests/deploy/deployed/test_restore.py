"""The steps of docs/restoring.md, with a copy of a table standing in for a point-in-time restore."""

import json

import pytest

from harness.http import Api
from harness.stack import Stack
from harness.subscriber import Subscriber
from harness.tools import ROOT
from harness.waiting import until

DEFINITIONS = json.loads((ROOT / "shared/cli/src/local/tables.json").read_text())


def copy(stack, table):
    dynamodb, name = stack.account.client("dynamodb"), f"{stack.name}-{table}-2"
    made = dynamodb.create_table(TableName=name, **DEFINITIONS[table])["TableDescription"]
    for item in stack.items(f"{table.title()}Table"):
        dynamodb.put_item(TableName=name, Item=item)
    return made


def test_a_stack_goes_on_from_restored_tables(account):
    stack = Stack(account, "restored")
    api, subscriber = Api(stack.url, stack.caller("restorer")), Subscriber(stack)
    holder = {"name": "Ada Lovelace", "email": "ada@example.com"}
    api.post("/accounts/1/open", {"currency": "EUR", "holder": holder})
    api.post("/accounts/1/deposit", {"amount": 10})
    subscriber.wait_for("account-1", 1)
    api.get("/views/account-summary/1?min_version=2")
    events, state, keys = (copy(stack, table) for table in ("events", "state", "keys"))
    api.post("/accounts/1/deposit", {"amount": 500})
    subscriber.wait_for("account-1", 2)
    assert api.get("/views/account-summary/1?min_version=3")["data"]["balance"] == 510

    stack.deploy(
        RestoredEventsTable=events["TableName"],
        RestoredEventsStreamArn=events["LatestStreamArn"],
        RestoredStateTable=state["TableName"],
        RestoredKeysTable=keys["TableName"],
    )
    stack.run_job({"task": "reconcile"})
    stack.run_job({"task": "rebuild", "view": "account-summary"})

    assert api.get("/accounts/1")["state"]["holder"] == holder
    assert api.get("/views/account-summary/1")["data"]["balance"] == 10
    assert api.post("/accounts/1/deposit", {"amount": 7})["version"] == 3
    assert api.get("/views/account-summary/1?min_version=3")["data"]["balance"] == 17
    *_, lost, after = subscriber.wait_for("account-1", 3)
    assert (lost["data"]["balance"], after["data"]["balance"]) == (510, 17)
    assert lost["data"]["version"] == after["data"]["version"]
    assert lost["id"] != after["id"]

    # A parameter that is forgotten would bring the abandoned table back.
    with pytest.raises(RuntimeError, match=f"Leave={keys['TableName']}"):
        stack.deploy(RestoredKeysTable='""')
    until("the rollback", lambda: stack.status() == "UPDATE_ROLLBACK_COMPLETE")
    stack.refresh()
    assert stack.outputs["KeysTable"] == keys["TableName"]
    stack.deploy(Confirm=f"Leave={keys['TableName']}")
    assert stack.outputs["KeysTable"] == stack.ids["KeysTable"]

"""docs/restoring.md on deployed stacks. A copy of a table stands in for its past, and for a backup vault."""

import json
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from harness.http import Api
from harness.proxy import with_a_past
from harness.sql import balances
from harness.stack import Stack
from harness.subscriber import Subscriber
from harness.tools import ROOT, environment
from harness.waiting import until

DEFINITIONS = json.loads((ROOT / "shared/cli/src/local/tables.json").read_text())
HOLDER = {"name": "Ada Lovelace", "email": "ada@example.com"}


def copy(stack, table, account=None):
    dynamodb, name = (account or stack.account).client("dynamodb"), f"{stack.name}-{table}-2"
    made = dynamodb.create_table(TableName=name, **DEFINITIONS[table])["TableDescription"]
    for item in stack.items(f"{table.title()}Table"):
        dynamodb.put_item(TableName=name, Item=item)
    return made


def tick(stack):
    return stack.invoke("MaintenanceFunction", {"task": "tick"})


def pay(stack, payment, amount):
    data = {"account": "1", "amount": amount, "currency": "EUR"}
    event = {"specversion": "1.0", "source": "/payments", "id": payment, "type": "payment.received.v1", "data": data}
    stack.account.client("sqs").send_message(
        QueueUrl=stack.outputs["InboxQueueUrl"],
        MessageBody=json.dumps(event),
        MessageGroupId="1",
        MessageDeduplicationId=str(uuid4()),
    )


def balance(api):
    return api.get("/accounts/1")["state"]["balance"]


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_restore_that_is_killed_goes_on_and_the_next_deploy_keeps_its_tables(account, tmp_path):
    stack = Stack(account, "rewound")
    api, subscriber = Api(stack.url, stack.caller("rewinder")), Subscriber(stack)
    tick(stack)
    api.post("/accounts/1/open", {"currency": "EUR"})
    api.post("/accounts/ada/open", {"currency": "EUR", "holder": HOLDER})
    pay(stack, "kept", 10)
    until("the feed", lambda: api.get("/feed")["position"] == 3)
    first = dict(stack.outputs)
    past = {first[f"{table.title()}Table"]: copy(stack, table)["TableName"] for table in ("events", "state")}
    moment = datetime.now(UTC).isoformat()
    pay(stack, "lost", 500)
    lost_message = subscriber.wait_for("account-1", 2)[-1]
    until("the feed", lambda: api.get("/feed")["position"] == 4)
    api.post("/subjects/account-ada/forget")

    def in_duckdb():
        succeeds(stack.foldbook("events", "--into", str(tmp_path / "events")))
        return balances(tmp_path / "events")["default", "account-1"]

    assert in_duckdb() == 510

    report = tmp_path / "lost.jsonl"
    arguments = ["restore", "--to", moment, "--report", str(report)]
    asked = []

    def kill_at_a_table():
        """At the first run's first table, and the second run's second."""
        asked.append(True)
        if len(asked) in (1, 3):
            doomed.kill()

    with with_a_past(account.endpoint, past, kill_at_a_table) as through:
        unconfirmed = stack.foldbook(*arguments, through=through)
        assert "Every later commit is lost" in unconfirmed.stderr and "nothing was done" in unconfirmed.stderr
        assert balance(api) == 510

        command = [stack.program, *arguments, "--yes", "--stack", stack.name]
        doomed = subprocess.Popen(command, env=environment(through), stderr=subprocess.DEVNULL)
        assert doomed.wait(timeout=120) == -9
        succeeds(stack.foldbook("restore", "--give-up"))
        assert balance(api) == 510

        doomed = subprocess.Popen(command, env=environment(through), stderr=subprocess.DEVNULL)
        assert doomed.wait(timeout=120) == -9
        assert api.send("GET", "/accounts/1").status == 503
        assert "restoring" in stack.foldbook("status", "--json").stdout
        assert "has not ended" in stack.foldbook("restore", "--to", "2020-01-01T00:00:00Z", through=through).stderr
        summary = json.loads(succeeds(stack.foldbook(*arguments, "--json", through=through)))

    stack.refresh()
    assert summary["lost"] == {"commit": 1, "message": 1, "effect": 0, "inbox": 2}
    lines = {(line["kind"], line["id"]) for line in map(json.loads, report.read_text().splitlines())}
    # The payment that was kept came within the two minutes that a recovery doubts.
    assert lines > {("message", lost_message["id"]), ("inbox", "lost"), ("inbox", "kept")}
    assert api.get("/views/account-summary/1")["data"]["balance"] == balance(api) == in_duckdb() == 10
    assert api.get("/accounts/ada")["state"]["holder"] == {"forgotten": True}
    stopped = api.send("GET", "/feed?after=4")
    assert (stopped.status, stopped.body["position"]) == (409, 3)

    for payment, amount in [("lost", 500), ("kept", 10), ("lost", 500), ("new", 1)]:
        pay(stack, payment, amount)
    until("the payments", lambda: api.get("/views/account-summary/1")["data"]["balance"] == 511)
    restored = dict(stack.outputs)
    assert restored["EventsTable"] != first["EventsTable"] and restored["StateTable"] != first["StateTable"]
    stack.deploy(LogRetentionDays="7")
    assert stack.outputs == restored
    assert balance(api) == in_duckdb() == 511
    succeeds(stack.foldbook("verify"))
    assert stack.faults("backups") == stack.faults("stream") == []


def test_a_stack_that_is_pointed_at_restored_tables_by_hand_recovers_by_itself(account):
    stack = Stack(account, "restored")
    api, subscriber = Api(stack.url, stack.caller("restorer")), Subscriber(stack)
    tick(stack)
    api.post("/accounts/1/open", {"currency": "EUR", "holder": HOLDER})
    api.post("/accounts/1/deposit", {"amount": 10})
    subscriber.wait_for("account-1", 1)
    api.get("/views/account-summary?prefix=1&min_version=2")
    events, state, keys = (copy(stack, table) for table in ("events", "state", "keys"))
    api.post("/accounts/1/deposit", {"amount": 500})
    subscriber.wait_for("account-1", 2)
    assert api.get("/views/account-summary?prefix=1&min_version=3")["items"][0]["data"]["balance"] == 510
    api.post("/subjects/account-1/forget")

    stack.deploy(
        RestoredEventsTable=events["TableName"],
        RestoredEventsStreamArn=events["LatestStreamArn"],
        RestoredStateTable=state["TableName"],
        RestoredKeysTable=keys["TableName"],
    )

    def row_after_a_tick():
        answer = api.send("GET", "/views/account-summary/1")
        assert answer.status in (200, 503)
        tick(stack)
        return answer.body.get("data")

    assert until("the recovery", row_after_a_tick, seconds=180)["balance"] == 10
    assert api.get("/accounts/1")["state"]["holder"] == {"forgotten": True}
    assert api.post("/accounts/1/deposit", {"amount": 7})["version"] == 3
    assert api.get("/views/account-summary?prefix=1&min_version=3")["items"][0]["data"]["balance"] == 17
    *_, lost, after = subscriber.wait_for("account-1", 3)
    assert (lost["data"]["balance"], after["data"]["balance"]) == (510, 17)
    assert lost["data"]["version"] == after["data"]["version"]
    assert lost["id"] != after["id"]
    assert stack.ids["KeysTable"] in stack.faults("copies")[0]["cause"]

    # A parameter that is forgotten would bring the abandoned table back.
    with pytest.raises(RuntimeError, match=f"Leave={keys['TableName']}"):
        stack.deploy(RestoredKeysTable='""')
    until("the rollback", lambda: stack.status() == "UPDATE_ROLLBACK_COMPLETE")
    stack.refresh()
    assert stack.outputs["KeysTable"] == keys["TableName"]
    stack.deploy(Confirm=f"Leave={keys['TableName']}")
    assert stack.outputs["KeysTable"] == stack.ids["KeysTable"]


def test_the_service_starts_in_a_second_region_from_copies_without_the_first_regions_key(account, tmp_path):
    elsewhere = replace(account, region="eu-north-1")
    second_key = elsewhere.client("kms").create_key()["KeyMetadata"]["Arn"]
    home = Stack(account, "home", SecondKmsKeyArn=second_key)
    api = Api(home.url, home.caller("at-home"))
    tick(home)
    assert "THERE IS NO COPY" in home.foldbook("doctor", "--skip", "append,view,topic,queue,key,bucket,roles").stdout
    api.post("/accounts/1/open", {"currency": "EUR", "holder": HOLDER})
    api.post("/accounts/1/deposit", {"amount": 10})
    api.post("/accounts/gone/open", {"currency": "EUR", "holder": {"name": "Bob", "email": "bob@example.com"}})
    copies = [f"--{table}-table={copy(home, table, elsewhere)['TableName']}" for table in ("events", "state", "keys")]
    # The bucket's copy is the newest of the four.
    api.post("/subjects/account-gone/forget")
    s3, bucket = account.client("s3"), home.outputs["Bucket"]
    elsewhere.client("s3").create_bucket(
        Bucket="copied", CreateBucketConfiguration={"LocationConstraint": "eu-north-1"}
    )
    for name in [each["Key"] for each in s3.list_objects_v2(Bucket=bucket)["Contents"]]:
        body = s3.get_object(Bucket=bucket, Key=name)["Body"].read()
        elsewhere.client("s3").put_object(Bucket="copied", Key=name, Body=body)
    account.client("kms").disable_key(KeyId=home.outputs["KmsKey"])

    away = Stack(elsewhere, "away", ExistingKmsKeyArn=second_key)
    tick(away)
    mixed_up = away.foldbook("restore", copies[0].replace("--events", "--keys"), "--yes")
    assert "has not the keys and indexes of a keys table" in mixed_up.stderr
    elsewhere.client("s3").create_bucket(Bucket="empty", CreateBucketConfiguration={"LocationConstraint": "eu-north-1"})
    assert "is no store's bucket" in away.foldbook("restore", *copies, "--bucket=empty", "--yes").stderr
    succeeds(away.foldbook("restore", *copies, "--bucket=copied", "--yes", "--report", str(tmp_path / "lost.jsonl")))
    away.refresh()

    api = Api(away.url, away.caller("away"), region=elsewhere.region)
    assert api.get("/accounts/1")["state"]["holder"] == HOLDER
    assert api.get("/accounts/gone")["state"]["holder"] == {"forgotten": True}
    assert api.send("POST", "/accounts/2/open", {"currency": "EUR", "holder": HOLDER}).body["code"] == "email-taken"
    api.post("/accounts/1/deposit", {"amount": 7})
    assert api.get("/views/account-summary?prefix=1&min_version=3")["items"][0]["data"]["balance"] == 17

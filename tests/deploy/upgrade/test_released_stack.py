"""A stack of the first release's template and functions, updated under load. `scripts/check-upgrade` runs this."""

import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.http import Api
from harness.ministack import ministack
from harness.programs import build_of
from harness.stack import Stack
from harness.subscriber import Subscriber
from harness.tools import DEBUG, ROOT
from harness.waiting import until

ACCOUNTS = ["a", "b"]
TOO_OLD = "this release is too old"
HOLDER = {"name": "Ada Lovelace", "email": "ada@example.com"}
DATA = ["EventsTable", "StateTable", "ViewsTable", "KeysTable", "Bucket", "KmsKey", "Topic", "InboxQueue", "JobsQueue"]


@pytest.fixture
def builds(tmp_path_factory):
    def build(template, programs):
        return build_of(tmp_path_factory.mktemp("build"), template, lambda crate: [programs / crate])

    old_template, old_programs = Path(os.environ["FOLDBOOK_RELEASED_TEMPLATE"]), Path(os.environ["FOLDBOOK_RELEASED"])
    return {
        "released": build(old_template, old_programs),
        "new library": build(old_template, DEBUG),
        "new": build(ROOT / "template.yaml", DEBUG),
    }


@contextmanager
def deposits(api):
    """Deposits 1 after 1 into each account, and gives the versions that were acknowledged."""
    acknowledged, is_over = {account: [] for account in ACCOUNTS}, threading.Event()

    def work(account):
        for key in itertools.takewhile(lambda _: not is_over.wait(0.3), itertools.count()):
            path, headers = f"/accounts/{account}/deposit", {"Idempotency-Key": str(key)}

            def send(path=path, headers=headers):
                return api.send("POST", path, {"amount": 1}, headers)

            answer = until("an acknowledgement", send, lambda answer: answer.status == 200)
            acknowledged[account].append(answer.body["version"])

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, account) for account in ACCOUNTS]
        try:
            yield acknowledged
        finally:
            is_over.set()
        for worker in workers:
            worker.result()


@contextmanager
def says_too_old(stack):
    def complaints():
        return sum(TOO_OLD in line for line in stack.logs())

    before = complaints()
    yield
    until("the cause in the log", lambda: complaints() > before)


def test_it_is_updated_rolled_back_updated_again_and_raised(builds, tmp_path):
    with ministack(tmp_path) as account:
        stack = Stack(account, "bank", builds["released"])
        api, subscriber = Api(stack.url, stack.caller("teller")), Subscriber(stack)
        data = [stack.ids[name] for name in DATA]
        api.post("/accounts/a/open", {"currency": "EUR", "holder": HOLDER})
        api.post("/accounts/b/open", {"currency": "EUR"})
        assert "knows no probe" in stack.foldbook("doctor").stdout

        def go_on():
            due = len(acknowledged["a"]) + 5
            until("more deposits", lambda: len(acknowledged["a"]) >= due)
            view = f"/views/account-summary/a?min_version={due + 1}"
            until("the view", lambda: api.send("GET", view).status == 200)

        with deposits(api) as acknowledged:
            go_on()
            for build in ["new library", "new", "released", "new"]:
                stack.build = builds[build]
                stack.deploy()
                assert [stack.ids[name] for name in DATA] == data, f"the deploy of {build} replaced a resource"
                go_on()
            raised = stack.foldbook("raise-format", "--yes")
            assert "format 2" in raised.stdout, raised.stderr
            go_on()

        doctor = stack.foldbook("doctor", "--skip", "alarms")
        assert doctor.returncode == 0, doctor.stdout
        until("all consumers", lambda: stack.foldbook("reconcile", "--check").returncode == 0)
        assert stack.foldbook("verify").returncode == 0
        assert api.get("/accounts/a")["state"]["holder"] == HOLDER
        fed = api.get("/feed?after=0&limit=1000")["items"]
        for name, versions in acknowledged.items():
            assert versions == list(range(2, len(versions) + 2))
            assert api.get(f"/accounts/{name}")["state"]["balance"] == len(versions)
            assert api.get(f"/views/account-summary/{name}")["data"]["balance"] == len(versions)
            assert [event["version"] for event in fed if event["stream"] == f"account-{name}"] == [1, *versions]
            published = subscriber.wait_for(f"account-{name}", len(versions))
            assert list(dict.fromkeys(event["data"]["version"] for event in published)) == versions

        stack.build = builds["released"]
        stack.deploy()
        with says_too_old(stack):
            assert api.send("GET", "/views/account-summary/a").status == 500
        for function, sample in [("RelayFunction", "relay-insert"), ("InboxFunction", "inbox-payment")]:
            batch = json.loads((ROOT / f"events/{sample}.json").read_text())
            with says_too_old(stack):
                assert stack.invoke(function, batch)["batchItemFailures"], f"{function} went on"
        with pytest.raises(RuntimeError, match=TOO_OLD):
            stack.invoke("MaintenanceFunction", {"task": "tick"})

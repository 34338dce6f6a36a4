"""Current rows, live notices and event files, under the functions' own roles and with tenants."""

import json
import shutil
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from websockets.sync.client import connect

from harness.cognito import Pool
from harness.http import Api
from harness.sql import balances
from harness.stack import Stack
from harness.waiting import until


@pytest.fixture(scope="module")
def pool(account):
    return Pool(account)


@pytest.fixture(scope="module")
def live(account, pool):
    chosen = {"LiveNotices": "true", "EventFiles": "true", "TenantClaim": "cognito:groups", "AllowIamCallers": "true"}
    stack = Stack(account, "live", **chosen, **pool.parameters)
    stack.invoke("MaintenanceFunction", {"task": "tick"})
    return stack


def staff(live, tenant):
    return Api(live.url + "/_iam", live.caller(f"staff-of-{tenant}"), {"X-Foldbook-Tenant": tenant})


@contextmanager
def watching(live, api, path, status):
    with connect(live.live_url.replace("http", "ws"), proxy=None) as socket:
        socket.send("hello")
        name = json.loads(socket.recv(timeout=90))["socket"]
        assert api.send("GET", f"{path}?watch={quote(name, safe='')}").status == status
        yield socket


def test_a_notice_reaches_its_watcher_and_neither_another_tenant_nor_a_stranger(live, pool):
    users = {"ada": "acme", "eve": "acme", "gus": "globex"}
    ada, eve, gus = (Api(live.url, headers=pool.sign_in(f"live-{user}", tenant)) for user, tenant in users.items())
    path = "/views/account-summary/1"
    for owner in [ada, gus]:
        owner.post("/accounts/1/open", {"currency": "EUR"})
        until("the row", lambda owner=owner: owner.send("GET", path).status == 200)
    with watching(live, ada, path, 200):
        pass
    with (
        watching(live, ada, path, 200) as own,
        watching(live, eve, path, 403) as denied,
        watching(live, gus, path, 200) as foreign,
    ):

        def watches():
            return sum(item["pk"]["S"].startswith("watch#") for item in live.items("StateTable"))

        until("the watches", watches, lambda count: count == 3)
        staff(live, "acme").post("/accounts/1/deposit", {"amount": 5})
        assert json.loads(own.recv(timeout=90)) == {"path": path, "version": 2}
        until("the end of both of Ada's watches", watches, lambda count: count == 1)
        for socket in [denied, foreign]:
            socket.send("hello")
            assert list(json.loads(socket.recv(timeout=90))) == ["socket"]
    assert not [line for line in live.logs() if "a live notice is late" in line]


def test_a_write_is_read_back_while_the_relay_cannot_run(live):
    api = staff(live, "initech")
    with live.without("RelayFunction"):
        api.post("/accounts/1/open", {"currency": "EUR"})
        version = api.post("/accounts/1/deposit", {"amount": 9})["version"]
        path = f"/views/account-summary/1?min_version={version}"
        current = api.send("GET", path)
        assert current.body["data"]["balance"] == 9
        assert api.send("GET", path, headers={"If-None-Match": current.headers["etag"]}).status == 304
        assert api.send("GET", "/views/account-summary/1").status == 404


def test_the_stack_keeps_event_files_and_the_command_goes_on_from_them(live, tmp_path):
    api, s3, bucket = staff(live, "hooli"), live.account.client("s3"), live.outputs["Bucket"]
    api.post("/accounts/1/open", {"currency": "EUR"})
    for position, amount in enumerate([3, 4], start=2):
        api.post("/accounts/1/deposit", {"amount": amount})
        until("the feed", lambda position=position: api.get("/feed")["position"] == position)
        assert live.invoke("MaintenanceFunction", {"task": "event-files"})["events"] > 0

    for key in (own["Key"] for own in s3.list_objects_v2(Bucket=bucket, Prefix="events/tenant=hooli/")["Contents"]):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        with (tmp_path / key).open("wb") as file:
            shutil.copyfileobj(s3.get_object(Bucket=bucket, Key=key)["Body"], file)
    assert balances(tmp_path / "events") == {("hooli", "account-1"): 7}
    again = live.foldbook("events", "--into", f"s3://{bucket}/events", "--tenant", "hooli", "--json")
    assert json.loads(again.stdout)["events"] == 0, again.stderr

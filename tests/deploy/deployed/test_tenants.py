"""The ledger with tenants. A user's one Cognito group is their tenant."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from harness.cognito import Pool
from harness.http import Api
from harness.stack import Stack
from harness.subscriber import Subscriber
from harness.waiting import until


@pytest.fixture(scope="module")
def pool(account):
    return Pool(account)


@pytest.fixture(scope="module")
def saas(account, pool):
    return Stack(account, "saas", TenantClaim="cognito:groups", AllowIamCallers="true", **pool.parameters)


def test_two_tenants_have_the_same_account_id_and_see_only_their_own(saas, pool):
    subscriber, service = Subscriber(saas), Api(saas.url + "/_iam", saas.caller("billing"))
    users = {name: Api(saas.url, headers=pool.sign_in(f"at-{name}", name)) for name in ["acme", "acme2"]}
    for amount, (tenant, user) in enumerate(users.items(), start=1):
        assert service.send("GET", "/accounts/1", headers={"X-Foldbook-Tenant": tenant}).status == 404
        user.post("/accounts/1/open", {"currency": "EUR", "holder": {"name": tenant, "email": "a@example.com"}})
        service.post("/accounts/1/deposit", {"amount": amount}, {"X-Foldbook-Tenant": tenant})

    for amount, (tenant, user) in enumerate(users.items(), start=1):
        row = until(
            "the view", lambda user=user: user.send("GET", "/views/account-summary/1?min_version=2").body.get("data")
        )
        assert (row["balance"], user.get("/accounts/1")["state"]["holder"]["name"]) == (amount, tenant)
        assert [event["tenant"] for event in subscriber.wait_for(f"{tenant}/account-1", 1)] == [tenant]

    assert users["acme"].send("GET", "/accounts/1", headers={"X-Foldbook-Tenant": "acme2"}).status == 403
    assert Api(saas.url, headers=pool.sign_in("nobody")).send("GET", "/accounts/1").body["code"] == "no-tenant"
    assert service.send("GET", "/accounts/1").status == 400
    answered = [json.loads(line) for line in saas.logs() if '"answered"' in line]
    assert {"acme", "acme2"} <= {line["span"].get("tenant") for line in answered}


def operate(stack, *arguments):
    done = stack.foldbook(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_transfer_that_falls_due_during_a_move_is_paid_once(account, saas, pool, tmp_path):
    target = Stack(account, "saas-new", TenantClaim="cognito:groups", **pool.parameters)
    mover, file = pool.sign_in("at-globex", "globex"), str(tmp_path / "globex.jsonl")
    old, new = Api(saas.url, headers=mover), Api(target.url, headers=mover)
    for name in ["payer", "payee"]:
        old.post(f"/accounts/{name}/open", {"currency": "EUR"})
    service = Api(saas.url + "/_iam", saas.caller("treasury"))
    service.post("/accounts/payer/deposit", {"amount": 100}, {"X-Foldbook-Tenant": "globex"})
    due = datetime.now(UTC) + timedelta(seconds=30)
    old.post("/transfers/t/request", {"from": "payer", "to": "payee", "amount": 9, "execute_at": due.isoformat()})

    operate(saas, "tenants", "pause", "globex")
    assert old.send("POST", "/accounts/payer/withdraw", {"amount": 1}).status == 503
    Api(saas.url, headers=pool.sign_in("at-initech", "initech")).post("/accounts/1/open", {"currency": "EUR"})
    operate(saas, "export", file, "--tenant", "globex", "--with-keys")
    operate(target, "import", file)

    def transfers():
        for stack in [saas, target]:
            stack.invoke("MaintenanceFunction", {"task": "tick"})
        return [api.get("/transfers/t")["state"]["status"] for api in [old, new]]

    until("the transfer's time", lambda: datetime.now(UTC) > due + timedelta(seconds=2))
    assert transfers() == ["scheduled", "scheduled"]
    operate(target, "tenants", "resume", "globex")
    until("the transfer", transfers, lambda seen: seen == ["scheduled", "completed"])
    until("the view", lambda: new.get("/views/account-summary/payee")["data"]["balance"] == 9)
    assert [api.get("/accounts/payer")["state"]["balance"] for api in [old, new]] == [100, 91]

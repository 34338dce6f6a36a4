"""A whole service on the same template: the tickets example, with tokens, IAM, a webhook, secrets and a browser."""

import hashlib
import hmac
import json

import pytest

from harness.cognito import Pool
from harness.http import Api
from harness.programs import build_of
from harness.services import outside_services
from harness.stack import Stack
from harness.template import FUNCTION_ROLES
from harness.tools import DEBUG, REGION, ROOT
from harness.waiting import until

PROGRAM = DEBUG / "tickets-lambda"
SHOP = "https://shop.example"
BANK_SECRET, SERVICES_TOKEN = "secret-of-the-bank", "token-of-the-services"


@pytest.fixture(scope="module")
def services():
    with outside_services() as services:
        yield services


@pytest.fixture(scope="module")
def pool(account):
    return Pool(account)


@pytest.fixture(scope="module")
def tickets(account, pool, services, tmp_path_factory):
    build = build_of(tmp_path_factory.mktemp("tickets"), ROOT / "template.yaml", lambda crate: [PROGRAM, crate])
    opened = {"AllowIamCallers": "true", "PublicRoutes": "true", "CorsOrigins": SHOP}
    stack = Stack(account, "tickets", build, **opened, **pool.parameters)
    stack.program = DEBUG / "tickets"
    path, ssm = stack.outputs["SettingsPath"], account.client("ssm")
    ssm.put_parameter(Name=f"{path}/commands/BANK_SECRET", Value=BANK_SECRET, Type="SecureString")
    ssm.put_parameter(Name=f"{path}/effects/SERVICES_URL", Value=services[0], Type="String")
    account.client("secretsmanager").create_secret(Name=f"{path}/effects/SERVICES_TOKEN", SecretString=SERVICES_TOKEN)
    service = Api(stack.url + "/_iam", stack.caller("promoter"))
    service.post("/shows/tosca/announce", {"venue": "opera", "price": 4000, "seats": 50})
    return stack


@pytest.fixture(scope="module")
def ada(tickets, pool):
    return Api(tickets.url, headers=pool.sign_in("ada"))


def held_order(buyer):
    order = buyer.post("/orders/buy", {"show": "tosca", "seats": 1, "email": "buyer@example.com"})["id"]
    until("the hold", lambda: buyer.get(f"/orders/{order}")["state"]["status"] == "held")
    return order


def kinds(buyer, order):
    return [event["type"] for event in buyer.get(f"/orders/{order}/events")["items"]]


def test_doctor_names_a_webhook_that_the_gateway_keeps_out(tickets):
    assert tickets.faults("routes") == []
    tickets.deploy(PublicRoutes="false")
    try:
        assert Api(tickets.url).send("POST", "/_public/bank", {}).body == {"message": "Unauthorized"}
        (fault,) = tickets.faults("routes")
    finally:
        tickets.deploy(PublicRoutes="true")
    assert "/_public/bank" in fault["cause"]
    assert 'PublicRoutes = "true"' in fault["mend"]


def test_a_signed_webhook_pays_once_and_a_forged_one_changes_nothing(tickets, ada):
    order = held_order(ada)
    transfer = {"transfer_id": "t1", "order": order, "amount": 4000}

    def send(secret):
        signature = hmac.new(secret.encode(), json.dumps(transfer).encode(), hashlib.sha256).hexdigest()
        return Api(tickets.url).send("POST", "/_public/bank", transfer, {"X-Bank-Signature": signature})

    forged = send("a guess")
    assert (forged.status, kinds(ada, order)) == (401, ["Placed", "Held"])
    assert "does not match" in forged.body["detail"]
    assert [send(BANK_SECRET).body for _ in range(3)] == [{"status": "handled"}] * 3
    assert kinds(ada, order) == ["Placed", "Held", "Paid", "TicketIssued"]


def test_every_other_route_needs_a_caller(tickets, ada):
    paths = ada.get("/openapi.json")["paths"]
    routes = [(method.upper(), path) for path in paths for method in paths[path] if not path.startswith("/_public/")]
    assert ("POST", "/orders/buy") in routes
    for method, path in routes:
        path = path.replace("{", "").replace("}", "")
        statuses = [Api(tickets.url).send(method, prefix + path).status for prefix in ["", "/_public", "/_iam"]]
        assert statuses == [401, 401, 403], f"{method} {path}"


def test_an_effect_runs_on_a_worker_with_a_secret_that_the_relay_cannot_read(tickets, ada, services):
    order = held_order(ada)
    ada.post(f"/orders/{order}/pay", {"card_token": "visa"})
    until("the charge", lambda: "Paid" in kinds(ada, order))
    assert ("/charges", f"Bearer {SERVICES_TOKEN}") in services[1]

    path = tickets.outputs["SettingsPath"]
    secret = tickets.account.client("secretsmanager").describe_secret(SecretId=f"{path}/effects/SERVICES_TOKEN")["ARN"]
    parameter = f"arn:aws:ssm:{REGION}:{secret.split(':')[4]}:parameter{path}/commands/BANK_SECRET"

    def readers(action, resource):
        return {role for role in FUNCTION_ROLES if tickets.may(role, action, resource)}

    assert readers("secretsmanager:GetSecretValue", secret) == {"WorkerRole", "MaintenanceRole"}
    assert readers("ssm:GetParameter", parameter) == {"CommandRole"}
    logs = tickets.logs()
    assert logs
    assert not [line for line in logs if SERVICES_TOKEN in line or BANK_SECRET in line]


def test_a_preflight_from_a_named_origin_passes_and_another_does_not(tickets, ada):
    def preflight(origin):
        asked = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return Api(tickets.url).send("OPTIONS", "/orders/buy", headers=asked)

    named = preflight(SHOP)
    assert (named.status // 100, named.headers["access-control-allow-origin"]) == (2, SHOP)
    assert {"authorization", "*"} <= set(named.headers["access-control-allow-headers"].split(","))
    assert "access-control-allow-origin" not in preflight("https://other.example").headers
    assert "etag" in ada.send("GET", "/shows/tosca", headers={"Origin": SHOP}).headers["access-control-expose-headers"]


def test_a_group_in_the_token_makes_staff_and_a_buyer_erases_themselves(tickets, pool, services):
    eve = Api(tickets.url, headers=pool.sign_in("eve"))
    sam = Api(tickets.url, headers=pool.sign_in("sam", "box-office"))
    order = held_order(eve)
    assert eve.send("POST", f"/orders/{order}/cash", {"amount": 4000}).status == 403
    sam.post(f"/orders/{order}/cash", {"amount": 4000})
    assert until("the receipt", lambda: eve.send("GET", f"/orders/{order}/receipt").body.get("paid_at"))

    forget = f"/subjects/{eve.get(f'/orders/{order}')['state']['contact']}/forget"
    assert sam.send("POST", forget).status == 403
    eve.post(forget)
    until(
        "the notice", lambda: tickets.invoke("MaintenanceFunction", {"task": "tick"}) and "/erase" in dict(services[1])
    )

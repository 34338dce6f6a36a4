"""Stacks of c1a89e8's template and functions, updated to today's. `scripts/check-upgrade` builds that release."""

import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness.cognito import Pool
from harness.http import Api
from harness.ministack import ministack
from harness.programs import build_of
from harness.services import outside_services
from harness.stack import Stack
from harness.subscriber import Subscriber
from harness.template import TEMPLATE, resources
from harness.tools import DEBUG, FOLDBOOK, ROOT
from harness.waiting import until

RELEASED = Path(os.environ["FOLDBOOK_RELEASED"])
RELEASED_FORMAT = 2
NEWEST_FORMAT = int(TEMPLATE["Outputs"]["StoreFormat"]["Value"])
FUNCTIONS = [name for name in resources("AWS::Serverless::Function") if name != "CheckFunction"]
ACCOUNTS = ["a", "b"]
HOLDER = {"name": "Ada Lovelace", "email": "ada@example.com"}
DATA = ["EventsTable", "StateTable", "ViewsTable", "KeysTable", "Bucket", "KmsKey", "Topic", "InboxQueue", "JobsQueue"]
# A relay that waits for the migration can hold one batch for its whole timeout.
PATIENCE = 240

# Holds an update, once every function has its new code, until it gets a signal.
GATE = f"""
  Gate:
    Type: AWS::CloudFormation::WaitCondition
    DependsOn: [{", ".join(FUNCTIONS)}]
    CreationPolicy:
      ResourceSignal: {{Timeout: PT8M}}
"""


@pytest.fixture
def account(tmp_path):
    with ministack(tmp_path) as account:
        yield account


@pytest.fixture
def build(tmp_path_factory):
    """Makes the ledger's or the tickets example's build, from a tree's template and a folder of binaries."""

    def build(tree, binaries, *, tickets=False):
        def command_for(crate):
            return [binaries / "tickets-lambda", crate] if tickets else [binaries / crate]

        return build_of(tmp_path_factory.mktemp("build"), tree / "template.yaml", command_for)

    return build


@pytest.fixture
def bank(account, build):
    return Bank(Stack(account, "bank", build(RELEASED, RELEASED / "bin")))


class Bank:
    """The released ledger, and what it has acknowledged."""

    def __init__(self, stack):
        self.stack = stack
        stack.program = RELEASED / "bin/foldbook"
        self.api = Api(stack.url, stack.caller("teller"))
        self.subscriber = Subscriber(stack)
        self.data = [stack.ids[name] for name in DATA]
        self.acknowledged = {account: [] for account in ACCOUNTS}
        self.api.post("/accounts/a/open", {"currency": "EUR", "holder": HOLDER})
        for account in ["b", "payer", "payee", "42"]:
            self.api.post(f"/accounts/{account}/open", {"currency": "EUR"})
        self.api.post("/accounts/payer/deposit", {"amount": 9})
        assert store_format(stack) == RELEASED_FORMAT

    @contextmanager
    def under_load(self):
        """Deposits 1 after 1 into each account, and records the versions that were acknowledged."""
        is_over = threading.Event()

        def work(account):
            for key in itertools.takewhile(lambda _: not is_over.wait(0.5), itertools.count()):

                def send(key=key):
                    headers = {"Idempotency-Key": str(key)}
                    return self.api.send("POST", f"/accounts/{account}/deposit", {"amount": 1}, headers)

                answer = until("an acknowledgement", send, lambda answer: answer.status == 200)
                self.acknowledged[account].append(answer.body["version"])

        with ThreadPoolExecutor() as pool:
            workers = [pool.submit(work, account) for account in ACCOUNTS]
            try:
                self.wait_for_the_view()
                yield
                self.wait_for_the_view()
            finally:
                is_over.set()
            for worker in workers:
                worker.result()

    def wait_for_deposits(self):
        due = len(self.acknowledged["a"]) + 5
        until("more deposits", lambda: len(self.acknowledged["a"]) >= due)

    def wait_for_the_view(self):
        self.wait_for_deposits()
        view = f"/views/account-summary?prefix=a&min_version={self.acknowledged['a'][-1]}"
        until("the view", lambda: self.api.send("GET", view), lambda answer: answer.status == 200, PATIENCE)

    def schedule_a_transfer(self):
        due = datetime.now(UTC) + timedelta(seconds=5)
        request = {"from": "payer", "to": "payee", "amount": 9, "execute_at": due.isoformat()}
        self.api.post("/transfers/timed/request", request)
        until("the timer to be set and due", lambda: status(self.stack)["timers_due"])

    def send_a_payment(self):
        """Pays 250 into account 42, through the inbox queue."""
        (record,) = json.loads((ROOT / "events/inbox-payment.json").read_text())["Records"]
        self.stack.account.client("sqs").send_message(
            QueueUrl=self.stack.outputs["InboxQueueUrl"],
            MessageBody=record["body"],
            MessageGroupId="payments",
            MessageDeduplicationId="payment",
        )

    def balance(self, account):
        return self.api.get(f"/accounts/{account}")["state"]["balance"]

    def assert_that_nothing_is_lost(self):
        stack, api = self.stack, self.api
        assert [stack.ids[name] for name in DATA] == self.data, "a resource was replaced"
        tick_until(stack, "the transfer and the payment", lambda: self.balance("payee") and self.balance("42"))
        tick_until(stack, "all consumers", lambda: stack.foldbook("reconcile", "--check").returncode == 0)
        assert [self.balance(account) for account in ["payer", "payee", "42"]] == [0, 9, 250]
        assert stack.foldbook("verify").returncode == 0
        assert api.get("/accounts/a")["state"]["holder"] == HOLDER
        fed = self.feed()
        for name, versions in self.acknowledged.items():
            assert versions == list(range(2, len(versions) + 2))
            assert self.balance(name) == len(versions)
            assert api.get(f"/views/account-summary/{name}")["data"]["balance"] == len(versions)
            assert [event["version"] for event in fed if event["stream"] == f"account-{name}"] == [1, *versions]
            published = self.subscriber.wait_for(f"account-{name}", len(versions))
            assert list(dict.fromkeys(event["data"]["version"] for event in published)) == versions

    def feed(self):
        events = []
        while page := self.api.get(f"/feed?after={events[-1]['position'] if events else 0}&limit=1000")["items"]:
            events += page
        return events


def status(stack):
    done = stack.foldbook("status", "--json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def store_format(stack):
    return status(stack)["format"]["level"]


def tick(stack):
    """What the schedule does each minute, without the wait."""
    return stack.invoke("MaintenanceFunction", {"task": "tick"})


def tick_until(stack, what, holds):
    until(what, lambda: tick(stack) and holds(), seconds=PATIENCE)


def end_the_wait_for_older_code(stack):
    """Spares the test fifteen minutes. The new revision fails any write that had read the registry before."""
    dynamodb = stack.account.client("dynamodb")
    table, key = stack.ids["StateTable"], {"pk": {"S": "registry"}, "sk": {"S": "registry"}}
    item = dynamodb.get_item(TableName=table, Key=key, ConsistentRead=True)["Item"]
    registry = json.loads(item["b"]["S"])
    registry["format"]["migrating"]["until"] = datetime.now(UTC).isoformat()
    dynamodb.put_item(TableName=table, Item={**item, "b": {"S": json.dumps(registry)}, "r": {"N": "1"}})


def code_hashes(stack):
    lambdas = stack.account.client("lambda")
    return [lambdas.get_function_configuration(FunctionName=stack.ids[name])["CodeSha256"] for name in FUNCTIONS]


@contextmanager
def update_that_fails(stack):
    """Runs the block in mid-update, when every function has the new code. The update then fails and rolls back."""
    template = stack.build / "template.yaml"
    template.write_text(template.read_text().replace("\nResources:\n", f"\nResources:{GATE}"))
    cloudformation = stack.account.client("cloudformation")

    def is_at_the_gate():
        if deploy.done():
            deploy.result()
        events = cloudformation.describe_stack_events(StackName=stack.name)["StackEvents"]
        return any(event["LogicalResourceId"] == "Gate" for event in events)

    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(stack.deploy)
        until("the gate", is_at_the_gate, seconds=PATIENCE)
        try:
            yield
        finally:
            cloudformation.signal_resource(
                StackName=stack.name, LogicalResourceId="Gate", UniqueId="test", Status="FAILURE"
            )
        with pytest.raises(RuntimeError, match="UPDATE_ROLLBACK_COMPLETE"):
            deploy.result()
    stack.refresh()


def test_an_update_under_load_migrates_by_itself(bank, build):
    stack = bank.stack
    with bank.under_load():
        with stack.without("MaintenanceFunction"), stack.without("WorkerFunction"):
            bank.schedule_a_transfer()
            stack.build, stack.program = build(ROOT, DEBUG), FOLDBOOK
            # The release had public routes on by default, and `doctor` fails that for an app with none.
            stack.deploy(PublicRoutes="false")
            bank.send_a_payment()
            bank.wait_for_deposits()
            assert (store_format(stack), bank.balance("payee")) == (RELEASED_FORMAT, 0)
        tick_until(stack, "the migration", lambda: store_format(stack) == NEWEST_FORMAT)
    end_the_wait_for_older_code(stack)
    tick_until(stack, "its Scan", lambda: status(stack)["format"]["migrating_until"] is None)
    bank.assert_that_nothing_is_lost()
    doctor = stack.foldbook("doctor", "--skip", "alarms")
    assert doctor.returncode == 0, doctor.stdout


def test_an_update_that_fails_rolls_back_to_a_working_service(bank, build):
    stack = bank.stack
    released = code_hashes(stack)
    with bank.under_load():
        stack.build = build(ROOT, DEBUG)
        with stack.without("WorkerFunction"), ExitStack() as held:
            held.enter_context(stack.without("MaintenanceFunction"))
            bank.schedule_a_transfer()
            with update_that_fails(stack):
                assert not set(code_hashes(stack)) & set(released)
                held.close()
                bank.send_a_payment()
                bank.wait_for_deposits()
                tick(stack)
        assert code_hashes(stack) == released
        tick(stack)
    assert store_format(stack) == RELEASED_FORMAT
    bank.assert_that_nothing_is_lost()


def test_an_erasure_notice_that_the_release_left_pending_is_delivered(account, build):
    pool = Pool(account)
    released = build(RELEASED, RELEASED / "bin", tickets=True)
    stack = Stack(account, "tickets", released, AllowIamCallers="true", **pool.parameters)
    promoter = Api(stack.url + "/_iam", stack.caller("promoter"))
    promoter.post("/shows/tosca/announce", {"venue": "opera", "price": 4000, "seats": 50})
    buyer = Api(stack.url, headers=pool.sign_in("eve"))
    order = buyer.post("/orders/buy", {"show": "tosca", "seats": 1, "email": "eve@example.com"})["id"]

    with outside_services() as (url, calls):
        for name, value in {"SERVICES_URL": url, "SERVICES_TOKEN": "token"}.items():
            path = f"{stack.outputs['SettingsPath']}/effects/{name}"
            account.client("ssm").put_parameter(Name=path, Value=value, Type="SecureString")
        with stack.without("MaintenanceFunction"), stack.without("WorkerFunction"):
            buyer.post(f"/subjects/{buyer.get(f'/orders/{order}')['state']['contact']}/forget")
            stack.build, stack.program = build(ROOT, DEBUG, tickets=True), DEBUG / "tickets"
            stack.deploy()
            assert calls == []
        tick_until(stack, "the notice", lambda: calls)
        assert store_format(stack) == NEWEST_FORMAT
        tick(stack)
        assert calls == [("/erase", "Bearer token")]

"""`sam deploy` of real builds of tests/edited, while requests keep coming."""

import json
import threading
import uuid
from contextlib import contextmanager

import pytest

from harness import edited
from harness.edited import Replace
from harness.http import Api
from harness.programs import build_of
from harness.stack import Stack
from harness.tools import ROOT
from harness.waiting import until

RENAMED_SAGA = [Replace("payouts.rs", '"payout"', '"pay-out"')]
CHANGED_VIEW = [Replace("views.rs", "balance: wallet.balance }", "balance: wallet.balance * 100 }")]
# Its function does not exist, so the update fails after all functions have their new code.
FAILS_LAST = """
  Impossible:
    Type: Custom::Impossible
    DependsOn: [CommandFunction, QueryFunction, RelayFunction, InboxFunction, MaintenanceFunction, WorkerFunction]
    Properties:
      ServiceToken: !Sub arn:aws:lambda:${AWS::Region}:${AWS::AccountId}:function:missing
"""


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    def build(changes=()):
        folder = tmp_path_factory.mktemp("market")
        program = edited.build(folder, changes)
        return build_of(folder, ROOT / "template.yaml", lambda crate: [program, crate])

    return build


@pytest.fixture(scope="module")
def unedited(build):
    return build()


def use(stack, folder):
    stack.build, stack.program = folder, folder / "market"


def tick(stack):
    return stack.invoke("MaintenanceFunction", {"task": "tick"})


def code_of(stack):
    functions = [id for name, id in stack.ids.items() if name.endswith("Function") and name != "CheckFunction"]
    return [
        stack.account.client("lambda").get_function_configuration(FunctionName=id)["CodeSha256"] for id in functions
    ]


@pytest.fixture
def market(account, unedited, request):
    stack = Stack(account, f"market-{request.param}", unedited)
    use(stack, unedited)
    api = Api(stack.url, stack.caller(stack.name))
    api.post("/wallets/ann/send", {"to": "bob", "amount": 40})
    until("the view", lambda: tick(stack) and api.send("GET", "/views/balance/bob").status == 200)
    return stack, api


@contextmanager
def load(api, watch=lambda: None):
    """Sends 1 from ann to bob until the block ends. Gives the status of each first try, and what `watch` then saw."""
    seen, done = [], threading.Event()

    def send():
        while not done.wait(0.2):
            request = ("POST", "/wallets/ann/send", {"to": "bob", "amount": 1}, {"Idempotency-Key": str(uuid.uuid4())})
            status = api.send(*request).status
            seen.append((status, watch()))
            # ministack kills a function's running invocations when it updates the function.
            if status == 502:
                until("a retry", lambda request=request: api.send(*request).status == 200)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()
    assert len(seen) > 5
    assert {status for status, _ in seen} <= {200, 502}


def assert_bob_has(stack, api, amount, in_the_view):
    until(
        "the row",
        lambda: tick(stack) and api.get("/views/balance/bob"),
        lambda row: (row["data"]["balance"], row.get("stale")) == (in_the_view, None),
        # A worker that ministack has killed keeps its claim until its timeout, which is two minutes.
        seconds=240,
    )
    assert api.get("/wallets/bob")["state"]["balance"] == amount
    verified = stack.foldbook("verify")
    assert verified.returncode == 0, verified.stdout


@pytest.mark.parametrize("market", ["saga"], indirect=True)
def test_a_renamed_saga_is_refused_and_the_old_code_serves_throughout(market, build, unedited):
    stack, api = market
    before = code_of(stack)
    use(stack, build(RENAMED_SAGA))
    compared = stack.foldbook("compare", "--json")
    (finding,) = json.loads(compared.stdout)["findings"]
    assert (compared.returncode, finding["kind"]) == (1, "refused")

    with load(api, lambda: code_of(stack) == before) as seen, pytest.raises(RuntimeError, match="FORMERLY"):
        stack.deploy()
    assert set(seen) == {(200, True)}
    until("the rollback", lambda: stack.status() == "UPDATE_ROLLBACK_COMPLETE")
    events = stack.account.client("cloudformation").describe_stack_events(StackName=stack.name)["StackEvents"]
    assert any(f"{finding['what']}: {finding['fix']}" in event.get("ResourceStatusReason", "") for event in events)
    stack.refresh()
    use(stack, unedited)
    assert_bob_has(stack, api, 40 + len(seen), 40 + len(seen))

    # Deleting asks nothing of the check.
    lambdas, cloudformation = stack.account.client("lambda"), stack.account.client("cloudformation")
    lambdas.put_function_concurrency(FunctionName=stack.ids["CheckFunction"], ReservedConcurrentExecutions=0)
    cloudformation.delete_stack(StackName=stack.name)
    cloudformation.get_waiter("stack_delete_complete").wait(StackName=stack.name, WaiterConfig={"Delay": 1})


@pytest.mark.parametrize("market", ["view"], indirect=True)
def test_a_changed_view_goes_through_and_switches_and_so_does_the_way_back(market, build, unedited):
    stack, api = market
    balance = 40
    for folder, factor in [(build(CHANGED_VIEW), 100), (unedited, 1)]:
        use(stack, folder)
        assert "handled: the view balance is rebuilt" in stack.foldbook("compare").stdout
        with load(api) as seen:
            stack.deploy()
        balance += len(seen)
        assert_bob_has(stack, api, balance, balance * factor)


@pytest.mark.parametrize("market", ["rollback"], indirect=True)
def test_an_update_that_fails_after_the_check_rolls_back(market, build, unedited):
    stack, api = market
    before = code_of(stack)
    failing = build(CHANGED_VIEW)
    template = failing / "template.yaml"
    template.write_text(template.read_text().replace("\nResources:\n", f"\nResources:{FAILS_LAST}"))
    use(stack, failing)
    with load(api) as seen:
        with pytest.raises(RuntimeError, match="Impossible"):
            stack.deploy()
        until("the rollback", lambda: stack.status() == "UPDATE_ROLLBACK_COMPLETE")
    stack.refresh()
    use(stack, unedited)
    assert code_of(stack) == before
    assert_bob_has(stack, api, 40 + len(seen), 40 + len(seen))

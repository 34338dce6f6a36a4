"""A data folder of tests/edited with two tenants, and what its money must be after the requests made so far."""

import json
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.http import Api
from harness.server import serving
from harness.tools import environment, free_port
from harness.waiting import until

TENANTS = ["acme", "globex"]
WITH_TENANTS = ("--tenant-claim", "tenant")
A_YEAR = 365 * 24 * 3600
# Long enough to stop the first build before this timer is due.
SOON = 15

# By names such as `wallet/ann`. Both tenants have the same. None stands for something that is not there.
Facts = dict[str, Any]


@dataclass
class Market:
    folder: Path
    program: Path
    expected: Facts = field(default_factory=lambda: {"takings": 0, "rich": ["long"]})
    # Work for these wallets fails.
    jammed: list[str] = field(default_factory=lambda: ["first", "second"])
    url: str = ""

    @classmethod
    def seeded(cls, folder: Path, program: Path) -> "Market":
        """It has snapshots, a timer that is due and some that are not, and sagas and messages parked halfway."""
        market = cls(folder, program)
        with market.running():
            market._write_history()
            for wallet in market.jammed:
                market._leave_half_done(wallet)
            market.issue("late", SOON)
            due = time.monotonic() + SOON
            market.assert_right()
        time.sleep(max(0, due - time.monotonic()))
        market.expected["bill/late"] += 7
        return market

    def copy(self, folder: Path) -> "Market":
        shutil.copytree(self.folder, folder)
        return replace(self, folder=folder, expected=dict(self.expected), jammed=list(self.jammed))

    def _write_history(self) -> None:
        self.post("/wallets/long/redeem", {"code": "welcome"})
        self.post("/wallets/long/fine", {"amount": 450})
        self._add("long", 450)
        for _ in range(11):
            self.deposit("long", 50)
        self.deposit("ann", 100)
        self.send("ann", "bob", 40)
        for wallet, handle in [("ann", "ann"), ("bob", "twin"), ("long", "twin")]:
            self.post(f"/wallets/{wallet}/name", {"handle": handle})
        for bill in ["paid", "open", "first", "second"]:
            self.issue(bill, A_YEAR)
        self.pay("paid")

    def _leave_half_done(self, wallet: str) -> None:
        self.post(f"/wallets/payer-of-{wallet}/send", {"to": wallet, "amount": 5})
        self._add(f"payer-of-{wallet}", -5)
        for tenant in TENANTS:
            envelope = {"specversion": "1.0", "source": "bank", "id": wallet, "tenant": tenant}
            message = envelope | {"type": "bank.deposit.v1", "data": {"wallet": wallet, "amount": 20}}
            Api(self.url).post("/dev/inbox", message)
        self._add("house", 2)
        self.expected[f"wallet/{wallet}"] = self.expected[f"row/{wallet}"] = None

    def _environment(self) -> dict[str, str]:
        return environment("http://127.0.0.1:1") | {
            "JAMMED": ",".join(self.jammed),
            "CALLS": str(self.folder / "calls"),
        }

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command: list[str | Path] = [self.program, *arguments, "--data-dir", self.folder / "data"]
        return subprocess.run(command, env=self._environment(), capture_output=True, text=True, timeout=120)

    def json(self, *arguments: str) -> Any:
        done = self.run(*arguments, "--json")
        return json.loads(done.stdout or json.dumps(done.stderr))

    @contextmanager
    def running(self, flags: Sequence[str] = WITH_TENANTS) -> Iterator[None]:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command: list[str | Path] = [self.program, "dev", "--port", str(port), "--data-dir", self.folder / "data"]
        with serving([*command, *flags], self._environment(), port, self.folder / "dev.log"):
            Api(self.url).get("/healthz")
            yield

    def api(self, tenant: str = TENANTS[0]) -> Api:
        return Api(self.url, headers={"X-Foldbook-Tenant": tenant})

    def post(self, path: str, body: Any = None) -> None:
        """For each tenant. A 503 is tried again, as a client would."""
        for tenant in TENANTS:
            api = self.api(tenant)
            answer = until(path, lambda: api.send("POST", path, body), lambda answer: answer.status != 503)  # noqa: B023
            if answer.status != 200:
                raise AssertionError(f"{path} answered {answer.status}: {answer.body}")

    def _add(self, wallet: str, amount: int) -> None:
        balance = (self.expected.get(f"wallet/{wallet}") or 0) + amount
        self.expected[f"wallet/{wallet}"] = self.expected[f"row/{wallet}"] = balance

    def deposit(self, wallet: str, amount: int) -> None:
        self.post(f"/wallets/{wallet}/deposit", {"amount": amount})
        self._add(wallet, amount)

    def send(self, payer: str, payee: str, amount: int) -> None:
        self.post(f"/wallets/{payer}/send", {"to": payee, "amount": amount})
        for wallet, change in [(payer, -amount), (payee, amount), ("house", 1)]:
            self._add(wallet, change)

    def issue(self, bill: str, seconds_to_pay: int) -> None:
        terms = {"number": bill, "amount": 100, "discount": 40, "note": "thanks", "channel": "Phone"}
        self.post(f"/bills/{bill}/issue", terms | {"seconds_to_pay": seconds_to_pay})
        self.expected[f"bill/{bill}"] = 60

    def pay(self, bill: str) -> None:
        self.post(f"/bills/{bill}/pay")
        self.expected["takings"] += self.expected[f"bill/{bill}"]
        self.expected[f"charge/{bill}"] = self.expected[f"message/{bill}"] = 1

    @contextmanager
    def day(self, flags: Sequence[str] = WITH_TENANTS) -> Iterator[None]:
        """Starts the program with one more wallet unjammed, finishes the work for that, and makes new requests."""
        name = self.jammed.pop(0)
        with self.running(flags):
            self.run("parked", "retry", "--all")
            for tenant in TENANTS:
                self.run("inbox", "retry", "bank", name, "--tenant", tenant)
            self._add(name, 25)
            self.send("ann", "bob", 10)
            self.pay(name)
            yield

    def facts(self, tenant: str) -> Facts:
        api = self.api(tenant)
        paths = {"wallet": "/wallets/", "row": "/views/balance/", "bill": "/bills/", "takings": "/views/takings/all"}
        facts: Facts = dict(self._outside(tenant))
        for name in self.expected:
            kind, _, key = name.partition("/")
            if kind in paths:
                facts[name] = _number_in(api.send("GET", paths[kind] + key).body)
        listed = api.send("GET", "/views/balance?listing=rich").body
        facts["rich"] = [row["key"] for row in listed["items"]] if "items" in listed else listed
        return {name: value for name, value in facts.items() if value is not None}

    def _outside(self, tenant: str) -> Counter[str]:
        """How many different keys each call was made under, and how many different ids each message was sent with."""
        seen = {tuple(line.split()) for line in _lines(self.folder / "calls")}
        for message in map(json.loads, _lines(self.folder / "data/published.jsonl")):
            seen.add((f"{message['tenant']}/message/{message['data']['id']}", message["id"]))
        return Counter(what.partition("/")[2] for what, _ in seen if what.startswith(f"{tenant}/"))

    def assert_right(self, but: Mapping[str, Any] | None = None) -> None:
        """The facts come to be as expected, and stay so when every consumer is run over every stream."""
        wanted = {name: value for name, value in {**self.expected, **(but or {})}.items() if value is not None}

        def wrong() -> list[tuple[str, str, Any, Any]]:
            found = {tenant: self.facts(tenant) for tenant in TENANTS}
            pairs = [
                (tenant, name, all.get(name), wanted.get(name))
                for tenant, all in found.items()
                for name in all | wanted
            ]
            return [pair for pair in pairs if pair[2] != pair[3]]

        with suppress(TimeoutError):
            until("the facts", lambda: not wrong(), seconds=40)
        self.run("reconcile")
        if differing := wrong():
            raise AssertionError(f"(tenant, fact, found, wanted): {differing}")

    def views(self) -> dict[str, tuple[str, int | None]]:
        return {view["name"]: (view["state"], view["generation"]) for view in self.json("status")["views"]}


def _number_in(body: Any) -> Any:
    """The money in a state or a row. A stale row and an error stay whole, and so equal no number."""
    if body.get("status") == 404:
        return None
    fields = {} if body.get("stale") else body.get("state") or body.get("data") or {}
    return next((fields[name] for name in ["balance", "owed", "total"] if name in fields), body)


def _lines(file: Path) -> list[str]:
    """Without one that is still being written."""
    return file.read_text().split("\n")[:-1] if file.exists() else []

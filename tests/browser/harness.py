"""Runs `foldbook` on a folder of its own, and Debian's Chromium."""

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
FOLDBOOK = os.environ.get("FOLDBOOK_BIN") or TARGET / "debug/foldbook"
TICKETS = TARGET / "debug/tickets"
CONSOLE = re.compile(r"http://127\.0\.0\.1:(\d+)/console\?secret=(\w+)")
# Only ends a test that would otherwise hang.
PATIENCE_SECONDS = 60
NO_AWS = {
    "AWS_ACCESS_KEY_ID": "local",
    "AWS_SECRET_ACCESS_KEY": "local",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@dataclass
class Server:
    port: int
    folder: Path
    secret: str

    @property
    def console(self) -> str:
        return f"http://127.0.0.1:{self.port}/console?secret={self.secret}"

    @property
    def as_the_page(self) -> dict[str, str]:
        return {"X-Foldbook-Console": self.secret}

    def request(self, method: str, path: str, body: str | None = None, headers: Any = None) -> tuple[int, str]:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        try:
            connection.request(method, path, body and body.encode(), headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def get(self, path: str, headers: Any = None) -> Any:
        status, text = self.request("GET", path, headers=self.as_the_page | (headers or {}))
        assert status == 200, text
        return json.loads(text)

    def post(self, path: str, headers: Any = None, **body: Any) -> Any:
        status, text = self.request("POST", path, json.dumps(body), headers)
        assert status == 200, text
        return json.loads(text)

    def transfer(self, name: str, source: str, to: str, amount: int, headers: Any = None) -> None:
        """Returns once the source account has settled it."""
        self.post(f"/transfers/{name}/request", headers, **{"from": source, "to": to, "amount": amount})
        until(lambda: self.get(f"/transfers/{name}")["state"]["status"] == "completed")
        until(lambda: self.get(f"/accounts/{source}")["state"]["unsettled"] == 0)

    def pay(self, message: str, account: str, amount: int) -> str:
        """Sends a payment to the inbox, and gives the status that it got."""
        data = {"account": account, "amount": amount, "currency": "EUR"}
        envelope = {"specversion": "1.0", "source": "bank", "type": "payment.received.v1"}
        return self.post("/dev/inbox", id=message, data=data, **envelope)["status"]


def until(holds: Callable[[], object]) -> None:
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.05)


@contextmanager
def serve(folder: Path, *arguments: str, program: str | Path = FOLDBOOK) -> Iterator[Server]:
    command = [program, *arguments, "--port", "0", "--data-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=NO_AWS) as process:
        try:
            address = next(filter(None, map(CONSOLE.search, process.stdout)), None)
            assert address, f"{command} printed no address"
            yield Server(int(address[1]), folder, address[2])
        finally:
            process.terminate()


def chromium() -> str:
    if not shutil.which("chromium"):
        as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        try:
            for arguments in (["update"], ["install", "--yes", "--no-install-recommends", "chromium"]):
                subprocess.run([*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", *arguments], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise RuntimeError(f"Chromium is missing and apt-get could not install it: {error}") from None
    found = shutil.which("chromium")
    if not found:
        raise RuntimeError("Chromium is missing: put a program named chromium on PATH")
    return found


@contextmanager
def headless() -> Iterator[Browser]:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium(), args=OFFLINE) as browser,
    ):
        yield browser

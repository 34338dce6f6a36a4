"""The tickets example with three tenants: one is well, one has a parked effect, and one a refused payment."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import TICKETS, Server, serve, until

TENANTS = ["arena", "opera", "palace"]
# Each page of the console, with the tenant that is chosen on it.
PAGES = [
    *((None, page) for page in ["status", "tenants", "activity", "streams", "parked", "timers", "views"]),
    *((None, page) for page in ["inbox?status=refused", "outbox?unsent=1"]),
    *(("opera", f"{page}?name=order-o1") for page in ["stream", "story"]),
    *(("opera", page) for page in ["streams", "correlation?id=web-o1", "views?name=show-list&group=main"]),
    ("opera", "views?name=order-page&key=o1"),
    ("palace", "inbox?source=bank&id=t-17"),
]


def of(tenant: str) -> dict[str, str]:
    return {"X-Foldbook-Tenant": tenant}


def order_status(shop: Server, tenant: str, order: str) -> str:
    return str(shop.get(f"/orders/{order}", of(tenant))["state"]["status"])


def buy(shop: Server, tenant: str, order: str) -> None:
    headers = of(tenant) | {"X-Correlation-Id": f"web-{order}"}
    shop.post(f"/orders/{order}/buy", headers, show="tosca", seats=2, email="ada@example.com")
    until(lambda: order_status(shop, tenant, order) == "held")


@contextmanager
def troubled(folder: Path) -> Iterator[Server]:
    with serve(folder, "dev", "--tenant-claim", "org", program=TICKETS) as shop:
        for tenant in TENANTS:
            shop.post("/shows/tosca/announce", of(tenant), venue="main", price=4000, seats=50)
            buy(shop, tenant, "o1")
        # No payment service is set, so the card's charge fails.
        shop.post("/orders/o1/pay", of("opera"), card_token="visa")
        transfer = {"transfer_id": "t-17", "order": "o1", "amount": 1}
        envelope = {"specversion": "1.0", "source": "bank", "type": "bank.transfer-arrived", "tenant": "palace"}
        assert shop.post("/dev/inbox", id="t-17", data=transfer, **envelope)["status"] == "refused"
        until(lambda: len(shop.get("/console/api/status")["attention"]) == 2)
        yield shop


def address(shop: Server, tenant: str | None, page: str) -> str:
    return f"{shop.console}{f'&tenant={tenant}' if tenant else ''}#/{page}"

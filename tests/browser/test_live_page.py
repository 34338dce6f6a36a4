"""The tickets example's page, which follows an order."""

import json

import pytest
from playwright.sync_api import expect

from harness import TICKETS, serve, until

BOX_OFFICE = {"X-Dev-Claims": json.dumps({"sub": "sam", "cognito:groups": ["box-office"]})}
# Lets a test cut the page's socket, and keep it from connecting again.
CABLE = """
const Real = WebSocket;
window.WebSocket = function (url) {
  return (window.socket = new Real(window.isUnplugged ? url + "-nowhere" : url));
};
"""


@pytest.fixture
def shop(tmp_path):
    with serve(tmp_path, "dev", program=TICKETS) as shop:
        shop.post("/shows/tosca/announce", venue="opera", price=40, seats=50)
        yield shop


def buy(shop, order):
    shop.post(f"/orders/{order}/buy", show="tosca", seats=2, email="ada@example.com")
    until(lambda: shop.get(f"/orders/{order}")["state"]["status"] == "held")


def test_the_page_follows_an_order_from_placed_to_paid_with_no_polling(page, shop):
    reads, messages = [], []
    page.on("request", lambda request: "/views/" in request.url and reads.append(request.url))
    page.on("websocket", lambda socket: socket.on("framereceived", lambda text: messages.append(text)))
    page.clock.install()
    page.goto(f"http://127.0.0.1:{shop.port}/_public/order#o1")
    expect(page.locator("#connection")).to_have_text("This page updates itself.")
    # No timer of the page fires from here on.
    page.clock.pause_at("2100-01-01T00:00:00Z")

    buy(shop, "o1")
    expect(page.locator("#status")).to_have_text("held")
    buy(shop, "somebody-elses")
    expect(page.locator("#details")).to_contain_text("Others still free: 46")
    shop.post("/orders/o1/cash", BOX_OFFICE, amount=80)
    expect(page.locator("#status")).to_have_text("paid")
    assert len(reads) <= len(messages)
    assert all(set(json.loads(notice)) == {"path", "version"} for notice in messages[1:])


def test_the_page_misses_nothing_across_a_dropped_connection(browser, shop):
    buy(shop, "o1")
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(CABLE)
        page.goto(f"http://127.0.0.1:{shop.port}/_public/order#o1")
        expect(page.locator("#status")).to_have_text("held")
        page.evaluate("window.isUnplugged = true; window.socket.close()")
        expect(page.locator("#connection")).to_have_text("Connecting…")

        shop.post("/orders/o1/cash", BOX_OFFICE, amount=80)
        until(lambda: shop.get("/views/order-page/o1")["data"]["status"] == "paid")
        expect(page.locator("#status")).to_have_text("held")
        page.evaluate("window.isUnplugged = false")
        expect(page.locator("#steps li")).to_have_text(["Placed", "Held", "Paid", "TicketIssued", "TicketIssued"])

        buy(shop, "somebody-elses")
        expect(page.locator("#details")).to_contain_text("Others still free: 46")


def test_the_page_of_a_caller_whom_the_rule_denies_says_so_and_stops(browser, shop):
    buy(shop, "o1")
    with browser.new_context(extra_http_headers={"X-Dev-Claims": json.dumps({"sub": "eve"})}) as context:
        page, sockets = context.new_page(), []
        page.on("websocket", lambda socket: sockets.append(socket))
        page.clock.install()
        page.goto(f"http://127.0.0.1:{shop.port}/_public/order#o1")
        expect(page.locator("#connection")).to_contain_text("no such order")
        if not sockets[0].is_closed():
            sockets[0].wait_for_event("close")
        page.clock.run_for(60_000)
        expect(page.locator("#connection")).to_contain_text("no such order")
        assert len(sockets) == 1

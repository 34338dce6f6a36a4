"""An operator's day with three tenants, a parked effect and a refused payment."""

import subprocess

import pytest
from playwright.sync_api import expect

from box_office import PAGES, TENANTS, address, buy, of, order_status, troubled
from harness import NO_AWS, TICKETS, until


@pytest.fixture
def shop(tmp_path):
    with troubled(tmp_path) as shop:
        yield shop


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def confirm(row, label, reason):
    row.get_by_role("button", name=f"{label}…").click()
    row.get_by_label("Reason").fill(reason)
    row.get_by_role("button", name=label, exact=True).click()


def test_the_console_opens_on_all_tenants_and_each_problem_has_its_fix(page, shop):
    page.goto(shop.console)
    expect(page.get_by_text("needs attention", exact=True)).to_be_visible()
    tenants = card(page, "Tenants").locator("tbody tr")
    expect(tenants.locator("[data-label=Tenant]")).to_have_text(["opera", "palace", "default", "arena"])
    expect(tenants.locator("[data-label=Problems]")).to_have_text(["1 problem"] * 2 + ["none found"] * 2)

    problems = card(page, "Needs attention")
    effect, payment = (problems.locator("tr", has_text=text) for text in ["charge-card", "not-payable"])
    effect.get_by_role("button", name="Retry").click()
    expect(problems.get_by_role("status")).to_contain_text("order-o1 still fails")
    confirm(payment, "Dismiss", "sent back to the payer")
    expect(problems.locator("tbody tr")).to_have_count(1)
    dismissed = shop.get("/console/api/inbox/message?source=bank&id=t-17", of("palace"))["dismissed"]
    assert "sent back to the payer" in dismissed.values()

    effect.get_by_role("link", name="opera/order-o1").click()
    expect(card(page, "Parked work")).to_contain_text("effect:charge-card")
    expect(page.get_by_label("Tenant")).to_have_value("opera")
    page.get_by_label("Tenant").select_option("arena")
    expect(card(page, "Timers")).to_contain_text("holds/expiry")
    page.get_by_role("link", name="Status").click()
    expect(page.get_by_text("healthy", exact=True)).to_be_visible()


def test_a_paused_tenant_is_resumed_from_its_problem(page, shop):
    pause = [TICKETS, "tenants", "pause", "arena", "--data-dir", shop.folder]
    subprocess.run(pause, env=NO_AWS | {"USER": "sam"}, check=True, capture_output=True)
    page.goto(shop.console)
    card(page, "Needs attention").get_by_role("button", name="Resume").click()
    expect(page.get_by_role("status")).to_contain_text("arena is open")
    buy(shop, "arena", "o2")


def test_a_timer_is_fired_or_cancelled_in_its_own_tenant_alone(page, shop):
    page.goto(address(shop, None, "timers"))
    confirm(page.locator("tr", has_text="arena/order-o1"), "Fire", "the buyer has called")
    expect(page.get_by_role("status")).to_have_text("holds/expiry has fired.")
    assert [order_status(shop, tenant, "o1") for tenant in TENANTS] == ["lapsed", "paying", "held"]
    confirm(page.locator("tr", has_text="palace/order-o1"), "Cancel", "they pay at the door")
    expect(page.get_by_text("No timer is set.")).to_be_visible()
    assert shop.get("/console/api/stream?name=order-o1", of("palace"))["timers"] == []


def test_activity_refreshes_itself_and_filters_by_type_and_time(page, shop):
    page.goto(address(shop, None, "activity"))
    page.get_by_label("Type").select_option("Placed")
    page.get_by_role("button", name="Filter").click()
    streams = page.locator("tbody a")
    expect(streams).to_have_text([f"{tenant}/order-o1" for tenant in reversed(TENANTS)])
    shop.post("/dev/clock", advance_seconds=120)
    buy(shop, "arena", "o2")
    expect(streams).to_have_count(4)

    minute = page.locator("tbody time").first.get_attribute("datetime")[:16]
    page.get_by_label("From (UTC)").fill(minute)
    page.get_by_role("button", name="Filter").click()
    expect(streams).to_have_text(["arena/order-o2"])
    page.get_by_label("From (UTC)").fill("")
    page.get_by_label("To (UTC)").fill("2001-01-01T00:00")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("No event matches.")).to_be_visible()


def test_the_story_is_a_tree_with_durations(page, shop):
    page.goto(address(shop, "opera", "stream?name=order-o1"))
    page.get_by_role("link", name="Story").click()
    roots = page.locator(".story > li")
    expect(roots.locator("> div strong")).to_have_text(["Placed", "PaymentStarted"])
    expect(roots.first.locator("> ol > li > div strong")).to_have_text(["SeatsHeld", "Held"])
    expect(roots.first.locator(".took")).to_contain_text(["after", "after"])
    expect(roots.last.locator(".effect .badge")).to_have_text("failing")


def test_no_personal_value_leaves_the_server_until_it_is_asked_for(page, shop):
    pages = ["activity", "stream?name=order-o1", "story?name=order-o1", "correlation?id=web-o1"]
    shop.post(
        "/orders/o1/cash", {"X-Dev-Claims": '{"sub":"sam","org":"arena","cognito:groups":["box-office"]}'}, amount=8000
    )
    until(lambda: shop.get("/views/guest-list/tosca", of("arena"))["data"]["guests"])
    for place in [*pages, "views?name=guest-list&prefix=tosca"]:
        page.goto(address(shop, "arena", place))
        page.reload()
        expect(page.locator("main")).to_contain_text("••••••")
        page.get_by_text("Raw JSON").click()
        expect(page.locator("details")).to_contain_text("withheld")
        assert "ada@example.com" not in page.content()
        page.get_by_label("Show personal values").check()
        expect(page.locator("main")).to_contain_text("ada@example.com")
    page.goto(address(shop, "palace", "inbox?source=bank&id=t-17"))
    expect(card(page, "Body")).to_contain_text("may hold personal values")


def test_streams_are_found_across_tenants_and_a_chosen_one_shows_its_own_alone(page, shop):
    page.goto(address(shop, None, "streams?text=order"))
    expect(page.locator("tbody a")).to_have_text([f"{tenant}/order-o1" for tenant in TENANTS])
    page.get_by_role("link", name="Views").click()
    page.locator("main").get_by_role("link", name="opera").click()
    page.get_by_role("link", name="Streams").click()
    expect(page.locator("tbody a")).to_have_text(["order-o1", "show-tosca"])


def test_every_page_fits_a_phone(page, shop):
    page.set_viewport_size({"width": 375, "height": 700})
    for tenant, place in PAGES:
        page.goto(address(shop, tenant, place))
        page.reload()
        expect(page.locator("h1")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        too_wide = "[...document.querySelectorAll('html, .card')].some((own) => own.scrollWidth > own.clientWidth)"
        assert not page.evaluate(too_wide), place

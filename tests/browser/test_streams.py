"""What support does: find a stream, go through its history, follow a request, read views, send commands."""

from playwright.sync_api import expect

MARKUP = '<script>alert(1)</script><img src=x onerror="alert(2)">'


def field(page, name):
    return page.locator("#state tr", has=page.get_by_role("rowheader", name=name, exact=True)).locator("td")


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


def test_find_a_stream_and_drag_through_its_versions(page, dev):
    dev.post("/accounts/7/open", currency="EUR")
    page.goto(f"{dev.console}#/streams")
    expect(page.locator("tbody a")).to_have_text(["account-42", "account-7"])
    search(page, "T-4")
    expect(page.locator("tbody a")).to_have_text(["account-42"])
    page.get_by_role("link", name="account-42").click()
    expect(page.locator(".timeline strong")).to_have_text(["Withdrew", "Deposited", "AccountOpened"])
    expect(field(page, "balance")).to_have_text("100 → 70")

    box = page.get_by_role("slider").bounding_box()
    middle = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] - 5, middle)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, middle, steps=5)
    expect(field(page, "balance")).to_have_text("0 → 100")
    page.mouse.up()
    expect(page.locator("#state .changed th")).to_have_text(["balance"])

    page.reload()
    expect(page.locator("output")).to_have_text("Version 2 of 3")
    page.get_by_role("button", name="Show version 1").click()
    expect(field(page, "balance")).to_have_text("0")


def test_a_long_stream_is_shown_a_window_at_a_time(page, dev):
    for _ in range(120):
        dev.post("/accounts/42/deposit", amount=1)
    page.goto(f"{dev.console}#/stream?name=account-42")
    expect(page.get_by_text("versions 24 to 123")).to_be_visible()
    page.get_by_role("slider").fill("3")
    expect(page.get_by_text("versions 1 to 100")).to_be_visible()
    expect(field(page, "balance")).to_have_text("100 → 70")


def test_a_search_says_when_it_stopped_short_and_goes_on(page, dev):
    names = {f"account-n{number}" for number in range(60)}
    for name in names:
        dev.post(f"/accounts/{name.removeprefix('account-')}/open", currency="EUR")
    page.goto(f"{dev.console}#/streams?text=-n")
    expect(page.get_by_role("status")).to_contain_text("There may be more")
    expect(page.locator("tbody a")).to_have_count(50)
    page.get_by_role("button", name="Continue").click()
    expect(page.locator("tbody a")).to_have_count(60)
    assert set(page.locator("tbody a").all_text_contents()) == names
    expect(page.get_by_role("status")).to_have_count(0)


def test_follow_a_transfer_across_streams(page, dev):
    dev.post("/accounts/7/open", currency="EUR")
    dev.transfer("t1", "42", "7", 25)
    page.goto(f"{dev.console}#/stream?name=account-7")
    page.locator(".timeline li", has_text="TransferCredited").get_by_role("link", name="Follow").click()
    expect(page.get_by_role("heading", name="in 3 streams")).to_be_visible()
    moves = page.locator("tbody strong").all_text_contents()
    assert moves[0] == "TransferRequested"
    assert moves.index("TransferDebited") < moves.index("TransferCredited") < moves.index("TransferSettled")
    assert "Deposited" not in moves
    page.locator("tr", has_text="TransferDebited").get_by_role("link", name="account-42").click()
    expect(field(page, "balance")).to_have_text("70 → 45")


def test_a_long_correlation_says_when_it_stopped_short_and_goes_on(page, dev):
    deposits = [{"path": "/accounts/42/deposit", "body": {"amount": 1}}] * 25
    for _ in range(21):
        dev.post("/batch", {"X-Correlation-Id": "payroll"}, commands=deposits)
    page.goto(f"{dev.console}#/correlation")
    search(page, "payroll")
    expect(page.get_by_role("status")).to_contain_text("There may be more")
    page.get_by_role("button", name="Continue").click()
    expect(page.get_by_role("heading", name="525 events in 1 stream")).to_be_visible()
    expect(page.get_by_role("status")).to_have_count(0)


def test_read_views(page, dev):
    dev.get("/views/monthly-statement?prefix=42&min_version=3")
    page.goto(f"{dev.console}#/stream?name=account-42")
    page.get_by_role("link", name="monthly-statement").click()
    page.locator("tbody a").last.click()
    expect(page.get_by_role("heading", name="Lines")).to_be_visible()
    expect(page.locator("tbody tr").last).to_contain_text("withdrawal")
    dev.get("/views/account-summary?prefix=42&min_version=3")
    page.goto(f"{dev.console}#/views?name=account-summary&prefix=42")
    expect(page.locator("td[data-label=balance]")).to_have_text("70")
    page.get_by_text("Raw JSON").click()
    expect(page.locator("details pre")).to_contain_text('"balance": 70')


def test_list_a_range_of_a_view_backwards(page, dev):
    for account in "abc":
        dev.post(f"/accounts/{account}/open", currency="EUR", overdraft_limit=5)
        dev.post(f"/accounts/{account}/withdraw", amount=1)
        dev.get(f"/views/overdrawn-accounts?prefix={account}&min_version=2")
    page.goto(f"{dev.console}#/views?name=overdrawn-accounts")
    page.get_by_label("Order").select_option("desc")
    page.get_by_role("button", name="List").click()
    expect(page.locator("tbody a")).to_have_text(["c", "b", "a"])
    page.get_by_label("From").fill("z")
    page.get_by_role("button", name="List").click()
    expect(page.get_by_text("No rows.")).to_be_visible()


def test_send_commands_from_forms(page, dev):
    page.goto(f"{dev.console}#/streams")
    page.get_by_label("Stream id").fill("9")
    page.get_by_label("currency").fill("EUR")
    page.locator("[name=name]").fill("Ada Lovelace")
    page.get_by_label("email").fill("ada@example.com")
    page.get_by_role("button", name="Send").click()
    expect(field(page, "holder")).to_have_text("••••••")
    page.get_by_label("Show personal values").check()
    expect(field(page, "holder.name")).to_have_text("Ada Lovelace")

    page.get_by_label("Command").select_option("withdraw")
    page.get_by_label("amount").fill("five")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("alert")).to_have_text("amount must be a number.")
    page.get_by_label("amount").fill("5")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("alert")).to_contain_text("insufficient-funds")

    page.get_by_label("Command").select_option("close")
    page.get_by_role("button", name="Send").click()
    expect(field(page, "status")).to_have_text("open → closed")
    assert dev.get("/accounts/9")["version"] == 2


def test_send_a_decision_from_its_form(page, dev):
    dev.post("/accounts/payer/open", currency="EUR", overdraft_limit=5)
    dev.post("/accounts/payee/open", currency="EUR")
    page.goto(f"{dev.console}#/streams")
    page.get_by_label("Command").select_option("posting: post")
    page.get_by_label("Stream id").fill("p")
    page.get_by_label("legs").fill('[{"account": "payer", "amount": -5}, {"account": "payee", "amount": 5}]')
    page.get_by_label("reference").fill("rent")
    page.get_by_role("button", name="Send").click()
    expect(field(page, "reference")).to_contain_text("rent")
    assert dev.get("/accounts/payee")["state"]["balance"] == 5


def test_stored_markup_stays_text(page, dev):
    dev.post(
        "/accounts/x/open", {"X-Correlation-Id": "x"}, currency="EUR", holder={"name": MARKUP, "email": "a@b.test"}
    )
    dev.post("/accounts/x/deposit", {"X-Correlation-Id": "x"}, amount=1, reference=MARKUP)
    dev.post("/dev/inbox", specversion="1.0", source="bank", id="m", type="unknown", data=MARKUP.replace('"', ""))
    for place in [
        *(f"{own}?name=account-x" for own in ["stream", "story"]),
        "correlation?id=x",
        "activity",
        "inbox?source=bank&id=m",
    ]:
        page.goto(f"{dev.console}#/{place}")
        page.reload()
        page.get_by_label("Show personal values").check()
        expect(page.locator("main")).to_contain_text("<script>alert(1)</script><img src=x")
        expect(page.locator("main script, main img")).to_have_count(0)


def test_a_direction_override_is_shown_and_not_obeyed(page, dev):
    assert dev.pay("a\u202eb", "404", 1) == "pending"
    page.goto(f"{dev.console}#/inbox?status=pending")
    expect(page.locator("tbody a")).to_have_text(r"a\u{202e}b")


def test_what_is_missing_is_named(page, dev):
    page.goto(f"{dev.console}#/stream?name=account-404")
    expect(page.get_by_role("alert")).to_contain_text("there is no stream account-404")
    page.goto(f"{dev.console}#/streams?text=404")
    expect(page.get_by_text("No stream matches.")).to_be_visible()

"""What an operator does: watch lag and backlogs, retry, and open a store with `foldbook console`."""

from playwright.sync_api import Page, expect

from harness import Server, serve, until


def test_lag_and_unsent_messages_show_while_the_relay_is_off(page, tmp_path):
    with serve(tmp_path, "dev"):
        pass
    with serve(tmp_path, "dev", "--no-relay") as dev:
        dev.post("/accounts/42/open", currency="EUR")
        dev.post("/accounts/42/deposit", amount=100)
        page.goto(f"{dev.console}#/status")
        lag = page.locator("section", has=page.get_by_role("heading", name="Lag"))
        expect(lag.locator("tr", has_text="account-summary").locator("td").nth(2)).to_have_text("2")
        page.get_by_role("link", name="Outbox", exact=True).click()
        page.get_by_role("link", name="Scan every stream").click()
        expect(page.locator("tbody .badge")).to_have_text(["waiting"])


def test_the_outbox_lists_what_a_stream_published(page, dev):
    until(lambda: dev.get("/console/api/outbox") == [])
    page.goto(f"{dev.console}#/outbox?stream=account-42")
    expect(page.locator("tbody .badge")).to_have_text(["sent", "sent"])
    expect(page.locator("tbody tr").first).to_contain_text("ledger.money-moved.v1")


def test_retry_a_refused_message(page, dev):
    assert dev.pay("p1", "7", 500) == "pending"
    dev.post("/dev/clock", advance_seconds=2 * 60 * 60)
    page.goto(f"{dev.console}#/status")
    page.get_by_role("link", name="Inbox refused").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_contain_text("p1 is pending")
    dev.post("/dev/clock", advance_seconds=2 * 60 * 60)
    dev.post("/accounts/7/open", currency="EUR")
    page.reload()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("p1 is handled.")
    assert dev.get("/accounts/7")["state"]["balance"] == 500


def test_a_stream_that_starts_with_a_recorded_refusal_has_no_state_there(page, dev):
    dev.post("/transfers/t/request", **{"from": "42", "to": "7", "amount": 5})
    until(lambda: dev.get("/transfers/t")["state"]["status"] == "refunded")
    dev.post("/accounts/7/open", currency="EUR")
    page.goto(f"{dev.console}#/stream?name=account-7&version=1")
    expect(page.locator("#state")).to_have_text("No state yet.")
    page.get_by_role("button", name="Show version 2").click()
    expect(page.locator("#state")).to_contain_text("EUR")


def test_retry_parked_work(page, tmp_path):
    published = tmp_path / "published.jsonl"
    with serve(tmp_path, "dev") as dev:
        # With a folder in its file's place, the local topic fails.
        published.mkdir()
        dev.post("/accounts/42/open", currency="EUR")
        dev.post("/accounts/42/deposit", amount=100)
        until(lambda: dev.get("/console/api/parked"))
    # `dev` has stopped, so nothing but the button retries.
    with serve(tmp_path, "console") as console:
        page.goto(f"{console.console}#/status")
        expect(page.get_by_text("needs attention", exact=True)).to_be_visible()
        expect(page.get_by_text("outbox is parked on account-42")).to_be_visible()
        page.get_by_role("link", name="Parked work").click()
        page.get_by_role("button", name="Retry").click()
        expect(page.get_by_role("status")).to_contain_text("account-42 still fails: ")
        published.rmdir()
        page.get_by_role("button", name="Retry").click()
        expect(page.get_by_role("status")).to_have_text("account-42 has caught up.")
        expect(page.get_by_text("Nothing is parked.")).to_be_visible()
    assert len(published.read_text().splitlines()) == 1


def test_foldbook_console_reads_but_sends_no_commands(page, dev):
    with serve(dev.folder, "console", "--json") as console:
        page.goto(console.console)
        page.goto(f"http://127.0.0.1:{console.port}/")
        page.get_by_role("link", name="Streams").click()
        page.get_by_role("link", name="account-42").click()
        expect(page.locator("#state .changed td")).to_have_text("100 → 70")
        expect(page.locator("form")).to_have_count(0)
        headers = console.as_the_page
        assert console.request("POST", "/accounts/42/deposit", '{"amount": 1}', headers)[0] == 404
        assert console.request("POST", "/console/api/read/accounts/42/deposit", '{"amount": 1}', headers)[0] == 405
    assert dev.get("/accounts/42")["version"] == 3


def test_foreign_requests_are_refused(dev):
    with serve(dev.folder, "console") as console:
        for server in (dev, console):
            headers = server.as_the_page
            for path in ("/console", "/console/api/streams", "/console/api/read/accounts/42"):
                assert server.request("GET", path, headers=headers)[0] == 200
                assert server.request("GET", path, headers=headers | {"Host": "example.test"})[0] == 403
                assert server.request("GET", path, headers=headers | {"Origin": "https://example.test"})[0] == 403
            assert server.request("GET", "/console/api/read/accounts/42")[0] == 403
            assert server.request("POST", "/console/api/parked/retry?stream=account-42")[0] == 403


def test_the_secret_is_needed_once_and_stays_with_its_port(page: Page, dev: Server) -> None:
    plain = f"http://127.0.0.1:{dev.port}/console"
    page.goto(plain)
    expect(page.get_by_role("alert")).to_contain_text("the address that foldbook printed")

    page.goto(f"{dev.console}#/stream?name=account-42")
    expect(page.locator("#state .changed td")).to_have_text("100 → 70")
    assert dev.secret not in page.url
    tab = page.context.new_page()
    tab.goto(page.url)
    expect(tab.locator("#state .changed td")).to_have_text("100 → 70")

    with serve(dev.folder, "console") as other, page.expect_request("**/console/api/app*") as call:
        page.goto(f"http://127.0.0.1:{other.port}/console")
        expect(page.get_by_role("alert")).to_contain_text("wrong-secret")
        assert dev.secret not in str(call.value.all_headers())


def test_bad_parameters_are_refused(dev):
    for path in ("correlation", "correlation?id=a&cursor=b", "streams?cursor=b", "inbox?status=b", "outbox?stream=b"):
        assert dev.request("GET", f"/console/api/{path}", headers=dev.as_the_page)[0] == 400, path


def test_the_policy_admits_no_inline_or_outside_code(page, dev):
    policy = page.goto(dev.console).headers["content-security-policy"]
    directives = dict(part.strip().split(" ", 1) for part in policy.split(";"))
    assert set(directives.values()) == {"'none'", "'self'", "'script'"}
    assert directives["default-src"] == directives["frame-ancestors"] == "'none'"

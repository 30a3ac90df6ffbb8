"""The console in real Chromium."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from console.scenes import CONFIG, diagnose, tracing
from tracekeep.agent import resume
from tracekeep.console.server import start

pytestmark = pytest.mark.interop

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is missing: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def console():
    running = start(CONFIG)
    yield running
    running.stop()


def wait_and_go_on(ticket):
    ticket.wait(timeout=60)
    with tracing() as provider, resume(ticket.token, tracer_provider=provider) as task:
        if task.decision.action == "approve":
            with task.write("update_budget", target="account/42") as write:
                write.receipt({"id": 1})
                write.read_back(500, expected=500)


def test_from_a_failure_to_its_approval_and_the_audit_row(page, console):
    with tracing() as provider:
        diagnose(provider, is_refused=False)
        _, ticket = diagnose(provider, is_refused=True)
    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    with ThreadPoolExecutor(1) as pool:
        agent = pool.submit(wait_and_go_on, ticket)
        page.goto(console.link("operator"))
        page.get_by_role("link", name="Failures").click()
        page.get_by_role("link", name="permission_denied").click()
        page.get_by_role("link", name="diagnose_account").click()
        expect(page.get_by_text("asked for 3 times though permission was refused")).to_be_visible()
        page.get_by_role("link", name="Open its ticket").click()
        page.get_by_label("Note for the audit trail").fill("checked with the owner")
        page.get_by_label("Note for the audit trail").press("Enter")
        assert ticket.decision() is None
        page.get_by_role("button", name="Approve and resume").click()
        expect(page.get_by_role("status")).to_have_text(
            "The agent resumed and finished.", timeout=30_000
        )
        agent.result()

    expect(page.get_by_role("row", name="account/42")).to_contain_text("confirmed")
    page.get_by_role("link", name="Audit").click()
    row = page.get_by_role("row", name="handoff.decided")
    for wanted in ("operator", "approve", "checked with the owner"):
        expect(row).to_contain_text(wanted)
    assert complaints == []
    assert all(url.startswith(f"{console.url}/") for url in requested)


def test_no_page_scrolls_sideways_on_a_phone(page, console):
    with tracing() as provider:
        diagnose(provider, is_refused=False)
        trace_id, ticket = diagnose(provider, is_refused=True, text="x" * 300)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(console.login_url)
    for path in (
        "",
        f"runs/{trace_id}",
        f"runs/{trace_id}/beside",
        "failures",
        "handoffs",
        f"handoffs/{ticket.id}",
        "audit",
    ):
        assert page.goto(f"{console.url}/{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path

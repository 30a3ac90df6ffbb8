"""What each page shows and does."""

import json
import re
import signal
import subprocess
from html import unescape

import pytest
import urllib3

from analysis.traffic import traffic
from console.scenes import CONFIG, diagnose, text_of, tracing
from support.commands import BIN, tracekeep
from support.core import AGENT, CANARY, CHAT, Run, processed, root, span
from tracekeep.agent import resume, run
from tracekeep.console.server import start
from tracekeep.processors.errors import TracekeepError
from tracekeep.store.traces import TraceStore


def crawl(visitor):
    """Every page that links lead to, by path."""
    pages, waiting = {}, ["/"]
    while waiting:
        if (path := waiting.pop()) not in pages:
            pages[path] = visitor.get(path)
            assert pages[path].status_code == 200, path
            waiting += map(unescape, re.findall(r'<a [^>]*href="(/[^"#]*)', pages[path].text))
    return pages


def test_an_empty_store_says_what_to_do(visit):
    pages = crawl(visit().log_in())
    assert "traces: true" in pages["/"].text
    assert all('class="card empty"' in page.text for page in pages.values())


def test_trace_text_stays_text_and_pages_ask_nothing_of_other_hosts(visit):
    markup = "<script>alert(1)</script>\"'><img src=//x>{{7*7}}"
    with tracing() as provider:
        diagnose(provider, is_refused=True, text=markup + "\ud800")
    labels = dict.fromkeys(
        ("tracekeep.scenario", "tracekeep.version.prompt", "gen_ai.tool.name"), markup
    )
    visitor = visit().log_in(markup)
    TraceStore(visitor.store.database).add(
        processed(root(AGENT | labels, name="<script>", status=2))
    )
    pages = crawl(visitor)
    assert len(pages) > 15
    for path, page in pages.items():
        assert "&lt;script&gt;" in page.text
        assert not re.search("<script|<img src=//", page.text), path
        assert not re.search(r'(?:src|<link[^>]* href)="(?!/static/)', page.text), path
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert CANARY not in page.text or path.startswith("/handoffs/")


def test_a_timeline_has_states_budget_findings_and_links(visit, scene):
    page = visit().log_in().get(f"/runs/{scene.failed[:8]}")
    for wanted in (
        "PLANNING → TOOL_RUNNING",
        "left: 2 tool calls",
        "denied_loop",
        "SECURITY permission_denied (403)",
        "860",
    ):
        assert wanted in text_of(page)
    assert f'href="http://127.0.0.1:16686/trace/{scene.failed}"' in page.text
    assert f'href="{scene.page}"' in page.text
    assert '<rect class="critical"' in page.text


def test_a_failed_run_is_set_beside_a_normal_one_of_its_scenario_and_version(visit, scene):
    visitor = visit().log_in()
    other_version = root(
        AGENT | {"tracekeep.scenario": "diagnose", "tracekeep.version.prompt": "v9"}
    )
    TraceStore(visitor.store.database).add(processed(other_version))
    page = visitor.get(f"/runs/{scene.failed}/beside")
    assert scene.normal in page.text
    assert "without a counterpart is query_metrics" in text_of(page)
    assert "No normal run" in visitor.get(f"/runs/{1:032x}/beside").text


def test_a_long_run_comes_in_pages_and_links_to_its_failure(visit):
    steps = [span(CHAT, id=n, seconds=(n, n + 1), status=2 * (n == 550)) for n in range(2, 600)]
    visitor = visit().log_in()
    TraceStore(visitor.store.database).add(processed(root(seconds=(1, 600)), *steps))
    assert f'href="?page=2#s{550:016x}"' in visitor.get(f"/runs/{1:032x}").text
    assert f'id="s{550:016x}"' in visitor.get(f"/runs/{1:032x}?page=2").text


@pytest.mark.parametrize("rate", [0.25, 0])
def test_the_failure_panel_weighs_the_sample_or_says_that_it_cannot(visit, rate):
    spans, truths = traffic(200, seconds=86400, failure_rate=0.1, turns=1)
    kept = Run({"sampling": {"routine_rate": rate}}).send(*spans).close()
    visitor = visit().log_in()
    TraceStore(visitor.store.database).add(kept)
    failed = sum(truth.failed for truth in truths)
    volume = failed + 4 * (len({each.trace_id for each in kept}) - failed)
    page = visitor.get("/failures")
    expected = f"{failed / volume:.1%}" if rate else "n/a can't be estimated"
    assert f"Failed runs{failed} Failure rate{expected}" in text_of(page)
    assert "TOOL timeout transient retry" in text_of(page)
    assert sum(int(n) for n in re.findall(r": (\d+) [A-Z]+</title>", page.text)) == failed


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"action": "approve", "note": "fine", "tool": "ignored"}, {"note": "fine", "tool": None}),
        ({"action": "reject"}, {}),
        ({"action": "supply", "parameters": '{"limit": 5}'}, {"parameters": {"limit": 5}}),
        ({"action": "switch_tool", "tool": "backup"}, {"tool": "backup"}),
        ({"action": "rollback", "checkpoint": "planned"}, {"checkpoint": "planned"}),
        ({"action": "abort"}, {}),
    ],
)
def test_each_decision_reaches_the_agent(visit, scene, form, expected):
    visitor = visit().log_in()
    assert f'value="{form["action"]}"' in visitor.get(scene.page).text
    assert visitor.post(scene.page, **form).status_code == 303
    with resume(scene.ticket.token) as task:
        wanted = {"action": form["action"], "by": "operator", **expected}
        assert {name: getattr(task.decision, name) for name in wanted} == wanted
    assert "resumed and finished" in visitor.get(scene.page).text


def test_a_ticket_has_everything_in_one_view(visit, scene):
    page = text_of(visit().log_in().get(scene.page))
    for wanted in (
        "permission_denied",
        "403",
        "query_metrics",
        "3 tool calls spent, 2 tool calls left",
        CANARY,
        "planned",
        "handoff.opened",
    ):
        assert wanted in page


def test_a_ticket_puts_a_write_in_doubt_first_and_keeps_a_snapshot_short(visit):
    snapshot = {"clicks": list(range(90)), "rows": [{"id": n, "note": "x" * 60} for n in (1, 2)]}
    with run("refund") as task:
        with pytest.raises(TimeoutError), task.write("pay") as write:
            raise TimeoutError
        ticket = task.hand_off("NEEDS_OPERATOR", snapshot=snapshot)
    page = visit().log_in().get(f"/handoffs/{ticket.id}").text
    assert page.index(write.write_id) < page.index("may have happened") < page.index("Snapshot")
    shown = unescape(re.search("(?s)Snapshot.*?<pre>(.*?)</pre>", page)[1])
    assert (json.loads(shown), len(shown.splitlines())) == (snapshot, 7)


def test_a_bad_or_second_decision_is_explained_and_changes_nothing(visit, scene):
    visitor = visit().log_in()
    bad = visitor.post(scene.page, action="supply", parameters="{oops")
    assert (bad.status_code, "{oops" in bad.text, scene.ticket.decision()) == (400, True, None)
    visitor.post(scene.page, action="reject")
    second = visitor.post(scene.page, action="approve")
    assert (second.status_code, scene.ticket.decision().action) == (409, "reject")
    assert "decided already" in second.text


def test_a_failed_resumption_can_be_released(visit, scene):
    visitor = visit().log_in()
    visitor.post(scene.page, action="approve")
    with pytest.raises(OSError, match="down"), resume(scene.ticket.token):
        raise OSError("down")
    assert visitor.post(scene.page, action="release").status_code == 303
    assert visitor.store.handoffs.get(scene.ticket.id).status == "decided"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/runs/abcdef", 404),
        ("/runs/%25", 400),
        ("/handoffs/ticket-none", 404),
        ("/handoffs?page=-1", 400),
        ("/failures?window=never", 400),
        (f"/audit?before={2**63}", 400),
        ("/?before=1&id=x", 400),
        ("/?scenario=%00'--&finding=x", 200),
        ("/audit?actor=%00&subject='", 200),
    ],
)
def test_a_bad_request_gets_a_page_that_says_so(visit, path, status):
    page = visit().log_in().get(path)
    assert (page.status_code, 'class="card empty"' in page.text) == (status, True)


def test_start_serves_in_the_background_until_stopped():
    console = start(CONFIG)
    taken = {"console": {"listen": console.url.removeprefix("http://")}}
    try:
        cookie = urllib3.request("GET", console.login_url, redirect=False).headers["Set-Cookie"]
        assert urllib3.request("GET", console.url, headers={"Cookie": cookie}).status == 200
        with pytest.raises(TracekeepError, match="cannot listen"):
            start(taken)
    finally:
        console.stop()
    console.stop()
    start(taken).stop()


def test_the_command_prints_links_and_ends_on_a_signal():
    command = [BIN / "tracekeep", "console", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.stdout.readline()
            url = urllib3.util.parse_url(server.stdout.readline().strip())
            link = tracekeep(
                "console", "--link", "--viewer", "--user", "reader", "--listen", url.netloc
            )
            cookie = urllib3.request("GET", link.stdout.strip(), redirect=False).headers[
                "Set-Cookie"
            ]
            page = urllib3.request("GET", f"http://{url.netloc}", headers={"Cookie": cookie})
            assert b"reader (viewer)" in page.data
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0

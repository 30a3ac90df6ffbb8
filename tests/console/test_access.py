"""Who may see and decide, and what other sites and hosts cannot do."""

import re
import time

import pytest

from console.scenes import text_of
from support.core import CANARY
from tracekeep.agent import run
from tracekeep.console.logins import LINK_SECONDS, login_link
from tracekeep.processors.errors import ConfigError
from tracekeep.processors.keys import Key

SECRET = "a-secret-of-the-proxy"
PROXY = {"secret": SECRET, "deciders": "*@ops.example", "decider_groups": "on-call"}


def through_proxy(user, **more):
    return {"X-Tracekeep-Proxy-Secret": SECRET, "X-Forwarded-User": user, **more}


def test_every_route_needs_a_login(visit, scene):
    visitor = visit()
    values = {"trace_id": scene.failed, "span_id": "0" * 16, "ticket_id": scene.ticket.id}
    rules = [r for r in visitor.client.application.url_map.iter_rules() if r.endpoint != "static"]
    assert len(rules) > 8
    for rule in rules:
        path = re.sub("<(.*?)>", lambda match: values[match[1]], rule.rule)
        for method in rule.methods:
            answer = visitor.client.open(path, method=method, base_url=visitor.address.url)
            assert answer.status_code == 401, (method, path)
            assert "diagnose" not in answer.text


def test_a_link_works_once(visit):
    visitor = visit()
    link = visitor.link()
    visitor.client.head(link, base_url=visitor.address.url)
    cookie = visitor.get(link).headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=Lax" in cookie
    assert visitor.get("/").status_code == 200
    visitor.client.delete_cookie("tracekeep-4319", domain="127.0.0.1")
    assert visitor.get(link).status_code == 401


def test_a_link_that_is_altered_foreign_old_or_from_an_earlier_start_is_refused(visit, monkeypatch):
    from_earlier_start = visit().link()
    visitor = visit()
    url, key = visitor.address.url, visitor.store.keyring.current
    for link in (
        from_earlier_start,
        visitor.link().replace("token=", "token=x"),
        "/login?token=%ff.%C3%A9",
        login_link(Key("k" * 32), url, "x", can_decide=True).removeprefix(url),
        login_link(key, "http://other", "x", can_decide=True).removeprefix("http://other"),
    ):
        assert visitor.get(link).status_code == 401
    link, later = visitor.link(), time.time() + LINK_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert visitor.get(link).status_code == 401


def test_a_session_ends_by_logging_out_and_by_age(visit, monkeypatch):
    visitor = visit(session="1m").log_in()
    session = visitor.client.get_cookie("tracekeep-4319", domain="127.0.0.1").value
    visitor.post("/logout", form_token=re.search('value="(.*?)"', visitor.get("/").text)[1])
    visitor.client.set_cookie("tracekeep-4319", session, domain="127.0.0.1")
    assert visitor.get("/").status_code == 401
    visitor.log_in()
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert visitor.get("/").status_code == 401


def test_a_viewer_cannot_decide_or_read_a_snapshot(visit, scene):
    viewer = visit().log_in("reader", False)
    page = viewer.get(scene.page)
    assert "raises a live budget" in page.text
    assert CANARY not in page.text
    assert 'value="approve"' not in page.text
    for action in ("approve", "close", "release"):
        assert viewer.post(scene.page, action=action).status_code == 403
    assert scene.ticket.decision() is None


@pytest.mark.parametrize(("evidence", "is_shown"), [(423, True), (CANARY, False)])
def test_a_viewer_sees_a_status_code_but_no_free_text_evidence(visit, evidence, is_shown):
    with run("refund") as task:
        task.fail("wrong_account", "DATA", evidence=evidence)
        ticket = task.hand_off("NEEDS_OPERATOR")
    page = text_of(visit().log_in("reader", False).get(f"/handoffs/{ticket.id}"))
    assert (f"Evidence{evidence}" in page) is is_shown


@pytest.mark.parametrize(
    "forgery",
    [
        {"form_token": ""},
        {"form_token": "é"},
        {"headers": {"Origin": "https://other.example"}},
        {"headers": {"Origin": "http://127.0.0.1:8000"}},
        {"headers": {"Origin": "null"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
    ],
)
def test_another_site_cannot_decide(visit, scene, forgery):
    assert visit().log_in().post(scene.page, action="approve", **forgery).status_code == 403
    assert scene.ticket.decision() is None


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:4319", 401),
        ("other.example:4319", 421),
        ("127.0.0.1:80", 421),
        ("127.0.0.1:4319@x", 421),
    ],
)
def test_a_foreign_host_is_refused(visit, host, status):
    assert visit().client.get("/", headers={"Host": host}).status_code == status


def test_beyond_loopback_the_public_address_must_be_given(visit):
    with pytest.raises(ConfigError, match=r"console\.url"):
        visit(listen="0.0.0.0:4319")
    visitor = visit(listen="0.0.0.0:4319", url="https://traces.example")
    assert "Secure" in visitor.get(visitor.link()).headers["Set-Cookie"]


def test_only_the_proxy_names_users_and_the_audit_trail_has_the_name(visit, scene):
    visitor = visit(proxy=PROXY)
    for headers in (
        {"X-Forwarded-User": "a@ops.example"},
        through_proxy("a@ops.example") | {"X-Tracekeep-Proxy-Secret": "a guess"},
        through_proxy("b@other.example, a@ops.example"),
        through_proxy(""),
    ):
        assert visitor.get("/", headers=headers).status_code == 401
    assert visitor.get(visitor.link()).status_code == 401
    assert "(viewer)" in visitor.get("/", headers=through_proxy("b@other.example")).text
    assert "(viewer)" not in visitor.get("/", headers=through_proxy("a@ops.example")).text

    on_call = through_proxy("b@other.example", **{"X-Forwarded-Groups": "staff, on-call"})
    assert visitor.post(scene.page, on_call, action="approve").status_code == 303
    assert "b@other.example handoff.decided" in text_of(visitor.get("/audit", headers=on_call))

import base64
import json
import os
import subprocess
import time

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sqlalchemy import text, update

from support.core import CANARY, CHAT, digest, processed, root, span
from support.gateway import Gateway
from tracekeep.agent import resume, run
from tracekeep.processors import TracekeepError, TracekeepProcessor
from tracekeep.processors.config import load_config
from tracekeep.processors.delivery.sender import MAX_BATCH_BYTES, Parcel
from tracekeep.store import Store, tables
from tracekeep.store.errors import NotFoundError, UnreadableError
from tracekeep.store.vault_keys import ReadingKey
from tracekeep.store.vault_parcels import read_deposit
from tracekeep.store.vault_sender import VaultSender

DAY = 86400
ASKING = {"by": "ops", "reason": "an incident"}


class Host:
    """One that writes: it has the public key alone."""

    def __init__(self, configure, store, key_file):
        self.store, self.key_file = store, key_file
        self.key = ReadingKey.create(key_file)
        self.vault = {"public_key": self.key.public.text}
        self.configure = configure
        configure(vault=self.vault, sampling={"routine_rate": 1})

    def play(self, work, **ids):
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(TracekeepProcessor(InMemorySpanExporter()))
        with run("r", tracer_provider=provider, **ids) as task:
            work(task)
        assert provider.force_flush()
        provider.shutdown()
        return task

    def parcels(self, *spans):
        """As the gateway makes them."""
        return VaultSender(load_config()).pack(processed(*spans, vault=self.vault))

    def send(self, parcels):
        """By another sender and from bytes alone, as after a restart."""
        sender = VaultSender(load_config())
        rejected = sender.send(
            [Parcel(bytes(each.body), each.size, each.count) for each in parcels]
        )
        sender.close()
        return rejected

    def reveal(self, content):
        return self.store.vault.reveal(digest(content), key_files=[self.key_file], **ASKING)

    def held(self, *contents):
        held = self.store.vault.holds(map(digest, contents))
        return [content for content in contents if digest(content) in held]


@pytest.fixture
def host(configure, store, tmp_path):
    return Host(configure, store, tmp_path / "reading.key")


def saying(*texts):
    def work(task):
        for each in texts:
            with task.step("s", input=each):
                pass

    return work


def chat(prompt, **fields):
    return span(CHAT | {"gen_ai.prompt": prompt} | fields.pop("more", {}), **fields)


def test_the_vault_is_off_until_configured_and_holds_only_kept_traces(host):
    host.configure(sampling={"routine_rate": 1})
    host.play(saying("while off"))
    host.configure(vault=host.vault, sampling={"routine_rate": 0})
    host.play(saying("dropped"))
    host.play(lambda task: (saying("kept")(task), task.fail("stale")))
    assert host.held("while off", "dropped", "kept") == ["kept"]


def test_an_original_is_stored_once_and_revealed_with_an_audit_entry(host):
    for _ in range(3):
        host.play(saying({"b": 1, "a": "é"}, "other"))
    assert host.store.vault.contents()[:2] == (3, 2)
    assert json.loads(host.reveal({"a": "é", "b": 1})) == {"a": "é", "b": 1}
    entry = host.store.audit.list()[0]
    assert (entry.action, entry.actor) == ("vault.revealed", "ops")
    assert entry.details == {"reason": "an incident"}


def test_revealing_needs_the_reading_key_and_a_reason(host, tmp_path, monkeypatch):
    host.play(saying("secret"))
    vault, wanted = host.store.vault, digest("secret")
    ReadingKey.create(tmp_path / "other.key")
    with pytest.raises(UnreadableError, match="needs the vault's reading key"):
        vault.reveal(wanted, **ASKING)
    with pytest.raises(UnreadableError, match="another reading key"):
        vault.reveal(wanted, key_files=[tmp_path / "other.key"], **ASKING)
    with pytest.raises(NotFoundError):
        host.reveal("never stored")
    with pytest.raises(TracekeepError, match="the reason must be"):
        vault.reveal(wanted, by="ops", reason=" ", key_files=[host.key_file])
    assert [each.action for each in host.store.audit.list()] == ["vault.refused"] * 3
    monkeypatch.setenv("TRACEKEEP_READING_KEY", host.key_file.read_text())
    assert vault.reveal(wanted, **ASKING) == b"secret"


@pytest.mark.parametrize(("sealed_as", "cause"), [("true", "not match"), ("other", "changed")])
def test_a_forged_original_is_refused(host, sealed_as, cause):
    host.play(saying("true"))
    with host.store.database.writing() as connection:
        forged = host.key.public.seal(digest(sealed_as), b"false")
        connection.execute(update(tables.originals), {"sealed": forged})
    with pytest.raises(UnreadableError, match=cause):
        host.reveal("true")


def test_parcels_are_encrypted_bounded_and_safe_to_send_twice(host, caplog):
    texts = [f"{CANARY} {n} " + "x" * 1_200_000 for n in range(4)]
    too_large = "y" * MAX_BATCH_BYTES
    parcels = host.parcels(root(), *map(chat, [*texts, too_large]))
    assert len(parcels) == 2
    assert sum(each.count for each in parcels) == 6
    assert all(len(each.body) == each.size <= MAX_BATCH_BYTES for each in parcels)
    assert not any(CANARY.encode() in each.body for each in parcels)
    assert (host.send(parcels), host.send(parcels)) == (0, 0)
    assert host.held(*texts, too_large) == texts
    assert host.reveal(texts[3]).decode() == texts[3]
    assert "is not kept in the vault" in caplog.text


def test_a_damaged_parcel_takes_no_other_with_it(host):
    (good,) = host.parcels(root(), chat("fine"))
    assert host.send([Parcel(good.body[:40], 40, 3), Parcel(b"version 9", 9, 4), good]) == 7
    assert host.reveal("fine") == b"fine"


def test_routine_traces_failures_and_receipts_expire_apart(host, monkeypatch):
    def write(task):
        saying("context", "shared")(task)
        with task.write("pay") as payment:
            payment.receipt("receipt")

    host.play(write)
    host.play(saying("routine", "shared"))
    everything, now = ("routine", "shared", "context", "receipt"), time.time_ns()
    for days, left in [(6, everything), (8, everything[1:]), (31, everything[3:]), (366, ())]:
        monkeypatch.setattr(time, "time_ns", lambda days=days: now + days * DAY * 10**9)
        assert host.held(*everything) == list(left)
        before = host.store.vault.contents().originals
        assert host.store.vault.purge().originals == before - host.store.vault.contents().originals
        assert [host.reveal(each).decode() for each in left] == list(left)
    assert host.store.vault.contents() == (0, 0, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_spans_that_left_before_their_trace_failed_stay_as_long(host, monkeypatch, order):
    early, failed = host.parcels(root(), chat("early")), host.parcels(chat("failed", status=2))
    assert read_deposit(early[0].body).uses[0].is_routine
    for parcels in (early, failed)[::order]:
        host.send(parcels)
    later = time.time_ns() + 29 * DAY * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert host.held("early", "failed") == ["early", "failed"]


def test_a_sender_purges_and_zero_retention_stores_nothing(host):
    host.configure(vault=host.vault | {"retention": {"routine": 0, "must_keep": "1e-6s"}})
    assert host.parcels(root(), chat("routine")) == []
    (parcel,) = host.parcels(root(), chat("failure", status=2))
    host.send([parcel])
    assert host.store.vault.contents().originals == 0


@pytest.mark.parametrize("by", ["trace", "session", "user"])
def test_erasure_takes_theirs_and_leaves_the_rest(host, by):
    tickets = []

    def work(task):
        saying("theirs", "shared")(task)
        with task.write("pay", target="their account"):
            tickets.append(task.hand_off("NEEDS_APPROVAL", "their reason", snapshot="theirs"))

    task = host.play(work, session="s-1", user="pat@example.com")
    host.play(saying("shared", "others"), session="s-2", user="u-2")
    named = {"trace": task.ids.trace, "session": "s-1", "user": "pat@example.com"}
    erased = host.store.erase(**{by: named[by]}, **ASKING)
    assert (erased.traces, erased.tickets, erased.writes) == (1, 1, 1)
    assert host.held("theirs", "their reason", "shared", "others") == ["shared", "others"]
    assert host.store.vault.contents().originals == 3  # and the other user's id
    ticket = host.store.handoffs.get(tickets[0].id)
    assert (ticket.status, ticket.reason, ticket.evidence) == ("closed", None, None)
    assert ticket.writes[0].target is None
    assert host.store.audit.list()[0].action == "vault.erased"
    assert host.store.audit.verify().problem is None


def test_spans_from_before_an_erasure_do_not_come_back(host):
    whose = {"user.id": "u-1", "session.id": "pat@example.com"}
    early = host.parcels(chat("before", trace=1))
    late = host.parcels(root(whose, trace=1))
    afterwards = host.parcels(chat("after", trace=2, more=whose, seconds=(time.time() + 60,) * 2))
    host.store.erase(session="pat@example.com", **ASKING)
    for parcels in (early, late, afterwards):
        host.send(parcels)
    assert host.held("before", "after") == ["after"]


def test_erased_ciphertext_leaves_the_sqlite_files(tmp_path):
    with Store() as store:
        with run("r", user="u") as task:
            task.hand_off("NEEDS_APPROVAL", snapshot="x" * 50)
        with store.database.reading() as connection:
            sealed = connection.execute(tables.tickets.select()).one().sealed_evidence

        def is_on_disk():
            return sealed in stored_bytes(tmp_path / "home")

        assert is_on_disk()
        store.erase(user="u", **ASKING)
        assert not is_on_disk()


def stored_bytes(folder):
    """By another process: closing a file here would drop SQLite's locks on it."""
    command = ["find", folder, "-type", "f", "-size", "+0", "-exec", "cat", "{}", "+"]
    return subprocess.run(command, capture_output=True).stdout


def test_no_canary_or_token_is_in_clear_in_any_stored_file(host, request, tmp_path):
    tickets = []

    def work(task):
        task.checkpoint(CANARY, CANARY)
        with task.step(CANARY, input=CANARY, state=CANARY) as step:
            step.output({CANARY: [CANARY]})
            step.fail("stale", message=CANARY, evidence=CANARY)
        with task.write(CANARY, target=CANARY, parameters=CANARY) as write:
            write.receipt(f"{CANARY} receipt")
        tickets.append(task.hand_off("NEEDS_APPROVAL", CANARY, snapshot={CANARY: CANARY}))

    host.play(work, session=CANARY, user=CANARY, scenario=CANARY)
    store, (ticket,) = host.store, tickets
    store.handoffs.decide(ticket.id, "supply", by=CANARY, note=CANARY, parameters={CANARY: CANARY})
    token = store.handoffs.reissue(ticket.id, by=CANARY, note=CANARY)
    with resume(token):
        store.vault.reveal(digest(CANARY), by=CANARY, reason=CANARY, key_files=[host.key_file])
    store.erase(session=f"{CANARY}-2", by=CANARY, reason=CANARY)
    if store.database.is_sqlite:
        stored = stored_bytes(tmp_path / "home")
        assert {file.stat().st_mode & 0o777 for file in (tmp_path / "home").iterdir()} == {0o600}
    else:
        server = request.getfixturevalue("postgres")
        with store.database.reading() as connection:
            oid = connection.scalar(
                text("SELECT oid FROM pg_database WHERE datname = current_database()")
            )
        server.execute("CHECKPOINT")
        places = (f"base/{oid}", "pg_wal", "server.log")
        stored = b"".join(stored_bytes(server.data / place) for place in places)
    assert ticket.id.encode() in stored
    keys = (os.environ["TRACEKEEP_KEY"], host.key_file.read_text().strip()[-64:])
    for secret in (each.encode() for each in (CANARY, ticket.token, token, *keys)):
        for form in (secret, secret.hex().encode(), base64.b64encode(secret)[:12]):
            assert form not in stored


def test_the_gateway_fills_the_vault_and_writes_no_plaintext(host, store_settings, tmp_path):
    config = {"vault": host.vault, "store": store_settings, "sampling": {"routine_rate": 0}}
    exporters = [{"file": str(tmp_path / "kept.jsonl")}]
    with Gateway(tmp_path, exporters=exporters, **config) as gateway:
        gateway.send(root(trace=1), chat(f"{CANARY} kept", trace=1, status=2))
        gateway.send(root(trace=2), chat(f"{CANARY} dropped", trace=2))
    assert host.held(f"{CANARY} kept", f"{CANARY} dropped") == [f"{CANARY} kept"]
    assert host.reveal(f"{CANARY} kept").decode() == f"{CANARY} kept"
    assert digest(f"{CANARY} kept").encode() in stored_bytes(tmp_path / "kept.jsonl")
    assert CANARY.encode() not in stored_bytes(tmp_path)

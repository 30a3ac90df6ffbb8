"""What only PostgreSQL can do wrong. The tests in tests/store run on it too."""

import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.core import CANARY, digest
from support.postgres import postgres  # noqa: F401
from tracekeep.agent import resume, run
from tracekeep.processors import TracekeepProcessor
from tracekeep.store import Store
from tracekeep.store.errors import StoreError
from tracekeep.store.vault_keys import ReadingKey

pytestmark = pytest.mark.interop


@pytest.fixture
def server(postgres):  # noqa: F811
    return postgres


def test_hosts_with_their_own_folders_share_the_queue(server, monkeypatch, tmp_path):
    config = {"store": {"url": server.new_database()}}
    with run("r", config=config) as task:
        ticket = task.hand_off("NEEDS_APPROVAL", snapshot=[42])
    monkeypatch.setenv("TRACEKEEP_HOME", str(tmp_path / "another host"))
    with Store(config) as store:
        store.handoffs.decide(ticket.id, "approve", by="ops")
    with resume(ticket.token, config=config) as task:
        assert task.snapshot == [42]
    assert list(tmp_path.iterdir()) == []


def test_a_failed_connection_does_not_quote_the_password(server):
    url = server.url("missing").replace("@", f":{CANARY}@")
    with pytest.raises(StoreError, match="does not exist") as raised:
        Store({"store": {"url": url}})
    assert CANARY not in str(raised.value)


def test_an_outage_stops_writes_but_loses_no_original_and_no_waiting_agent(server, tmp_path):
    key = ReadingKey.create(tmp_path / "reading.key")
    config = {"store": {"url": server.new_database()}, "vault": {"public_key": key.public.text}}
    provider = TracerProvider(shutdown_on_exit=False)
    with Store(config) as store:

        def come_back():
            server.start()
            store.handoffs.decide(ticket.id, "approve", by="ops")

        with run("r", config=config, tracer_provider=provider) as task:
            ticket = task.hand_off("NEEDS_APPROVAL")
        server.stop()
        try:
            provider.add_span_processor(TracekeepProcessor(InMemorySpanExporter(), config))
            with (
                run("r", input="during", tracer_provider=provider) as task,
                pytest.raises(StoreError),
                task.write("pay"),
            ):
                pytest.fail("the write ran")
            assert not provider.force_flush(300)
        finally:
            (restart := threading.Timer(0.2, come_back)).start()
        assert ticket.wait(60).action == "approve"
        restart.join()
        provider.shutdown()
        asking = {"by": "ops", "reason": "outage", "key_files": [tmp_path / "reading.key"]}
        assert store.vault.reveal(digest("during"), **asking) == b"during"

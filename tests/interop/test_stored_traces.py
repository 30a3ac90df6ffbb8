"""Stored traces on real PostgreSQL."""

import pytest

from analysis.stored import StoredTraces
from support.core import processed, root
from support.postgres import postgres  # noqa: F401
from tracekeep.processors.config import load_config
from tracekeep.processors.delivery.sender import TryAgainError
from tracekeep.store.trace_sender import TraceSender
from tracekeep.store.traces import TraceStore

pytestmark = pytest.mark.interop


class TestOnPostgres(StoredTraces):
    @pytest.fixture
    def url(self, postgres):  # noqa: F811
        return postgres.new_database()

    def test_a_delivery_waits_for_a_server_that_is_down(self, url, opened, postgres):  # noqa: F811
        postgres.stop()
        try:
            sender = TraceSender(load_config({"store": {"url": url}}))
            parcels = sender.pack(processed(root()))
            with pytest.raises(TryAgainError):
                sender.send(parcels)
        finally:
            postgres.start()
        assert sender.send(parcels) == 0
        sender.close()
        assert len(TraceStore(opened()).spans(f"{1:032x}")) == 1

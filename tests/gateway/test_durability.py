import random
import resource
import sqlite3
import time
from contextlib import closing

import grpc
import pytest

from support.backend import Backend, attributes_of, eventually
from support.core import CHAT, root, span, weight_of
from support.gateway import Gateway, encoded
from support.load import assert_all_arrive_and_no_plaintext_is_stored, load
from tracekeep.exporters.outbox import Outbox, OutboxError


@pytest.mark.parametrize(
    "mood", [{}, {"status": 503}, {"delay": 2}, {"status": 429, "retry_after": 1}], ids=str
)
def test_every_acknowledged_must_keep_span_survives_sigkill(mood, tmp_path):
    rng, acknowledged = random.Random(3), set()
    with Backend("grpc") as backend:
        vars(backend).update(mood)
        gateway = Gateway(tmp_path, backend)
        for _ in range(3):
            before = len(acknowledged)
            with gateway, load(gateway, acknowledged, []):
                eventually(lambda: len(acknowledged) > before)  # noqa: B023
                time.sleep(rng.uniform(0, 0.5))
                gateway.kill()
        assert_all_arrive_and_no_plaintext_is_stored(gateway, backend, acknowledged)


def test_when_writes_fail_senders_are_told_to_retry_and_it_recovers(tmp_path):
    acknowledged, refused = set(), []
    with Backend() as backend, Gateway(tmp_path, backend) as gateway:
        backend.status = 503
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (300_000, -1))
        with load(gateway, acknowledged, refused):
            eventually(lambda: len(refused) > 4)
            assert gateway.get("/readyz").status == 503
            resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
            before = len(acknowledged)
            eventually(lambda: len(acknowledged) > before)
            gateway.kill()
        assert {e.code() if isinstance(e, grpc.RpcError) else e.args[0] for e in refused[:4]} <= {
            503,
            grpc.StatusCode.UNAVAILABLE,
        }
        assert_all_arrive_and_no_plaintext_is_stored(gateway, backend, acknowledged)


def test_a_torn_last_write_costs_only_itself(tmp_path):
    backend = Backend()
    with Gateway(tmp_path, backend) as gateway:
        for trace in range(1, 11):
            gateway.send(root(trace=trace, status=2))
        gateway.kill()
    log = gateway.outbox / "outbox.sqlite-wal"
    log.write_bytes(log.read_bytes()[:-1000] + b"torn")
    with backend, gateway:
        eventually(lambda: len(backend.spans) == 9)


def test_the_rest_of_a_failed_trace_is_kept_after_a_restart(tmp_path):
    with Backend() as backend:
        gateway = Gateway(tmp_path, backend, sampling={"routine_rate": 0})
        with gateway:
            gateway.send(span(CHAT, status=2))
            gateway.kill()
        with gateway:
            gateway.send(root(name="rest"), root(trace=2))
    assert {each.trace_id[-1] for each in backend.spans} == {1}
    assert [weight_of(each.trace_state) for each in backend.spans if each.name == "rest"] == [1]


def test_sigterm_decides_and_delivers_everything(tmp_path):
    settings = {"gateway": {"root_wait": 600}, "sampling": {"routine_rate": 1}}
    with Backend() as backend, Gateway(tmp_path, backend, **settings) as gateway:
        gateway.send(*(root(trace=trace, status=2 * (trace <= 10)) for trace in range(1, 101)))
    assert gateway.process.returncode == 0
    assert len(backend.spans) == 100


def test_a_full_outbox_gives_up_routine_data_and_then_pushes_back(tmp_path):
    settings = {
        "gateway": {"outbox": {"size": "128KiB"}, "root_wait": 0},
        "sampling": {"routine_rate": 1},
    }
    with Backend() as backend, Gateway(tmp_path, backend, **settings) as gateway:
        backend.status = 503
        for batch in range(1, 21):
            gateway.send(*(root(trace=batch * 1000 + n) for n in range(100)))
            eventually(lambda: gateway.metric("tracekeep_traces_total") == batch * 100)  # noqa: B023
        failures = []
        for batch in range(100, 200):
            spans = [root(trace=batch * 1000 + n, status=2) for n in range(50)]
            if (answer := gateway.post(encoded(*spans))).status != 200:
                break
            failures += spans
        assert (answer.status, answer.headers["retry-after"]) == (503, "1")
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE") as raised:
            gateway.call(encoded(*spans))
        assert {"grpc-status-details-bin", "google.rpc.retryinfo-bin"} <= dict(
            raised.value.trailing_metadata()
        ).keys()
        backend.status = 200
        eventually(lambda: gateway.metric("tracekeep_queued_bytes") == 0)
        assert gateway.get("/readyz").status == 200
        lost = gateway.metric("tracekeep_lost_total", cause="outbox_full", must_keep="false")
    assert sum(each.status.code == 2 for each in backend.spans) == len(failures) > 0
    assert 0 < lost == 2000 + len(failures) - len(backend.spans)


def test_a_dead_destination_holds_up_no_other_and_its_successor_gets_its_spans(tmp_path):
    dead = Backend()
    with Backend() as alive, Backend("grpc") as successor:
        with Gateway(tmp_path, dead, alive) as gateway:
            gateway.send(root(status=2))
            eventually(lambda: alive.spans)
            gateway.kill()
        gateway.config["exporters"] = [successor.exporter, alive.exporter]
        with gateway:
            [arrived] = eventually(lambda: successor.spans)
    assert attributes_of(arrived)["tracekeep.sampling.rule"] == "failure"


def test_must_keep_spans_outlast_a_backend_that_denies_our_credentials(tmp_path):
    with Backend() as backend, Gateway(tmp_path, backend) as gateway:
        backend.status = 401
        gateway.send(root(status=2))
        eventually(lambda: "401" in gateway.log.read_text())
        backend.status = 200
        assert len(eventually(lambda: backend.spans, 30)) == 1


def test_an_outbox_from_a_later_release_is_refused_and_left_alone(tmp_path):
    Outbox(tmp_path, 2**20, print).close()
    with closing(sqlite3.connect(tmp_path / "outbox.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(OutboxError, match="format 99"):
        Outbox(tmp_path, 2**20, print)

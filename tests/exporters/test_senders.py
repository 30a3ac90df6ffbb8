import pytest
import trustme

from support import corpus
from support.app import App
from support.backend import Backend, attributes_of, eventually
from support.core import CHAT, digest
from tracekeep.processors import TracekeepLogProcessor
from tracekeep.processors.sdk.logs import sdk

every_protocol = pytest.mark.parametrize("protocol", ["grpc", "http/protobuf", "http/json"])
both_transports = pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])


@every_protocol
def test_mutual_tls_headers_and_gzip(protocol, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    client = authority.issue_cert("client")
    client.cert_chain_pems[0].write_to_path(tmp_path / "cert")
    client.private_key_pem.write_to_path(tmp_path / "key")
    monkeypatch.setenv("TOKEN", "t0ken")
    settings = {"tls": {f"{name}_file": str(tmp_path / name) for name in ("ca", "cert", "key")}}
    settings["headers"] = {"Authorization": "Bearer ${TOKEN}"}
    with (
        Backend(protocol, tls=(authority, authority.issue_cert("127.0.0.1"))) as backend,
        App(exporters=[backend.exporter | settings]) as app,
    ):
        app.trace(fails=True)
        assert app.processor.force_flush()
    assert len(backend.spans) == 2
    assert backend.headers[0]["authorization"] == "Bearer t0ken"
    assert protocol == "grpc" or backend.headers[0]["content-encoding"] == "gzip"


@every_protocol
def test_logs_go_by_the_standard_variables(protocol, monkeypatch):
    with Backend(protocol) as backend:
        for name, value in {
            "ENDPOINT": backend.endpoint,
            "PROTOCOL": protocol,
            "HEADERS": "x-team=a%20b",
        }.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
        provider = sdk.LoggerProvider(shutdown_on_exit=False)
        provider.add_log_record_processor(TracekeepLogProcessor())
        provider.get_logger("app").emit(body="hello")
        provider.shutdown()
    assert [log.body.string_value for log in backend.logs] == [digest("hello")]
    assert backend.headers[0]["x-team"] == "a b"


@both_transports
def test_a_dead_backend_holds_up_no_other_and_gets_everything_when_it_returns(protocol):
    dead = Backend(protocol)
    with Backend(protocol) as alive, App(exporters=[dead.exporter, alive.exporter]) as app:
        for _ in range(50):
            app.trace(fails=True)
        eventually(lambda: len(alive.spans) == 100)
        assert app.processor.force_flush(100) is False
        with dead:
            assert app.processor.force_flush()
    assert len(dead.spans) == 100


@both_transports
def test_a_server_s_delay_is_honoured(protocol):
    with Backend(protocol) as backend, App(exporters=[backend.exporter]) as app:
        backend.status, backend.retry_after = 429, 1
        app.step(fails=True)
        eventually(lambda: len(backend.attempts) == 2)
        backend.status = 200
        assert app.processor.force_flush()
    assert backend.attempts[1] - backend.attempts[0] >= 1


@every_protocol
@pytest.mark.parametrize(
    ("fault", "cause"), [({"status": 400}, "refused"), ({"rejects": 1}, "rejected")]
)
def test_a_refusal_is_counted_and_not_retried(protocol, fault, cause):
    with Backend(protocol) as backend, App(exporters=[backend.exporter]) as app:
        vars(backend).update(fault)
        app.step(fails=True)
        assert app.processor.force_flush() is False
        assert app.totals.value("tracekeep.lost", cause=cause, must_keep="true") == 1
    assert len(backend.attempts) == 1


@both_transports
@pytest.mark.parametrize("keep", [[], ["big", "part.*"]])
def test_huge_spans_arrive_digested_beside_the_small_ones(protocol, keep):
    big = "word " * 1_200_000
    with (
        Backend(protocol) as backend,
        App(1, exporters=[backend.exporter], redaction={"keep": keep}) as app,
    ):
        with app.run():
            app.step({"big": big}, name="big")
            app.step({f"part.{n}": big[:900_000] for n in range(6)})
            for _ in range(100):
                app.step({**CHAT, "part.0": big[:60_000]})
        assert app.processor.force_flush()
    assert len(backend.spans) == 103
    assert [attributes_of(span)["big"] for span in backend.spans if span.name == "big"] == [
        digest(big)
    ]
    assert len(backend.attempts) == len(backend.requests["traces"])


@both_transports
def test_a_backend_with_a_lower_limit_gets_smaller_requests(protocol):
    with (
        Backend(protocol) as backend,
        App(1, exporters=[backend.exporter], redaction={"keep": "k"}) as app,
    ):
        backend.max_bytes = 5000
        with app.run():
            for number in range(100):
                app.step({"k": "x" * (9000 if number == 50 else 9)})
        assert app.processor.force_flush() is False
        assert app.totals.value("tracekeep.lost", cause="too_large") == 1
    assert len({span.span_id for span in backend.spans}) == len(backend.spans) == 100


def test_a_full_queue_gives_up_routine_spans_first():
    with (
        Backend() as backend,
        App(1, exporters=[backend.exporter], memory={"queue": "256KiB"}) as app,
    ):
        backend.status = 503
        for number in range(3000):
            app.trace(fails=number % 100 == 0)
        app.processor.force_flush(500)
        assert app.totals.value("tracekeep.queued") <= 256 * 1024
        backend.status = 200
        app.processor.force_flush()
        lost = app.totals.value("tracekeep.lost", cause="queue_full", must_keep="false")
    assert sum(span.status.code == 2 for span in backend.spans) == 30
    assert 0 < lost == 6000 - len(backend.spans)


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz", "out.pb", "out.pb.gz"])
def test_a_file_is_a_destination(name, tmp_path):
    with App(exporters=[{"file": str(tmp_path / name)}]) as app:
        for _ in range(2):
            app.trace(fails=True)
            assert app.processor.force_flush()
    assert len(corpus.records([tmp_path / name], "traces")) == 4

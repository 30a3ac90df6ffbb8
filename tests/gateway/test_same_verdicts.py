"""The gateway's own reading of OTLP bytes agrees with the plain path that replay takes."""

import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import corpus
from support.backend import Backend, from_otlp_json
from support.commands import tracekeep
from support.core import CHAT, KEY, ORIGIN, exception, root, tool
from support.gateway import Gateway, encoded
from tracekeep.cli.inputs import Inputs
from tracekeep.exporters.framing import MalformedError, Request
from tracekeep.exporters.json_writing import write_json
from tracekeep.exporters.protobuf import read_request
from tracekeep.exporters.wire import WireIntake, read_held
from tracekeep.processors.config import load_config
from tracekeep.processors.pipeline import Pipeline, gateway_limits

FILES = [file for capture in corpus.CAPTURES for file in corpus.files(capture)]
SAMPLING = {
    "routine_rate": 0.3,
    "rules": [
        {
            "name": "heavy",
            "when": {"tokens": "> 290", "attributes": {"gen_ai.provider.name": "open*"}},
            "rate": 0.8,
        }
    ],
}


def written(records):
    return sorted(write_json([record]) for record in records)


def received(backend, signal):
    return [
        r
        for request in backend.requests[signal]
        for r in read_request(signal, request.SerializeToString())
    ]


@pytest.mark.parametrize("protocol", ["grpc", "json"])
def test_the_corpus_gives_what_replay_gives_and_a_second_pass_changes_nothing(protocol, tmp_path):
    def through_gateway(files):
        with (
            Backend("grpc") as backend,
            Gateway(tmp_path, backend, sampling=SAMPLING, gateway={"root_wait": 600}) as gateway,
        ):
            for signal, records in Inputs(files):
                if protocol == "grpc":
                    gateway.call(
                        from_otlp_json(signal, write_json(records)).SerializeToString(), signal
                    )
                else:
                    headers = {"content-type": "application/json", "content-encoding": "gzip"}
                    assert (
                        gateway.post(gzip.compress(write_json(records)), signal, headers).status
                        == 200
                    )
        return gateway.file, [written(received(backend, signal)) for signal in ("traces", "logs")]

    config, out = through_gateway(FILES)
    replayed = tmp_path / "replayed.jsonl"
    assert tracekeep("replay", *FILES, "--config", config, "--out", replayed).returncode == 0
    expected = [written(corpus.records([replayed], signal)) for signal in ("traces", "logs")]
    assert len(expected[0]) > 600
    assert out == expected
    assert through_gateway([replayed])[1] == expected


def both_ways(record):
    """What comes out for one encoded span, by the wire path and by the plain one."""
    config, results = load_config({"sampling": {"routine_rate": 1}}), []
    for by_wire in (True, False):
        pipeline = Pipeline(config, KEY, gateway_limits(config), read_held)
        if by_wire:
            WireIntake(config.writes, pipeline.sampler).accept(ORIGIN, [record], 0, 1, 0)
        else:
            with suppress(Exception):
                pipeline.accept_span(read_held((ORIGIN, record)), 0)
        pipeline.sampler.close(0)
        results.append(written(span for spans in pipeline.take() for span in spans))
    return results


def fields_of(record):
    fields, position = [], 0
    while position < len(record):
        start, wire_type = position, record[position] & 7
        position += 2 if record[position] & 128 else 1
        number = shift = 0
        while wire_type in (0, 2):
            number |= (record[position] & 127) << shift
            position, shift = position + 1, shift + 7
            if record[position - 1] < 128:
                break
        position += {0: 0, 1: 8, 2: number, 5: 4}[wire_type]
        fields.append(record[start:position])
    return fields


RECORDS = st.sampled_from(
    [
        Request.FromString(encoded(span)).resources[0].scopes[0].records[0]
        for span in (
            root(
                {
                    **CHAT,
                    "gen_ai.usage.input_tokens": 5,
                    "gen_ai.response.finish_reasons": ("length",),
                }
            ),
            root(tool("lookup", **{"gen_ai.tool.call.result": {"isError": True}})),
            root(tool("lookup", **{"gen_ai.tool.call.result": "Error: no", "empty": None})),
            root(
                {
                    **CHAT,
                    "note": "\x4a\x18\x0a\x0aerror.type\x12\x0a\x0a\x08Imitated\x7a\x02\x18\x02",
                }
            ),
            root(
                status=2,
                status_message="no",
                events=[exception("ValueError")],
                trace_state="ot=th:0",
            ),
        )
    ]
)


@given(RECORDS, st.data())
def test_fields_in_any_order_repeated_or_unknown_read_the_same(record, data):
    odd = st.sampled_from(
        [b"\x7a\x00", b"\x5a\x00", b"\x6a\x00", b"\x4a\x03\x0a\x01k", b"\xf8\x07\x01"]
    )
    shuffled = data.draw(st.permutations(fields_of(record) + data.draw(st.lists(odd, max_size=2))))
    by_wire, plain = both_ways(b"".join(shuffled))
    assert by_wire == plain != []


@given(RECORDS, st.data())
def test_damaged_spans_never_crash_and_are_never_read_differently(record, data):
    start = data.draw(st.integers(0, len(record)))
    damaged = (
        record[:start]
        + data.draw(st.binary(max_size=3))
        + record[start + data.draw(st.integers(0, 3)) :]
    )
    with suppress(MalformedError):
        by_wire, plain = both_ways(damaged)
        assert by_wire in (plain, [])

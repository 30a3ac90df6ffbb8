import gzip
import json
import math
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import corpus
from support.backend import REQUESTS, from_otlp_json
from support.core import CANARY, root, span
from tracekeep.exporters.files import file_bytes, read_file
from tracekeep.exporters.framing import MalformedError
from tracekeep.exporters.json_reading import read_json
from tracekeep.exporters.json_writing import write_json
from tracekeep.exporters.protobuf import read_request, write_requests
from tracekeep.processors.model import Event, LogRecord

LINES = gzip.decompress(corpus.files("mcp-builtin")[0].read_bytes()).decode().splitlines()


@pytest.mark.parametrize("file", [f for c in corpus.CAPTURES for f in corpus.files(c)], ids=str)
def test_we_read_and_write_what_the_official_classes_do(file):
    signal = file.name.partition(".")[0]
    for line in gzip.decompress(file.read_bytes()).splitlines()[:12]:
        ours = read_json(line)[signal]
        official = from_otlp_json(signal, line).SerializeToString()
        assert write_json(read_request(signal, official)) == write_json(ours)
        as_protobuf = REQUESTS[signal].FromString(b"".join(p.body for p in write_requests(ours)))
        as_json = from_otlp_json(signal, write_json(ours))
        assert write_json(read_request(signal, as_protobuf.SerializeToString())) == write_json(
            read_request(signal, as_json.SerializeToString())
        )


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), VALUES, max_size=4))
def test_any_value_survives_both_encodings(attributes):
    given = [root(attributes)]
    for back in (
        read_json(write_json(given))["traces"],
        read_request("traces", write_requests(given)[0].body),
    ):
        assert repr(back[0].attributes) == repr(attributes)


def test_unknown_fields_are_not_copied():
    request = REQUESTS["traces"].FromString(write_requests([root()])[0].body)
    unknown = b"\xfa\x07" + bytes([len(CANARY)]) + CANARY.encode()
    group = request.resource_spans[0]
    for message in (request, group, group.resource, group.scope_spans[0].spans[0].attributes[0]):
        message.MergeFromString(unknown)
    assert b"CANARY" in request.SerializeToString()
    assert (
        b"CANARY" not in write_requests(read_request("traces", request.SerializeToString()))[0].body
    )


def test_half_an_emoji_does_not_cost_the_request():
    line = write_json([root({"k": "HALF \\ud83d 😀"})]).replace(b"HALF", b"\\ud83d")
    assert read_json(line)["traces"][0].attributes == {"k": "\ufffd \\ud83d 😀"}


def test_text_that_looks_like_a_number_or_null_stays_text():
    given = {"a": "null", "b": "12", "c": "true", "d": '"doubleValue":NaN', "e": 0.25}
    line = write_json([root(given)]).replace(b"0.25", b"-Infinity")
    assert read_json(line)["traces"][0].attributes == given | {"e": -math.inf}


def read(path):
    errors = []
    records = [record for batch in read_file(path, errors.append) for record in batch.records]
    return write_json(records), [str(error) for error in errors]


def as_protobuf(path):
    return file_bytes(path, [s for line in LINES for s in read_json(line.encode())["traces"]])


@pytest.mark.parametrize(
    "content",
    [
        lambda _: ("\r\n\r\n" + "\r\n \r\n".join(LINES)).encode("utf-8-sig"),
        lambda _: "\n".join(LINES).encode("utf-16"),
        lambda _: "\r".join(LINES).encode(),
        lambda _: "\n".join(json.dumps(json.loads(line), indent=2) for line in LINES).encode(),
        lambda _: json.dumps([json.loads(line) for line in LINES], indent=2).encode(),
        lambda _: "\n".join(line.replace(":[", ":[\n") for line in LINES).encode(),
        lambda _: "\n".join(
            textwrap.indent(json.dumps(json.loads(line), indent=2), "    ") for line in LINES
        ).encode(),
        lambda _: re.sub(r'("(?:kind|flags|code)":\d+)', r"\1.0", "\n".join(LINES)).encode(),
        lambda _: re.sub(r'("(?:kind|flags|code)":)(\d+)', r'\1"\2"', "\n".join(LINES)).encode(),
        lambda _: gzip.compress("\n".join(LINES).encode()),
        lambda folder: as_protobuf(folder / "x.pb"),
        lambda folder: as_protobuf(folder / "x.pb.gz"),
        lambda folder: as_protobuf(folder / "x.pb")[4:],
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content, tmp_path):
    (tmp_path / "traces").write_bytes(content(tmp_path))
    assert read(tmp_path / "traces") == read(corpus.files("mcp-builtin")[0])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (f'{{"resourceSpans": {CANARY}', "not valid OTLP/JSON"),
        (f'{{"resourceSpans": "{CANARY}"}}', "Expected `array | null`"),
        (f'{{"prompt": "{CANARY}"}}', "no resourceSpans"),
        (LINES[0].replace('"traceId":"', '"traceId":"ab'), "16 bytes"),
        (LINES[0].replace('"traceId":"', f'"traceId":"{CANARY}'), "an id"),
        ('{"x":' + "[" * 100_000, "nested"),
        ('{"resourceSpans": [', "truncated"),
    ],
    ids=range(7),
)
def test_a_bad_record_is_named_by_line_and_the_rest_is_read(bad, cause, tmp_path):
    (tmp_path / "t.jsonl").write_text("\n".join([LINES[0], bad, *LINES[1:]]))
    records, [error] = read(tmp_path / "t.jsonl")
    assert records == read(corpus.files("mcp-builtin")[0])[0]
    assert "t.jsonl:2: " in error
    assert cause in error
    assert "CANARY" not in error


@given(st.data())
def test_damaged_input_is_read_or_refused_and_never_crashes(data):
    spans = read_json(LINES[0].encode())["traces"][:2]
    for encoded, decode in (
        (write_json(spans), read_json),
        (write_requests(spans)[0].body, lambda body: read_request("traces", body)),
    ):
        start = data.draw(st.integers(0, len(encoded)))
        damaged = (
            encoded[:start]
            + data.draw(st.binary(max_size=3))
            + encoded[start + data.draw(st.integers(0, 3)) :]
        )
        try:
            assert isinstance(decode(damaged), dict | list)
        except MalformedError:
            continue


def test_text_that_a_limit_cut_in_mid_character_is_mended():
    cut = {"note": "ab@@", "nested": {"list": ("ab@@", "", 0)}}
    given = span(cut, status=2, status_message="ab@@", events=[Event("e", 1, cut)])
    record = LogRecord(given.origin, 1, 1, "ab@@", cut)
    [read], [logged] = (
        read_request(signal, write_requests([each])[0].body.replace(b"@@", "€".encode()[:2]))
        for signal, each in (("traces", given), ("logs", record))
    )
    mended = {"note": "ab\ufffd", "nested": {"list": ("ab\ufffd", "", 0)}}
    assert read.attributes == read.events[0].attributes == logged.attributes == mended
    assert read.status_message == logged.body == "ab\ufffd"

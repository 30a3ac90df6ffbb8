"""OTLP files: JSON lines, or protobuf requests each after a four-byte length; gzipped or not."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Final, NamedTuple

from tracekeep.exporters.framing import MalformedError
from tracekeep.exporters.json_reading import read_json
from tracekeep.exporters.json_writing import request_as_json, write_json
from tracekeep.exporters.protobuf import read_request, write_requests

MAX_RECORD_BYTES: Final = 256 * 2**20

_PROTOBUF_SUFFIXES: Final = frozenset({".pb", ".binpb", ".proto", ".bin"})
_GZIP_MAGIC: Final = b"\x1f\x8b"
_TOO_LARGE: Final = "a record is larger than the limit of 256 MiB"
# One bare request, or a length below the limit and then a request, which begins with this tag.
_PROTOBUF_START: Final = re.compile(
    rb"(?s)[\x00-\x08]...\n|\n[\x80-\xff]{0,4}.[\n\x12](?!\s*[\"{])"
)
_REQUEST_START: Final = re.compile(r'\{\s*"resource(?:Spans|Logs|Metrics)"')

OnError = Callable[[MalformedError], None]


class Batch(NamedTuple):
    signal: str
    records: list[Any]


def read_file(
    path: Path, on_error: OnError, stream: io.BufferedReader | None = None
) -> Iterator[Batch]:
    """Streams a file. A bad record goes to `on_error` with its place; the rest is still read."""
    try:
        with stream or path.open("rb") as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == _GZIP_MAGIC else raw
            head = file.peek(64)[:64]
            is_protobuf = _is_protobuf(path) or _PROTOBUF_START.match(head)
            for place, read in (
                _protobuf_records(file, head) if is_protobuf else _json_records(file, head)
            ):
                try:
                    found = read()
                except MalformedError as error:
                    on_error(MalformedError(f"{path}{place}: {error}"))
                else:
                    yield from (Batch(*batch) for batch in found.items() if batch[1])
    except (EOFError, zlib.error, gzip.BadGzipFile):
        on_error(MalformedError(f"{path}: the gzip data is cut short or damaged"))
    except OSError as error:
        on_error(MalformedError(f"{path}: {error.strerror}"))
    except MalformedError as error:
        on_error(MalformedError(f"{path}: {error}"))


def file_bytes(path: Path, records: Sequence[Any]) -> bytes:
    """What to append to a file of this name."""
    if _is_protobuf(path):
        return _framed(path, b"".join(parcel.body for parcel in write_requests(records)))
    return _framed(path, write_json(records))


def request_bytes(path: Path, signal: str, body: bytes) -> bytes:
    """The same, for an OTLP/protobuf request."""
    return _framed(path, body if _is_protobuf(path) else request_as_json(signal, body))


def _framed(path: Path, record: bytes) -> bytes:
    data = len(record).to_bytes(4) + record if _is_protobuf(path) else record + b"\n"
    # Gzip members can follow one another.
    return gzip.compress(data, compresslevel=6) if path.suffix.lower() == ".gz" else data


def _is_protobuf(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in _PROTOBUF_SUFFIXES


Reader = Callable[[], dict[str, list[Any]]]


def _json_records(file: IO[bytes], head: bytes) -> Iterator[tuple[str, Reader]]:
    text = io.TextIOWrapper(file, json.detect_encoding(head), errors="surrogateescape")
    pending: list[str] = []  # the lines of a pretty-printed record
    first = size = 0
    closer = ""
    for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD_BYTES + 1), ""), 1):
        # Joined files have a byte-order mark where each one began.
        line = line.removeprefix("\ufeff")  # noqa: PLW2901
        if pending and pending[0][0] == "{" and _REQUEST_START.match(line):
            # The record before this one was cut short, or closed on a line with other text.
            yield f":{first}", _json_reader("".join(pending))
            pending = []
        if not pending:
            first, size = number, 0
        size += len(line)
        if size > MAX_RECORD_BYTES:
            raise MalformedError(f"line {first}: {_TOO_LARGE}")
        if pending or line.strip():
            if not pending:
                closer = _closer(line)
            pending.append(line)
            if not closer or line.rstrip() == closer:
                yield f":{first}", _json_reader("".join(pending))
                pending = []
    if pending:
        yield f":{first}", _json_reader("".join(pending))


def _closer(first_line: str) -> str:
    """The line that ends a pretty-printed record. A record on one line has none."""
    text = first_line.strip()
    if text.endswith(("{", "[", ",")) and text[0] in "{[":
        return first_line[: first_line.index(text[0])] + {"{": "}", "[": "]"}[text[0]]
    return ""


def _json_reader(text: str) -> Reader:
    def read() -> dict[str, list[Any]]:
        found = read_json(text.encode(errors="surrogateescape"))
        if not found and text.strip() not in ("{}", "[]") and '"resourceMetrics"' not in text[:64]:
            raise MalformedError("not OTLP traces or logs: no resourceSpans or resourceLogs")
        return found

    return read


def _protobuf_records(file: IO[bytes], head: bytes) -> Iterator[tuple[str, Reader]]:
    if head[:1] == b"\n":  # a bare request; as a length, this would be over 160 MiB
        yield "", _protobuf_reader(file.read(MAX_RECORD_BYTES))
        return
    for number, prefix in enumerate(iter(lambda: file.read(4), b""), 1):
        size = int.from_bytes(prefix)
        body = file.read(size) if size <= MAX_RECORD_BYTES else b""
        if len(body) < size or len(prefix) < 4:
            raise MalformedError(f"record {number} is cut short, or this is not OTLP/protobuf")
        yield f": record {number}", _protobuf_reader(body)


def _protobuf_reader(body: bytes) -> Reader:
    def read() -> dict[str, list[Any]]:
        # The bytes don't say which signal they are; a log record has no ids where a span has.
        with suppress(MalformedError):
            return {"traces": read_request("traces", body)}
        with suppress(MalformedError):
            logs = read_request("logs", body)
            if all(record.time or record.observed_time for record in logs):
                return {"logs": logs}
        raise MalformedError("not valid OTLP/protobuf traces or logs")

    return read

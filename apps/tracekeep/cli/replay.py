"""`tracekeep replay`."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Annotated, Any, Final

import typer
from rich.console import Console

from tracekeep.cli.inputs import Inputs, time_of
from tracekeep.cli.options import ConfigFile
from tracekeep.cli.summary import Summary
from tracekeep.exporters.files import file_bytes
from tracekeep.exporters.json_writing import write_json
from tracekeep.processors.config import Config, load_config
from tracekeep.processors.config.exporters import Signal
from tracekeep.processors.delivery.destinations import Destinations, configured_routes
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.keys import lasting_key
from tracekeep.processors.pipeline import Pipeline, gateway_limits
from tracekeep.processors.totals import Totals

_PATIENCE_SECONDS: Final = 30
_RECORDS_A_LINE: Final = 512


class _Output:
    """A file if one is named, and otherwise the config's exporters."""

    def __init__(
        self, config: Config, totals: Totals, path: Path | None, file: IO[bytes] | None
    ) -> None:
        self.summary = Summary()
        self._path = path
        self._file = file
        self._destinations: dict[Signal, Destinations] = {}
        for signal in ("traces", "logs"):
            self._destinations[signal] = Destinations(signal, config.memory.queue, totals)
            for route in [] if path else configured_routes(config, signal):
                self._destinations[signal].add(route)
        self._is_patient = True

    def put(self, signal: Signal, records: Sequence[Any]) -> None:
        destinations = self._destinations[signal]
        for start in range(0, len(records), _RECORDS_A_LINE):
            chunk = records[start : start + _RECORDS_A_LINE]
            self.summary.exported(chunk)
            self.summary.bytes_out += len(write_json(chunk))
            if self._path and self._file:
                self._file.write(file_bytes(self._path, chunk))
            if self._is_patient:
                self._is_patient = destinations.wait_for_room(time.monotonic() + _PATIENCE_SECONDS)
            destinations.put(chunk, must_keep=False)

    def close(self) -> None:
        for destinations in self._destinations.values():
            destinations.close(time.monotonic() + _PATIENCE_SECONDS)


def command(
    files: Annotated[
        list[Path], typer.Argument(help="OTLP traces or logs: JSON or protobuf, gzipped or not.")
    ],
    config: ConfigFile = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="Write here (- for standard output), not to the config's exporters."
        ),
    ] = None,
) -> None:
    """Run OTLP files through redaction and sampling, by their own timestamps."""
    settings, inputs = load_config(config), Inputs(files)
    pipeline = Pipeline(settings, lasting_key(settings), gateway_limits(settings))
    if out and out.exists() and any(out.samefile(file) for file in files):
        raise TracekeepError(f"{out} is also an input, and would be overwritten")
    to_stdout = str(out) == "-"
    with ExitStack() as stack:
        file = (
            sys.stdout.buffer if to_stdout else stack.enter_context(out.open("wb")) if out else None
        )
        output = _Output(settings, pipeline.totals, out, file)
        _replay(inputs, pipeline, output)
        output.close()
    lost = int(pipeline.totals.value("tracekeep.lost"))
    if pipeline.totals.received or output.summary.logs_out or not inputs.errors:
        output.summary.show(pipeline.totals, Console(stderr=to_stdout))
    if lost:
        raise TracekeepError(f"{lost:,} records could not be delivered")
    if inputs.errors:
        raise typer.Exit(1)


def _replay(inputs: Inputs, pipeline: Pipeline, output: _Output) -> None:
    now = 0.0
    for batch in inputs:
        now = max(now, time_of(batch))
        output.summary.bytes_in += len(write_json(batch.records))
        pipeline.sampler.tick(now)
        if batch.signal == "logs":
            output.put("logs", [pipeline.accept_log(record, now) for record in batch.records])
        else:
            for span in batch.records:
                pipeline.accept_span(span, max(now, span.end / 1e9))
        kept = pipeline.take()
        output.put("traces", kept.must_keep + kept.routine)
    pipeline.sampler.close(now)
    kept = pipeline.take()
    output.put("traces", kept.must_keep + kept.routine)

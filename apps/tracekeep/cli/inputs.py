"""Reads several OTLP files as one stream, in the order of their timestamps."""

import heapq
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final

import typer
from rich.console import Console
from rich.progress import Progress

from tracekeep.exporters.files import Batch, read_file
from tracekeep.exporters.framing import MalformedError
from tracekeep.processors.errors import TracekeepError

_ERRORS_SHOWN: Final = 20


def time_of(batch: Batch) -> float:
    """In seconds: when the first of the batch's records was complete."""
    if batch.signal == "traces":
        return float(min(span.end for span in batch.records) / 1e9)
    return float(min(record.time or record.observed_time for record in batch.records) / 1e9)


class Inputs:
    """Bad records are reported as they are met, and counted in `errors`."""

    def __init__(self, files: list[Path]) -> None:
        for file in files:
            if not file.exists() or file.is_dir():
                raise TracekeepError(
                    f"{file}: {'is a folder' if file.is_dir() else 'no such file'}"
                )
        self.files = files
        self.errors = 0
        self.bytes = sum(file.stat().st_size for file in files)

    def __iter__(self) -> Iterator[Batch]:
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("Reading", total=self.bytes or None)
            # A file is opened only when its time comes, so there can be thousands.
            waiting = sorted(
                ((_first_time(file), n, file) for n, file in enumerate(self.files)), reverse=True
            )
            heads: list[tuple[float, int, Batch, Iterator[Batch]]] = []

            def advance(number: int, batches: Iterator[Batch]) -> None:
                if batch := next(batches, None):
                    heapq.heappush(heads, (time_of(batch), number, batch, batches))

            while waiting or heads:
                if waiting and (not heads or waiting[-1][0] <= heads[0][0]):
                    _, number, file = waiting.pop()
                    counted = _Counted(file, lambda size: progress.advance(task, size))
                    advance(
                        number, read_file(file, self._report, io.BufferedReader(counted, 2**18))
                    )
                else:
                    _, number, batch, batches = heapq.heappop(heads)
                    yield batch
                    advance(number, batches)

    def _report(self, error: MalformedError) -> None:
        self.errors += 1
        if self.errors <= _ERRORS_SHOWN:
            typer.echo(f"tracekeep: {error}", err=True)


def _first_time(file: Path) -> float:
    # A pipe can be read only once.
    first = next(read_file(file, lambda _: None), None) if file.is_file() else None
    return time_of(first) if first else 0.0


class _Counted(io.FileIO):
    def __init__(self, file: Path, on_read: Callable[[int], None]) -> None:
        super().__init__(file)
        self._on_read = on_read

    def readinto(self, buffer: Any, /) -> int:
        size = super().readinto(buffer) or 0
        self._on_read(size)
        return size

"""`tracekeep demo`."""

import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from pydantic import SecretStr
from rich.console import Console

from tracekeep import store as storage
from tracekeep.cli.demo_agent import Agent, Result, cases, decide_as_scripted
from tracekeep.cli.demo_agent.script import NEEDS_STORE, Twist
from tracekeep.cli.options import table
from tracekeep.cli.summary import Summary
from tracekeep.exporters.files import file_bytes
from tracekeep.exporters.json_writing import write_json
from tracekeep.processors.config import Config, load_config
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.model import Span
from tracekeep.processors.sdk.span_processor import TracekeepProcessor, TrustedProcessor
from tracekeep.processors.sdk.spans import from_sdk

if TYPE_CHECKING:
    from tracekeep.store.store import Store

_SHOWN_KEYS: Final = ("gen_ai.request.model", "gen_ai.usage.input_tokens", "gen_ai.input.messages")
_SPANS_A_LINE: Final = 512


class _Before(TrustedProcessor):
    """Measures the spans as they were, and remembers the first of each trace's model calls."""

    def __init__(self) -> None:
        self._bytes = 0
        self.model_calls: dict[bytes, Span] = {}
        self._unmeasured: list[Span] = []

    def on_end(self, span: ReadableSpan) -> None:
        self._unmeasured.append(raw := from_sdk(span))
        if "gen_ai.input.messages" in raw.attributes:
            self.model_calls.setdefault(raw.trace_id, raw)
        if len(self._unmeasured) == _SPANS_A_LINE:
            self.measure()

    def measure(self) -> int:
        self._bytes += len(write_json(self._unmeasured)) if self._unmeasured else 0
        self._unmeasured = []
        return self._bytes


def command(
    runs: Annotated[int, typer.Option(min=1, max=10_000, help="How many runs to play.")] = 200,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Write the kept spans here (- for standard output)."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option("--config", "-c", help="A YAML config. Its exporters get the kept spans too."),
    ] = None,
    with_console: Annotated[
        bool | None,
        typer.Option(
            "--console/--no-console",
            help="End in the web console, with tickets to decide. At a terminal, the default.",
        ),
    ] = None,
) -> None:
    """Run a scripted account-diagnosis agent through the real pipeline, offline."""
    to_stdout = str(out) == "-"
    has_console = find_spec("waitress") and find_spec("flask") and find_spec("alembic")
    if with_console is None:
        with_console = bool(has_console) and not out and sys.stdin.isatty() and sys.stdout.isatty()
    elif with_console and not has_console:
        raise TracekeepError('--console needs an extra; install with: pip install ".[console]"')
    console = Console(stderr=to_stdout, markup=False, highlight=False, emoji=False)
    with ExitStack() as stack:
        file = sys.stdout.buffer if to_stdout else out and stack.enter_context(out.open("wb"))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracekeep-demo-")))
        settings = _with_scratch_store(load_config(config or {}), scratch)
        if with_console:
            settings = _for_the_console(settings)
        store, left_out = None, None
        try:
            store = stack.enter_context(storage.Store(settings))
        except TracekeepError as error:
            left_out = f"The runs with handoffs and writes were left out: {error}"
        exporter, before = InMemorySpanExporter(), _Before()
        processor = TracekeepProcessor(exporter, settings)
        provider = TracerProvider(ALWAYS_ON, Resource({"service.name": "tracekeep-demo"}))
        provider.add_span_processor(processor)
        provider.add_span_processor(before)
        stack.callback(provider.shutdown)
        results = _play(agent := Agent(provider), runs, store)
        provider.force_flush()
        kept = [from_sdk(span) for span in exporter.get_finished_spans()]
        summary = Summary()
        summary.bytes_in = before.measure()
        summary.exported(kept)
        for start in range(0, len(kept), _SPANS_A_LINE):
            summary.bytes_out += len(write_json(line := kept[start : start + _SPANS_A_LINE]))
            if out and file:
                file.write(file_bytes(out, line))
        console.print(_runs_table(results, {span.trace_id.hex() for span in kept}))
        summary.show(processor.totals, console)
        if store:
            trail = store.audit.verify()
            console.print(f"Audit trail: {trail.entries:,} entries, {trail.problem or 'verified'}.")
        _show_redaction(before, kept, console)
        if left_out:
            console.print(f"\n{left_out}", soft_wrap=True)
        elif with_console:
            from tracekeep.cli.demo_console import hand_over

            hand_over(agent, provider, settings, console)
        else:
            console.print("\nTo browse the runs and take one over: tracekeep demo --console")
    if lost := int(processor.totals.value("tracekeep.lost")):
        raise TracekeepError(f"{lost:,} spans could not be delivered")


def _with_scratch_store(config: Config, folder: Path) -> Config:
    """Scripted tickets stay out of the real queue, unless the config asks for a store."""
    if config.store.url or config.store.traces or config.vault.enabled:
        return config
    store = config.store.model_copy(update={"url": SecretStr(f"sqlite:///{folder}/demo.db")})
    return config.model_copy(update={"store": store, "handoffs": type(config.handoffs)()})


def _for_the_console(config: Config) -> Config:
    """Traces are stored, and any free port will do unless the config names one."""
    listen = {} if "listen" in config.console.model_fields_set else {"listen": "127.0.0.1:0"}
    store = config.store.model_copy(update={"traces": True})
    return config.model_copy(
        update={"store": store, "console": config.console.model_copy(update=listen)}
    )


def _play(agent: Agent, runs: int, store: "Store | None") -> list[list[Result]]:
    """Each run's parts: the first, and one more for each time that it was resumed."""
    played = []
    for case in cases(runs):
        if store or case.twist not in NEEDS_STORE:
            parts = [agent.play(case)]
            while store and (ticket := parts[-1].ticket):
                decide_as_scripted(store, ticket.id)
                (resumed,) = agent.resume_decided()
                parts.append(resumed)
            played.append(parts)
    return played


def _runs_table(played: Sequence[list[Result]], kept_traces: set[str]) -> object:
    seen: Counter[tuple[Twist, str, str]] = Counter()
    kept = seen.copy()
    for parts in played:
        failure = parts[0].failure
        named = f"{failure.type} {failure.reason}" if failure else ""
        row = (parts[0].case.twist, named, ", ".join(part.ending for part in parts))
        seen[row] += 1
        kept[row] += all(part.trace_id in kept_traces for part in parts)
    rows = sorted(seen, key=lambda row: list(Twist).index(row[0]))
    headers = ("Script", "Failure", "Then", ">Runs", ">Kept")
    return table("Runs", headers, [(*row, seen[row], kept[row]) for row in rows])


def _show_redaction(before: _Before, kept: Sequence[Span], console: Console) -> None:
    pairs = ((before.model_calls.get(span.trace_id), span) for span in kept)
    for raw, redacted in pairs:
        if raw is not None and raw.span_id == redacted.span_id:
            for title, span in (("before", raw), ("after", redacted)):
                console.print(f"\nOne span, {title}: {span.name}", style="bold")
                for key in _SHOWN_KEYS:
                    console.print(f"  {key} = {span.attributes.get(key)}", soft_wrap=True)
            return

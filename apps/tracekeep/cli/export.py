"""`tracekeep export`."""

import heapq
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
import typer

from tracekeep.analysis.evaluation_set import Case, case_of, digests_in, with_originals
from tracekeep.analysis.selection import trace_prefix
from tracekeep.analysis.summary import Summary
from tracekeep.cli.options import ConfigFile
from tracekeep.cli.sources import Files, Since, Until, Where, opened, selection_of
from tracekeep.conventions.enums import FailureType
from tracekeep.conventions.findings import FindingKind
from tracekeep.processors.config import Config, load_config
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.redaction.digest import parsed


def command(
    files: Files = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write here, not to standard output.")
    ] = None,
    types: Annotated[
        list[FailureType] | None,
        typer.Option("--type", case_sensitive=False, help="Only failures of this type."),
    ] = None,
    findings: Annotated[
        list[FindingKind] | None,
        typer.Option("--finding", help="Runs with this finding, whether or not they failed."),
    ] = None,
    trace_ids: Annotated[
        list[str] | None, typer.Option("--trace", help="This run, whether or not it failed.")
    ] = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int, typer.Option(min=1, max=100_000, help="At most so many, the newest.")
    ] = 1000,
    reveal: Annotated[
        str | None,
        typer.Option(metavar="REASON", help="Put in the vault's originals. Each one is audited."),
    ] = None,
    key_file: Annotated[
        list[Path] | None, typer.Option(help="The vault's reading key, if the config has none.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Write chosen failures as JSON Lines, with their versions and scenario."""
    settings, selection = load_config(config), selection_of(where, since, until)
    prefixes = tuple(map(trace_prefix, trace_ids or ()))
    if reveal is not None and not reveal.strip():
        raise TracekeepError("--reveal needs a reason, for the audit trail")
    if out and out.exists() and any(file.exists() and out.samefile(file) for file in files or ()):
        raise TracekeepError(f"{out} is also an input, and would be overwritten")
    if pipe := next((file for file in files or () if file.exists() and not file.is_file()), None):
        raise TracekeepError(f"{pipe}: export reads its input twice, so it needs a regular file")

    def is_chosen(run: Summary) -> bool:
        return (
            selection.has_time(run)
            and selection.has_labels(run)
            and bool(run.failure or findings or prefixes)
            and (not types or (run.failure is not None and run.failure.type in types))
            and (not findings or any(finding.kind in findings for finding in run.findings))
            and (not prefixes or run.trace_id.hex().startswith(prefixes))
        )

    with opened(files, settings) as source:
        chosen = filter(is_chosen, source.summaries(selection))
        newest = heapq.nlargest(limit + 1, ((run.start, run.trace_id.hex()) for run in chosen))
        found = source.runs([trace_id for _, trace_id in reversed(newest[:limit])])
        cases: Iterable[Case] = (case_of(run, spans, settings.findings) for run, spans in found)
        if reveal:
            cases = _revealed(cases, settings, reveal, key_file or [])
        count = _write(iter(cases), out)
        more = " More match; raise --limit for them." if len(newest) > limit else ""
        typer.echo(f"Exported {count:,} {'run' if count == 1 else 'runs'}.{more}", err=True)


def _revealed(
    cases: Iterable[Case], config: Config, reason: str, key_files: list[Path]
) -> Iterator[Case]:
    # Imported here, as files can be exported without the `store` extra.
    from tracekeep.store.store import Store
    from tracekeep.store.values import system_user

    absent = 0
    with closing(Store(config)) as store:
        for case in cases:
            digests = digests_in(case)
            originals: dict[str, Any] = {}
            for digest in sorted(store.vault.holds(digests)):
                raw = store.vault.reveal(
                    digest, by=system_user(), reason=reason, key_files=key_files
                )
                originals[digest] = parsed(raw.decode(errors="replace"))
            absent += len(digests) - len(originals)
            yield with_originals(case, originals.get)
    if absent:
        typer.echo(f"The vault lacks {absent:,} originals; their digests stay.", err=True)


def _write(cases: Iterator[Case], out: Path | None) -> int:
    # Taken first, so that a refusal by the vault leaves an earlier file as it was.
    case, count = next(cases, None), 0
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdout.buffer
        if out and str(out) != "-":
            # It can hold originals, so it is its owner's alone.
            descriptor = os.open(out, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            file = stack.enter_context(os.fdopen(descriptor, "wb"))
            if out.is_file():
                out.chmod(0o600)
        while case is not None:
            file.write(msgspec.json.encode(case) + b"\n")
            case, count = next(cases, None), count + 1
    return count

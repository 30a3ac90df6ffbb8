"""`tracekeep collector`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from tracekeep.cli.options import printable
from tracekeep.collector import FIRST_PORT, splice
from tracekeep.processors.errors import TracekeepError


def command(
    file: Annotated[Path, typer.Argument(help="Your Collector's config. It is not changed.")],
    gateway_config: Annotated[
        Path | None, typer.Option(help="Also write the gateway's config to this new file.")
    ] = None,
    first_port: Annotated[
        int, typer.Option(min=1024, max=65535, help="The splice takes its ports from here up.")
    ] = FIRST_PORT,
    remove_samplers: Annotated[
        bool,
        typer.Option("--remove-samplers", help="Take out samplers that run ahead of the gateway."),
    ] = False,
) -> None:
    """Print a Collector's config with the gateway spliced into its trace and log pipelines."""
    spliced = splice(file, first_port=first_port, remove_samplers=remove_samplers)
    if gateway_config is None:
        steps = ["--gateway-config FILE writes the gateway's config."]
    else:
        written = _write(spliced.gateway_configs, gateway_config)
        steps = [f"Beside the Collector, run: tracekeep serve --config {path}" for path in written]
    sys.stdout.buffer.write(spliced.collector_config.encode())
    for line in spliced.advice + steps:
        typer.echo(f"tracekeep: {printable(line)}", err=True)


def _write(configs: list[str], first: Path) -> list[str]:
    """A second gateway's file is FILE-2. A file may hold edits, so none is replaced."""
    if not configs:
        raise TracekeepError("the gateway's config is no longer in this file's comments")
    if first.is_dir():
        raise TracekeepError(f"{first} is a folder; name a file")
    paths = [first, *(first.with_stem(f"{first.stem}-{n + 1}") for n in range(1, len(configs)))]
    files = dict(zip(paths, configs, strict=True))
    for path, config in files.items():
        if path.exists() and path.read_bytes() not in (b"", config.encode()):
            raise TracekeepError(f"{path} exists and differs; remove it or name another file")
    for path, config in files.items():
        path.write_bytes(config.encode())
    return [shlex.quote(str(path)) for path in paths]

"""`tracekeep serve`."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from tracekeep.cli.options import ConfigFile
from tracekeep.gateway.server import serve
from tracekeep.processors.config import load_config
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import logger


def command(
    config: ConfigFile = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Redact and mark verdicts, but drop nothing.")
    ] = False,
) -> None:
    """Run the gateway. With no exporter configured, it stores locally and serves the console."""
    logger.setLevel(logging.INFO)
    named = config or os.environ.get("TRACEKEEP_CONFIG")
    path = Path(named) if named else None
    settings = load_config(path)
    if settings.exporters:
        serve(settings, path, dry_run=dry_run, on_start=lambda: None)
        return
    try:
        from tracekeep.console.server import start
    except ModuleNotFoundError:
        raise TracekeepError(
            'no exporter is configured; add one, or install the console: pip install ".[all]"'
        ) from None

    def start_console() -> None:
        try:
            console = start(settings)
        except TracekeepError as error:
            logger.warning("storing traces, but the console did not start: %s", error)
        else:
            stack.callback(console.stop)
            logger.info("no exporter is configured, so traces are stored: %s", console.login_url)

    with ExitStack() as stack:
        serve(settings, path, dry_run=dry_run, on_start=start_console)

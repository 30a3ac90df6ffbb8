"""Finds the command and runs it. Only that command's module is imported, so start-up is quick."""

import io
import logging
import os
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Final

import typer

from tracekeep.processors.errors import TracekeepError

# Each is a module here whose `command` is a function or a `typer.Typer`; and the extra it needs.
COMMANDS: Final[dict[str, tuple[str, str | None]]] = {
    "demo": ("Run a scripted agent through the real pipeline, offline.", None),
    "replay": ("Run OTLP files through redaction and sampling.", None),
    "check": ("Validate a config, and show it with its defaults.", None),
    "digest": ("Print the digest of some text, to search a backend for it.", None),
    "serve": ("Run the gateway.", "gateway"),
    "collector": ("Splice the gateway into a Collector's config.", None),
    "handoffs": ("List and decide the runs that wait for a person.", "store"),
    "reveal": ("Read an original from the vault. This is audited.", "store"),
    "vault": ("Set up the vault, and erase from it.", "store"),
    "audit": ("Read and verify the audit trail.", "store"),
    "show": ("Show one run, step by step.", "store"),
    "report": ("Totals, findings and comparisons over many runs.", "store"),
    "export": ("Write chosen failures as an evaluation set.", "store"),
    "console": ("Run the web console.", "console"),
}


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"tracekeep {version('tracekeep')}")
        raise typer.Exit


def _options(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, help="Show the version.", is_eager=True),
    ] = False,
) -> None:
    """Redaction and tail sampling for the OpenTelemetry traces of LLM agents."""


def _application(chosen: str | None) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
    app.callback()(_options)
    for name, (summary, _) in COMMANDS.items():
        command = import_module(f"tracekeep.cli.{name}").command if name == chosen else lambda: None
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, help=summary)
        else:
            app.command(name, short_help=summary)(command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A trace may hold any script, and a redirected Windows console takes few.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Another package's plug-in would be slow to import, and would see the config's secrets.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    logging.basicConfig(format="tracekeep: %(message)s")
    chosen = next((argument for argument in sys.argv[1:] if not argument.startswith("-")), None)
    try:
        _application(chosen)(prog_name="tracekeep")
    except TracekeepError as error:
        sys.exit(f"tracekeep: {error}")
    except OSError as error:
        sys.exit(
            f"tracekeep: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"
        )
    except ModuleNotFoundError as error:
        extra = COMMANDS.get(chosen or "", ("", None))[1]
        if extra is None:
            raise
        sys.exit(f'tracekeep: {chosen} needs {error.name}; install with: pip install ".[{extra}]"')

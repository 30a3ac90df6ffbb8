"""`tracekeep digest`."""

import os
import re
import sys
from typing import Annotated

import typer

from tracekeep.cli.options import ConfigFile
from tracekeep.processors.config import load_config
from tracekeep.processors.keys import lasting_key, retired_keys
from tracekeep.processors.redaction.digest import Digester


def command(
    text: Annotated[
        str | None,
        typer.Argument(help="Without it, standard input is read, less one final line break."),
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Print the digest of some text, to search a backend for it. Retired keys add a line each."""
    settings = load_config(config)
    keys = [lasting_key(settings), *retired_keys(settings)]
    given = os.fsencode(text) if text not in (None, "-") else sys.stdin.buffer.read()
    content: str | bytes
    try:
        content = given.decode("utf-8-sig")
        content = content if text not in (None, "-") else re.sub(r"\r?\n\Z", "", content)
    except UnicodeError:
        content = given
    for key in keys:
        typer.echo(Digester(key).digest(content))

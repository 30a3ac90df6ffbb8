"""Runs the `tracekeep` command and small Python programs."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

BIN = Path(sys.executable).parent


def tracekeep(*arguments, stdin=None, env=None):
    return subprocess.run(
        [BIN / "tracekeep", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
        env={**os.environ, "COLUMNS": "200", **(env or {})},
    )


def python(source, *arguments, env=None, prefix=()):
    """Runs a program that must succeed."""
    done = subprocess.run(
        [*prefix, sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        env={**os.environ, **(env or {})},
    )
    assert done.returncode == 0, done.stderr
    return done

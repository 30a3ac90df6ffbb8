"""Clean virtual environments outside the checkout, made by uv. A missing program is an error."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd, env=None, check=True):
    """Nothing of the checkout or of its environment is on the program's path."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=inherited | {"COLUMNS": "200"} | (env or {}),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@functools.cache
def _uv():
    found = shutil.which("uv", path=ROOT / ".tools/bin") or shutil.which("uv")
    assert found, "uv is missing: run make test once, or put it on PATH"
    return found


def uv(*arguments, cwd, env=None):
    return run(_uv(), *arguments, cwd=cwd, env=env)


def build_wheel(folder):
    # By way of the source distribution, as a release is built.
    uv("build", ROOT, "--out-dir", folder, cwd=folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def install(folder, python, *arguments):
    """Makes an environment in `folder`, and gives the folder of its programs."""
    uv("venv", "--python", python, "venv", cwd=folder)
    uv("pip", "install", "--python", "venv", *arguments, cwd=folder)
    return folder / "venv/bin"

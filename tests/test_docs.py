"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from support.commands import python, tracekeep
from tracekeep.processors.config import load_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(
        rf"(?ms)^(<!-- not run -->\n+)?```{language}\n(.*?)^```", page.read_text(encoding="utf-8")
    )
    return [code for left_out, code in found if not left_out]


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if blocks(p, language)], ids=lambda p: p.name
    )


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Traceback" not in python("\n".join(blocks(page, "python"))).stderr


@pages_with("yaml")
def test_yaml_examples_are_valid_configs(page, tmp_path, monkeypatch):
    for text in blocks(page, "yaml"):
        for variable in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(variable, "postgresql://a-secret-for-tests/db")
        (tmp_path / "c.yaml").write_text(text)
        assert load_config(tmp_path / "c.yaml") != load_config({})


@pages_with("sh")
def test_commands_and_options_in_examples_exist(page):
    commands = set()
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["tracekeep"]:
            depth = 3 if words[1] in ("handoffs", "vault", "audit") else 2
            commands.add((*words[1:depth], "|", *(w for w in words if w.startswith("--"))))
    for command in commands:
        done = tracekeep(*command[: command.index("|")], "--help")
        assert done.returncode == 0, command
        assert all(option in done.stdout for option in command[command.index("|") + 1 :]), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

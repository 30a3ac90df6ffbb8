"""`tracekeep show`."""

from itertools import islice
from typing import Annotated, Final

import msgspec
import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from tracekeep.analysis import wording
from tracekeep.analysis.selection import trace_prefix
from tracekeep.analysis.story import Line, Story, tell
from tracekeep.cli.options import ConfigFile, printable, table
from tracekeep.cli.sources import Files, opened, plain_console
from tracekeep.processors.config import load_config
from tracekeep.processors.errors import TracekeepError

_STEPS_SHOWN: Final = 500
_LISTED: Final = 20
_WAITS_SHOWN: Final = 5
_DEEPEST_INDENT: Final = 10
_STYLES: Final = {"failure": "red", "write": "cyan", "handoff": "magenta", "finding": "yellow"}


def command(
    trace_id: Annotated[str, typer.Argument(help="The trace's id, or its first digits.")],
    files: Files = None,
    config: ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every step.")] = False,
) -> None:
    """Show one run: its steps, why it stopped, where time and money went, and what is missing."""
    settings, prefix = load_config(config), trace_prefix(trace_id)
    with opened(files, settings) as source:
        runs = [run for run, _ in islice(source.runs([prefix]), 2)]
        if not runs:
            raise TracekeepError(f"no trace {prefix} in {'these files' if files else 'the store'}")
        if runs[1:]:
            raise TracekeepError(f"several trace ids begin with {prefix}; give more digits")
        story = tell(runs[0], settings.findings)
        if as_json:
            typer.echo(msgspec.json.format(msgspec.json.encode(story)))
        else:
            _print(story, plain_console())


def _print(story: Story, console: Console) -> None:
    def say(text: str, style: str | None = None) -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    def section(title: str, items: list[str]) -> None:
        if items:
            say(title, "bold")
            for item in items[:_LISTED]:
                say(f"  {item}")
            if items[_LISTED:]:
                say(f"  and {len(items) - _LISTED:,} more")

    say(f"{story.name}  {story.trace_id}", "bold")
    say(story.ending, "red" if story.outcome == "failed" else None)
    say("  ".join([story.started, *(f"{name}={value}" for name, value in story.labels.items())]))
    tokens = story.tokens and f"{story.tokens['input']:,} in, {story.tokens['output']:,} out"
    say(
        f"Wall time {wording.duration(story.seconds)}. Tokens {tokens or wording.MISSING}. "
        f"Estimated cost {wording.money(story.cost)}."
    )
    if story.rule:
        stands_for = f", and stands for {story.weight:,.4g}" if (story.weight or 1) > 1 else ""
        say(f"Kept by the rule '{story.rule}'{stands_for}.")
    say("")
    _print_steps(story, console)
    waits = [
        f"{wording.duration(wait.seconds):>9} {wait.seconds / story.seconds:>4.0%}  {wait.name}"
        for wait in story.critical_path[:_WAITS_SHOWN]
    ]
    section("Longest on the critical path (marked *)", waits)
    section("Findings", [f"{each['kind']}: {each['detail']}" for each in story.findings])
    section("Missing", story.missing)


def _print_steps(story: Story, console: Console) -> None:
    lines = story.steps
    title = "Steps"
    if len(lines) > _STEPS_SHOWN:
        ranked = sorted(range(len(lines)), key=lambda n: not any(wording.remarks(lines[n])))
        lines = [lines[n] for n in sorted(ranked[:_STEPS_SHOWN])]
        title = (
            f"Steps ({_STEPS_SHOWN} of {len(story.steps):,}, notable ones first; --json has all)"
        )
    made = table(title, (">At", ">Took", "Step", ">Tokens in/out", ">Cost"), ())
    for line in lines:
        tokens = line.tokens and f"{line.tokens['input']:,}/{line.tokens['output']:,}"
        cost = (
            "" if not line.tokens else "unpriced" if line.cost is None else wording.money(line.cost)
        )
        took = wording.duration(line.seconds) + (" " if line.critical is None else "*")
        made.add_row(wording.duration(line.start), took, _described(line), tokens or "", cost)
    console.print(made)


def _described(line: Line) -> Padding:
    text = Text(printable(line.name))
    details = list(wording.remarks(line))
    if state := wording.state_change(line):
        text.append(f"  {printable(state)}", "blue")
    if left := wording.budget_left(line):
        details.append(("note", f"left: {left}"))
    for sort, detail in details:
        text.append(f"\n· {printable(detail)}", _STYLES.get(sort, "dim"))
    return Padding(text, (0, 0, 0, 2 * min(line.depth, _DEEPEST_INDENT)), expand=False)

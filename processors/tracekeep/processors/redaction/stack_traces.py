"""Picks the frames out of a stack trace. Messages and source lines are left behind."""

import re
from typing import Final

MAX_FRAMES: Final = 200
_LONGEST_LINE: Final = 400

_HEADER: Final = "Traceback (most recent call last):"
_CHAINING: Final = (
    "The above exception was the direct cause of the following exception:",
    "During handling of the above exception, another exception occurred:",
)
_PYTHON_FRAME: Final = re.compile(r'  File "[^"]+", line \d+, in (?:[\w.]+|<\w+>)', re.ASCII)
_OTHER_FRAME: Final = re.compile(
    r"""
      \s+at\ (?:async\ |new\ )?[\w$.<>\#]+(?:\ \[as\ \w+\])?\ \([^\s()]+:\d+:\d+\)  # Node
    | \s+at\ (?:async\ )?(?:file:|node:|/|[A-Z]:\\)[^\s()]+:\d+:\d+                 # Node, unnamed
    | \s+at\ [\w$/@<>]+\.[\w$./<>-]+\((?:\w+\.\w+:\d+|Native\ Method|Unknown\ Source)\)  # JVM
    | \s+at\ \w+\.[\w.`<>\[\]]+\([\w\ ,.`&\[\]]*\)\ in\ \S+:line\ \d+               # .NET
    | \t\S+\.go:\d+(?:\ \+0x[0-9a-f]+)?                                             # Go
    """,
    re.VERBOSE | re.ASCII,
)


def frames(stack_trace: str) -> list[str]:
    """A message can quote a traceback, so Python frames count only where Python puts them."""
    lines = [line for line in stack_trace.splitlines() if line]
    is_python = any(_HEADER in line for line in lines[:1]) or stack_trace.startswith('  File "')
    kept, in_frames = [], True
    for line in lines:
        if is_python:
            line = re.sub(r"^ *[|+] (?:Exception Group )?", "", line)  # noqa: PLW2901
        if len(line) > _LONGEST_LINE:
            in_frames = in_frames and line.startswith(" ")
        elif not is_python:
            if _OTHER_FRAME.fullmatch(line):
                kept.append(line)
        elif line in _CHAINING or re.fullmatch(r"[ +-]+ \d+ -+", line):
            in_frames = True
        elif in_frames and (line == _HEADER or _PYTHON_FRAME.fullmatch(line)):
            kept.append(line)
        elif not line.startswith(" "):
            in_frames = False
    kept = kept[-MAX_FRAMES:] if is_python else kept[:MAX_FRAMES]
    return kept if any(line != _HEADER for line in kept) else []


def without_message(stack_trace: str, message: str) -> str:
    """Lines of a message can look like frames, so it is taken out before they are looked for."""
    first_line, _, rest = message.partition("\n")
    if first_line.endswith(f"){_HEADER}"):  # LangSmith: the exception's repr, then its traceback
        return f"{_HEADER}\n{rest}"
    return stack_trace.replace(message, "")

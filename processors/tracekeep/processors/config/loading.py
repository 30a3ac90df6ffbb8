"""Reads a config, and turns each mistake into one line: file, line, cause, nearest valid name."""

import difflib
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tracekeep.processors.config.fields import setting_name
from tracekeep.processors.config.root import Config
from tracekeep.processors.errors import ConfigError

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None

MAX_FILE_BYTES: Final = 2**20
MAX_VALUES: Final = 100_000
MAX_DEPTH: Final = 32

# Text copied from a web page has these where YAML needs a space, and then means something else.
_NO_BREAK_SPACE: Final = re.compile(r" *(?:- +)?(?:[\w./-]+: *|-)?\xa0")
_YAML_FIXES: Final = {
    "character '\\t'": "use spaces, not tabs",
    "character '`'": "remove the backticks",
    "undefined alias": "put a value that starts with * in quotes, or define the alias before it",
    "unknown escape": "put a value with a backslash in single quotes",
    "another document": "a file holds one document; remove this ---",
}


def load_config(source: ConfigSource = None) -> Config:
    """Takes a file's path or a mapping. Without one: `TRACEKEEP_CONFIG`, then the defaults."""
    if source is None:
        source = os.environ.get("TRACEKEEP_CONFIG") or {}
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return _validate(source, "config", Path())
    path = Path(source).expanduser()
    document = read_yaml(path)
    for location in _in_curly_quotes(document):
        line, setting = _locate(document, location)
        raise ConfigError(f"{path}:{line}: {setting}: use straight quotes, not curly ones")
    return _validate(document, str(path), path.absolute().parent)


def read_yaml(path: Path) -> Any:
    """The document, with its comments and line numbers."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    yaml = YAML()
    yaml.preserve_quotes = True
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{path}: larger than the limit of 1 MiB")
        # With its line ends made plain, as the parser misplaces comments after the others.
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
        for number, line in enumerate(text.split("\n"), 1):
            if _NO_BREAK_SPACE.match(line):
                raise ConfigError(f"{path}:{number}: replace the no-break space with a plain one")
        document = yaml.load(text)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path}: not valid YAML: the text is not UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: nested more than {MAX_DEPTH} deep") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it holds a control character"
        # The parser quotes values, which may be secrets.
        problem = problem.partition(" with value ")[0]
        if "block scalar" in (getattr(error, "context", None) or ""):
            problem = 'put a comparison in quotes, as in "> 30s"'
        problem = next((fix for sign, fix in _YAML_FIXES.items() if sign in problem), problem)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise ConfigError(f"{where}: not valid YAML: {problem}") from None
    _check_extent(document, path)
    return document


def _check_extent(document: Any, path: Path) -> None:
    """Aliases let a small file stand for a huge or endless document."""
    level, values = [document], 0
    for _ in range(MAX_DEPTH):
        containers = [node for node in level if isinstance(node, dict | list)]
        values += sum(map(len, containers))
        if values > MAX_VALUES:
            raise ConfigError(f"{path}: more than {MAX_VALUES:,} values")
        level = [
            v for node in containers for v in (node.values() if isinstance(node, dict) else node)
        ]
    if level:
        raise ConfigError(f"{path}: nested more than {MAX_DEPTH} deep")


def _in_curly_quotes(node: Any, location: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """YAML takes them as part of the value, so a key or a pattern would silently never match."""
    if isinstance(node, dict | list):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            for part in (key, value):
                yield from _in_curly_quotes(part, (*location, key))
    # Text that is in straight quotes as well is of a subclass.
    elif location and type(node) is str and node.startswith(tuple("“”„‘’")):
        yield location


def _validate(document: Any, name: str, folder: Path) -> Config:
    try:
        return Config.model_validate(document, context={"folder": folder})
    except ValidationError as errors:
        error = errors.errors()[0]
    location = error["loc"]
    if error["type"] == "unknown_name":
        location += (error["ctx"]["key"],)
    line, setting = _locate(document, location)
    parts = [f"{name}:{line}" if line else name, setting, describe(error)]
    raise ConfigError(": ".join(filter(None, parts)))


def _locate(node: Any, location: Sequence[Any]) -> tuple[int | None, str]:
    """The line and the dotted name of the deepest part of `location` that the document has."""
    line = node.lc.line + 1 if hasattr(node, "lc") else None
    setting = ""
    for step in location:
        if isinstance(node, Mapping):
            keys = [key for key in node if setting_name(key) == setting_name(step)]
            if not keys:
                continue
            key = keys[0]
            setting += f".{key}"
        elif isinstance(node, list) and isinstance(step, int):
            key = step
            setting += f"[{key}]"
        else:
            continue
        positions = getattr(getattr(node, "lc", None), "data", None) or {}
        line = positions[key][0] + 1 if key in positions else line
        node = node[key]
    return line, setting.removeprefix(".")


def describe(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    match error["type"]:
        case _ if error["input"] is None:
            return "it has no value; give one, or remove the setting"
        case "unknown_name":
            return f"unknown setting; {_suggest(context['key'], context['valid'])}"
        case "enum" | "literal_error":
            valid = re.findall(r"'(.*?)'", context["expected"])
            return f"'{error['input']}' is not known; {_suggest(error['input'], valid)}"
        case "missing":
            return f"'{error['loc'][-1]}' is missing"
        case "model_type" | "dict_type":
            return "expected a mapping of settings, as in 'name: value'"
        case "string_pattern_mismatch":
            return "a name may hold only letters, digits, spaces and . _ -"
        case _:
            return error["msg"].removeprefix("Value error, ")


def _suggest(given: object, valid: list[str]) -> str:
    nearest = difflib.get_close_matches(str(given), valid, 1, 0.5)
    nearest = nearest or difflib.get_close_matches(setting_name(given), valid, 1, 0.5)
    return f"did you mean '{nearest[0]}'?" if nearest else f"valid: {', '.join(valid)}"

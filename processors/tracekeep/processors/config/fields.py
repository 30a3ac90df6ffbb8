"""The kinds of value in a config, read the way people type them."""

import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import re2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

T = TypeVar("T")

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?"
_UNITS = {
    "ms millisecond milliseconds": 0.001,
    "s sec secs second seconds": 1,
    "m min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": 86400,
    "w week weeks": 7 * 86400,
}
_SECONDS = {name: seconds for names, seconds in _UNITS.items() for name in names.split()}


def setting_name(key: object) -> str:
    return str(key).lower().replace("-", "_")


class Section(BaseModel):
    """A mapping of settings. Unknown names are refused; letter case doesn't matter."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _read_names(cls, given: Any) -> Any:
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            return given
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        settings = {}
        for key, value in given.items():
            name = setting_name(key)
            if name not in valid:
                raise PydanticCustomError("unknown_name", "", {"key": key, "valid": valid})
            if name in settings:
                raise ValueError(f"'{name}' is given twice")
            settings[name] = value
        return settings


def _rate(value: Any) -> float:
    match = re.fullmatch(rf"({NUMBER})\s*(%?)", str(value).strip().lower())
    rate = float(match[1]) / (100 if match[2] else 1) if match else math.nan
    if not 0 <= rate <= 1:
        raise ValueError(f"{value} is not a rate from 0 to 1; write 0.05 or 5%")
    return rate


def parse_seconds(value: Any) -> float:
    """Parts add up, as in a Collector's `1m30s`. A bare number is seconds."""
    text = str(value).strip().lower()
    text += "s" if re.fullmatch(NUMBER, text) else ""
    part = rf"({NUMBER})\s*([a-z]+)\s*"
    parts = [float(count) * _SECONDS.get(unit, math.nan) for count, unit in re.findall(part, text)]
    if not parts or re.sub(part, "", text) or not all(0 <= each < math.inf for each in parts):
        raise ValueError(f"{value} is not a duration; write 500ms, 10s, 5m, 2h or 30d")
    return sum(parts)


def _with_byte_unit(value: Any) -> Any:
    """Kubernetes writes MiB as Mi."""
    return f"{value}B" if isinstance(value, str) and value.lower().endswith("i") else value


def compile_pattern(pattern: str | bytes, *, any_bytes: bool = False) -> Any:
    """Compiles for RE2, whose matching takes linear time."""
    options = re2.Options()
    options.log_errors = False
    if any_bytes:
        options.encoding = re2.Options.Encoding.LATIN1
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        # RE2 quotes the pattern after the colon, and a pattern may spell out a secret.
        cause = os.fsdecode(error.args[0]).partition(":")[0]
        raise ValueError(f"not a valid RE2 pattern: {cause}") from None


def _valid_pattern(pattern: str) -> str:
    compile_pattern(pattern)
    return pattern


def glob_pattern(glob: str) -> str:
    """The regular expression for a glob, in which `*` is any text and `?` one character."""
    return str(re2.escape(glob)).replace(r"\*", ".*").replace(r"\?", ".")


def glob_matcher(globs: list[str], *, ignore_case: bool = False) -> Callable[[str], bool]:
    if not globs:
        return lambda _: False
    flags = "(?si)" if ignore_case else "(?s)"
    pattern = compile_pattern(flags + "|".join(map(glob_pattern, globs)))
    return lambda text: pattern.fullmatch(text.encode(errors="replace")) is not None


def _substitute_environment(value: Any) -> Any:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    if isinstance(value, str | int):
        return re.sub(r"\$\{(?:env:)?(\w+)\}", variable, str(value))
    return value


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


def _as_list(value: Any) -> Any:
    if isinstance(value, str) and "," in value:
        # Read as one item, `digest: a, b` would match neither key.
        raise ValueError('write several as [a, b], or one that has a comma as ["a,b"]')
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _one_or_list(schema: dict[str, Any]) -> None:
    items = schema.pop("items")
    schema["anyOf"] = [items, {"type": schema.pop("type"), "items": items}]


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})

Rate = Annotated[float, BeforeValidator(_rate), _NUMBER_OR_TEXT]
Seconds = Annotated[
    float, BeforeValidator(parse_seconds), PlainSerializer(lambda s: f"{s:.10g}s"), _NUMBER_OR_TEXT
]
Size = Annotated[
    ByteSize,
    Field(ge=64 * 1024),
    BeforeValidator(_with_byte_unit),
    PlainSerializer(lambda size: f"{size / 2**20:.12g}MiB"),
    _NUMBER_OR_TEXT,
]
Pattern = Annotated[str, AfterValidator(_valid_pattern)]
Name = Annotated[
    str, Field(pattern=r"^[\w.-]+( [\w.-]+)*$", max_length=64, coerce_numbers_to_str=True)
]
Expanded = Annotated[str, BeforeValidator(_substitute_environment)]
Secret = Annotated[SecretStr, BeforeValidator(_substitute_environment)]
File = Annotated[Path, AfterValidator(_beside_config)]
ListOf = Annotated[list[T], BeforeValidator(_as_list), Field(json_schema_extra=_one_or_list)]
MapOf = Annotated[dict[str, T], BeforeValidator(lambda value: {} if value is None else value)]
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)

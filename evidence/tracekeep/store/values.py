"""Checks and converts what callers give the store. Importing this needs no extra."""

import base64
import getpass
import json
import os
import re
import secrets
import socket
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Final, TypeVar, overload

import msgspec

from tracekeep.processors.errors import TracekeepError

E = TypeVar("E", bound=StrEnum)

MAX_VALUE_BYTES: Final = 4 * 2**20
MAX_DEPTH: Final = 64
MAX_TEXT_LENGTH: Final = 4096
MAX_NAME_LENGTH: Final = 256

is_id: Final = re.compile(r"[\w.:-]{1,128}", re.ASCII).fullmatch


def new_id(prefix: str) -> str:
    """In base 32, which has too few digits to be screened as a card number."""
    return f"{prefix}-{base64.b32encode(secrets.token_bytes(10)).decode().lower()}"


def look_up_key(given: object) -> str:
    """Text that no id can be finds nothing, and never reaches a driver or a message."""
    return given if isinstance(given, str) and is_id(given) else "?"


def member(enum: type[E], given: object, what: str) -> E:
    """The member that `given` names, in any letter case."""
    found = enum.__members__.get(str(given).upper().replace("-", "_"))
    if found is None:
        raise TracekeepError(f"{what} must be one of {', '.join(enum)}")
    return found


def required_text(given: object, what: str, limit: int = MAX_TEXT_LENGTH) -> str:
    if not isinstance(given, str) or not given.strip():
        raise TracekeepError(f"{what} must be some text")
    if len(given) > limit:
        raise TracekeepError(f"{what} has {len(given):,} characters; the limit is {limit:,}")
    return given


def shortened(text: object) -> str:
    """For text that a program made, where refusing would lose a ticket."""
    whole = str(text)
    return whole if len(whole) <= MAX_TEXT_LENGTH else whole[: MAX_TEXT_LENGTH - 1] + "…"


def json_copy(value: Any, what: str, limit: int = MAX_VALUE_BYTES) -> Any:
    """`value` as it will come back from the store."""
    too_deep = TracekeepError(f"{what} is nested more than {MAX_DEPTH} deep")
    try:
        text = json.dumps(msgspec.to_builtins(value, str_keys=True, enc_hook=_model_as_json))
        if len(text) > limit:
            raise TracekeepError(f"{what} is {len(text):,} bytes as JSON; the limit is {limit:,}")
        copy = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, _NotJsonError) else "a key or a number"
        raise TracekeepError(f"{what} holds {cause} that cannot be stored as JSON") from None
    level = [copy]
    for _ in range(MAX_DEPTH + 1):
        nodes = (node for node in level if isinstance(node, dict | list))
        level = [v for node in nodes for v in (node.values() if isinstance(node, dict) else node)]
        if not level:
            return copy
    raise too_deep


class _NotJsonError(TypeError):
    pass


def _model_as_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # pydantic, and so LangChain's messages
        return value.model_dump(mode="json")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise _NotJsonError(f"a value of type {type(value).__name__}")


@overload
def moment(nanoseconds: int) -> datetime: ...
@overload
def moment(nanoseconds: int | None) -> datetime | None: ...
def moment(nanoseconds: int | None) -> datetime | None:
    return None if nanoseconds is None else datetime.fromtimestamp(nanoseconds / 1e9, UTC)


def system_user() -> str:
    """The account that runs this process, whatever the environment's variables say."""
    if os.name != "posix":
        return getpass.getuser()
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run as a number without a name
        return f"uid {os.getuid()}"


def this_process() -> str:
    return f"{system_user()}@{socket.gethostname()} pid {os.getpid()}"

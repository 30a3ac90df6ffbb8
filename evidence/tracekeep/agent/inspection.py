"""Reads what exceptions have in common across libraries, without importing any of them."""

import contextlib
import math
import time
import traceback
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any, Final

from tracekeep.conventions.vocabulary import Meaning, vocabulary
from tracekeep.store.values import shortened

_MAX_CAUSES: Final = 8
_MAX_FRAMES: Final = 64


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, then what it wraps."""
    link: BaseException | None = error
    for _ in range(_MAX_CAUSES):
        if link is None:
            return
        yield link
        wrapped = _field(link, "reason")  # urllib and urllib3
        if isinstance(link, BaseExceptionGroup):
            wrapped = link.exceptions[0]
        link = wrapped if isinstance(wrapped, BaseException) else link.__cause__


def handled_before(error: BaseException) -> Iterator[BaseException]:
    """The errors whose handling led to this one."""
    for _ in range(_MAX_CAUSES):
        if error.__context__ is None:
            return
        yield (error := error.__context__)


def class_name(error: BaseException) -> str:
    kind = type(error)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def control_flow(error: BaseException) -> Meaning | None:
    """A pause, a transfer or a cancellation, none of which is a failure."""
    if isinstance(error, BaseExceptionGroup):
        meanings = [control_flow(inner) for inner in error.exceptions]
        return meanings[0] if all(meanings) else None
    known = vocabulary().errors.get(type(error).__name__)
    return known or (None if isinstance(error, Exception) else Meaning.CANCELLED)


def http_status(error: BaseException) -> int | None:
    response = _field(error, "response")
    for status in (
        *(_field(error, name) for name in ("status_code", "status", "code")),
        *(_field(response, name) for name in ("status_code", "status")),
        _field(_field(response, "ResponseMetadata"), "HTTPStatusCode"),  # botocore
    ):
        if isinstance(status, int) and 400 <= status < 600:
            return int(status)
    return None


def error_code(error: BaseException) -> str:
    """Such as OpenAI's `insufficient_quota`, AWS's `Throttling` or gRPC's `UNAVAILABLE`."""
    code = _field(error, "code") or _field(_field(_field(error, "response"), "Error"), "Code")
    if callable(code) and type(error).__module__.startswith("grpc"):
        with contextlib.suppress(Exception):
            code = code().name
    return code[:128] if isinstance(code, str) else ""


def requested_wait(error: BaseException) -> float | None:
    """The seconds in a Retry-After header."""
    headers = _field(_field(error, "response"), "headers") or _field(error, "headers")
    try:
        given = str(headers.get("Retry-After") or headers.get("retry-after"))
        is_date = given[:1].isalpha()
        seconds = (
            parsedate_to_datetime(given).timestamp() - time.time() if is_date else float(given)
        )
    except Exception:
        return None
    return max(0.0, seconds) if math.isfinite(seconds) else None


def message_of(error: BaseException) -> str | None:
    try:
        return shortened(error) or None
    except Exception:
        return None


def frames_of(error: BaseException) -> str:
    """A traceback without its message and source lines, which can hold content."""
    frames = list(traceback.walk_tb(error.__traceback__))[-_MAX_FRAMES:]
    lines = (
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in frames
    )
    return "\n".join(["Traceback (most recent call last):", *lines])


def _field(holder: Any, name: str) -> Any:
    try:
        return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
    except Exception:  # a property may raise anything
        return None

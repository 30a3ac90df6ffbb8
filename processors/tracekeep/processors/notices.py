"""Our own log. Nothing here may quote a span, or an exception's message, which could hold one."""

import logging
import time
import traceback
from typing import Final

logger: Final = logging.getLogger("tracekeep")

_REPEAT_SECONDS: Final = 60
_last_said: Final[dict[tuple[str, str], float]] = {}


def warn(message: str, subject: str = "", *details: object) -> None:
    """Says each thing about each subject at most once a minute."""
    now = time.monotonic()
    if now - _last_said.get((message, subject), -_REPEAT_SECONDS) >= _REPEAT_SECONDS:
        _last_said[message, subject] = now
        logger.warning(message, *((subject, *details) if subject else ()))


def warn_of_fault(doing: str, error: BaseException) -> None:
    frames = traceback.extract_tb(error.__traceback__)
    place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "an unknown place"
    warn("%s failed with %s at %s", doing, type(error).__name__, place)

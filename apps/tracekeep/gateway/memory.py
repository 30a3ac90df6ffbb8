"""Suits the allocators to a gateway: held spans are many, long-lived and free of cycles."""

import ctypes
import gc
import sys
from typing import Any, Final

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8

_libc: Final[Any] = ctypes.CDLL(None) if sys.platform == "linux" else None
_is_glibc: Final = hasattr(_libc, "malloc_trim")


def tune() -> None:
    """Call it before any thread starts."""
    gc.set_threshold(50_000, 20, 20)
    if _is_glibc:
        _libc.mallopt(_ARENA_MAX, 1)  # so that any thread can reuse what another freed
        # Fresh pages from the kernel for each request would cost more than parsing it.
        _libc.mallopt(_MMAP_THRESHOLD, 16 * 2**20)
        _libc.mallopt(_TRIM_THRESHOLD, 2**30)


def give_back() -> None:
    """Returns free memory to the system, which `tune` has stopped the allocator from doing."""
    if _is_glibc:
        _libc.malloc_trim(0)

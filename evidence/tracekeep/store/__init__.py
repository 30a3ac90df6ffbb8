"""The database: handoffs, writes, the audit trail, the vault and stored traces."""

from typing import TYPE_CHECKING, Any

from tracekeep.store.errors import needing_extra

if TYPE_CHECKING:
    from tracekeep.store.store import Store

__all__ = ["Store"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `records` and `errors` work without the extra.
    if name != "Store":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needing_extra("handoffs, writes and the audit trail need"):
        from tracekeep.store.store import Store
    return Store

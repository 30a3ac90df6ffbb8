"""What the store refuses. Importing this needs no extra."""

from tracekeep.processors.errors import TracekeepError


class StoreError(TracekeepError):
    """The database cannot be reached, read or written."""

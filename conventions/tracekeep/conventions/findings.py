"""The patterns that analysis looks for in a run."""

from enum import StrEnum


class FindingKind(StrEnum):
    """A finding says where to look. It does not claim a cause."""

    REPEATED_TOOL = "repeated_tool"
    BLIND_RETRY = "blind_retry"
    DENIED_LOOP = "denied_loop"
    EMPTY_RETRIEVAL = "empty_retrieval"
    EXTERNAL_WAIT = "external_wait"
    UNVERIFIED_WRITE = "unverified_write"
    UNSEEN_RESULT = "unseen_result"

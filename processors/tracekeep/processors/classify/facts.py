"""What classification finds."""

from typing import Any, Final

from msgspec import Struct

from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import HandoffState, Interruption, StepKind, WriteRisk, WriteSource
from tracekeep.conventions.taxonomy import Failure

# A trace's classes are the union of its spans'.
LLM: Final = 1
FAILURE: Final = 2
HANDOFF: Final = 4
WRITE: Final = 8
UNFINISHED: Final = 16

MODEL_CALLS: Final = frozenset({StepKind.GENERATION, StepKind.EMBEDDING})


class Profile(Struct, frozen=True, cache_hash=True, gc=False):
    """The facts that many spans share, so that they are worked out once."""

    classes: int = 0
    kind: StepKind | None = None
    model: str | None = None
    provider: str | None = None
    tool: str | None = None
    failure: Failure | None = None
    # The failure only says that something below went wrong; an earlier one tells what.
    failure_is_vague: bool = False
    # A throttled request, which is a failure unless the model call around it succeeds.
    throttled: bool = False
    write: WriteSource | None = None
    write_tool: str | None = None
    handoff: HandoffState | None = None
    transfer: bool = False
    interruption: Interruption | None = None


class Usage(Struct, gc=False):
    """Input includes the tokens read from and written to a cache."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None
    response_id: Any = None


def inferred_attributes(profile: Profile) -> dict[str, Any]:
    """The profile under our own keys, which are the same for every library."""
    found: dict[str, Any] = {
        keys.STEP_KIND: profile.kind,
        keys.STEP_INTERRUPTION: profile.interruption,
        keys.STEP_TRANSFER: profile.transfer or None,
        keys.HANDOFF_STATE: profile.handoff,
    }
    if profile.kind is StepKind.TOOL:
        found["gen_ai.tool.name"] = profile.tool
    if failure := profile.failure:
        found[keys.FAILURE_TYPE] = failure.type
        found[keys.FAILURE_REASON] = failure.reason
        found[keys.FAILURE_RECOVERABILITY] = failure.recoverability
        found[keys.FAILURE_NEXT_ACTION] = failure.next_action
        found[keys.FAILURE_EVIDENCE] = failure.evidence
    if profile.write:
        found[keys.WRITE_RISK] = WriteRisk.UNKNOWN
        found[keys.WRITE_SOURCE] = profile.write
        found[keys.WRITE_TOOL] = profile.write_tool
    return {
        key: str(value) if isinstance(value, str) else value
        for key, value in found.items()
        if value is not None
    }

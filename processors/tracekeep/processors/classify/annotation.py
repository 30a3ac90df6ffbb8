"""Writes what classification found onto a kept span, while its content can still be read."""

from typing import Any, Final

from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import StepKind, StepOutcome
from tracekeep.conventions.vocabulary import Privacy, Role
from tracekeep.processors.classify import payloads
from tracekeep.processors.classify.classifier import text_of
from tracekeep.processors.classify.facts import MODEL_CALLS, Profile, Usage, inferred_attributes
from tracekeep.processors.classify.layout import Layout
from tracekeep.processors.memo import Memo
from tracekeep.processors.redaction.digest import is_digest
from tracekeep.processors.redaction.policy import known_privacy

_inferred: Final = Memo(inferred_attributes)
_privacy: Final = Memo(known_privacy)


def annotated(
    attributes: dict[str, Any], layout: Layout, profile: Profile, usage: Usage | None
) -> dict[str, Any]:
    """A copy with our keys added. What the span already says is never overwritten."""
    added = dict(_inferred[profile])
    kind = profile.kind
    if kind in MODEL_CALLS and profile.model and "gen_ai.response.model" not in attributes:
        added["gen_ai.request.model"] = profile.model
    lacks_finish = kind is StepKind.GENERATION and not layout.keys[Role.FINISH_REASON]
    for key in layout.outputs if lacks_finish else ():
        if reasons := payloads.finish_reasons(attributes[key]):
            added["gen_ai.response.finish_reasons"] = reasons
    if usage is not None:
        added["gen_ai.usage.input_tokens"] = usage.input
        added["gen_ai.usage.output_tokens"] = usage.output
        if usage.cache_read:
            added["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read
    if outcome := _outcome(attributes, layout, profile):
        added[keys.STEP_OUTCOME] = outcome.value
    session = layout.first(Role.SESSION)
    if session and _privacy[session] is Privacy.STRUCTURAL:
        added["session.id"] = text_of(attributes[session])
    if user := layout.first(Role.USER):
        added["user.id"] = attributes[user]
    return attributes | added | attributes  # ours go last, and theirs win


def _outcome(attributes: dict[str, Any], layout: Layout, profile: Profile) -> StepOutcome | None:
    if profile.failure:
        denied = profile.failure.reason in ("permission_denied", "guardrail_blocked", "refused")
        return StepOutcome.DENIED if denied else StepOutcome.ERROR
    if profile.kind not in (StepKind.TOOL, StepKind.RETRIEVER) or not layout.outputs:
        return None
    result = attributes[layout.outputs[0]]
    return None if is_digest(result) else payloads.result_outcome(result)

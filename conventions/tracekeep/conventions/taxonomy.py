"""The failure taxonomy: from an exception's name or a status code to what should happen next."""

import re
from typing import Final, NamedTuple

from tracekeep.conventions.enums import FailureType, NextAction, Recoverability, StepKind


class Failure(NamedTuple):
    type: FailureType
    reason: str
    recoverability: Recoverability
    next_action: NextAction
    evidence: str | None = None


USUAL: Final = {
    FailureType.MODEL: (Recoverability.RECOVERABLE, NextAction.REPAIR),
    FailureType.TOOL: (Recoverability.TRANSIENT, NextAction.RETRY),
    FailureType.DATA: (Recoverability.CONDITIONAL, NextAction.DEGRADE),
    FailureType.STATE: (Recoverability.CONDITIONAL, NextAction.ROLLBACK),
    FailureType.SECURITY: (Recoverability.HUMAN_REQUIRED, NextAction.HANDOFF),
    FailureType.BUDGET: (Recoverability.TERMINAL, NextAction.ABORT),
}

_TRANSIENT = (Recoverability.TRANSIENT, NextAction.RETRY)
_REPAIRABLE = (Recoverability.RECOVERABLE, NextAction.REPAIR)
_FOR_A_PERSON = (Recoverability.HUMAN_REQUIRED, NextAction.HANDOFF)

# A type of None is settled by the kind of step: a timeout can be the model's or a tool's.
REASONS: Final[dict[str, tuple[FailureType | None, Recoverability, NextAction]]] = {
    "timeout": (None, *_TRANSIENT),
    "rate_limited": (None, *_TRANSIENT),
    "unavailable": (None, *_TRANSIENT),
    "invalid_request": (None, *_REPAIRABLE),
    "not_found": (None, Recoverability.CONDITIONAL, NextAction.DEGRADE),
    "conflict": (FailureType.STATE, *USUAL[FailureType.STATE]),
    "truncated": (FailureType.MODEL, *_REPAIRABLE),
    "context_overflow": (FailureType.MODEL, *_REPAIRABLE),
    "malformed_output": (None, *_REPAIRABLE),
    "evaluation_failed": (FailureType.MODEL, *_REPAIRABLE),
    "content_filtered": (FailureType.MODEL, *_FOR_A_PERSON),
    "refused": (FailureType.MODEL, *_FOR_A_PERSON),
    "permission_denied": (FailureType.SECURITY, *_FOR_A_PERSON),
    "guardrail_blocked": (FailureType.SECURITY, *_FOR_A_PERSON),
    "budget_exceeded": (FailureType.BUDGET, *USUAL[FailureType.BUDGET]),
}

_TYPE_BY_KIND: Final[dict[str | None, FailureType]] = {
    StepKind.GENERATION: FailureType.MODEL,
    StepKind.EMBEDDING: FailureType.MODEL,
    StepKind.EVALUATOR: FailureType.MODEL,
    StepKind.RETRIEVER: FailureType.DATA,
    StepKind.GUARDRAIL: FailureType.SECURITY,
    StepKind.AGENT: FailureType.STATE,
    StepKind.CHAIN: FailureType.STATE,
}

_REASON_BY_STATUS: Final = {
    401: "permission_denied",
    402: "budget_exceeded",
    403: "permission_denied",
    404: "not_found",
    408: "timeout",
    409: "conflict",
    410: "not_found",
    412: "conflict",
    429: "rate_limited",
    504: "timeout",
}

# Searched in order, in the name of an exception or error code without its underscores.
_REASON_BY_NAME: Final = {
    "timeout": "timeout|timedout|deadlineexceeded",
    "rate_limited": "ratelimit|toomanyrequests|throttl|resourceexhausted",
    "guardrail_blocked": "guardrail|tripwire",
    "permission_denied": "permission|forbidden|unauthori[sz]ed|authenticat|accessdenied",
    "budget_exceeded": "budget|maxturns|maxiterations|graphrecursion|usagelimit|insufficientquota",
    "truncated": "maxtokens|lengthfinish",
    "context_overflow": "contextwindow|contextlength|contextoverflow",
    "content_filtered": "contentfilter|contentpolicy",
    "malformed_output": "outputpars|jsondecode|modelbehavior|noobjectgenerated",
    "unavailable": "connect|unavailable|overloaded|internalserver|badgateway",
    "not_found": "notfound",
    "invalid_request": "badrequest|invalid(request|arg)|validation|unprocessable|(model|tool)retry",
}

_MODEL_CLIENT: Final = re.compile(
    r"(openai|anthropic|litellm|cohere|mistralai|groq|ollama|google\.genai)\.|AI_|.*chat_models\."
)


def reason_for_status(status: int) -> str | None:
    if status < 400:
        return None
    return _REASON_BY_STATUS.get(status, "invalid_request" if status < 500 else "unavailable")


def reason_for_error(name: str) -> str | None:
    """The reason that an exception's class name, or an `error.type`, points to."""
    if re.fullmatch("[0-9]{3}", name):
        return reason_for_status(int(name))
    squeezed = name.rpartition(".")[2].replace("_", "").lower()
    return next((r for r, words in _REASON_BY_NAME.items() if re.search(words, squeezed)), None)


def is_model_error(name: str) -> bool:
    return _MODEL_CLIENT.match(name) is not None


def failure_for(
    reason: str,
    kind: str | None = None,
    *,
    type: FailureType | None = None,
    evidence: str | None = None,
) -> Failure:
    """Completes a failure from its reason, and from its type or the kind of step."""
    known = REASONS.get(reason)
    settled = type or (known and known[0]) or _TYPE_BY_KIND.get(kind, FailureType.TOOL)
    recoverability, next_action = known[1:] if known else USUAL[settled]
    return Failure(settled, reason, recoverability, next_action, evidence)

"""Words whose meaning is the same in every library."""

from typing import Final

from tracekeep.conventions.enums import HandoffState


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# In a tool's name, the first verb of either list decides whether it writes.
MUTATING_VERBS: Final = _words("""
    activate add append apply approve archive assign attach ban block book buy cancel change
    charge clear close commit create deactivate decrease delete deploy deposit destroy disable
    disburse dispatch downgrade drop edit enable enroll erase exec execute forward grant increase
    insert install invite issue kill lock merge migrate modify move notify overwrite patch pause
    pay place post provision publish purchase purge push put reassign reboot refund register
    reimburse reject remove rename renew reopen replace reply reschedule resend reserve reset
    restart restore resume revert revoke rollback rotate save schedule sell send set ship submit
    subscribe suspend terminate transfer truncate unassign unblock undo uninstall unlock unpublish
    unsubscribe update upgrade upload upsert wipe withdraw write
""")
READING_VERBS: Final = _words("""
    browse calculate check count describe estimate fetch find get inspect is list load look lookup
    preview query read retrieve search show summarise summarize validate verify view
""")
# Beside those verbs, what a span's name may begin with when the rest is free text.
OPERATION_WORDS: Final = _words("""
    agent answer ask call calling chain completion embed embedding evaluate function generate
    generation guardrail handoff invoke llm mcp message plan process prompt question request
    response retrieval run running select span step task tool user workflow
""")
CONJUNCTIONS: Final = _words("and or then")

# `transfer_to_billing` passes control to an agent; these words make it something else.
HUMAN_WORDS: Final = _words("human humans operator person staff")
MONEY_WORDS: Final = _words("account bank card checking iban recipient savings wallet")

HANDOFF_TOOLS: Final = {
    "adk_request_confirmation": HandoffState.NEEDS_APPROVAL,
    "adk_request_credential": HandoffState.NEEDS_APPROVAL,
    "adk_request_input": HandoffState.NEEDS_CLARIFICATION,
    "request_approval": HandoffState.NEEDS_APPROVAL,
    "request_human_approval": HandoffState.NEEDS_APPROVAL,
    "ask_human": HandoffState.NEEDS_CLARIFICATION,
    "handoff_to_user": HandoffState.NEEDS_CLARIFICATION,
}
# How the `error` of a tool's result begins when the call only waits for a person (Google ADK).
PAUSED_RESULTS: Final = ("This tool call requires confirmation",)

# Finish reasons, in lower case with underscores, and the failure reason of each.
# `error` is absent: instrumentors write it for a cancelled stream, and set ERROR for a real one.
FAILED_FINISHES: Final = {
    **dict.fromkeys(_words("length max_tokens max_output_tokens incomplete"), "truncated"),
    **dict.fromkeys(
        _words("content_filter content_filtered safety recitation blocklist prohibited_content"),
        "content_filtered",
    ),
    **dict.fromkeys(_words("spii image_safety image_prohibited_content"), "content_filtered"),
    "model_context_window_exceeded": "context_overflow",
    "malformed_function_call": "malformed_output",
    "guardrail_intervened": "guardrail_blocked",
    "refusal": "refused",
    "failed": "error",
}
PAUSED_FINISHES: Final = _words("interrupt")
ORDINARY_FINISHES: Final = _words("""
    stop end_turn stop_sequence completed tool_calls tool_call tool_use function_call error other
""")
FINISH_FIELDS: Final = _words("finish_reason finishReason stop_reason stopReason done_reason")

USER_ROLES: Final = _words("user human")
TOOL_ROLES: Final = _words("tool function")
ROLES: Final = USER_ROLES | TOOL_ROLES | _words("system developer assistant ai model")

TOOL_CALL_PARTS: Final = _words("""
    tool_call tool-call tool_use function_call server_tool_use server_tool_call mcp_call
    custom_tool_call
""")
TOOL_RESULT_PARTS: Final = _words("""
    tool_call_response tool-result tool_result tool-error function_call_output function_result
    server_tool_call_response
""")
APPROVAL_PARTS: Final = _words("""
    tool_approval_request tool-approval-request function_approval_request mcp_approval_request
""")
OTHER_PARTS: Final = _words("""
    text input_text output_text reasoning thinking redacted_thinking refusal message image
    image_url input_image audio input_audio file input_file document blob uri
    tool_approval_response tool-approval-response
""")

# Words in an attribute's key that make even a number private.
PERSONAL_WORDS: Final = _words("""
    birth birthdate birthday card cvc cvv dob email iban latitude lat lng lon longitude mobile
    msisdn otp passcode passport password phone pin postcode salary secret ssn zip zipcode
""")
# These do when they end the key, alone or before `id` or `number`.
PERSON_NOUNS: Final = _words("account customer employee enduser member patient person uid user")

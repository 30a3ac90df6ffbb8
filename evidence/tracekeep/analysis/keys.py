"""Where the libraries put the facts that only analysis needs. Earlier keys take precedence."""

from typing import Final

from tracekeep.conventions import attributes as keys

CALL_ID: Final = (
    *("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id", "tool.id"),
    *("langfuse.observation.metadata.tool_call_id", "langsmith.metadata.lc_tool_call_id"),
    "traceloop.association.properties.lc_tool_call_id",
)
DOCUMENTS: Final = "gen_ai.retrieval.documents"
REQUESTED_MODEL: Final = ("gen_ai.request.model", "ai.model.id")
INPUT: Final = (
    *(keys.STEP_INPUT_DIGEST, keys.WRITE_PARAMETERS_DIGEST, "gen_ai.tool.call.arguments"),
    *("ai.toolCall.args", "ai.toolCall.input", "tool_arguments", "mcp.request.argument"),
    *("gcp.vertex.agent.tool_call_args", "gen_ai.retrieval.query.text", "gen_ai.input.messages"),
    *("ai.prompt.messages", "ai.prompt", "input.value", "langfuse.observation.input"),
    *("mlflow.spanInputs", "traceloop.entity.input", "gen_ai.prompt"),
    "gcp.vertex.agent.llm_request",
)

_PROMPT_VERSION: Final = (
    *(keys.VERSION_PROMPT, "gen_ai.prompt.version", "llm.prompt_template.version"),
    *("langfuse.observation.prompt.version", "traceloop.prompt.version"),
)
_CODE_VERSION: Final = (
    *(keys.VERSION_DEPENDENCIES, "gen_ai.agent.version", "langfuse.version", "langfuse.release"),
    "service.version",
)

# What describes a whole run, from any of its spans or their resources.
LABELS: Final = {
    "service": ("service.name",),
    "environment": (
        "deployment.environment.name",
        "deployment.environment",
        "langfuse.environment",
    ),
    "scenario": (keys.SCENARIO,),
    "version": (*_PROMPT_VERSION, keys.VERSION_MODEL, keys.VERSION_DATA, *_CODE_VERSION),
    "prompt_version": _PROMPT_VERSION,
    "model_version": (keys.VERSION_MODEL,),
    "data_version": (keys.VERSION_DATA,),
    "code_version": _CODE_VERSION,
}

BUDGETS: Final = {
    "time": (keys.BUDGET_TIME_SPENT, keys.BUDGET_TIME_REMAINING),
    "tokens": (keys.BUDGET_TOKENS_SPENT, keys.BUDGET_TOKENS_REMAINING),
    "tool_calls": (keys.BUDGET_TOOL_CALLS_SPENT, keys.BUDGET_TOOL_CALLS_REMAINING),
    "cost": (keys.BUDGET_COST_SPENT, keys.BUDGET_COST_REMAINING),
}

# The attributes that a step carries as they are.
MARKS: Final = frozenset({
    *(key for name, key in vars(keys).items() if name.isupper() and isinstance(key, str)),
    *(key for listed in LABELS.values() for key in listed),
    *REQUESTED_MODEL,
})  # fmt: skip

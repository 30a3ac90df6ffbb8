import json

import pytest

from support.core import AGENT, CHAT, Run, exception, processed, root, span, tool
from tracekeep.conventions.vocabulary import Vocabulary
from tracekeep.processors.model import LogRecord, Origin


def found(*spans, **config):
    """Our attributes on the first span, without their prefix."""
    first = next(out for out in processed(*spans, **config) if out.span_id == spans[0].span_id)
    return {k.removeprefix("tracekeep."): v for k, v in first.attributes.items()}


def rule_for(*spans, **config):
    return found(*spans, **config)["sampling.rule"]


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        *((name, "write") for name in ("refund_payment", "sendEmail", "crm.contacts.update")),
        *(
            (name, "write")
            for name in ("get_or_create_user", "transfer_funds", "transfer_to_savings")
        ),
        *(
            (name, "routine")
            for name in ("get_refund_policy", "bake_cookie", "list_updates", "asset")
        ),
        *(("transfer_to_billing", "routine"), ("escalate_to_human", "handoff")),
        *(("mcp__search__delete_index", "write"), ("search.get_refund_policy", "routine")),
        *(("increase_budget", "write"), ("adk_request_input", "handoff")),
    ],
)
def test_a_tool_s_name_says_whether_it_writes(name, rule):
    assert rule_for(root(tool(name))) == rule


@pytest.mark.parametrize(
    ("name", "rule"),
    [("Calling shop.search.refund_order", "write"), ("Calling shop.refund.total", "non_llm")],
)
def test_a_function_under_logfire_s_default_name_is_judged_without_its_module(name, rule):
    assert rule_for(root({"logfire.span_type": "span"}, name=name)) == rule


@pytest.mark.parametrize(
    ("key", "answer"),
    [
        ("response", {"output": [{"type": "function_call", "name": "update_budget"}]}),
        ("output", [{"tool_calls": [{"function": {"name": "update_budget"}}]}]),
    ],
)
def test_a_write_is_read_from_logfire_s_agents_sdk_spans(key, answer):
    assert found(root({**CHAT, key: json.dumps(answer)}))["write.tool"] == "update_budget"


def test_adk_s_wait_for_confirmation_is_a_handoff_and_no_failure():
    result = json.dumps({"error": "This tool call requires confirmation, and so on."})
    out = found(root(tool("update_budget", **{"gcp.vertex.agent.tool_response": result})))
    assert out["handoff.state"] == "NEEDS_APPROVAL"
    assert "failure.type" not in out


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("anthropic.message.stop_reason", "max_tokens", "truncated"),
        ("anthropic.message.stop_reason", "refusal", "refused"),
        ("anthropic.message.stop_reason", "end_turn", None),
        ("finish_reason", "SPII", "content_filtered"),
        ("litellm.guardrail.status", "guardrail_intervened", "guardrail_blocked"),
        ("langfuse.observation.output", '{"type": "message", "status": "incomplete"}', "truncated"),
        ("langfuse.observation.output", '{"type": "order", "status": "incomplete"}', None),
    ],
)
def test_an_answer_that_ended_badly_fails_in_each_library_s_words(key, value, reason):
    assert found(root({**CHAT, key: value})).get("failure.reason") == reason


def test_the_user_can_add_and_exempt_tools():
    writes = {"tools": ["adjust_*"], "ignore": ["send_*"]}
    asked = [{"role": "assistant", "parts": [{"type": "tool_call", "name": "adjust_bid"}]}]
    assert rule_for(root(tool("adjust_bid")), writes=writes) == "write"
    assert (
        rule_for(root({**CHAT, "gen_ai.output.messages": json.dumps(asked)}), writes=writes)
        == "write"
    )
    assert rule_for(root(tool("send_query")), writes=writes) == "routine"


def test_a_tool_that_is_offered_quoted_or_long_past_is_not_called():
    call = {"role": "assistant", "parts": [{"type": "tool_call", "name": "delete_user"}]}
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "response": "Error: no"}]}
    offered = {"tools": [{"type": "function", "function": {"name": "delete_user"}}], "messages": []}
    quoted = [{"role": "assistant", "content": json.dumps(call | {"finish_reason": "length"})}]
    old = [
        call,
        result,
        {"role": "assistant", "content": "done"},
        {"role": "user", "content": "hi"},
    ]
    for key, value in [
        ("input.value", offered),
        ("output.value", offered),
        ("output.value", quoted),
        ("input.value", old),
    ]:
        assert rule_for(root({**CHAT, key: json.dumps(value)})) == "routine"
    fresh = found(root({**CHAT, "input.value": json.dumps([call, result])}))
    assert (fresh["write.tool"], fresh["failure.type"]) == ("delete_user", "TOOL")


def test_results_inside_a_user_message_are_read():
    messages = [
        {"role": "assistant", "content": [{"type": "tool_use", "name": "send_email", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "is_error": True, "content": "x"}]},
    ]
    out = found(root({**CHAT, "input.value": json.dumps({"messages": messages})}))
    assert (out["write.tool"], out["failure.type"]) == ("send_email", "TOOL")


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        *(('{"isError": true}', "error"), ({"error": "no"}, "error"), ("ValueError: no", "error")),
        *(
            ("{'status': 'error'}", "error"),
            ("Error: permission denied", "denied"),
            ("[]", "empty"),
        ),
        *(
            ('{"error": null}', "ok"),
            ('[{"job": 1, "status": "failed"}]', "ok"),
            ("Errors: 0", "ok"),
        ),
    ],
)
def test_a_tool_s_result_is_read_before_it_is_digested(result, outcome):
    assert (
        found(root(tool("lookup", **{"gen_ai.tool.call.result": result})))["step.outcome"]
        == outcome
    )


@pytest.mark.parametrize(
    ("attributes", "fields", "expected"),
    [
        (
            {**CHAT, "gen_ai.response.finish_reasons": ("length",)},
            {},
            ("MODEL", "truncated", "repair"),
        ),
        ({**CHAT, "error.type": "RateLimitError"}, {}, ("MODEL", "rate_limited", "retry")),
        (tool("x"), {"events": [exception("TimeoutError")]}, ("TOOL", "timeout", "retry")),
        (
            tool("x", **{"http.status_code": 403}),
            {"status": 2},
            ("SECURITY", "permission_denied", "handoff"),
        ),
        (
            AGENT,
            {"events": [exception("agents.MaxTurnsExceeded")]},
            ("BUDGET", "budget_exceeded", "abort"),
        ),
        ({"gen_ai.operation.name": "retrieval"}, {"status": 2}, ("DATA", "error", "degrade")),
        ({"tracekeep.guardrail.blocked": True}, {}, ("SECURITY", "guardrail_blocked", "handoff")),
        ({"gen_ai.evaluation.score.label": "fail"}, {}, ("MODEL", "evaluation_failed", "repair")),
    ],
)
def test_failures_get_a_type_a_reason_and_a_next_action(attributes, fields, expected):
    out = found(root(attributes, **fields))
    assert (out["failure.type"], out["failure.reason"], out["failure.next_action"]) == expected


def test_an_error_that_only_travelled_up_has_the_type_of_its_cause():
    out = processed(span(tool("lookup"), status=2), root(status=2))
    assert [each.attributes["tracekeep.failure.type"] for each in out] == ["TOOL", "TOOL"]


@pytest.mark.parametrize(
    ("name", "rule"),
    [("GraphInterrupt", "handoff"), ("ParentCommand", "routine"), ("GeneratorExit", "routine")],
)
def test_control_flow_is_no_failure_unless_a_real_error_is_beside_it(name, rule):
    flow = exception(f"langgraph.errors.{name}")
    alone = found(root(status=2, status_message=f"{name}: x", events=[flow]))
    assert alone["sampling.rule"] == rule
    assert "failure.type" not in alone
    assert rule_for(root(status=2, events=[flow, exception("ValueError")])) == "failure"


@pytest.mark.parametrize(
    "transfer",
    [
        root(tool("transfer_to_billing")),
        root(tool("route", **{"gen_ai.transfer.target.name": "billing"})),
        root({"openinference.span.kind": "TOOL"}, name="handoff to billing"),
    ],
)
def test_a_transfer_between_agents_is_routine_and_usable_in_rules(transfer):
    out = found(transfer)
    assert (out["step.transfer"], out["sampling.rule"]) == (True, "routine")
    assert "handoff.state" not in out
    rules = [{"name": "moved", "when": {"transfer": True}, "rate": 1}]
    assert rule_for(transfer, sampling={"routine_rate": 0, "rules": rules}) == "moved"


def test_a_transfer_that_fails_is_a_failure_and_a_raised_one_is_not_even_when_digested():
    failed = root(tool("transfer_to_billing"), status=2, status_message="no such agent")
    raised = root(tool("transfer_to_billing"), status=2, status_message="ParentCommand(goto=x)")
    for given, rule in [(failed, "failure"), (raised, "routine")]:
        assert rule_for(given) == rule_for(*processed(given)) == rule


@pytest.mark.parametrize(
    ("name", "tool_name"),
    [
        *(("search", "search"), ("search_docs {query}", "search_docs")),
        *(("Send mail to {address}", "Send"), ("Diabetes medication for my mother", None)),
    ],
)
def test_a_span_s_name_gives_a_tool_s_name_but_not_a_word_of_free_text(name, tool_name):
    out = found(root({"langfuse.observation.type": "tool"}, name=name))
    assert out.get("gen_ai.tool.name") == tool_name


def test_a_throttled_request_is_routine_only_if_the_model_call_then_succeeded():
    def with_parent(attributes):
        throttled = span({"http.status_code": 429, "error.type": "429"}, parent=2, status=2)
        return processed(throttled, span(attributes, id=2), root())

    cured = with_parent(CHAT)
    assert {out.attributes["tracekeep.sampling.rule"] for out in cured} == {"routine"}
    assert not any("tracekeep.failure.type" in out.attributes for out in processed(*cured))
    assert with_parent(tool("x"))[0].attributes["tracekeep.sampling.rule"] == "failure"


def test_a_log_record_that_reports_a_failure_keeps_its_trace():
    run = Run({"sampling": {"routine_rate": 0}}).send(span(CHAT, id=2))
    record = LogRecord(
        Origin(), 1, 1, "oops", {}, severity=17, trace_id=(1).to_bytes(16), span_id=(1).to_bytes(8)
    )
    run.pipeline.accept_log(record, 0)
    assert len(run.send(root()).close()) == 2
    assert "tracekeep.failure.type" in run.out[1].attributes


def usage(tokens, base=CHAT, **more):
    return {**base, "gen_ai.usage.input_tokens": tokens, **more}


@pytest.mark.parametrize(
    ("spans", "total"),
    [
        ([span(usage(100)), span(usage(200)), root(usage(300, AGENT))], 300),
        (
            [root(usage(300, AGENT)), span(usage(100), parent=5), span({}, id=5), span(usage(200))],
            300,
        ),
        ([span(CHAT), span(CHAT), root(usage(300, AGENT))], 300),
        ([span(usage(100)), span(CHAT), root(usage(300, AGENT))], 300),
        ([*(span(usage(100, **{"gen_ai.response.id": "r"})) for _ in range(2)), root()], 100),
        ([root(usage(1000, **{"gen_ai.usage.cache_read.input_tokens": 900}))], 1000),
        ([root(usage(100, **{"gen_ai.usage.cache_read.input_tokens": 900}))], 1000),
        ([span(usage(7), id=8, parent=9), span({}, id=9, parent=8), span(usage(5)), root()], 12),
    ],
)
def test_tokens_are_counted_once_and_rules_see_the_same_figure(spans, total):
    rule = {"name": "exact", "when": {"tokens": f"== {total}"}, "rate": 1}
    run = Run({"sampling": {"routine_rate": 0, "rules": [rule]}})
    assert len(run.send(*spans).close()) == len(spans)
    assert run.totals.value("tracekeep.tokens", type="input") == total


@pytest.mark.parametrize(
    ("calls", "total"),
    [
        ([(100, 40, "r", 1), (100, 41, "r", 1)], 100),
        ([(100, 40, "r", 1), (150, 30, "r", 1)], 250),
        ([(100, 40, "r", 1), (100, 40, "s", 1)], 200),
        ([(100, 40, "", 1), (100, 40, "r", 1)], 100),
        ([(100, 40, "", 1), (100, 40, "r", 1), (100, 40, "", 1)], 200),
        ([(100, 40, "", 5), (100, 40, "r", 1)], 200),
    ],
)
def test_a_call_reported_by_both_its_client_and_an_instrumentor_counts_once(calls, total):
    run = Run()
    for tokens_in, tokens_out, response, parent in calls:
        more = {"gen_ai.usage.output_tokens": tokens_out, "gen_ai.response.id": response}
        run.send(span(usage(tokens_in, **{k: v for k, v in more.items() if v}), parent=parent))
    run.send(root()).close()
    assert run.totals.value("tracekeep.tokens", type="input") == total


def test_cost_is_the_price_list_s_and_a_cost_rule_sees_it():
    import genai_prices

    cached = usage(
        1000, **{"gen_ai.usage.cache_read.input_tokens": 900, "gen_ai.usage.output_tokens": 50}
    )
    listed = genai_prices.Usage(input_tokens=1000, cache_read_tokens=900, output_tokens=50)
    price = float(genai_prices.calc_price(listed, "gpt-4o-mini").total_price)
    rule = {
        "name": "priced",
        "when": {"cost": {"min": price * 0.999, "max": price * 1.001}},
        "rate": 1,
    }
    run = Run({"sampling": {"routine_rate": 0, "rules": [rule]}})
    unknown = usage(10, **{"gen_ai.request.model": "our-own-model"})
    for trace in (1, 2):
        run.send(root(cached, trace=trace), root(unknown, trace=trace + 10)).wait(60)
        assert run.totals.value("tracekeep.cost") == pytest.approx(price * trace)
    assert len(run.out) == 2
    assert run.totals.value("tracekeep.unpriced_tokens", model="our-own-model") == 20


def test_a_mistyped_vocabulary_section_is_refused():
    with pytest.raises(ValueError, match="rolez"):
        Vocabulary().add({"rolez": {}})


@pytest.mark.parametrize("called", [True, False])
def test_a_call_is_found_behind_the_offered_tools_that_an_answer_repeats(called):
    offered = [{"name": "refund", "description": "x"}, {"name": "delete_row", "description": "x"}]
    calls = [{"type": "function_call", "name": "refund", "arguments": "{}"}] * called
    answer = json.dumps({"tools": offered, "output": calls})
    [out] = processed(root(CHAT | {"output.value": answer}))
    assert out.attributes["tracekeep.sampling.rule"] == ("write" if called else "routine")


def test_a_call_that_is_shaped_like_an_offer_still_writes():
    answer = {"tool_calls": [{"name": "create_page", "parameters": {"properties": {}}}]}
    [out] = processed(root(CHAT | {"output.value": json.dumps(answer)}))
    assert out.attributes["tracekeep.sampling.rule"] == "write"


def test_a_listed_tool_writes_though_its_span_s_name_reads_as_a_sentence():
    given = root({"gen_ai.operation.name": "execute_tool"}, name="execute_tool adjust budget")
    [out] = processed(given, writes={"tools": ["adjust"]})
    assert out.attributes["tracekeep.sampling.rule"] == "write"

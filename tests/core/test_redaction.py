import hmac
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.core import CANARY, CHAT, KEY, digest, exception, processed, root, span
from tracekeep.conventions.vocabulary import Privacy, vocabulary
from tracekeep.exporters.protobuf import read_request, write_requests
from tracekeep.processors.config import load_config
from tracekeep.processors.model import Event, Link, LogRecord, Origin
from tracekeep.processors.redaction.digest import WITHHELD, Digester, is_digest
from tracekeep.processors.redaction.redactor import Redactor


def redactor(**redaction):
    return Redactor(load_config({"redaction": redaction}).redaction, Digester(KEY))


DEFAULT = redactor()


def test_a_digest_is_hmac_sha256_with_the_key_id_and_the_size():
    mac = hmac.new(KEY.secret, "héllo".encode(), "sha256").hexdigest()[:32]
    assert digest("héllo") == f"tk1:{KEY.id}:{mac}:6"


def test_equal_content_gives_equal_digests_as_text_or_structure():
    structure = {"b": (1, "请"), "a": None}
    assert digest(structure) == digest('{"a": null, "b": [1, "\\u8bf7"]}') != digest({"a": None})


def test_no_digest_reveals_a_derived_key():
    assert KEY.derive("x")[:16].hex() not in digest("x") + digest("x\x01")


def test_only_exact_digest_syntax_passes():
    real = digest("x")
    out = DEFAULT.attributes(
        {"a": real, "b": f"{real} {CANARY}", "c": f"tk1:{CANARY}", "d": real + "\n"}
    )
    assert out["a"] == real
    assert all(is_digest(out[key]) and out[key] != real for key in "bcd")


def test_related_libraries_keep_their_models_tools_and_finish_reasons():
    structure = {
        "anthropic.message.stop_reason": "tool_use",
        "llm.request.model_name": "claude-sonnet-4-5",
        "llm.output_messages.0.message.contents.1.tool_call.function.name": "search_docs",
        "gen_ai.tool.0.name": "search_docs",
        "litellm.provider.error.llm_provider": "openai",
    }
    assert DEFAULT.attributes(structure) == structure


@pytest.mark.parametrize("key", ["return", "output", "raw_input", "anthropic.tool_result.content"])
def test_a_result_is_content_even_as_a_number_or_from_a_screened_source(key):
    assert is_digest(DEFAULT.attributes({key: 91500})[key])
    assert is_digest(DEFAULT.screened_attributes({key: CANARY})[key])


def test_content_is_gone_from_every_field():
    """Wherever text can sit: attribute, event, link, scope, resource, nested value, key, bytes."""
    content = {"k": CANARY, "list": ("x", (CANARY,)), "map": {CANARY: 1}, "raw": CANARY.encode()}
    content[f"what is {CANARY}?"] = 1
    origin = Origin({"service.name": "shop", **content}, "app", "1", content)
    leaky = root(
        content,
        origin=origin,
        name=f"answer {CANARY}",
        status=2,
        status_message=CANARY,
        events=[Event(f"user said {CANARY}", 1, content), Event("gen_ai.choice", 1, content)],
        links=[Link(bytes(16), bytes(8), "a=jane@example.com", 0, content)],
    )
    logs = [
        DEFAULT.log(LogRecord(origin, 1, 1, body, dict(content), name, 9, CANARY))
        for body in (CANARY, content)
        for name in ("", "gen_ai.user.message")
    ]
    [out] = processed(leaky)
    written = write_requests([out])[0].body + write_requests(logs)[0].body
    assert b"CANARY" not in written
    assert b"jane" not in written
    assert out.origin.service == "shop"


@pytest.mark.parametrize(
    "key",
    [
        *("gen_ai.input.messages", "input.value", "traceloop.entity.input", "acme.scratchpad"),
        *("langfuse.observation.input", "gcp.vertex.agent.llm_request", "gen_ai.prompt.0.content"),
    ],
)
def test_a_prompt_is_digested_in_any_style_and_under_unknown_keys(key):
    [out] = processed(root({**CHAT, key: CANARY, "gen_ai.usage.input_tokens": 12}))
    assert out.attributes[key] == digest(CANARY)
    assert out.attributes["gen_ai.request.model"] == "gpt-4o-mini"
    assert out.attributes["gen_ai.usage.input_tokens"] == 12


def test_harmless_words_and_ids_are_left_alone():
    given = {"gen_ai.tool.name": "bake_cookie", "session.id": "s-1", "gen_ai.prompt.name": "greet"}
    given |= {"gen_ai.response.id": "chatcmpl-4111111111111112", "user.count": 3, "ok": True}
    assert DEFAULT.attributes(given) == given


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("user.id", 42), ("app.userId", 42), ("customer_id", 7), ("phone_number", 5551234)),
        *(("gen_ai.tool.call.result", 500), ("output.value", True), ("n", 4111111111111111)),
        *(("vector", (0.1, 0.2)), ("gen_ai.request.model", (0.1, 0.2)), ("n", 2**70)),
        *(("tracekeep.failure.reason", CANARY), ("tracekeep.step.kind", CANARY)),
        ("error.type", f"no account {CANARY}"),
    ],
)
def test_numbers_and_labels_that_are_private_are_digested(key, value):
    assert DEFAULT.attributes({key: value}) == {key: digest(value)}


@pytest.mark.parametrize(
    ("text", "secret", "rule"),
    [
        ("https://bob:hunter2@db.test/x", "hunter2", "url-credentials"),
        ("https://api.test/v1?q=rash", "rash", "url-query"),
        ("https://api.test?q=rash", "rash", "url-query"),
        ("/search?q=rash", "rash", "url-query"),
        ("/users/jane.roe%40example.com/x", "jane", "email"),
        ("für jürgen@example.de", "jürgen", "email"),
        ("key sk-" + "a1" * 12, "a1a1", "api-key"),
        ("Bearer abcdef123456", "abcdef", "authorization"),
        ("host=x;Password=hunter2;", "hunter2", "password"),
        ("paid with 4111 1111 1111 1111", "4111 1111", "card-number"),
        ("card_4111111111111111", "41111111", "card-number"),
        ("DE89 3704 0044 0532 0130 00", "3704 0044", "iban"),
        ("call +44 20 7946 0958", "7946 0958", "phone"),
    ],
)
def test_what_passes_is_screened(text, secret, rule):
    [out] = DEFAULT.attributes({"url.full": text}).values()
    assert secret not in out
    assert f"[{rule} tk1:" in out
    assert DEFAULT.attributes({"url.full": out}) == {"url.full": out}


@pytest.mark.parametrize(
    "url",
    [
        f"http://shop/chat?question=hello {CANARY}",
        f"https://me:pw@shop/chat?q={CANARY}",
        f"/orders/ORD-1234?q={CANARY}",
        f"GET /chat?q={CANARY} 200",
    ],
)
def test_a_query_is_digested_whatever_stands_before_or_in_it(url):
    screen = redactor(patterns={"order": r"ORD-\d+"}).screen
    assert "CANARY" not in screen(url)
    assert "pw" not in screen(url)
    assert screen(screen(url)) == screen(url)
    assert screen(url).endswith(" 200") == url.endswith(" 200")


def test_a_marker_names_the_rule_and_not_the_secret():
    own = redactor(keep=["db.dsn"], patterns={"db-password": "hunter2"})
    [out] = own.attributes({"db.dsn": "pg/app/hunter2/x"}).values()
    assert out == f"pg/app/[db-password {digest('hunter2')}]/x"


@pytest.mark.parametrize(
    "name",
    [
        *("chat gpt-4o-mini", "chat claude-3-5-sonnet-20241022", "GET /users/{id}", "step 49999"),
        *("MCP send tools/call search_docs", "Chat Completion with {request_data[model]!r}"),
        *("SELECT shop.orders", "ads workflow", "GET /users/<int:id>", "POST /chat http send"),
    ],
)
def test_names_pass(name):
    assert DEFAULT.name(name) == name


@pytest.mark.parametrize(
    "name", ["search my lost credit card", f"search {CANARY}", "search 退款政策", "search 'rash'"]
)
def test_a_name_that_is_free_text_keeps_its_first_word(name):
    assert DEFAULT.name(name) == f"search {digest(name)}"


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("Diabetes medication for my mother", ""),
        ("jane.doe asked about her overdue loan", ""),
        ("lookup Jane Doe", "lookup "),
        ("retrieve: HIV test results", "retrieve: "),
        ("rag.answer what ails my mother", "rag.answer "),
    ],
)
def test_only_an_operation_is_left_of_a_name_that_holds_a_value(name, word):
    assert DEFAULT.name(name) == DEFAULT.name(DEFAULT.name(name)) == word + digest(name)


def test_a_bare_name_is_a_tool_s_only_beside_the_key_that_says_so():
    [of_tool, of_person] = processed(
        span({"name": "get_rows", "mcp_data": "null"}), root({"name": "jane"})
    )
    assert of_tool.attributes["gen_ai.tool.name"] == "get_rows"
    assert "jane" not in repr(of_person)


def test_randomness_that_looks_like_a_card_number_keeps_its_threshold():
    [out] = processed(root(trace_state="ot=th:2;rv:30569309025904"))
    assert out.trace_state == "ot=th:2;rv:30569309025904"


def test_a_name_may_repeat_a_value_that_leaves_anyway():
    agent = "Senior Market Research Analyst 2"
    [out] = processed(root({"gen_ai.agent.name": agent}, name=f"invoke_agent {agent}"))
    assert out.name == f"invoke_agent {agent}"


def test_a_stack_trace_keeps_its_frames_and_loses_its_messages():
    message = f'bad\nTraceback (most recent call last):\n  File "/{CANARY}.py", line 1, in f'
    stack = (
        'Traceback (most recent call last):\n  File "/app/a.py", line 3, in run\n'
        f'    raise ValueError("{CANARY}")\nValueError: {message}\n'
    )
    event = exception("ValueError", message)
    event.attributes["exception.stacktrace"] = stack
    [out] = processed(root(events=[event]))
    kept = out.events[0].attributes
    assert kept["exception.type"] == "ValueError"
    assert kept["exception.stacktrace"].splitlines() == [*stack.splitlines()[:2], digest(stack)]


def test_a_conversation_keeps_its_shape_with_a_digest_for_each_part():
    call = {"type": "tool_call", "id": "c1", "name": "lookup", "arguments": {"q": CANARY}}
    messages = [
        {"role": "user", "name": "Jane", "parts": [{"type": "text", "content": "hello"}]},
        {"role": "assistant", "parts": [call]},
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": "c1", "response": '{"n": 1}'}],
        },
    ]
    out = DEFAULT.attributes(
        {"gen_ai.input.messages": json.dumps(messages), "output.value": {"n": 1}}
    )
    user, assistant, tool = json.loads(out["gen_ai.input.messages"])
    assert user["parts"] == [{"type": "text", "content": digest("hello")}]
    assert "Jane" not in str(user)
    assert assistant["parts"] == [call | {"arguments": digest({"q": CANARY})}]
    assert tool["parts"][0]["response"] == out["output.value"]


def test_a_wide_glob_opens_no_content_but_an_exact_key_does():
    given = {"gen_ai.input.messages": "hi", "gen_ai.custom": "x", "tenant.tier": "gold"}
    wide = redactor(keep=["gen_ai.*", "tenant.*"], digest=["tenant.tier"]).attributes(given)
    assert wide == {
        "gen_ai.input.messages": digest("hi"),
        "gen_ai.custom": "x",
        "tenant.tier": digest("gold"),
    }
    assert (
        redactor(keep=["gen_ai.input.messages"]).attributes(given)["gen_ai.input.messages"] == "hi"
    )


def test_a_screen_only_service_keeps_its_text_but_not_its_prompts():
    own = redactor(screen_only={"services": ["bill*"]})
    attributes = {"note": "plain", "gen_ai.prompt": CANARY}
    record = LogRecord(Origin({"service.name": "billing"}), 1, 1, "sent to a@b.org", attributes)
    out = own.log(record)
    assert out.body == f"sent to [email {digest('a@b.org')}]"
    assert out.attributes == {"note": "plain", "gen_ai.prompt": digest(CANARY)}
    record.origin = Origin({"service.name": "chat"})
    assert is_digest(own.log(record).body)


def test_a_fault_withholds_the_value():
    endless = []
    endless.append(endless)
    assert DEFAULT.attributes({"a": endless, "b": 1}) == {"a": WITHHELD, "b": 1}


FIELDS = st.sampled_from(
    ["role", "type", "name", "content", "parts", "message", "messages", "function", "other", CANARY]
)
LEAVES = st.one_of(
    st.sampled_from(
        ["user", "assistant", "text", CANARY, f'"{CANARY}"', CANARY.encode(), "\ud800"]
    ),
    st.text(max_size=8).map(lambda text: text + CANARY),
    st.integers(),
    st.none(),
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner)
)
PRIVATE_KEYS = st.sampled_from(
    [
        "x.y",
        *(
            key.replace("*", "x").replace("#", "0")
            for key, privacy in vocabulary().privacy.items()
            if privacy in (Privacy.CONTENT, Privacy.STACK_TRACE)
        ),
    ]
) | st.just("gen_ai.input.messages")


@given(PRIVATE_KEYS, VALUES, st.booleans())
def test_no_value_under_a_private_key_leaks_and_a_second_pass_changes_nothing(key, value, as_json):
    for wrapped in (value, [{"role": "user", "parts": value}], [{"role": "user"}, value]):
        given = json.dumps(wrapped, default=str) if as_json else wrapped
        once = DEFAULT.span(span({key: given}))
        body = write_requests([once])[0].body
        assert b"CANARY" not in body
        assert write_requests([DEFAULT.span(read_request("traces", body)[0])])[0].body == body


SCREENED = st.lists(
    st.sampled_from(
        [
            "a@b.org",
            "4111111111111111",
            "token=",
            "https://u:p@h/",
            "?q=1",
            "12",
            " ",
            "x",
            "é",
            "]",
        ]
    )
).map("".join)
NUMBERS_TOO = redactor(keep=["k"], patterns={"number": r"\d+", "start": "^x"})


@given(SCREENED)
def test_screening_twice_changes_nothing(text):
    for each in (DEFAULT, NUMBERS_TOO):
        once = each.attributes({"k": text, "url.full": text})
        assert each.attributes(once) == once
        assert each.name(each.name(text)) == each.name(text)


@pytest.mark.parametrize(
    "text",
    [f"GET /pay?account=12 pin {CANARY}", f"GET /k?pem=-----BEGIN RSA PRIVATE KEY-----\n{CANARY}"],
)
def test_a_match_that_begins_in_a_query_and_ends_after_it_is_replaced_whole(text):
    assert "CANARY" not in redactor(patterns={"pin": r"account=\d+ pin \S+"}).screen(text)


@pytest.mark.parametrize("name", ["mail: sent to a@b.com", "send Welcome Email a@b.com"])
def test_a_screened_name_is_not_digested_by_a_second_pass(name):
    assert DEFAULT.name(DEFAULT.name(name)) == DEFAULT.name(name) != name

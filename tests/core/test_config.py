import json
import stat
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from support.commands import tracekeep
from tracekeep.processors import ConfigError, keys
from tracekeep.processors.config import load_config
from tracekeep.processors.config.environment import exporter_from_environment

EXAMPLE = """\
# Für alle
sampling:
  routine_rate: 0.05
  rules:
    - {name: slow, when: {duration: "> 30s"}, rate: 1}
    - {name: new-prompt, when: {attributes: {gen_ai.prompt.version: v8}}, rate: 50%}
    - {name: bad-http, when: {attributes: {http.response.status_code: ">= 400"}}, rate: 1}
writes:
  tools: ["adjust_*"]
redaction:
  keep: [tenant.tier]
  patterns: {order-id: 'ORD-\\d{8}'}
gateway:
  grpc: 127.0.0.1:4317
  http: 127.0.0.1:4318
  root_wait: 10s
exporters:
  - {endpoint: "http://127.0.0.1:14317", protocol: grpc, compression: none}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "c.yaml")

    return load


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (EXAMPLE.replace("\n", "\r\n\r\n"), "utf-8-sig"),
        (EXAMPLE, "utf-16"),
        (EXAMPLE.replace("routine_rate", "Routine-Rate").replace(": grpc", ": gRPC"), "utf-8"),
        (
            EXAMPLE.replace("0.05", "5 %")
            .replace("10s", "10000 ms")
            .replace("[tenant.tier]", "tenant.tier"),
            "utf-8",
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, text, encoding):
    assert load(text, encoding) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("90", 90), ("1e2", 100), ("1m30s", 90), ("1h 30min", 5400), ("2 Minutes", 120)],
)
def test_durations_as_people_type_them(load, typed, seconds):
    assert load(f"sampling:\n  max_wait: {typed}").sampling.max_wait == seconds


@pytest.mark.parametrize("typed", ["64MiB", "64 mib", "64Mi", "67108864"])
def test_sizes_as_people_type_them(load, typed):
    assert load(f"memory:\n  held: {typed}").memory.held == 2**26


def test_a_no_break_space_inside_a_value_or_a_comment_is_kept(load):
    assert load("# a:\u00a0b\nwrites:\n  tools: a\u00a0b").writes.tools == ["a\u00a0b"]


def test_curly_quotes_inside_straight_ones_are_kept(load):
    assert load("redaction: {patterns: {p: '“.*”'}}").redaction.patterns == {"p": "“.*”"}


def test_a_legacy_code_page_is_refused(load):
    with pytest.raises(ConfigError, match="the text is not UTF-8"):
        load(EXAMPLE, "cp1252")


def test_check_writes_other_scripts_whatever_the_console_takes(tmp_path):
    (tmp_path / "c.yaml").write_text("writes: {tools: [退款]}", "utf-8")
    done = tracekeep("check", tmp_path / "c.yaml", env={"PYTHONIOENCODING": "cp1252"})
    assert YAML().load(done.stdout)["writes"]["tools"] == ["退款"]


def test_empty_files_and_sections_mean_the_defaults(load):
    assert load("") == load("sampling:\nredaction:\n  keep:\n") == load_config({})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "sampling:\n  routine_rat: 1",
            "c.yaml:2: sampling.routine_rat: unknown setting; did you mean 'routine_rate'?",
        ),
        ("\nsampling: {routine_rate: 5}", "c.yaml:2: sampling.routine_rate: 5 is not a rate"),
        ("sampling: {routine_rate: .nan}", "not a rate"),
        ("sampling: {routine_rate: }", "routine_rate: it has no value"),
        ("sampling:\n  by:", ":2: sampling.by: it has no value"),
        ("sampling:\n\tby: trace", ":2: not valid YAML: use spaces, not tabs"),
        ("sampling:\n  by:\u00a0trace", ":2: replace the no-break space"),
        ("redaction:\n  digest:\n  -\u00a0user.id", ":3: replace the no-break space"),
        ("redaction:\n  digest: hunter2, b", ":2: redaction.digest: write several as [a, b]"),
        ("redaction:\n  digest: [a, “hunter2”]", ":2: redaction.digest[1]: use straight quotes"),
        ("redaction:\n  patterns:\n    p: ‘hunter2’", ":3: redaction.patterns.p: use straight"),
        ("redaction:\n  keep: *hunter2", ":2: not valid YAML: put a value that starts with * in"),
        ('redaction: {patterns: {p: "\\d+"}}', "a backslash in single quotes"),
        ("sampling: {}\n---\nwrites: {}", ":2: not valid YAML: a file holds one document"),
        ("sampling: {max_wait: 1m30}", "not a duration"),
        ("sampling: {max_wait: 1m-30s}", "not a duration"),
        ("sampling: {max_wait: 3 months}", "not a duration"),
        ("sampling:\n  max_wait: 1,5s", "not a duration"),
        ("sampling: {disable: [failures]}", "did you mean 'failure'?"),
        (
            "sampling:\n  rules:\n  - name: a\n    rate: 1\n    when:\n      step_kind: tol",
            ":6: sampling.rules[0].when.step_kind: 'tol' is not known; did you mean 'tool'?",
        ),
        (
            "sampling:\n  rules:\n  - when:\n      duration: > 30s",
            ":4: not valid YAML: put a comparison in quotes",
        ),
        ("sampling: {rules: [{name: a, when: {duration: 30s}, rate: 1}]}", "needs a comparison"),
        ("sampling: {rules: [{name: a, when: {}, rate: 0}]}", "the condition is empty"),
        ("sampling: {rules: [{name: a, when: , rate: 0}]}", "'when' is empty"),
        ("sampling: {rules: [{name: a}]}", "either 'rate' or 'target'"),
        ("sampling: {rules: [{name: a, rate: 1}, {name: a, rate: 0}]}", "two rules are named 'a'"),
        (
            "redaction: {patterns: {p: '(?<=hunter2)x'}}",
            "redaction.patterns.p: not a valid RE2 pattern",
        ),
        ("exporters: [{endpoint: 'db:4317'}]", "http://host:port"),
        ("exporters: [{endpoint: 'http://h', headers: {a: '${NOT_SET}'}}]", "NOT_SET is not set"),
        (
            "exporters:\n- headers: {a: hunter2, a: hunter2}",
            ":2: not valid YAML: found duplicate key",
        ),
        ("- 1", "expected a mapping"),
        ("a: " + "[" * 50 + "]" * 50, "nested more than"),
        (
            "a0: &a0 [1,1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n},*a{n}]\n" for n in range(25)),
            "more than 100,000",
        ),
    ],
)
def test_a_mistake_is_refused_in_one_line_with_its_place(load, text, message):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_the_json_schema_takes_the_example_and_refuses_a_typo():
    schema = json.loads((Path(__file__).parents[2] / "docs/config.schema.json").read_text())
    jsonschema.validate(YAML(typ="safe").load(EXAMPLE), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"sampling": {"routine_rat": 1}}, schema)


@pytest.mark.parametrize(
    ("variables", "protocol", "url", "timeout"),
    [
        ({}, "grpc", "http://localhost:4317/v1/traces", 10),
        (
            {"PROTOCOL": "http/json", "TIMEOUT": "5"},
            "http/json",
            "http://localhost:4318/v1/traces",
            5,
        ),
        (
            {"ENDPOINT": "https://h/otlp/", "TIMEOUT": "5000"},
            "http/protobuf",
            "https://h/otlp/v1/traces",
            5,
        ),
        (
            {"ENDPOINT": "http://a", "TRACES_ENDPOINT": "http://b/in"},
            "http/protobuf",
            "http://b/in",
            10,
        ),
        ({"ENDPOINT": "h:4317", "INSECURE": "true"}, "grpc", "http://h:4317/v1/traces", 10),
    ],
)
def test_the_standard_variables(monkeypatch, variables, protocol, url, timeout):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    exporter = exporter_from_environment("traces")
    assert (exporter.wire_protocol, exporter.url("traces"), exporter.timeout) == (
        protocol,
        url,
        timeout,
    )


def test_without_a_key_one_is_made_once_for_its_owner_alone(monkeypatch):
    monkeypatch.delenv("TRACEKEEP_KEY")
    config = load_config()
    assert keys.lasting_key(config).secret == keys.process_key(config).secret
    [file] = keys.data_directory().iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_where_no_key_can_be_kept_the_processor_goes_on_and_commands_refuse(
    monkeypatch, tmp_path, caplog
):
    (tmp_path / "file").touch()
    monkeypatch.delenv("TRACEKEEP_KEY")
    monkeypatch.setenv("TRACEKEEP_HOME", str(tmp_path / "file" / "home"))
    assert len(keys.process_key(load_config()).secret) == 64
    assert "random key" in caplog.text
    with pytest.raises(ConfigError, match="TRACEKEEP_KEY"):
        keys.lasting_key(load_config())


def test_a_short_key_is_refused(monkeypatch):
    monkeypatch.setenv("TRACEKEEP_KEY", "short")
    with pytest.raises(ConfigError, match="32 or more"):
        keys.process_key(load_config())


def test_a_version_that_yaml_would_shorten_is_refused(tmp_path):
    rule = "sampling: {rules: [{name: a, rate: 1, when: {attributes: {version: %s}}}]}"
    (file := tmp_path / "c.yaml").write_text(rule % "1.10")
    with pytest.raises(ConfigError, match=r"c.yaml:1: .*version: YAML reads this as 1.1;"):
        load_config(file)
    for written, read in (("'1.10'", "1.10"), ("1.1", 1.1)):
        file.write_text(rule % written)
        assert load_config(file).sampling.rules[0].when.attributes["version"].equals == read

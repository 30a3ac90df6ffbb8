"""`tracekeep collector`. tests/interop runs its output with real programs."""

import io
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from support.commands import tracekeep
from tracekeep.collector import splice
from tracekeep.processors.config import load_config
from tracekeep.processors.errors import TracekeepError

CONFIGS = Path(__file__).with_name("configs")
PLATFORM, ALIASES = CONFIGS / "platform.yaml", CONFIGS / "aliases.yaml"
every_sample = pytest.mark.parametrize("sample", [PLATFORM, ALIASES], ids=lambda path: path.stem)


def parse(text):
    return YAML(typ="safe", pure=True).load(text)


def pipeline(receivers="otlp", exporters="otlp/a", processors=""):
    parts = {"receivers": receivers, "processors": processors, "exporters": exporters}
    return {role: names.split() for role, names in parts.items()}


def config(pipelines=None, **sections):
    usual = {
        "receivers": {"otlp": None, "zipkin": None},
        "processors": {"batch": None, "filter": None, "attributes": None},
        "exporters": {"otlp/a": None, "otlp/b": None, "debug": None, "nop": None},
        "connectors": {"forward": None, "routing": None, "spanmetrics": None},
        "service": {"pipelines": pipelines or {"traces": pipeline()}},
    }
    return usual | {name: usual.get(name, {}) | more for name, more in sections.items()}


@pytest.fixture
def spliced(tmp_path):
    def run(document, **options):
        file = tmp_path / "theirs.yaml"
        file.write_text(document if isinstance(document, str) else json.dumps(document))
        return splice(file, **options)

    return run


def flows(document, gateway_configs=()):
    """Follows data from each receiver to each exporter, apart from the product's own code.

    Counts (signal, the steps that shape the data, exporter, whether it crossed a gateway).
    """
    pipelines, connectors = document["service"]["pipelines"], document.get("connectors", {})
    gateways = {c.gateway.grpc: c for c in map(load_config, map(parse, gateway_configs))}
    ways_back = {
        f"http://{settings['protocols']['grpc']['endpoint']}": name
        for name, settings in document["receivers"].items()
        if "/tracekeep" in name
    }

    def follow(source, signal, steps, crossed):
        for name, parts in pipelines.items():
            own = name.partition("/")[0]
            is_fed = own == signal or (source, own) == ("spanmetrics", "metrics")
            if source not in parts["receivers"] or not is_fed:
                continue
            shaping = [p for p in parts.get("processors", []) if not p.startswith("batch")]
            assert not (crossed and shaping)
            here = (*steps, *[name][: source == "routing"], *shaping)
            for exporter in parts["exporters"]:
                endpoint = (document["exporters"].get(exporter) or {}).get("endpoint")
                if exporter in connectors:
                    yield from follow(exporter, own, (*here, exporter), crossed)
                elif endpoint in gateways:
                    for back in gateways[endpoint].exporters:
                        if own in back.signals:
                            yield from follow(ways_back[back.endpoint], own, here, True)
                elif exporter != "nop":
                    yield own, here, exporter, crossed

    return Counter(
        flow
        for receiver in document["receivers"].keys() - ways_back.values()
        for signal in ("traces", "logs", "metrics")
        for flow in follow(receiver, signal, (receiver,), False)
    )


def assert_same_flows_but_guarded(document, result):
    before = flows(document)
    after = flows(parse(result.collector_config), result.gateway_configs)
    assert after.keys() == {(*flow[:3], flow[0] != "metrics") for flow in before}
    assert all(count <= before[*flow[:3], False] for flow, count in after.items())


@st.composite
def topologies(draw):
    def some(*names, least=1):
        return st.lists(st.sampled_from(names), min_size=least, max_size=3, unique=True)

    outlets = ("otlp/a", "otlp/b", "debug", "nop")
    shared, pipelines = draw(some(*outlets)), {}
    for number in range(draw(st.integers(1, 6))):
        signal = draw(st.sampled_from(["traces", "traces", "logs", "metrics"]))
        feeds = draw(st.booleans())  # A pipeline feeds connectors or is fed by them: no cycles.
        onward = ("forward", "routing", *["spanmetrics"][: signal == "traces"])
        fed_by = ("forward", "routing", *["spanmetrics"][: signal == "metrics"])
        fresh = {
            "receivers": draw(some("otlp", "zipkin", *(() if feeds else fed_by))),
            "processors": draw(some("batch", "filter", "attributes", least=0)),
            "exporters": draw(some(*outlets, *(onward if feeds else ())) | st.just(shared)),
        }
        earlier = [parts for name, parts in pipelines.items() if name.startswith(signal)]
        twins = [parts | {"exporters": shared} for parts in earlier]
        pipelines[f"{signal}/{number}"] = draw(st.sampled_from([fresh, fresh, *earlier, *twins]))
    return config(pipelines)


@settings(max_examples=80, suppress_health_check=list(HealthCheck))
@given(topologies(), st.sampled_from([True, False, None]))
def test_every_exporter_gets_what_it_got_before_and_none_of_it_raw(spliced, document, flow_style):
    assume(any(flow[0] != "metrics" for flow in flows(document)))
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = flow_style
    yaml.dump(document, text)  # What the document shares becomes an alias.
    assert_same_flows_but_guarded(document, spliced(text.getvalue()))


@every_sample
def test_their_components_comments_and_anchors_stay(sample):
    source, result = sample.read_text(), splice(sample)
    before, after = parse(source), parse(result.collector_config)
    assert_same_flows_but_guarded(before, result)
    for section in before.keys() - {"service"}:
        assert before[section].items() <= after[section].items()
    for piece in re.findall(r"#.*|\$\{.*?\}|&(?:backend|usual|unused)", source):
        assert piece in result.collector_config
    head = source.removeprefix("---\n").partition("service:")[0].splitlines()
    lines = iter(result.collector_config.splitlines())
    assert all(line in lines for line in head)  # unchanged, and in order


def test_values_keep_their_spelling(spliced):
    values = [
        "0644",
        "0o644",
        "0x1F",
        "1e3",
        "1.10",
        "007",
        "yes",
        "off",
        "2024-01-02",
        "'12'",
        "$${1}",
    ]
    lines = "".join(f"    key{number}: {value}\n" for number, value in enumerate(values))
    theirs = PLATFORM.read_text().replace("  batch:\n", f"  batch:\n  other:\n{lines}")
    assert lines in spliced(theirs).collector_config


@every_sample
def test_its_own_output_is_not_spliced_again(sample, spliced):
    once = splice(sample)
    twice = spliced(once.collector_config)
    assert twice[:2] == once[:2]
    assert twice.advice == ["This config is already spliced."]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[otlp/tracekeep] #", "[otlp/tracekeep, otlp/main] #", "'logs' gives raw data to 'otlp/m"),
        ("receivers: [otlp/tracekeep]", "receivers: [otlp/tracekeep, otlp]", "gives raw data"),
        ("exporters: [otlp/main]", "exporters: [otlp/tracekeep]", "its own output"),
    ],
)
def test_a_later_edit_that_gets_around_the_gateway_is_refused(old, new, cause, spliced):
    with pytest.raises(TracekeepError, match=cause):
        spliced(splice(PLATFORM).collector_config.replace(old, new))


@pytest.mark.parametrize(
    ("second", "gateways"),
    [
        (pipeline("zipkin", "otlp/a", "filter"), 1),
        (pipeline("otlp", "otlp/b", "batch"), 1),
        (pipeline("otlp", "otlp/b", "filter"), 2),
        (pipeline("zipkin", "otlp/b"), 2),
    ],
)
def test_pipelines_share_a_gateway_when_they_safely_can(second, gateways, spliced):
    result = spliced(config({"traces": pipeline(), "traces/2": second, "logs": pipeline()}))
    configs = [load_config(parse(text)) for text in result.gateway_configs]
    assert len({each.gateway.outbox.directory for each in configs}) == len(configs) == gateways
    assert ("Run 2 gateways" in " ".join(result.advice)) == (gateways == 2)


def test_logs_go_to_the_gateway_that_has_their_spans(spliced):
    theirs = {
        "traces": pipeline("zipkin"),
        "traces/2": pipeline("otlp", "otlp/b"),
        "logs": pipeline(),
    }
    pipelines = parse(spliced(config(theirs)).collector_config)["service"]["pipelines"]
    assert pipelines["logs"]["exporters"] == pipelines["traces/2"]["exporters"]


def test_ports_avoid_the_config_its_variables_and_the_defaults(spliced, monkeypatch):
    monkeypatch.setenv("THEIRS", "localhost:4319")
    theirs = config(receivers={"a": {"endpoint": ":4316"}, "b": {"endpoint": "${env:THEIRS}"}})
    [gateway] = spliced(theirs, first_port=4315).gateway_configs
    assert re.findall(r"127.0.0.1:(\d+)", gateway) == ["4315", "4320", "4321"]
    with pytest.raises(TracekeepError, match="too few free ports"):
        spliced(theirs, first_port=65535)


def test_the_exporter_has_its_new_name_only_for_a_collector_that_knows_it(spliced):
    assert "otlp_grpc" not in spliced(config()).collector_config
    newer = spliced(config(exporters={"otlp_http": None})).collector_config
    assert "otlp_grpc/tracekeep" in parse(newer)["exporters"]
    assert spliced(newer).collector_config == newer


def test_a_sampler_is_named_or_removed_even_behind_a_connector(spliced):
    theirs = config(
        {
            "traces/in": pipeline("otlp", "forward", "probabilistic_sampler/x batch"),
            "traces": pipeline("forward", "otlp/a", "tail_sampling"),
        },
        processors={"probabilistic_sampler/x": None, "tail_sampling": None},
    )
    assert sum("--remove-samplers" in line for line in spliced(theirs).advice) == 2
    removed = spliced(theirs, remove_samplers=True)
    pipelines = parse(removed.collector_config)["service"]["pipelines"]
    assert [pipelines[name]["processors"] for name in ("traces/in", "traces")] == [["batch"], []]
    assert not any("WARNING" in line for line in removed.advice)


def test_only_a_batch_that_caps_requests_runs_on_the_way_back():
    def processors_back(sample):
        pipelines = parse(splice(sample).collector_config)["service"]["pipelines"]
        return [
            parts.get("processors") for name, parts in pipelines.items() if "logs/tracekeep" in name
        ]

    assert processors_back(PLATFORM) == [None]
    assert processors_back(ALIASES) == [["batch/small"], ["batch/small"]]


COUNTED = {"traces": pipeline("otlp", "otlp/a spanmetrics"), "metrics": pipeline("spanmetrics")}


@pytest.mark.parametrize(
    ("theirs", "advice"),
    [
        (config({"logs": pipeline()}), "redaction.screen_only.services"),
        (config(COUNTED), "reach your metrics in clear"),
        (
            config(COUNTED, connectors={"spanmetrics": {"dimensions": [{"name": "input.value"}]}}),
            "copies input.value",
        ),
        (config({"traces": pipeline(processors="filter")}), "cannot keep what it drops"),
        (config(exporters={"otlp/a": {"partition_traces_by_id": True}}), "needs whole traces"),
        (config(exporters={"otlp/a": {"topic_from_attribute": "team"}}), "redaction.keep"),
        (config(), "A queue in memory ('otlp/a')"),
    ],
)
def test_advice_is_given_only_where_it_applies(theirs, advice, spliced):
    assert advice in " ".join(spliced(theirs).advice)
    quiet = config(exporters={"otlp/a": {"sending_queue": {"enabled": False}}})
    assert advice not in " ".join(spliced(quiet).advice)


TENANTS = config(
    exporters={"otlp/a": {"auth": {"authenticator": "headers_setter"}}},
    extensions={"headers_setter": {"headers": [{"key": "X-Scope-OrgID", "from_context": "team"}]}},
)


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        ("", "no service.pipelines"),
        ("- a list", "no service.pipelines"),
        ("a: [", "not valid YAML"),
        ({"config": config(), "service": {"type": "ClusterIP"}}, "under 'config'"),
        ({"spec": {"config": config()}}, "under 'spec.config'"),
        (config() | {"service::pipelines::traces::exporters": ["debug"]}, "as nested keys"),
        (config() | {"exporters": "${file:more.yaml}"}, "exporters: what .* write it out"),
        (config({"traces": pipeline(exporters="${env:OUT}")}), "write it out"),
        (config({"traces": pipeline(exporters="otlp/c")}), "'otlp/c' is not among the exporters"),
        (config({"traces": pipeline(exporters="")}), "has no exporters"),
        (config({"traces": pipeline() | {"exporter": []}}), "'exporter' is not one of"),
        (config({"traces": None}), "expected a mapping"),
        (config({"Traces": pipeline()}), "name a pipeline"),
        (config({"metrics": pipeline()}), "nothing to splice"),
        (config({"traces/tracekeep": pipeline()}), "rename yours"),
        (config(connectors={"debug": None}), "both a connector"),
        (TENANTS, "from_context"),
    ],
)
def test_what_cannot_be_spliced_safely_is_refused_in_one_line(theirs, cause, spliced):
    with pytest.raises(TracekeepError, match=rf"^\S+theirs.yaml.*{cause}.*\Z"):
        spliced(theirs)


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")],
)
@every_sample
def test_other_encodings_and_line_ends_give_the_same_output(sample, encoding, newline, tmp_path):
    (tmp_path / "theirs.yaml").write_text(sample.read_text(), encoding, newline=newline)
    text = splice(tmp_path / "theirs.yaml").collector_config
    assert text.split() == splice(sample).collector_config.split()
    assert "\r" not in text


def test_the_command_prints_only_the_config_and_writes_each_gateways(tmp_path):
    done = tracekeep("collector", ALIASES, "--gateway-config", tmp_path / "mine.yaml")
    expected = splice(ALIASES)
    assert (done.returncode, done.stdout) == (0, expected.collector_config)
    files = [tmp_path / "mine.yaml", tmp_path / "mine-2.yaml"]
    assert [file.read_text() for file in files] == expected.gateway_configs
    assert "WARNING: 'tail_sampling'" in done.stderr
    assert f"tracekeep serve --config {files[1]}" in done.stderr


def test_the_command_replaces_no_file_that_differs(tmp_path):
    (tmp_path / "mine.yaml").write_text("sampling: {routine_rate: 1}")
    done = tracekeep("collector", PLATFORM, "--gateway-config", tmp_path / "mine.yaml")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert (tmp_path / "mine.yaml").read_text() == "sampling: {routine_rate: 1}"

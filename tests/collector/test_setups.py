"""What can be checked of collector-config without Tempo, Grafana or a container engine."""

import json
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from support import corpus
from support.backend import Backend, eventually
from support.core import CHAT, processed, root, span
from support.gateway import Gateway, encoded
from tracekeep.processors.config import load_config

ROOT = Path(__file__).parents[2]
SETUPS = ROOT / "collector-config"
TEMPO_VALUE_BYTES, TEMPO_REQUEST_BYTES, TEMPO_TRACE_BYTES = 2048, 4 * 2**20, 5_000_000


def read(name):
    return YAML(typ="safe").load(SETUPS / name)


def long_values(spans, limit):
    return {
        key
        for each in spans
        for holder in (each, *each.events, *each.links)
        for key, value in (holder.attributes | each.origin.resource).items()
        if isinstance(value, str) and len(value.encode()) > limit
    }


@pytest.mark.parametrize("capture", corpus.CAPTURES)
def test_real_captures_fit_tempos_defaults_apart_from_stack_traces(capture):
    spans = processed(*corpus.records(corpus.files(capture), "traces"))
    assert long_values(spans, TEMPO_VALUE_BYTES) <= {"exception.stacktrace"}
    sizes = Counter()
    for each in spans:
        sizes[each.trace_id] += len(encoded(each))
        ours = [value for key, value in each.attributes.items() if key.startswith("tracekeep.")]
        assert all(isinstance(value, str | int | float) for value in ours)  # so, searchable
    assert max(sizes.values()) < TEMPO_TRACE_BYTES


def test_a_long_conversation_needs_the_limit_that_we_give_tempo():
    messages = [{"role": "user", "parts": [{"type": "text", "content": "hi"}]}] * 2000
    spans = processed(root(CHAT | {"gen_ai.input.messages": json.dumps(messages)}))
    assert long_values(spans, TEMPO_VALUE_BYTES) == {"gen_ai.input.messages"}
    assert not long_values(spans, read("tempo/limits.yaml")["distributor"]["max_attribute_bytes"])


def test_requests_stay_below_tempos_limit(tmp_path):
    spans = [span(CHAT | {"note": "word " * 2000}, status=2) for _ in range(1000)]
    with Backend() as backend, Gateway(tmp_path, backend, redaction={"keep": ["note"]}) as gateway:
        backend.max_bytes = 2**30
        assert gateway.post(encoded(*spans)).status == 200
        eventually(lambda: len(backend.spans) == len(spans), 60)
    sizes = [request.ByteSize() for request in backend.requests["traces"]]
    assert max(sizes) < TEMPO_REQUEST_BYTES < sum(sizes)


def test_each_traceql_query_asks_what_its_jaeger_twin_does():
    page = (ROOT / "docs/collector.md").read_text()
    [failed, *rows] = re.findall(r"\? \| `(.+?)=(.+?)` \| `(.+)` \|", page)
    assert failed[2] == "{ span.tracekeep.failure.type != nil }"
    assert [row[2] for row in rows] == [f'{{ span.{key} = "{value}" }}' for key, value, _ in rows]
    assert len(rows) == page.count("`{ span.") - 1


def test_the_dashboard_uses_every_metric_and_only_labels_that_exist(tmp_path):
    usage = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5}
    unpriced = usage | {"gen_ai.request.model": "home-made"}
    settings = {"sampling": {"routine_rate": 0}}
    with Backend() as backend, Gateway(tmp_path, backend, **settings) as gateway:
        gateway.send(root(CHAT | usage, trace=1, status=2), root(CHAT | unpriced, trace=2))
        eventually(lambda: gateway.metric("tracekeep_exported_total"))
        backend.status = 400
        gateway.send(root(trace=3, status=2))
        eventually(lambda: gateway.metric("tracekeep_lost_total"))
        eventually(lambda: gateway.metric("tracekeep_traces_total") == 3)
        families = text_string_to_metric_families(gateway.get("/metrics").data.decode())
    samples = [s for family in families for s in family.samples if s.name.startswith("tracekeep")]
    used = set()
    for panel in json.loads((SETUPS / "grafana/dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", target["expr"]))))
            assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= grouped
            for name, matchers in re.findall(r"(tracekeep_\w+){(.*?)}", target["expr"]):
                used.add(name)
                wanted = dict(re.findall(r'(\w+)="(\w+)"', matchers))
                assert any(
                    s.name == name
                    and wanted.items() <= s.labels.items()
                    and grouped <= {"instance", *s.labels}
                    for s in samples
                ), target["expr"]
    assert used == {sample.name for sample in samples}


def test_the_compose_file_agrees_with_what_it_mounts():
    services = read("compose.yaml")["services"]
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert (SETUPS / service["volumes"][0].partition(":")[0]).is_file()
    gateway, image = services["tracekeep"], (SETUPS / "Dockerfile").read_text()
    config, outbox = (volume.split(":")[1] for volume in gateway["volumes"])
    assert f"TRACEKEEP_CONFIG={config}" in image
    assert f"TRACEKEEP_HOME={outbox}" in image
    assert load_config(SETUPS / "tracekeep.yaml").gateway.http in gateway["healthcheck"]["test"][-1]
    assert gateway["environment"]["TRACEKEEP_KEY"].startswith("${TRACEKEEP_KEY:?")
    assert re.search(r"^USER [1-9]", image, re.MULTILINE)


def test_the_image_is_given_every_source_folder():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    sources = project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    assert {f"!{folder}" for folder in sources} <= set((ROOT / ".dockerignore").read_text().split())

"""Installs tracekeep as its users do, at both ends of the versions that it declares."""

import functools
import json
import os
import re
import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3

from interop.environments import ROOT, build_wheel, install, run, uv
from support import corpus
from support.backend import Backend, attributes_of, eventually, free_port
from support.core import CANARY, CHAT, root
from support.programs import running
from tracekeep.exporters.json_writing import write_json

pytestmark = [pytest.mark.interop, pytest.mark.timeout(600)]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST_PYTHON = (3, 11)
TRACES = corpus.files("otel-genai-openai-span")[0]
# The LLM libraries of tests/corpus, in sets that can share an environment.
NEIGHBOURS = [
    "google-adk==2.17.1 litellm==1.115.1",
    "langfuse==5.4.0 langsmith[otel]==0.18.5 langchain==1.7.1 langgraph==1.3.6",
    "logfire==6.3.0 pydantic-ai-slim[openai]==2.85.0 mcp==2.4.1",
    "mlflow-tracing==3.19.0",
    "openinference-instrumentation-langchain==0.1.90 openinference-instrumentation-openai==0.1.81",
    "openinference-instrumentation-openai-agents==2.6.0 openai-agents==0.30.0",
    "openlit==1.45.0",
    "traceloop-sdk==0.62.4 mcp==1.30.0",
    "opentelemetry-instrumentation-genai-langchain==1.3b0",
    "opentelemetry-instrumentation-genai-openai==1.3b0",
    "opentelemetry-instrumentation-openai-v2==2.4b0 openai==2.54.0",
    "strands-agents[otel]==1.72.0",
]


@functools.cache
def pythons():
    """The CPython releases that uv finds on PATH, among its own and among pyenv's, by version."""
    path = [os.environ["PATH"]]
    if shutil.which("pyenv"):
        path += map(str, Path(run("pyenv", "root", cwd=ROOT).stdout.strip()).glob("versions/*/bin"))
    listing = ["python", "list", "--only-installed", "--output-format", "json"]
    found = json.loads(uv(*listing, cwd=ROOT, env={"PATH": os.pathsep.join(path)}).stdout)
    return {
        (each["version_parts"]["major"], each["version_parts"]["minor"]): each["path"]
        for each in found
        if re.fullmatch(r"cpython-[\d.]+-.*", each["key"]) and "shims" not in each["path"]
    }


def python(age):
    assert PROJECT["requires-python"] == ">={}.{}".format(*OLDEST_PYTHON)
    assert OLDEST_PYTHON in pythons(), "Python 3.11 is missing: uv python install 3.11"
    assert max(pythons()) >= (3, 13), "Python 3.13 or later is missing: uv python install"
    return pythons()[OLDEST_PYTHON if age == "oldest" else max(pythons())]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wheel, and a repository that holds the working tree as it is now."""
    repository = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *command, cwd=repository)
    wheel = build_wheel(tmp_path_factory.mktemp("dist"))
    return {"wheel": wheel.as_uri(), "git": f"git+{repository.as_uri()}"}


def lowest(extras):
    """uv lowers only what it is asked for by name, so each dependency is named."""
    optional = PROJECT["optional-dependencies"].values() if extras else ()
    declared = [*PROJECT["dependencies"], *(each for group in optional for each in group)]
    named = [each for each in declared if not each.startswith("tracekeep")]
    return ["--resolution", "lowest-direct", *named]


def environment(folder, sources, choice, extras=""):
    source, age = choice.split("-")
    versions = lowest(extras) if age == "oldest" else []
    programs = install(folder, python(age), f"tracekeep{extras} @ {sources[source]}", *versions)
    (folder / "config.yaml").write_text("sampling: {routine_rate: 0}")
    return SimpleNamespace(
        age=age,
        programs=programs,
        run=lambda name, *rest, **options: run(programs / name, *rest, cwd=folder, **options),
    )


# "oldest" is the oldest Python with the lowest version of each dependency; "newest" the reverse.
@pytest.fixture(scope="module", params=["wheel-oldest", "git-newest"])
def base(request, tmp_path_factory, sources):
    return environment(tmp_path_factory.mktemp("base"), sources, request.param)


@pytest.fixture(scope="module", params=["git-oldest", "wheel-newest"])
def everything(request, tmp_path_factory, sources):
    return environment(tmp_path_factory.mktemp("all"), sources, request.param, "[all]")


def test_the_sdk_under_test_is_at_the_end_of_the_declared_range(base):
    [floor] = re.findall(r"opentelemetry-sdk>=([\d.]+)", " ".join(PROJECT["dependencies"]))
    source = "from opentelemetry.sdk.version import __version__ as v; print(v)"
    installed = base.run("python", "-c", source).stdout
    assert installed.startswith(f"{floor}.") == (base.age == "oldest")


@pytest.mark.parametrize("way", ["by-hand", "protect", "vendor"])
def test_the_base_install_samples_and_redacts_in_process(base, way):
    with Backend() as backend:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": backend.endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "TRACEKEEP_CONFIG": "config.yaml",
            # The log exporter's only import path that works in every release is deprecated.
            "PYTHONWARNINGS": "ignore::DeprecationWarning:__main__",
        }
        done = base.run("python", ROOT / "tests/interop/apps/one_failure.py", way, CANARY, env=env)
    assert done.stderr == ""
    failures = {s.name: attributes_of(s).get("tracekeep.failure.type") for s in backend.spans}
    assert failures == {"run": None, "chat": "MODEL"}
    assert (len(backend.spans), len(backend.logs)) == (2, 1)
    assert "CANARY" not in done.stdout + backend.raw.decode("latin-1")


def test_the_base_install_replays_over_grpc(base, tmp_path):
    with Backend("grpc") as backend:
        (tmp_path / "c.yaml").write_text(json.dumps({"exporters": [backend.exporter]}))
        base.run("tracekeep", "replay", TRACES, "--config", tmp_path / "c.yaml")
    assert "MODEL" in {attributes_of(s).get("tracekeep.failure.type") for s in backend.spans}
    assert b"CANARY" not in backend.raw


def test_the_base_install_runs_its_other_commands(base):
    demo = base.run("tracekeep", "demo", "--runs", 40).stdout
    assert "tk1:" in demo
    assert 'pip install ".[store]"' in demo
    assert "routine_rate: 0.0" in base.run("tracekeep", "check", "config.yaml").stdout
    assert base.run("tracekeep", "digest", "text").stdout.startswith("tk1:")
    spliced = base.run("tracekeep", "collector", ROOT / "tests/collector/configs/aliases.yaml")
    assert "otlp/tracekeep" in spliced.stdout
    assert "replay" in base.run("tracekeep", "--help").stdout
    assert "--out" in base.run("tracekeep", "replay", "--help").stdout


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("serve", "gateway"),
        ("console", "console"),
        ("handoffs list", "store"),
        ("audit verify", "store"),
        ("vault init key", "store"),
        ("report", "store"),
        ("export", "store"),
        (f"show {'a' * 32}", "store"),
        (f"reveal tk1:{'a' * 8}:{'a' * 32}:1", "store"),
    ],
)
def test_a_missing_extra_is_named_in_one_line(base, command, extra):
    done = base.run("tracekeep", *command.split(), check=False)
    assert done.returncode == 1
    assert re.fullmatch(rf'tracekeep: .*pip install ".*\[{extra}\].*\n', done.stderr)


def test_with_all_extras_the_demo_fills_a_store_that_every_command_reads(everything, tmp_path):
    (config := tmp_path / "c.yaml").write_text("store: {traces: true}")

    def tracekeep(*arguments):
        return everything.run("tracekeep", *arguments, env={"TRACEKEEP_CONFIG": str(config)}).stdout

    made = tracekeep("vault", "init", tmp_path / "vault.key")
    public_key = re.search(r"public_key: (\S+)", made)[1]
    vault = f"vault:\n  public_key: {public_key}\n  reading_key_files: vault.key"
    config.write_text(f"{config.read_text()}\n{vault}")
    kept = tmp_path / "kept.jsonl"
    assert "verified" in tracekeep("demo", "--runs", 40, "--config", config, "--out", kept)
    report = json.loads(tracekeep("report", "--json"))
    assert report["traces"] == json.loads(tracekeep("report", kept, "--json"))["traces"] > 0
    assert "diagnose_account" in tracekeep("show", report["findings"][0]["trace_id"])
    assert json.loads(tracekeep("handoffs", "list", "--all", "--json"))
    assert json.loads(tracekeep("export").splitlines()[0])
    digest = re.search(r'input_digest","value":\{"stringValue":"(tk1:[\w:]+)', kept.read_text())
    original = tracekeep("reveal", digest[1], "--reason", "a test").removesuffix("\n")
    assert tracekeep("digest", original).strip() == digest[1]
    assert "reveal" in tracekeep("audit", "list")

    port = free_port()
    command = [
        everything.programs / "tracekeep",
        "console",
        "-c",
        config,
        "--listen",
        f"127.0.0.1:{port}",
    ]
    with running(command, log := tmp_path / "console.log", [port]):
        [link] = eventually(lambda: re.findall(r"http://\S+", log.read_text())[:1])
        login = urllib3.request("GET", link, redirect=False)
        cookie = {"cookie": login.headers["set-cookie"].partition(";")[0]}
        pages = [
            urllib3.request("GET", f"http://127.0.0.1:{port}{path}", headers=cookie)
            for path in ("/", "/static/console.css")
        ]
    assert [page.status for page in pages] == [200, 200]
    assert b"diagnose_account" in pages[0].data


def test_with_all_extras_the_gateway_runs(everything, tmp_path):
    grpc, http = free_port(), free_port()
    failed = write_json([root(CHAT | {"gen_ai.input.messages": CANARY}, status=2)])
    with Backend("grpc") as backend:
        settings = {"gateway": {"grpc": grpc, "http": http}, "exporters": [backend.exporter]}
        (config := tmp_path / "c.yaml").write_text(json.dumps(settings))
        command = [everything.programs / "tracekeep", "serve", "--config", config]
        with running(command, tmp_path / "gateway.log", [grpc, http]):
            url, headers = f"http://127.0.0.1:{http}", {"content-type": "application/json"}
            urllib3.request("POST", f"{url}/v1/traces", body=failed, headers=headers)
            [span] = eventually(lambda: backend.spans)
            metrics = urllib3.request("GET", f"{url}/metrics").data
    assert attributes_of(span)["tracekeep.failure.type"] == "MODEL"
    assert b"tracekeep_" in metrics
    assert b"CANARY" not in backend.raw


def test_with_all_extras_the_postgres_driver_loads(everything):
    source = "import psycopg; print(psycopg.pq.__impl__)"
    assert everything.run("python", "-c", source).stdout == "binary\n"


@pytest.mark.parametrize("libraries", NEIGHBOURS)
def test_it_resolves_beside_the_llm_libraries(sources, libraries, tmp_path):
    wanted = [f"tracekeep[all] @ {sources['wheel']}", *libraries.split()]
    (tmp_path / "wanted.in").write_text("\n".join(wanted))
    resolved = uv("pip", "compile", "wanted.in", "--python", python("oldest"), cwd=tmp_path)
    assert "\nopentelemetry-sdk==" in resolved.stdout

"""CPU a record on unusual traffic, through each interface, and start-up times."""

import argparse
import gc
import json
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import workload
from in_process import play, provider_for, start_sink

from gateway import SPANS_A_REQUEST, Gateway, cpu_seconds, encoded
from support import corpus
from support.backend import eventually
from support.commands import BIN
from tracekeep.exporters.files import file_bytes
from tracekeep.processors.model import LogRecord
from tracekeep.store.vault_keys import READING_KEY_PREFIX, ReadingKey

USUAL = partial(workload.traces, 2000, 5000)


def long_chats(messages):
    return workload.traces(500, 400 * messages, messages=messages)


def flattened_chats(messages):
    """As OpenInference writes them, with two attributes a message."""
    rng = random.Random(1)
    for root, children, failing in workload.traces(500, 40):
        chat = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o-mini"}
        for number in range(rng.randint(messages * 9 // 10, messages)):
            chat[f"llm.input_messages.{number}.message.role"] = "user"
            chat[f"llm.input_messages.{number}.message.content"] = workload.prose(rng, 400)
        yield (
            root,
            [("ChatCompletion", chat) if n % 2 == 0 else c for n, c in enumerate(children)],
            failing,
        )


def other_libraries():
    """The attributes of every trace in the corpus. Over half of them are must-keep."""
    by_trace = {}
    for capture in corpus.CAPTURES:
        for span in corpus.records(corpus.files(capture), "traces"):
            by_trace.setdefault(span.trace_id, []).append((span.name, span.attributes))
    return [(steps[-1], steps[:-1], None) for steps in by_trace.values()] * 10


def one_trace(spans):
    runs = list(workload.traces(spans // 7, 500))
    return [(runs[0][0], [child for _, children, _ in runs for child in children], 10)]


def tiny_traces(count):
    return [(("chat", {"gen_ai.operation.name": "chat"}), [], None)] * count


def rules(count):
    tests = [
        {f"app.key{n}": "on"} if n % 2 else {"gen_ai.tool.name": f"t{n}*"} for n in range(count)
    ]
    listed = [
        {"name": f"r{n}", "when": {"attributes": t}, "rate": 0.5} for n, t in enumerate(tests)
    ]
    return {"sampling": {"rules": listed}}


CASES = {
    "usual": (USUAL, {}),
    "other libraries": (other_libraries, {}),
    **{f"{n} messages": (partial(long_chats, n), {}) for n in (20, 200)},
    **{f"{n} messages, flattened": (partial(flattened_chats, n), {}) for n in (20, 200)},
    **{f"{n} rules": (USUAL, rules(n)) for n in (10, 100)},
    "all failing": (partial(USUAL, failing_share=1), {}),
    "vault on": (
        USUAL,
        {"vault": {"public_key": ReadingKey(READING_KEY_PREFIX + "ab" * 32).public.text}},
    ),
    **{f"one trace of {n:,}": (partial(one_trace, n), {}) for n in (5000, 50_000)},
    **{f"{n:,} tiny traces": (partial(tiny_traces, n), {}) for n in (100_000, 1_000_000)},
}


def sdk_seconds(subject, case, config):
    os.environ["OTEL_ATTRIBUTE_COUNT_LIMIT"] = "1000"
    provider, runs = provider_for(subject, config), list(CASES[case][0]())
    play(provider.get_tracer("benchmark"), workload.traces(100, 5000))
    provider.force_flush()
    gc.collect()
    start = time.process_time()
    play(provider.get_tracer("benchmark"), runs)
    assert provider.force_flush(120_000)
    return time.process_time() - start


def added_in_process(case, config):
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        bare, ours = pool.map(sdk_seconds, ("bare SDK", "tracekeep"), [case] * 2, [config] * 2)
    return ours - bare


def gateway_seconds(folder, config, batches, signal):
    with Gateway(folder, gateway={"root_wait": 2}, **config) as gateway:
        before = cpu_seconds(gateway.process)
        for batch in batches:
            gateway.call(encoded(*batch), signal)
        time.sleep(2.5)
        eventually(lambda: gateway.metric("tracekeep_queued_bytes") == 0, 120)
        return cpu_seconds(gateway.process) - before


def command_seconds(*command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def through_programs(folder, config, records, signal="traces"):
    """Seconds in the gateway, `replay` and `report`, the commands' start-up included."""
    batches = [records[n : n + SPANS_A_REQUEST] for n in range(0, len(records), SPANS_A_REQUEST)]
    given, settings = folder / "given.jsonl", folder / "config.yaml"
    with given.open("wb") as file:
        file.writelines(file_bytes(given, batch) for batch in batches)
    settings.write_text(json.dumps(config))
    yield gateway_seconds(folder, config, batches, signal)
    yield command_seconds(BIN / "tracekeep", "replay", given, "-c", settings, "-o", folder / "out")
    if signal == "traces":
        yield command_seconds(BIN / "tracekeep", "report", given, "--json")


def row(name, seconds, count):
    cells = ("" if each is None else f"{each / count * 1e6:.0f}" for each in seconds)
    print(f"{name:26}", *(f"{cell:>9}" for cell in cells), flush=True)


def start_up(folder):
    (config := folder / "empty.yaml").write_text("{}")
    sdk = "from opentelemetry.sdk.trace import TracerProvider"
    commands = {
        "import the SDK": [sys.executable, "-c", sdk],
        "and protect()": [
            sys.executable,
            "-c",
            f"{sdk}; import tracekeep.processors as p; p.protect(TracerProvider())",
        ],
        **{
            " ".join(map(str, arguments[:1])): [BIN / "tracekeep", *arguments]
            for arguments in (
                ["--help"],
                ["check", config],
                ["digest", "x"],
                ["handoffs", "list"],
                ["demo"],
            )
        },
    }
    print(f"\n{'ms of CPU':26}")
    for name, command in commands.items():
        print(f"{name:26} {min(command_seconds(*command) for _ in range(3)) * 1000:9.0f}")


def main(chosen):
    exporters = {"exporters": [{"endpoint": start_sink(), "protocol": "http/protobuf"}]}
    print(
        f"{'µs a record':26}",
        *(f"{each:>9}" for each in ("SDK, added", "gateway", "replay", "report")),
    )
    for case in [name for name in [*CASES, "logs", "start-up"] if chosen in name]:
        with tempfile.TemporaryDirectory() as name:
            os.environ["TRACEKEEP_HOME"], folder = name, Path(name)
            if case == "start-up":
                start_up(folder)
            elif case == "logs":
                logs = [
                    LogRecord(s.origin, s.end, s.end, "a line", s.attributes, trace_id=s.trace_id)
                    for s in workload.spans(USUAL())
                ]
                row(case, [None, *through_programs(folder, exporters, logs, "logs")], len(logs))
            else:
                runs, config = CASES[case][0], CASES[case][1] | exporters
                spans = list(workload.spans(runs()))
                seconds = [added_in_process(case, config), *through_programs(folder, config, spans)]
                row(case, seconds, len(spans))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default="", help="only those with this in their name")
    # A Logfire that is installed only for comparison would import itself with pydantic.
    os.environ |= {"TRACEKEEP_KEY": workload.KEY, "PYDANTIC_DISABLE_PLUGINS": "__all__"}
    main(parser.parse_args().cases)

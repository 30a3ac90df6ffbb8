"""What a step costs beside a bare SDK span, and how the queue lists with many closed tickets.

Steps and spans take turns in one process, and are compared by CPU time.
"""

import argparse
import os
import secrets
import statistics
import tempfile
import time

from opentelemetry.sdk.trace import TracerProvider
from sqlalchemy import insert, select

from tracekeep.agent import Budget, resume, run
from tracekeep.store import Store, tables

STEPS_A_RUN = 200
BUDGET = Budget(seconds=3600, tokens=10**9, tool_calls=10**9)
QUERY, ROWS = {"account": 42, "text": "q" * 500}, [{"spend": 200, "note": "r" * 450}] * 10


def full_steps(provider):
    with run("r", session="s-1", user="u-1", budget=BUDGET, tracer_provider=provider) as task:
        for _ in range(STEPS_A_RUN):
            with task.step("query_metrics", kind="tool", state="TOOL_RUNNING", input=QUERY) as step:
                step.output(ROWS)
    return step


def plain_steps(provider):
    with run("r", tracer_provider=provider) as task:
        for _ in range(STEPS_A_RUN):
            with task.step("query_metrics") as step:
                pass
    return step


def spans(tracer, attributes):
    with tracer.start_as_current_span("r"):
        for _ in range(STEPS_A_RUN):
            with tracer.start_as_current_span("query_metrics", attributes=attributes):
                pass


def cpu_seconds(work, *arguments):
    began = time.process_time()
    work(*arguments)
    return time.process_time() - began


def measure_steps(label, steps, rounds):
    # The bare span has a provider of its own, so that it does not pay for the budget's meter.
    ours, bare = TracerProvider(), TracerProvider().get_tracer("bare")
    attributes = dict(steps(ours).span.attributes)
    pairs = [
        (cpu_seconds(steps, ours), cpu_seconds(spans, bare, attributes)) for _ in range(rounds)
    ]
    step, span = (statistics.median(each) / STEPS_A_RUN * 1e6 for each in zip(*pairs, strict=True))
    low, ratio, high = statistics.quantiles([a / b for a, b in pairs], n=4)
    print(
        f"{label}: {step:.1f} us; a bare span with its {len(attributes)} attributes: {span:.1f} us"
    )
    print(f"  {ratio:.2f} times as much (quartiles {low:.2f} to {high:.2f})")


def milliseconds(work, times=30):
    """By the clock, since a server or a disk does part of the work."""
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        taken.append((time.perf_counter() - began) * 1000)
    return f"{statistics.median(taken):.1f} ms (slowest {max(taken):.1f})"


def measure_store(config, closed, waiting):
    def hand_off():
        with run("r", config=config) as task:
            return task.hand_off("NEEDS_APPROVAL", "raises a live budget", snapshot=QUERY)

    def write():
        with run("r", config=config) as task, task.write("pay", target="a/1") as payment:
            payment.receipt(ROWS)

    with Store(config) as store:
        ticket = hand_off()
        store.handoffs.decide(ticket.id, "approve", by="benchmark")
        with resume(ticket.token, config=config), store.database.reading() as connection:
            done = dict(connection.execute(select(tables.tickets)).mappings().one())
        # Copies of a real ticket's row, as making each in earnest would take many minutes.
        for start in range(0, closed, 5000):
            copies = [
                done
                | {"id": f"ticket-{n}", "token_hash": str(n), "status": "done", "created_at": n}
                for n in range(start, min(start + 5000, closed))
            ]
            with store.database.writing() as connection:
                connection.execute(insert(tables.tickets), copies)
        for _ in range(waiting):
            hand_off()
        queue = store.handoffs
        assert len(queue.list()) == waiting
        print(f"{store.database.engine.name}, {closed:,} closed tickets and {waiting} open:")
        print("  list the open ones:", milliseconds(queue.list))
        print(
            "  list the latest 200 done:",
            milliseconds(lambda: queue.list(["done"], newest_first=True)),
        )
        ended = ["done", "expired", "closed"]
        print(
            "  list the latest 200 ended:",
            milliseconds(lambda: queue.list(ended, newest_first=True)),
        )
        print("  hand off:", milliseconds(hand_off))
        print("  audit a write, before and after:", milliseconds(write))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--closed", type=int, default=100_000)
    parser.add_argument("--waiting", type=int, default=100)
    parser.add_argument("--url", help="an empty PostgreSQL database, in place of SQLite")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(TRACEKEEP_HOME=home, TRACEKEEP_KEY=secrets.token_hex(32))
        os.environ.pop("TRACEKEEP_CONFIG", None)
        measure_steps("A step with only a name", plain_steps, options.rounds)
        measure_steps("A tool step with state, content and budget", full_steps, options.rounds)
        measure_store({"store": {"url": options.url}}, options.closed, options.waiting)

"""Races and kills real processes for test_processes.py, which judges the JSON printed here.

Each is forked from this one, so that none pays for imports.
"""

import itertools
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from sqlalchemy import Engine, Pool, event

from tracekeep.agent import RepeatedWriteError, TicketStatusError, resume, run
from tracekeep.store import Store

RACERS = 12
forking = multiprocessing.get_context("fork")


def paused():
    with run("r") as task:
        return task.hand_off("NEEDS_APPROVAL", "why", snapshot={"account": 42})


def race(attempt):
    """What each racer got: its result, or the name of its error."""
    start, results = forking.Barrier(RACERS), forking.SimpleQueue()

    def racer(number):
        start.wait()
        try:
            results.put(attempt(number))
        except Exception as error:
            results.put(type(error).__name__)

    racers = [forking.Process(target=racer, args=[number]) for number in range(RACERS)]
    for each in racers:
        each.start()
    for each in racers:
        each.join()
    return [results.get() for _ in racers]


def racing():
    import alembic.command  # noqa: F401

    opened = race(lambda _: paused() and "opened")  # on a database with no schema yet
    store, rounds = Store(), []
    for _ in range(3):
        ticket = paused()

        def decide(number, ticket=ticket):
            return store.handoffs.decide(ticket.id, "approve", by=f"racer {number}").by

        def claim(_, ticket=ticket):
            with resume(ticket.token) as task, task.write("pay"):
                return task.decision.by

        rounds.append({"deciders": race(decide), "resumers": race(claim)})
    return {"opened": opened, "rounds": rounds}


def killed_at(point, work):
    """Runs `work` in a child that gets SIGKILL at its nth point. Returns whether it got that far.

    There is a point before and after each statement, before each commit, and after it.
    """

    def child():
        points = itertools.count()

        def reached(*_):
            if next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        for name in ("before_cursor_execute", "after_cursor_execute", "commit"):
            event.listen(Engine, name, reached)
        event.listen(Pool, "checkin", reached)
        work(reached)

    process = forking.Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def killing_the_first_run(folder):
    store, reports = Store(), []
    paused()
    for point in itertools.count():
        told, before = folder / f"told-{point}", store.handoffs.counts()["waiting"]
        was_killed = killed_at(point, lambda _, told=told: told.write_text(paused().id))
        added = store.handoffs.list()[before:]
        snapshots = [store.handoffs.get(each.id).evidence.snapshot for each in added]
        reports.append({"was_told": told.exists(), "snapshots": snapshots})
        if not was_killed:
            break
    return reports


def killing_the_resumer(folder):
    store, reports = Store(), []
    for point in itertools.count():
        ticket, ledger = paused(), folder / f"ledger-{point}"
        ledger.touch()

        def pay(reached, ticket=ticket, ledger=ledger):
            with resume(ticket.token) as task, task.write("pay", target="order/1") as write:
                reached()
                with ledger.open("a") as file:
                    file.write("x")
                reached()
                write.read_back(ledger.read_text(), expected="x")

        store.handoffs.decide(ticket.id, "approve", by="ops")
        was_killed = killed_at(point, pay)
        left = store.handoffs.get(ticket.id)
        report = {"status": left.status, "outcomes": [write.outcome for write in left.writes]}
        report["paid_before"] = len(ledger.read_text())
        if left.status == "claimed":
            store.handoffs.release(ticket.id, by="ops")
        try:
            pay(lambda: None)
            report["second_try"] = "paid"
        except (RepeatedWriteError, TicketStatusError) as error:
            report["second_try"] = type(error).__name__
        reports.append(report | {"paid": len(ledger.read_text())})
        if not was_killed:
            break
    return reports


def killing_the_migration(_folder):
    import alembic.command  # noqa: F401

    kills = sum(killed_at(point, lambda _: Store()) for point in range(0, 60, 7))
    paused()
    return kills


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(Path, sys.argv[2:]))))

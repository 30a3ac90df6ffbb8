"""What the trace store must do on any database. A subclass gives the `url` fixture."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from sqlalchemy import func, select, update

from analysis.reading import report_of
from analysis.traffic import traffic
from support.core import AGENT, CHAT, Run, processed, root, span
from tracekeep.analysis.report import build_report
from tracekeep.analysis.selection import Selection
from tracekeep.processors.config import load_config
from tracekeep.processors.delivery.sender import Parcel
from tracekeep.store import trace_tables as tables
from tracekeep.store.database import Database
from tracekeep.store.trace_search import TraceSearch
from tracekeep.store.trace_sender import TraceSender
from tracekeep.store.traces import TraceStore


def essentials(report):
    return [
        *(report[key] for key in ("traces", "tokens", "finding_counts", "coverage")),
        *(round(report[key], 9) for key in ("estimated_traces", "failure_rate", "cost")),
    ]


def stored_report(database):
    return build_report(TraceStore(database).summaries(Selection()))


def hourly(database):
    """The weight of all runs, and of the failed ones."""
    rows = TraceSearch(database).totals(0, 10**7, 24, None, 10).by_period
    return [
        sum(r.weight for r in rows if bool(r.failure_type) is failed) for failed in (False, True)
    ]


class StoredTraces:
    @pytest.fixture
    def opened(self, url):
        databases = []

        def open_with(retention="1d", **config):
            databases.append(Database({"store": {"url": url, "retention": retention}, **config}))
            return databases[-1]

        yield open_with
        for database in databases:
            database.close()

    @pytest.fixture
    def kept(self):
        spans, _ = traffic(40, failure_rate=0.3, seconds=20_000)
        return Run({"sampling": {"routine_rate": 0.5}}).send(*spans).close()

    def test_racing_writers_with_scattered_and_repeated_spans_store_each_run_once(
        self, opened, kept
    ):
        def write(seed):
            spans, store = random.Random(seed).sample(kept, len(kept)), TraceStore(databases[seed])
            for start in range(0, len(spans), 30):
                store.add(spans[start : start + 30])

        databases = [opened() for _ in range(3)]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(write, range(3)))
        expected = report_of(kept)
        assert essentials(stored_report(databases[0])) == essentials(expected)
        assert hourly(databases[0]) == [expected["estimated_traces"], expected["failures"]]

    def test_a_parcel_is_bytes_and_can_be_sent_twice_by_another_sender(self, url, opened, kept):
        config = load_config({"store": {"url": url}})
        parcels = [Parcel(bytes(p.body), p.size, p.count) for p in TraceSender(config).pack(kept)]
        sender = TraceSender(config)
        assert sender.send([*parcels, Parcel(b"\xff", 1, 3)]) == 3
        assert sender.send(parcels) == 0
        sender.close()
        trace_id = kept[0].trace_id
        found = TraceStore(opened()).spans(trace_id.hex())
        wanted = [each for each in kept if each.trace_id == trace_id]
        assert {s.span_id: s.attributes for s in found} == {s.span_id: s.attributes for s in wanted}
        assert len(found) == len(wanted)

    def test_a_late_failure_changes_the_run_and_the_totals(self, opened):
        database = opened()
        late, top = processed(span(CHAT, status=2), root())
        TraceStore(database).add([top])
        assert hourly(database) == [1, 0]
        TraceStore(database).add([late])
        assert hourly(database) == [1, 1]
        assert [run.outcome for run in TraceSearch(database).newest({}, 9)] == ["failed"]

    def test_a_large_trace_is_not_summarised_for_every_span(self, opened):
        database = opened()
        store, spans = TraceStore(database), processed(root(), *(span(CHAT) for _ in range(400)))
        store.add(spans[:-1])
        store.add(spans[-1:])
        assert TraceSearch(database).newest({}, 1)[0].spans == 400
        store.tidy()
        assert TraceSearch(database).newest({}, 1)[0].spans == 401

    def test_traces_expire_whole_by_the_retention_they_were_stored_with(self, opened, kept):
        brief, lasting = opened("1ms"), opened("1d")
        TraceStore(brief).add(kept)
        TraceStore(lasting).add([replace(kept[0], span_id=b"12345678")])
        time.sleep(0.01)
        TraceStore(brief).tidy()
        (run,) = TraceSearch(brief).newest({}, 99)
        assert (run.trace_id, run.spans) == (kept[0].trace_id, 9)
        assert hourly(brief)[0] == run.shares[0].weight
        with brief.reading() as connection:
            assert connection.scalar(select(func.count()).select_from(tables.chunks)) == 2

    def test_other_thresholds_and_older_summaries_are_worked_out_again(self, opened, kept):
        TraceStore(opened()).add(kept)
        expected = stored_report(database := opened())
        eager = opened(findings={"external_wait": {"share": "1%", "min_duration": 0}})
        assert "external_wait" not in expected["finding_counts"]
        assert stored_report(eager)["finding_counts"]["external_wait"] == expected["traces"]
        with database.writing() as connection:
            connection.execute(update(tables.traces), {"format": 0, "summary": b"?"})
        assert essentials(stored_report(database)) == essentials(expected)
        assert len(TraceSearch(database).newest({}, 5)) == 5

    def test_filters_and_pages_find_every_run_once(self, opened, kept):
        TraceStore(database := opened()).add(kept)
        search, listed, before = TraceSearch(database), [], None
        while page := search.newest({"outcome": "failed", "version": "v7"}, 2, before=before):
            listed += page
            before = (page[-1].start, page[-1].trace_id.hex())
        every = search.newest({}, 99)
        assert len(listed) > 2
        assert listed == [run for run in every if run.failure and run.labels["version"] == "v7"]

    def test_odd_text_and_times_are_stored(self, opened):
        labels = dict.fromkeys(
            ("tracekeep.scenario", "tracekeep.version.prompt"), "'\0%" + "é" * 900
        )
        (odd,) = processed(root(AGENT | labels))
        TraceStore(database := opened()).add([replace(odd, start=2**64 - 2, end=2**64 - 1)])
        (run,) = TraceSearch(database).newest({}, 1)
        assert TraceSearch(database).newest({"scenario": run.labels["scenario"]}, 1) == [run]

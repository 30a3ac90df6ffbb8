"""Runs from OTLP files, raw or processed, in any order, in memory that doesn't grow with them."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Final

import msgspec
from msgspec.structs import replace

from tracekeep.analysis.run import Run
from tracekeep.analysis.steps import Step, failure_in, marks_in, scores_in, step_of
from tracekeep.exporters.files import Batch
from tracekeep.processors.classify.annotation import annotated
from tracekeep.processors.classify.classifier import Classifier
from tracekeep.processors.classify.facts import LLM, Profile, inferred_attributes
from tracekeep.processors.config import Config
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.keys import process_key
from tracekeep.processors.model import STATUS_ERROR, LogRecord, Span
from tracekeep.processors.redaction.digest import Digester
from tracekeep.processors.redaction.redactor import Redactor

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(list[Step]).decode


class FileReader:
    """Annotates and redacts as the pipeline does, but samples nothing and leaves weights alone."""

    def __init__(self, config: Config) -> None:
        self._classifier = Classifier(config.writes)
        self._redactor = Redactor(config.redaction, Digester(process_key(config)))

    def runs(self, batches: Iterable[Batch]) -> Iterator[Run]:
        """A trace's spans can be anywhere, so redacted steps are sorted in a temporary database."""
        try:
            with closing(sqlite3.connect("")) as scratch:
                scratch.execute("CREATE TABLE pieces (trace_id BLOB, steps BLOB)")
                for batch in batches:
                    pieces: dict[bytes, list[Step]] = {}
                    for trace_id, step, _ in self._read(batch, None):
                        pieces.setdefault(trace_id, []).append(step)
                    scratch.executemany(
                        "INSERT INTO pieces VALUES (?, ?)",
                        [(trace_id, _encode(steps)) for trace_id, steps in pieces.items()],
                    )
                rows = scratch.execute("SELECT * FROM pieces ORDER BY trace_id, rowid")
                for trace_id, found in groupby(rows, itemgetter(0)):
                    run = Run(trace_id, [step for _, piece in found for step in _decode(piece)])
                    if run.steps:
                        yield run
        except sqlite3.Error as error:
            raise TracekeepError(f"cannot sort the spans in a temporary file: {error}") from None

    def chosen(
        self, batches: Iterable[Batch], is_wanted: Callable[[bytes], bool]
    ) -> list[tuple[Run, list[Span]]]:
        """A few traces, oldest first, with their redacted spans."""
        found: dict[bytes, tuple[list[Step], list[Span]]] = {}
        for batch in batches:
            for trace_id, step, span in self._read(batch, is_wanted):
                steps, spans = found.setdefault(trace_id, ([], []))
                steps.append(step)
                spans += [span] if span else []
        runs = [(Run(id_, steps), spans) for id_, (steps, spans) in found.items() if spans]
        return sorted(runs, key=lambda pair: pair[0].start)

    def _read(
        self, batch: Batch, is_wanted: Callable[[bytes], bool] | None
    ) -> Iterator[tuple[bytes, Step, Span | None]]:
        for record in batch.records:
            if not record.trace_id or (is_wanted and not is_wanted(record.trace_id)):
                continue
            if isinstance(record, Span):
                yield record.trace_id, *self._span(record)
            elif note := self._note(record):
                yield record.trace_id, note, None

    def _span(self, span: Span) -> tuple[Step, Span]:
        classifier, attributes = self._classifier, span.attributes
        layout = classifier.layout(attributes)
        error = span.status_message if span.status == STATUS_ERROR else None
        profile = classifier.span(layout, span.name, attributes, error, span.events)
        marked = annotated(attributes, layout, profile, classifier.usage(layout, attributes))
        redacted = self._redactor.span(replace(span, attributes=marked))
        step = step_of(redacted)
        # Annotation has made these look declared; the run settles them, as the sampler would.
        if profile.failure_is_vague or profile.throttled:
            step.profile = replace(
                step.profile, failure_is_vague=profile.failure_is_vague, throttled=profile.throttled
            )
        return step, redacted

    def _note(self, record: LogRecord) -> Step | None:
        profile = self._classifier.log(record)
        if not (profile.classes & ~LLM or scores_in(record.attributes)):
            return None
        found = inferred_attributes(replace(profile, kind=None))
        attributes = self._redactor.attributes(found | record.attributes)
        marks, blank = marks_in(attributes), Profile()
        failure, scores = failure_in(marks, blank), scores_in(attributes)
        return Step(
            record.span_id,
            b"",
            "",
            0,
            0,
            blank,
            marks,
            failure=failure,
            scores=scores,
            is_note=True,
        )

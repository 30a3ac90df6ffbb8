"""The list of runs, a run's timeline, one step, and two runs side by side."""

from difflib import SequenceMatcher
from itertools import islice
from typing import Any, Final

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from tracekeep.analysis import summary as columns
from tracekeep.analysis.run import Run
from tracekeep.analysis.selection import trace_prefix
from tracekeep.analysis.steps import label
from tracekeep.analysis.story import Line, Story, tell
from tracekeep.analysis.summary import Outcome
from tracekeep.console.context import PAGE_SIZE, number_argument, search, store, text_arguments
from tracekeep.conventions.findings import FindingKind
from tracekeep.processors.model import Span
from tracekeep.processors.redaction.digest import parsed
from tracekeep.store.trace_search import FILTERS
from tracekeep.store.traces import TraceStore

STEPS_A_PAGE: Final = 500

blueprint: Final = Blueprint("runs", __name__)


@blueprint.get("/")
def listing() -> str | Response:
    if wanted := text_arguments("trace"):
        return redirect(url_for(".timeline", trace_id=trace_prefix(wanted["trace"])))
    filters, before = text_arguments(*FILTERS), None
    if "before" in request.args:
        before = (number_argument("before", 0), trace_prefix(request.args.get("id", "")))
    found = search().newest(filters, PAGE_SIZE + 1, before=before)
    return render_template(
        "runs.html",
        runs=found[:PAGE_SIZE],
        has_more=len(found) > PAGE_SIZE,
        filters=filters,
        outcomes=list(Outcome),
        finding_kinds=list(FindingKind),
        columns=columns,
    )


@blueprint.get("/runs/<trace_id>")
def timeline(trace_id: str) -> str:
    run, _ = _load(trace_id)
    story = _tell(run)
    pages = -(-len(story.steps) // STEPS_A_PAGE)
    page = max(1, number_argument("page", 1, pages))
    places = {line.span_id: n // STEPS_A_PAGE + 1 for n, line in enumerate(story.steps)}
    return render_template(
        "timeline.html",
        story=story,
        start=run.start,
        lines=story.steps[(page - 1) * STEPS_A_PAGE : page * STEPS_A_PAGE],
        page=page,
        pages=pages,
        places=places,
        failed=[line for line in story.steps if line.failure],
        tickets=sorted({line.handoff["id"] for line in story.steps if line.handoff} - {None}),
    )


@blueprint.get("/runs/<trace_id>/steps/<span_id>")
def step(trace_id: str, span_id: str) -> str:
    run, spans = _load(trace_id)
    story = _tell(run)
    copies = [span for span in spans if span.span_id.hex() == span_id]
    if not copies:
        abort(404, "This run has no such step.")
    place, line = next(each for each in enumerate(story.steps) if each[1].span_id == span_id)
    span = max(copies, key=lambda span: span.end)
    page = place // STEPS_A_PAGE + 1
    return render_template("step.html", story=story, line=line, span=span, page=page, parsed=parsed)


@blueprint.get("/runs/<trace_id>/beside")
def beside(trace_id: str) -> str:
    run, _ = _load(trace_id)
    story = _tell(run)
    chosen = text_arguments("other").get("other")
    other_id = chosen or search().normal_peer(run.labels, label(run.head.name) or "", run.start)
    other = _tell(_load(other_id)[0]) if other_id else None
    compared = _compared(story, other) if other else {}
    return render_template(
        "beside.html", story=story, other=other, chosen=chosen, shown=STEPS_A_PAGE, **compared
    )


def _load(trace_id: str) -> tuple[Run, list[Span]]:
    found = list(islice(TraceStore(store().database).runs([trace_prefix(trace_id)]), 2))
    if not found:
        abort(404, "No stored trace has this id. It may be on its way, sampled out or expired.")
    if found[1:]:
        abort(400, "Several trace ids begin like this. Give more digits.")
    return found[0]


def _tell(run: Run) -> Story:
    return tell(run, store().database.config.findings)


def _compared(*stories: Story) -> dict[str, Any]:
    """Which steps have no counterpart: one of the same name, state and outcome, in its place."""

    def key(line: Line) -> tuple[object, ...]:
        outcome = line.failure["reason"] if line.failure else line.outcome == "empty"
        return (line.name, line.depth, line.state, outcome) if line.depth else ()

    ours, theirs = (story.steps[:STEPS_A_PAGE] for story in stories)
    matcher = SequenceMatcher(None, list(map(key, ours)), list(map(key, theirs)))
    edits = [edit[1:] for edit in matcher.get_opcodes() if edit[0] != "equal"]
    return {
        "only_ours": [line for start, end, _, _ in edits for line in ours[start:end]],
        "only_theirs": [line for _, _, start, end in edits for line in theirs[start:end]],
    }

"""What a report needs of one run. The store keeps these, and files yield them one by one."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Final

from msgspec import Struct, msgpack

from tracekeep.analysis.calls import Call, model_calls, tool_calls, writes
from tracekeep.analysis.estimates import Share
from tracekeep.analysis.findings import Finding, find
from tracekeep.analysis.keys import REQUESTED_MODEL
from tracekeep.analysis.latency import bucket_of
from tracekeep.analysis.run import Run, Spend
from tracekeep.analysis.steps import Step, first_of, label
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import FailureType, PartialReason
from tracekeep.conventions.taxonomy import Failure
from tracekeep.processors.classify.facts import MODEL_CALLS
from tracekeep.processors.config.analysis import Findings

# Raise it when a summary's layout or meaning changes: older ones are then made again from spans.
SUMMARY_VERSION: Final = 1

UNKNOWN_MODEL: Final = "(unknown model)"

# The columns of a share. COUNT is of runs, or of calls; SILENT is of model calls without usage.
COUNT, FAILED, SECONDS, INPUT, OUTPUT, COST, UNPRICED, SILENT = range(8)
FAILED_BY_TYPE: Final = {failure_type: 8 + n for n, failure_type in enumerate(FailureType)}
WIDTH: Final = 8 + len(FAILED_BY_TYPE)

_unpack: Final = msgpack.Decoder(dict[str, list[Share]]).decode


class Outcome(StrEnum):
    FAILED = "failed"
    HANDOFF = "handoff"
    UNFINISHED = "unfinished"
    OK = "ok"


class Weights(StrEnum):
    KNOWN = "known"
    UNMARKED = "unmarked"  # nothing says that it was ever sampled
    LOST = "lost"  # it was sampled, and its tracestate is gone


class Summary(Struct, array_like=True, gc=False):
    trace_id: bytes
    name: str
    start: int
    seconds: float
    spans: int
    labels: dict[str, str]
    outcome: Outcome
    failure: Failure | None
    writes: int
    is_whole: bool
    rule: str | None
    weights: Weights
    draw: int | None
    unpriced: list[str]
    findings: list[Finding]
    shares: list[Share]
    # Each share of a score has two columns: how many, and their sum.
    scores: dict[str, list[Share]]
    # Packed, as most reports never look at them; see `calls`.
    models: bytes
    tools: bytes

    def calls(self, dimension: str) -> dict[str, list[Share]]:
        """The shares of each model, or of each tool."""
        return _unpack(self.models if dimension == "model" else self.tools)

    def seen(self, column: int) -> float:
        return sum(share.row[column] for share in self.shares)

    def weighted(self, column: int) -> float:
        return sum(share.weight * share.row[column] for share in self.shares)


def outcome_of(run: Run) -> Outcome:
    if run.failures:
        return Outcome.FAILED
    if run.handoff:
        return Outcome.HANDOFF
    if run.partial_reason == PartialReason.UNFINISHED or not run.root or run.root.is_open:
        return Outcome.UNFINISHED
    return Outcome.OK


def model_of(step: Step) -> str:
    """By the name asked for, since a call that fails never learns the exact one."""
    return label(first_of(step.marks, REQUESTED_MODEL) or step.profile.model or "") or UNKNOWN_MODEL


def silent_calls(run: Run, calls: Iterable[Call]) -> list[Step]:
    """Model calls that answered, and whose tokens no span reports."""
    silent = [call.step for call in calls if not call.step.usage and not call.failure]
    if not silent:
        return []
    above = run.nearest_above(lambda step: step.usage is not None)
    around = run.nearest_above(lambda step: step.kind in MODEL_CALLS)
    wrappers = {call.span_id for id_, call in around.items() if run.by_id[id_].usage}
    return [s for s in silent if s.span_id not in above and s.span_id not in wrappers]


class _Ledger:
    """Gathers amounts by the weight of the span that each belongs to."""

    def __init__(self, usual_weight: float, width: int = WIDTH) -> None:
        self._usual_weight = usual_weight
        self._width = width
        self._shares: dict[float, Share] = {}

    def at(self, step: Step) -> Share:
        weight = step.weight or self._usual_weight
        if weight not in self._shares:
            self._shares[weight] = Share(weight, [0] * self._width, [])
        return self._shares[weight]

    def count(self, step: Step, seconds: float) -> None:
        share = self.at(step)
        share.row[COUNT] += 1
        share.row[SECONDS] += seconds
        share.buckets.append(bucket_of(seconds))

    def fail(self, step: Step, failure: Failure) -> None:
        row = self.at(step).row
        row[FAILED] += 1
        row[FAILED_BY_TYPE[failure.type]] += 1

    def call(self, call: Call) -> None:
        self.count(call.step, call.step.seconds)
        if call.failure:
            self.fail(call.step, call.failure)

    def spend(self, spend: Spend) -> None:
        row, usage = self.at(spend.step).row, spend.usage
        row[INPUT] += usage.input
        row[OUTPUT] += usage.output
        if spend.cost is None:
            row[UNPRICED] += usage.input + usage.output
        else:
            row[COST] += spend.cost

    def shares(self) -> list[Share]:
        return list(self._shares.values())


class _Ledgers(dict[str, _Ledger]):
    def __init__(self, usual_weight: float, width: int = WIDTH) -> None:
        self._arguments = (usual_weight, width)

    def __missing__(self, name: str) -> _Ledger:
        ledger = self[name] = _Ledger(*self._arguments)
        return ledger

    def shares(self) -> dict[str, list[Share]]:
        return {name: ledger.shares() for name, ledger in self.items()}


def summarise(run: Run, settings: Findings) -> Summary:
    """A run counts by its root's weight, a failure by its span's, and tokens by their own."""
    known = next((step.weight for step in (run.head, *run.steps) if step.weight), None)
    usual, rule = known or 1.0, run.first_mark(keys.SAMPLING_RULE)
    whole, models, tools, scores = (
        _Ledger(usual),
        _Ledgers(usual),
        _Ledgers(usual),
        _Ledgers(usual, 2),
    )
    # The root of a late fragment was dropped, and the roots that were kept stand for it.
    is_fragment = not run.root and run.partial_reason in (PartialReason.LATE, PartialReason.MEMORY)
    if not (is_fragment or run.is_only_judged):
        whole.count(run.head, run.seconds)
    failure = run.failures[0].failure if run.failures else None
    if failure:
        whole.fail(run.failures[0], failure)
    for spend in run.spends:
        whole.spend(spend)
        models[model_of(spend.step)].spend(spend)
    calls = model_calls(run)
    for call in calls:
        models[model_of(call.step)].call(
            call if _is_own_failure(call) else call._replace(failure=None)
        )
    for step in silent_calls(run, calls):
        whole.at(step).row[SILENT] += 1
        models[model_of(step)].at(step).row[SILENT] += 1
    for call in tool_calls(run):
        if call.has_span:
            tools[label(call.name) or ""].call(call)
    for step in run.steps:
        for name, score in step.scores:
            row = scores[name].at(step).row
            row[0] += 1
            row[1] += score
    return Summary(
        run.trace_id,
        label(run.head.name) or "",
        run.start,
        run.seconds,
        len(run.steps),
        run.labels,
        outcome_of(run),
        failure,
        len(writes(run)),
        run.is_whole,
        rule,
        Weights.KNOWN if known else Weights.LOST if rule else Weights.UNMARKED,
        next((step.draw for step in run.steps if step.draw is not None), None),
        sorted({model_of(spend.step) for spend in run.spends if spend.cost is None}),
        find(run, settings),
        whole.shares(),
        scores.shares(),
        msgpack.encode(models.shares()),
        msgpack.encode(tools.shares()),
    )


def _is_own_failure(call: Call) -> bool:
    """A tool's failure can be marked on the model call whose prompt shows it."""
    return call.failure is None or call.failure.type is not FailureType.TOOL

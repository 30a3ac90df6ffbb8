"""Evaluation scores and users' feedback, each a span in the run's own trace."""

from typing import TYPE_CHECKING, Any

from tracekeep.agent.steps import Step
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import StepKind
from tracekeep.processors.errors import TracekeepError

if TYPE_CHECKING:
    from tracekeep.agent.runs import Run


def record_evaluation(
    run: "Run",
    name: str,
    score: float | None,
    passed: bool | None,
    label: str | None,
    explanation: str | None,
) -> None:
    attributes = {
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.value": _number(score),
        "gen_ai.evaluation.score.label": label,
    }
    _judge(run, name, attributes, passed, "gen_ai.evaluation.explanation", explanation)


def record_feedback(
    run: "Run", score: float | None, passed: bool | None, comment: str | None
) -> None:
    attributes = {keys.FEEDBACK_SCORE: _number(score)}
    _judge(run, "feedback", attributes, passed, keys.FEEDBACK_COMMENT, comment)


def _judge(
    run: "Run",
    name: str,
    attributes: dict[str, Any],
    passed: bool | None,
    text_key: str,
    text: str | None,
) -> None:
    attributes[keys.EVALUATION_PASSED] = None if passed is None else bool(passed)
    given = {key: value for key, value in attributes.items() if value is not None}
    # With the run's labels, as a late failure may be all that is kept of its trace.
    step = Step(lambda: run, name, StepKind.EVALUATOR, attributes=run.labels | given)
    step.is_budgeted = False
    with step:
        step.keep_private(text_key, text)
        if passed is not None and not passed:
            step.fail("evaluation_failed", message=text)


def _number(score: Any) -> float | None:
    try:
        return None if score is None else float(score)
    except (TypeError, ValueError):
        raise TracekeepError("a score must be a number; a word goes in `label`") from None

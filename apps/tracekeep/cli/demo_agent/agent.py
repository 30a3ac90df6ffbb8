"""The agent itself: plan, query, consult the playbook, answer, and perhaps raise a budget."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from opentelemetry.trace import TracerProvider

from tracekeep.agent import (
    Budget,
    Failure,
    FailureError,
    Policy,
    ResumedRun,
    Run,
    Ticket,
    TicketStatusError,
    failure_of,
    resume,
    retry_delay,
    run,
    should_retry,
)
from tracekeep.cli.demo_agent.script import Case, Twist
from tracekeep.cli.demo_agent.world import YESTERDAY, World
from tracekeep.processors.config import ConfigSource

T = TypeVar("T")

BUDGET: Final = Budget(seconds=120, tokens=4000, tool_calls=8, cost=0.01)
POLICY: Final = Policy(actions={"wrong_account": "abort"})
STATES: Final = {
    "PLANNING": ["TOOL_RUNNING"],
    "TOOL_RUNNING": ["ANSWERING"],
    "ANSWERING": ["WRITING"],
    "WRITING": ["VERIFYING"],
}
NEW_DAILY_BUDGET: Final = 500


@dataclass(frozen=True)
class Result:
    """How one part of a run ended. `failure` is its last, even if it was then cured."""

    case: Case
    trace_id: str | None
    ending: str
    failure: Failure | None
    ticket: Ticket | None


class Agent:
    def __init__(
        self, provider: TracerProvider, config: ConfigSource = None, pace: float = 0.0
    ) -> None:
        self._options: dict[str, Any] = {
            "tracer_provider": provider,
            "config": config,
            "policy": POLICY,
        }
        self._tracer = provider.get_tracer("demo.model")
        self._pace = pace
        self.waiting: dict[Ticket, tuple[Case, World]] = {}

    def play(self, case: Case) -> Result:
        """Runs one case, to its end or to a ticket."""
        task = run(
            "diagnose_account",
            session=f"session-{case.account}",
            user=case.email,
            scenario=case.scenario,
            versions={"prompt": case.prompt_version},
            environment="demo",
            budget=BUDGET,
            states=STATES,
            input=case.question,
            **self._options,
        )
        return self._carry_out(task, case, World(case, self._tracer, self._pace), _Work.start)

    def resume_decided(self) -> list[Result]:
        """Goes on with each of its runs that a person has decided on. It may be called any time."""
        results = []
        for ticket in list(self.waiting):
            try:
                if ticket.decision() is None:
                    continue
                task = resume(ticket.token, **self._options)
            except TicketStatusError:  # expired, closed, or resumed by someone else
                del self.waiting[ticket]
                continue
            results.append(self._carry_out(task, *self.waiting.pop(ticket), _Work.go_on))
        return results

    def _carry_out(
        self, task: Run, case: Case, world: World, part: Callable[["_Work"], str | Ticket]
    ) -> Result:
        work = _Work(task, case, world)
        with task:
            try:
                ending = part(work)
            except Exception as error:
                if failure_of(error) is None:
                    raise
                ending = work.recover(error)
        failure = task.last_failure or work.cured
        if isinstance(ending, str):
            return Result(case, task.ids.trace, ending, failure, None)
        self.waiting[ending] = (case, world)
        return Result(case, task.ids.trace, "handed off", failure, ending)


class _Work:
    def __init__(self, task: Run, case: Case, world: World) -> None:
        self.task, self.case, self.world = task, case, world
        self.cured: Failure | None = None

    def start(self) -> str | Ticket:
        plan = self._with_retries(self._plan)
        self.task.checkpoint("planned", plan)
        return self._diagnose(plan, "query_metrics")

    def go_on(self) -> str | Ticket:
        task = self.task
        assert isinstance(task, ResumedRun)
        decision = task.decision
        if decision.action in ("reject", "abort"):
            return "stopped by a person"
        if task.state == "WRITING":
            with task.step("get_budget", kind="tool", state="VERIFYING") as step:
                step.output(amount := self.world.get_budget())
            return "found the write done" if amount == NEW_DAILY_BUDGET else "found no change"
        if task.state == "ANSWERING":
            return self._raise_budget(decision.parameters.get("daily_budget", NEW_DAILY_BUDGET))
        return self._diagnose(task.roll_back("planned"), decision.tool or "query_metrics")

    def recover(self, error: Exception) -> str | Ticket:
        failure = failure_of(error)
        if failure and failure.next_action == "handoff":
            reason = f"{failure.reason} on account {self.case.account}"
            return self.task.hand_off("NEEDS_OPERATOR", reason, snapshot=self.task.results)
        self.task.fail(error)
        self.task.output(self.task.results)
        return "stopped with partial results"

    def _plan(self) -> Any:
        with self.task.step(
            "plan", kind="chain", state="PLANNING", input=self.case.question
        ) as step:
            try:
                plan = json.loads(self.world.plan(self.case.question))
            except ValueError as error:
                raise FailureError("malformed_output", "MODEL") from error
            step.output(plan)
        return plan

    def _query(self, tool: str, plan: Any, page: int) -> Any:
        query = {**plan, "page": page}
        with self.task.step(tool, kind="tool", state="TOOL_RUNNING", input=query) as step:
            step.output(metrics := self.world.query(tool, **query))
            if metrics["account"] != plan["account"]:
                raise FailureError("wrong_account", "DATA", message=f"got {metrics['account']}")
        return metrics

    def _diagnose(self, plan: Any, tool: str) -> str | Ticket:
        task, case = self.task, self.case
        metrics: Any = {"next_page": 1}
        while metrics["next_page"]:
            metrics = self._with_retries(self._query, tool, plan, metrics["next_page"])
        with task.step("search_playbook", kind="retriever", input=case.scenario) as step:
            step.output(advice := self.world.search_playbook(case.scenario))
        with task.step("answer", kind="chain", state="ANSWERING") as step:
            step.output(answer := self.world.answer(case.question, metrics, advice))
        task.output(answer)
        # Nothing raised an error, so only a check can tell that the answer is about another day.
        is_right_day = YESTERDAY in answer
        task.evaluate("right_date", float(is_right_day), passed=is_right_day)
        if case.twist is Twist.WRITE_TIMEOUT and not isinstance(task, ResumedRun):
            return self._raise_budget(NEW_DAILY_BUDGET)
        if case.twist is Twist.RAISE_BUDGET:
            proposal = {"account": case.account, "daily_budget": NEW_DAILY_BUDGET}
            return task.hand_off("NEEDS_APPROVAL", "raises a live budget", snapshot=proposal)
        return "answered" if is_right_day else "answered wrongly"

    def _raise_budget(self, amount: Any) -> str:
        with self.task.write(
            "update_budget",
            target=f"account/{self.case.account}",
            parameters={"daily_budget": amount},
            risk="high",
            state="WRITING",
        ) as write:
            write.receipt(self.world.set_budget(amount))
            write.read_back(self.world.get_budget(), expected=amount)
        return f"write {write.write_outcome}"

    def _with_retries(self, attempt: Callable[..., T], *arguments: Any) -> T:
        while True:
            try:
                return attempt(*arguments)
            except Exception as error:
                if not should_retry(error):
                    raise
                self.cured = failure_of(error)
                self.world.pause(retry_delay(error))

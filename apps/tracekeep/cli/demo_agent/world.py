"""The agent's surroundings: a model and an advertising platform, both following the script."""

import json
import time
from collections import Counter
from typing import Any, Final

from opentelemetry.trace import SpanKind, Tracer

from tracekeep.cli.demo_agent.script import Case, Twist

YESTERDAY: Final = "2026-03-09"
MODEL: Final = "gpt-4o-mini"

_WRONG_DAY: Final = "2025-03-09"
_INSTRUCTIONS: Final = (
    "You diagnose advertising accounts. Today is 2026-03-10. Plan as JSON, fetch the metrics, "
    "consult the playbook, and answer in two sentences. Never change a budget without approval."
)


class PlatformError(Exception):
    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


class World:
    """`pace` scales the pauses that stand for real calls; with 0 there are none."""

    def __init__(self, case: Case, tracer: Tracer, pace: float) -> None:
        self._case = case
        self._tracer = tracer
        self._pace = pace
        self._calls: Counter[str] = Counter()
        self._daily_budget = 200

    def pause(self, seconds: float) -> None:
        if self._pace:
            time.sleep(seconds * self._pace)

    def plan(self, question: str) -> str:
        day = _WRONG_DAY if self._case.twist is Twist.WRONG_DATE else YESTERDAY
        plan = json.dumps({"account": self._case.account, "date": day})
        is_chatty = self._is_first("plan") and self._case.twist is Twist.MALFORMED_PLAN
        return self._chat(question, f"Sure! Here is the plan: {plan}" if is_chatty else plan)

    def answer(self, question: str, metrics: Any, advice: Any) -> str:
        prompt = f"{question}\nMetrics: {json.dumps(metrics)}\nPlaybook: {json.dumps(advice)}"
        return self._chat(
            prompt,
            f"On {metrics['date']}, account {metrics['account']} spent ${metrics['spend']} and "
            "reached its daily budget before noon. Raising the budget would restore delivery.",
        )

    def query(self, tool: str, account: int, date: str, page: int) -> dict[str, Any]:
        twist = self._case.twist
        self.pause(0.15)
        if twist is Twist.PERMISSION and tool == "query_metrics":
            raise PlatformError(403, f"{self._case.email} has not shared account {account}")
        if twist is Twist.THROTTLED and self._is_first("query"):
            raise PlatformError(429, "too many requests")
        return {
            "account": account + 1 if twist is Twist.WRONG_ACCOUNT else account,
            "date": date,
            "spend": self._daily_budget,
            "clicks_by_hour": [max(0, 90 - 8 * hour + account % 7) for hour in range(24)],
            "next_page": page + 1 if twist is Twist.ENDLESS_PAGES else None,
        }

    def search_playbook(self, topic: str) -> list[str]:
        self.pause(0.05)
        found = [f"{topic}: check whether the daily budget ran out, then bids, then approvals."]
        return [] if self._case.twist is Twist.NO_PLAYBOOK else found

    def set_budget(self, amount: int) -> dict[str, Any]:
        self.pause(0.2)
        self._daily_budget = amount
        if self._case.twist is Twist.WRITE_TIMEOUT:  # the change went through; its answer did not
            raise TimeoutError("no answer from the platform in 10 s")
        return {"change_id": f"chg-{self._case.account}", "daily_budget": amount}

    def get_budget(self) -> int:
        self.pause(0.05)
        return self._daily_budget

    def _is_first(self, call: str) -> bool:
        self._calls[call] += 1
        return self._calls[call] == 1

    def _chat(self, prompt: str, reply: str) -> str:
        """Records the call as an instrumentor would: content and all."""
        asked = [_message("system", _INSTRUCTIONS), _message("user", prompt)]
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": MODEL,
            "gen_ai.prompt.version": self._case.prompt_version,
            "gen_ai.input.messages": json.dumps(asked),
            "gen_ai.output.messages": json.dumps([_message("assistant", reply)]),
            "gen_ai.response.finish_reasons": ("stop",),
            "gen_ai.usage.input_tokens": len(_INSTRUCTIONS + prompt) // 4,
            "gen_ai.usage.output_tokens": len(reply) // 4,
        }
        with self._tracer.start_as_current_span(f"chat {MODEL}", None, SpanKind.CLIENT, attributes):
            self.pause(0.6)
        return reply


def _message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}

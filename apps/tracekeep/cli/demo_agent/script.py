"""What each run is asked, what goes wrong in it, and what the operator answers."""

import random
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from tracekeep.store.store import Store

QUESTIONS: Final = {
    "spend_drop": "Why did spend on account {account} drop yesterday? Reply to {email}.",
    "cost_spike": "Cost per click on account {account} doubled yesterday. Why? I am {email}.",
    "low_delivery": "Ads on account {account} hardly ran yesterday. Fix it and tell {email}.",
}


class Twist(StrEnum):
    NONE = "routine"
    WRONG_DATE = "the model picks the wrong date"
    WRONG_ACCOUNT = "a tool returns another account's data"
    MALFORMED_PLAN = "the model's reply is not JSON"
    THROTTLED = "a tool is throttled once"
    ENDLESS_PAGES = "a tool pages without end"
    NO_PLAYBOOK = "the search finds nothing"
    PERMISSION = "permission is refused"
    RAISE_BUDGET = "a live budget needs raising"
    WRITE_TIMEOUT = "a write times out"


NEEDS_STORE: Final = (Twist.PERMISSION, Twist.RAISE_BUDGET, Twist.WRITE_TIMEOUT)

# The newer prompt is the worse one, so that comparing versions shows something.
_OF_THE_NEW_PROMPT: Final = (Twist.WRONG_DATE, Twist.MALFORMED_PLAN)
_TWISTS: Final = (*list(Twist)[1:], *_OF_THE_NEW_PROMPT, Twist.WRONG_DATE)
_RUNS_A_TWIST: Final = 16


@dataclass(frozen=True)
class Case:
    account: int
    twist: Twist = Twist.NONE
    scenario: str = "spend_drop"
    prompt_version: str = "v7"

    @property
    def email(self) -> str:
        return f"owner-{self.account}@example.com"

    @property
    def question(self) -> str:
        return QUESTIONS[self.scenario].format(account=self.account, email=self.email)


def cases(count: int, seed: int = 0) -> list[Case]:
    """Mostly routine. Each twist comes at least once, if there are that many runs."""
    chance = random.Random(seed)
    twisted = min(count, max(len(_TWISTS), count // _RUNS_A_TWIST))
    twists = [_TWISTS[n % len(_TWISTS)] for n in range(twisted)] + [Twist.NONE] * (count - twisted)
    chance.shuffle(twists)
    return [
        Case(
            4000 + number,
            twist,
            "low_delivery" if twist in NEEDS_STORE[1:] else chance.choice(list(QUESTIONS)),
            "v8" if twist in _OF_THE_NEW_PROMPT else chance.choice(["v7", "v8"]),
        )
        for number, twist in enumerate(twists)
    ]


def decide_as_scripted(store: "Store", ticket_id: str) -> None:
    """Stands in for the person."""
    failure = store.handoffs.get(ticket_id).failure
    if failure and failure.reason == "permission_denied":
        store.handoffs.decide(ticket_id, "switch_tool", tool="query_report", by="demo operator")
    else:
        store.handoffs.decide(ticket_id, "approve", by="demo operator")

"""Evidence from inside an agent: runs, steps, budgets, failures, writes and handoffs."""

from tracekeep.agent.budgets import Budget
from tracekeep.agent.errors import (
    BudgetExceededError,
    FailureError,
    InvalidTransitionError,
    failure_of,
    retry_delay,
    should_retry,
)
from tracekeep.agent.handoffs import Ticket
from tracekeep.agent.outside import current_run, current_step, evaluate, feedback, step
from tracekeep.agent.policy import Policy
from tracekeep.agent.resuming import ResumedRun, resume, resume_async
from tracekeep.agent.runs import Run
from tracekeep.agent.steps import Step
from tracekeep.agent.writes import Write
from tracekeep.store.errors import RepeatedWriteError, TicketStatusError
from tracekeep.store.records import Amounts, Decision, Failure

run = Run

__all__ = [
    "Amounts",
    "Budget",
    "BudgetExceededError",
    "Decision",
    "Failure",
    "FailureError",
    "InvalidTransitionError",
    "Policy",
    "RepeatedWriteError",
    "ResumedRun",
    "Run",
    "Step",
    "Ticket",
    "TicketStatusError",
    "Write",
    "current_run",
    "current_step",
    "evaluate",
    "failure_of",
    "feedback",
    "resume",
    "resume_async",
    "retry_delay",
    "run",
    "should_retry",
    "step",
]

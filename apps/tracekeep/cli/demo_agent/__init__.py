"""A scripted agent that diagnoses advertising accounts, offline. It goes wrong on cue."""

from tracekeep.cli.demo_agent.agent import Agent, Result
from tracekeep.cli.demo_agent.script import Case, Twist, cases, decide_as_scripted

__all__ = ["Agent", "Case", "Result", "Twist", "cases", "decide_as_scripted"]

"""The demo's last act: the console, with an agent that waits for the user's decisions."""

from opentelemetry.sdk.trace import TracerProvider
from rich.console import Console

from tracekeep.cli.demo_agent import Agent, Case, Twist
from tracekeep.cli.stopping import until_stopped
from tracekeep.console.server import start
from tracekeep.processors.config import Config

_LEFT_TO_THE_USER = (
    Case(3001, Twist.PERMISSION),
    Case(3002, Twist.RAISE_BUDGET, "low_delivery"),
)


def hand_over(agent: Agent, provider: TracerProvider, config: Config, terminal: Console) -> None:
    """Returns on Ctrl-C."""
    for case in _LEFT_TO_THE_USER:
        agent.play(case)
    provider.force_flush()
    ticks = until_stopped(0.2)
    console = start(config)
    try:
        terminal.print(
            f"\n{len(agent.waiting)} runs wait for you under Handoffs. Decide, and the agent goes "
            f"on. Ctrl-C ends the demo.\nThis link logs you in, once:\n{console.login_url}",
            soft_wrap=True,
        )
        for _ in ticks:
            for result in agent.resume_decided():
                provider.force_flush()
                terminal.print(f"Account {result.case.account} resumed: {result.ending}.")
    finally:
        console.stop()

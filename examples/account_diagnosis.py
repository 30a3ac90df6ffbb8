"""The demo's agent goes wrong in four ways, and each leaves different evidence.

    python examples/account_diagnosis.py
    tracekeep handoffs list

The agent's code is in `tracekeep/cli/demo_agent/agent.py`. Two tickets are left in your queue.
"""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tracekeep.cli.demo_agent import Agent, Case, Twist
from tracekeep.processors import TracekeepProcessor

backend = InMemorySpanExporter()
provider = TracerProvider()
provider.add_span_processor(TracekeepProcessor(backend))
agent = Agent(provider)

for twist in (Twist.WRONG_DATE, Twist.WRONG_ACCOUNT, Twist.PERMISSION, Twist.WRITE_TIMEOUT):
    backend.clear()
    result = agent.play(Case(account=4242, twist=twist))
    provider.force_flush()
    # From here on, only what a backend received.
    failed = next(s for s in backend.get_finished_spans() if not s.status.is_ok)
    said = {key.removeprefix("tracekeep."): value for key, value in failed.attributes.items()}
    print(f"When {twist}:")
    print(f"  {failed.name} failed in {said['step.state']}:", end=" ")
    print(f"{said['failure.type']} {said['failure.reason']}, next {said['failure.next_action']}")
    if "write.outcome" in said:
        print(f"  the write's outcome is {said['write.outcome']}")
    if result.ticket:
        print(f"  see: tracekeep handoffs show {result.ticket.id}")

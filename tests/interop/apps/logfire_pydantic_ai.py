import logfire
from pydantic_ai import Agent
from questions import PROTECTED, answer_all, look_up

from tracekeep.processors import protect

logfire.configure(scrubbing=False)
if PROTECTED:
    protect()
logfire.instrument_pydantic_ai()

agent = Agent("openai-chat:gpt-4o-mini", name="support", tools=[look_up])


def ask(question):
    with logfire.span("answer {question}", question=question):
        logfire.info("asked {question}", question=question)
        return agent.run_sync(question).output


answer_all(ask)

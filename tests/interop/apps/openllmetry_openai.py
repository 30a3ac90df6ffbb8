import openai
from questions import PROTECTED, answer_all, look_up
from traceloop.sdk import Traceloop
from traceloop.sdk.decorators import tool, workflow

from tracekeep.processors import protect

Traceloop.init(app_name="shop", telemetry_enabled=False)
if PROTECTED:
    protect()


@workflow(name="support")
def ask(question):
    Traceloop.set_association_properties({"topic": question})
    messages = [{"role": "user", "content": tool(name="look_up")(look_up)(question)}]
    reply = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content


answer_all(ask)

from langfuse import Langfuse, observe, propagate_attributes
from langfuse.openai import openai
from opentelemetry import trace
from questions import PROTECTED, answer_all, look_up

from tracekeep.processors import protect

langfuse = Langfuse()
if PROTECTED:
    protect()


@observe(name="support")
def ask(question):
    with propagate_attributes(session_id="s-1", user_id=question, metadata={"topic": question}):
        messages = [{"role": "user", "content": observe(as_type="tool")(look_up)(question)}]
        reply = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
        return reply.choices[0].message.content


answer_all(ask)
langfuse.flush()

# Langfuse remembers each span until it sees it end, which a sampled-out span must not escape.
present = trace.get_tracer_provider()._active_span_processor._span_processors
[processor] = present[0].adopted if PROTECTED else present
print("spans still tracked:", len(processor._span_export_expectation_by_id))

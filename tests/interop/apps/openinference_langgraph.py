from langchain.agents import create_agent
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from questions import PROTECTED, answer_all, look_up

from tracekeep.processors import protect

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
LangChainInstrumentor().instrument(tracer_provider=provider)
if PROTECTED:
    protect(provider)

graph = create_agent("openai:gpt-4o-mini", [look_up])
answer_all(lambda question: graph.invoke({"messages": [question]})["messages"][-1].content)

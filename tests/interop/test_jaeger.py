"""The real OpenAI client, under the official instrumentor, through the processor into Jaeger."""

import json

import pytest

from support.backend import eventually
from support.commands import python
from support.core import CANARY, digest
from support.model_server import model_server
from support.programs import jaeger

pytestmark = pytest.mark.interop

APPLICATION = f"""
import contextlib
import openai
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from tracekeep.processors import TracekeepProcessor

provider = TracerProvider()
provider.add_span_processor(TracekeepProcessor(config={{"sampling": {{"routine_rate": 0}}}}))
trace.set_tracer_provider(provider)
OpenAIInstrumentor().instrument()
tracer = trace.get_tracer("app")

def ask(prompt):
    messages = [{{"role": "user", "content": prompt}}]
    openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)

for prompts in (["hello"], ["{CANARY}", "fail {CANARY}"], ["bye"]):
    with contextlib.suppress(openai.BadRequestError), tracer.start_as_current_span("POST /chat"):
        for prompt in prompts:
            ask(prompt)
"""


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_jaeger_finds_the_failed_run_and_holds_no_prompt(protocol, tmp_path):
    with jaeger(tmp_path) as backend, model_server() as model:
        port = backend.grpc if protocol == "grpc" else backend.http
        env = model | {
            "OTEL_SERVICE_NAME": "shop",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        }
        python(APPLICATION, env=env)
        [failed] = eventually(lambda: backend.search("shop", **{"tracekeep.failure.type": "MODEL"}))
        everything = backend.search("shop")
    assert len(everything) == 1
    assert len(failed["spans"]) == 3
    assert digest(CANARY) in json.dumps(failed)
    assert "CANARY" not in json.dumps(everything)

from contextlib import asynccontextmanager
from typing import Annotated

import openai
from fastapi import Body, FastAPI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from questions import PROTECTED

from tracekeep.processors import protect

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
if PROTECTED:
    protect()
OpenAIInstrumentor().instrument()


@asynccontextmanager
async def lifespan(_app):
    yield
    provider.force_flush()


app = FastAPI(lifespan=lifespan)
FastAPIInstrumentor.instrument_app(app)


@app.post("/customers/{customer}/chat")
async def chat(customer: str, question: Annotated[str, Body()]):
    messages = [{"role": "user", "content": question}]
    async with openai.AsyncOpenAI() as client:
        reply = await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content

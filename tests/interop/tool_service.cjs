// A tool server on the Node SDK. POST /ok or /fail, with the tool's arguments as the body.
const http = require("node:http");
const { text } = require("node:stream/consumers");
const { context, propagation, SpanKind, SpanStatusCode } = require("@opentelemetry/api");
const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-proto");
const { resourceFromAttributes } = require("@opentelemetry/resources");
const { BatchSpanProcessor, NodeTracerProvider } = require("@opentelemetry/sdk-trace-node");

const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "tools" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
const tracer = provider.getTracer("tools");

function lookUp(query, fails) {
  const attributes = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "lookup",
    "gen_ai.tool.call.arguments": query,
  };
  const span = tracer.startSpan("execute_tool lookup", { attributes });
  if (fails) {
    span.recordException(new Error(`cannot look up ${query}`));
    span.setStatus({ code: SpanStatusCode.ERROR, message: query });
  }
  span.end();
}

http
  .createServer(async (request, response) => {
    const query = await text(request);
    const caller = propagation.extract(context.active(), request.headers);
    tracer.startActiveSpan("POST", { kind: SpanKind.SERVER }, caller, (span) => {
      lookUp(query, request.url === "/fail");
      span.end();
    });
    await provider.forceFlush();
    response.end(); // The caller never learns of a failure.
  })
  .listen(Number(process.argv[2]), "127.0.0.1");

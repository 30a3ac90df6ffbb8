"""OTLP metrics, which pass through with their text screened."""

import base64
import json
from collections.abc import Callable
from typing import Any, Final

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tracekeep.exporters.framing import MalformedError
from tracekeep.exporters.json_reading import read_id
from tracekeep.exporters.protobuf import read_pairs, valid_id, write_pairs
from tracekeep.processors.model import Attributes, Origin
from tracekeep.processors.redaction.redactor import Redactor

_ID_FIELDS: Final = ("traceId", "spanId")


def read_metrics(body: bytes, *, is_json: bool) -> ExportMetricsServiceRequest:
    try:
        if not is_json:
            return ExportMetricsServiceRequest.FromString(body)
        given = json.loads(
            body, object_hook=_with_ids(lambda text: base64.b64encode(read_id(text)).decode())
        )
        request: ExportMetricsServiceRequest = json_format.ParseDict(
            given, ExportMetricsServiceRequest(), ignore_unknown_fields=True
        )
    except (DecodeError, json_format.Error, ValueError, TypeError, RecursionError):
        raise MalformedError("not valid OTLP metrics, or nested too deeply") from None
    return request


def metrics_as_json(body: bytes) -> bytes:
    text = json_format.MessageToJson(
        ExportMetricsServiceRequest.FromString(body), use_integers_for_enums=True
    )
    with_hex_ids = json.loads(
        text, object_hook=_with_ids(lambda text: base64.b64decode(text).hex())
    )
    return json.dumps(with_hex_ids, separators=(",", ":")).encode()


def _with_ids(convert: Callable[[str], str]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    return lambda node: node | {key: convert(node[key]) for key in _ID_FIELDS if node.get(key)}


def redact_metrics(request: ExportMetricsServiceRequest, redactor: Redactor) -> None:
    """Labels are screened. Resources, scopes and exemplars are redacted as a span's would be."""
    request.DiscardUnknownFields()
    for resourced in request.resource_metrics:
        origin = redactor.origin(Origin(read_pairs(resourced.resource.attributes)))
        resourced.ClearField("resource")
        write_pairs(resourced.resource.attributes, origin.resource)
        resourced.schema_url = redactor.name(resourced.schema_url)
        for scoped in resourced.scope_metrics:
            scope = scoped.scope
            scope.name, scope.version = redactor.name(scope.name), redactor.name(scope.version)
            scoped.schema_url = redactor.name(scoped.schema_url)
            _replace(scope.attributes, redactor.attributes)
            for metric in scoped.metrics:
                _redact_metric(metric, redactor)


def _redact_metric(metric: Any, redactor: Redactor) -> None:
    for field in ("name", "description", "unit"):
        setattr(metric, field, redactor.screen(getattr(metric, field)))
    _replace(metric.metadata, redactor.screened_attributes)
    kind = metric.WhichOneof("data")
    for point in getattr(metric, kind).data_points if kind else ():
        _replace(point.attributes, redactor.screened_attributes)
        for exemplar in getattr(point, "exemplars", ()):
            _replace(exemplar.filtered_attributes, redactor.attributes)
            exemplar.trace_id, exemplar.span_id = (
                valid_id(exemplar.trace_id, 16),
                valid_id(exemplar.span_id, 8),
            )


def _replace(pairs: Any, redact: Callable[[Attributes], Attributes]) -> None:
    if pairs:
        redacted = redact(read_pairs(pairs))
        del pairs[:]
        write_pairs(pairs, redacted)

"""Reduced forms of OTLP's messages, which leave their parts as bytes.

Traces, logs and metrics share one envelope: resources hold scopes, which hold records. Reading or
writing it with the records as bytes lets protobuf's C code do the splitting and joining.
"""

from typing import Any, Final

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tracekeep.processors.errors import TracekeepError

GRPC_SERVICES: Final = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}

_Field: Final = descriptor_pb2.FieldDescriptorProto


class MalformedError(TracekeepError):
    """The data is not valid OTLP. The message says where, and quotes none of it."""


def declare(package: str, schema: dict[str, str]) -> dict[str, Any]:
    """Makes message classes. A field is written `[repeated] type name=number`; `;` parts fields."""
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, syntax="proto3"
    )
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for declaration in fields.split(";"):
            *modifier, kind, assignment = declaration.split()
            name, number = assignment.split("=")
            label = _Field.LABEL_REPEATED if modifier else _Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if kind in schema:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    declared = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(declared.message_types_by_name[name])
        for name in schema
    }


_MESSAGES: Final = declare(
    "framing",
    {
        # A message field that is sent twice is merged, which joining the repeats reproduces.
        "Scoped": "repeated bytes scope=1; repeated bytes records=2; string schema_url=3",
        "Resourced": "repeated bytes resource=1; repeated Scoped scopes=2; string schema_url=3",
        "Request": "repeated Resourced resources=1",
        "Rejection": "int64 count=1; string message=2",
        "Response": "Rejection partial_success=1",
    },
)
Request: Final = _MESSAGES["Request"]
Response: Final = _MESSAGES["Response"]


def count_records(request: Any) -> int:
    return sum(
        len(scoped.records) for resourced in request.resources for scoped in resourced.scopes
    )


def halves(body: bytes) -> list[tuple[bytes, int]]:
    """Two requests that share the records of this one, each with its count; none for one record."""
    total = count_records(Request.FromString(body))
    if total < 2:
        return []
    return [
        (_sliced(body, start, stop), stop - start)
        for start, stop in ((0, total // 2), (total // 2, total))
    ]


def _sliced(body: bytes, start: int, stop: int) -> bytes:
    sliced, position = Request(), 0
    for resourced in Request.FromString(body).resources:
        for scoped in resourced.scopes:
            records = scoped.records[max(0, start - position) : max(0, stop - position)]
            position += len(scoped.records)
            if records:
                copy = sliced.resources.add(
                    resource=resourced.resource, schema_url=resourced.schema_url
                )
                copy.scopes.add(scope=scoped.scope, records=records, schema_url=scoped.schema_url)
    return bytes(sliced.SerializeToString())


def rejected_count(response: bytes) -> int:
    """From an answer that accepted the request, at least in part."""
    try:
        return max(0, int(Response.FromString(response).partial_success.count))
    except DecodeError:
        return 0

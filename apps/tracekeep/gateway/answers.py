"""The bodies of OTLP's answers."""

from typing import Final

import msgspec
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from tracekeep.exporters.framing import Response
from tracekeep.gateway.refusals import RETRY_AFTER_SECONDS, BusyError, RefusalError

RETRY_INFO: Final = RetryInfo(retry_delay={"seconds": RETRY_AFTER_SECONDS})


def acceptance(rejected: int, *, is_json: bool = False) -> bytes:
    """Only a protobuf request with spans is ever accepted in part."""
    if is_json:
        return b"{}"
    partly = {"count": rejected, "message": "malformed spans were left out"} if rejected else None
    return bytes(Response(partial_success=partly).SerializeToString())


def status_of(refusal: RefusalError, *, is_json: bool = False) -> bytes:
    if is_json:
        return msgspec.json.encode({"code": refusal.grpc_code, "message": str(refusal)})
    status = Status(code=refusal.grpc_code, message=str(refusal))
    if isinstance(refusal, BusyError):
        status.details.add().Pack(RETRY_INFO)
    return bytes(status.SerializeToString())

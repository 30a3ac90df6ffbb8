"""The senders that this package plugs in. All of them take parcels of OTLP/protobuf."""

from collections.abc import Sequence
from typing import Any

from tracekeep.exporters.framing import halves
from tracekeep.exporters.protobuf import write_requests
from tracekeep.processors.config.exporters import Exporter, Signal
from tracekeep.processors.delivery.sender import Parcel, TryAgainError
from tracekeep.processors.errors import ConfigError


class OtlpSender:
    """What does not depend on the transport."""

    def __init__(self, exporter: Exporter, signal: Signal) -> None:
        self.exporter = exporter
        self.signal = signal
        self.headers = {
            name.lower(): value.get_secret_value() for name, value in exporter.headers.items()
        }

    def pack(self, records: Sequence[Any]) -> list[Parcel]:
        return write_requests(records)

    def split(self, parcel: Parcel) -> list[Parcel]:
        return [
            Parcel(body, len(body), count, parcel.must_keep) for body, count in halves(parcel.body)
        ]

    def send(self, parcels: Sequence[Parcel]) -> int:
        return self.send_request(b"".join([parcel.body for parcel in parcels]))

    def send_request(self, body: bytes) -> int:
        raise NotImplementedError

    def after_fork(self) -> None:
        """Only senders with a connection have anything to forget."""

    def close(self) -> None:
        """Only senders with a connection have anything to close."""


class FileSender(OtlpSender):
    def __init__(self, exporter: Exporter, signal: Signal) -> None:
        super().__init__(exporter, signal)
        assert exporter.file is not None
        self._path = exporter.file
        if not self._path.parent.is_dir():
            raise ConfigError(f"cannot write {self._path}: there is no such folder")

    def send_request(self, body: bytes) -> int:
        from tracekeep.exporters.files import request_bytes

        data = request_bytes(self._path, self.signal, body)
        try:
            # One write to a file in append mode, so that several processes can share it.
            with self._path.open("ab", buffering=0) as file:
                if (written := file.write(data)) < len(data):
                    file.truncate(file.tell() - written)
                    raise TryAgainError("cannot write the file: the disk is full")
        except OSError as error:
            raise TryAgainError(f"cannot write the file: {error.strerror}") from None
        return 0


def otlp_sender(exporter: Exporter, signal: Signal) -> OtlpSender:
    # Imported here, as each transport is slow to load and most processes use only one.
    if exporter.wire_protocol == "grpc":
        from tracekeep.exporters.grpc_sender import GrpcSender

        return GrpcSender(exporter, signal)
    from tracekeep.exporters.http_sender import HttpSender

    return HttpSender(exporter, signal)

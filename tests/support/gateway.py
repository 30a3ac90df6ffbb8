"""A real `tracekeep serve` process, and clients for it."""

import json
import os
import subprocess

import grpc
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from support.backend import eventually, free_port
from support.commands import BIN
from support.programs import is_listening
from tracekeep.exporters.framing import GRPC_SERVICES
from tracekeep.exporters.protobuf import write_requests

PROTOBUF = {"content-type": "application/x-protobuf"}


def encoded(*records):
    return b"".join(parcel.body for parcel in write_requests(records))


class Gateway:
    """Each `with` starts the process again, on the same ports and the same outbox."""

    def __init__(self, folder, *backends, gateway=None, prefix=(), **config):
        self.grpc, self.http = free_port(), free_port()
        self.file, self.log = (
            folder / f"gateway-{self.grpc}.yaml",
            folder / f"gateway-{self.grpc}.log",
        )
        self.outbox = folder / f"outbox-{self.grpc}"
        own = {"grpc": self.grpc, "http": self.http, "root_wait": 0.2, "outbox": {}} | (
            gateway or {}
        )
        own["outbox"] = {"directory": str(self.outbox)} | own["outbox"]
        self.config = {"gateway": own, "exporters": [each.exporter for each in backends], **config}
        self.command = [*prefix, BIN / "tracekeep", "serve", "--config", self.file]
        self._pool = urllib3.PoolManager(maxsize=16, retries=False, timeout=60)

    def __enter__(self):
        self.file.write_text(json.dumps(self.config))
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=os.environ)
        eventually(lambda: self.process.poll() is not None or is_listening(self.http), 60)
        assert self.process.poll() is None, self.log.read_text()
        self._channel = grpc.insecure_channel(
            f"127.0.0.1:{self.grpc}", [("grpc.use_local_subchannel_pool", 1)]
        )
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._pool.clear()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, body, signal="traces", **options):
        return self._channel.unary_unary(f"/{GRPC_SERVICES[signal]}/Export")(
            body, timeout=60, **options
        )

    def post(self, body, signal="traces", headers=None, base="", **options):
        url = f"http://127.0.0.1:{self.http}{base}/v1/{signal}"
        return self._pool.request(
            "POST", url, body=body, headers=PROTOBUF | (headers or {}), **options
        )

    def send(self, *spans):
        assert self.post(encoded(*spans)).status == 200

    def get(self, path, **options):
        return self._pool.request("GET", f"http://127.0.0.1:{self.http}{path}", **options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

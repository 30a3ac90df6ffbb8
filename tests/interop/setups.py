"""Runs the files in collector-config, and spliced configs, on ports that are free here."""

import os
import random
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import urllib3

from support.backend import eventually, free_port
from support.commands import BIN, tracekeep
from support.gateway import PROTOBUF, encoded
from support.programs import collector, is_listening, program, running
from tracekeep.processors.config import load_config

ROOT = Path(__file__).parents[2]
SETUPS = ROOT / "collector-config"


class Ports(dict):
    """Gives each port in a file a free one in its place."""

    def __missing__(self, port):
        return self.setdefault(port, free_port())

    def moved(self, name):
        text = (SETUPS / name).read_text()
        return re.sub(r"(?<=127\.0\.0\.1)(}?):(\d+)", lambda m: f"{m[1]}:{self[int(m[2])]}", text)


def post(port, *records, signal="traces"):
    url = f"http://127.0.0.1:{port}/v1/{signal}"
    answer = urllib3.request("POST", url, body=encoded(*records), headers=PROTOBUF, timeout=60)
    assert answer.status == 200


class Served:
    """`tracekeep serve` on a config's text, with a data directory of its own."""

    def __init__(self, config, folder):
        self.folder = folder / f"gateway-{len(list(folder.glob('gateway-*')))}"
        self.folder.mkdir()
        self.file = self.folder / "tracekeep.yaml"
        self.file.write_text(config)
        self.ports = [int(a.split(":")[1]) for a in load_config(self.file).gateway.addresses]

    def running(self):
        command = [BIN / "tracekeep", "serve", "--config", self.file]
        return running(
            command, self.folder / "log", self.ports, {"TRACEKEEP_HOME": str(self.folder)}
        )

    def metrics(self):
        return urllib3.request("GET", f"http://127.0.0.1:{self.ports[1]}/metrics").data.decode()

    def received(self):
        return float(re.search(r"^tracekeep_spans_received_total (.+)", self.metrics(), re.M)[1])


class Splice:
    """What `tracekeep collector` makes of a config."""

    def __init__(self, config, folder, sampling="{routine_rate: 0}"):
        (folder / "theirs.yaml").write_text(config)
        # Below the ports that the system hands out.
        starts = (random.SystemRandom().randrange(20000, 32000) for _ in range(100))
        first = next(p for p in starts if not any(map(is_listening, range(p, p + 12))))
        options = ["--first-port", first, "--gateway-config", folder / "tracekeep.yaml"]
        done = tracekeep("collector", folder / "theirs.yaml", *options)
        assert done.returncode == 0, done.stderr
        self.text, self.folder = done.stdout, folder
        self.gateways = [
            Served(f"{file.read_text()}sampling: {sampling}\n", folder)
            for file in sorted(folder.glob("tracekeep*.yaml"))
        ]

    def collector(self, port, env=None):
        return collector(self.text, self.folder, [port], env=env)


@contextmanager
def kafka(folder, port):
    """One KRaft node. Topics are made on first use, with the settings in docs/scaling.md."""
    controller = free_port()
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "log.dirs": folder / "kafka",
        "num.partitions": 4,
        "message.max.bytes": 22020096,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    file = folder / "kafka.properties"
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{program('kafka')}{os.sep}*"]
    storage = ["kafka.tools.StorageTool", "format", "-t", "dHJhY2VrZWVwLXRlc3RzIQ", "-c", file]
    done = subprocess.run([*java, *storage], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    log = folder / "kafka.log"
    with running([*java, "kafka.Kafka", file], log, [port]):
        eventually(lambda: "Kafka Server started" in log.read_text(), 60)
        yield

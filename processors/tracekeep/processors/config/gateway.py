"""The `gateway` section."""

from pydantic import ByteSize

from tracekeep.processors.config.fields import Seconds, Section, Size


class Gateway(Section):
    grpc: str | None = "127.0.0.1:4317"
    http: str | None = "127.0.0.1:4318"
    root_wait: Seconds = 10.0
    """Quiet time after a trace's root, before a routine verdict. Replay uses it too."""
    held: Size = ByteSize(512 * 2**20)
    """Memory for spans that wait for a verdict."""

"""The gateway on a real file system of 1 MiB. Mounting it needs root."""

import subprocess

import pytest

from support.backend import Backend, eventually
from support.gateway import Gateway
from support.load import assert_all_arrive_and_no_plaintext_is_stored, load

pytestmark = pytest.mark.interop


@pytest.mark.parametrize("killed", [True, False])
def test_a_full_disk_loses_no_acknowledged_span(killed, tmp_path):
    acknowledged, refused = set(), []
    with Backend() as backend:
        gateway = Gateway(tmp_path, backend)
        gateway.outbox.mkdir()
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", gateway.outbox], check=True
        )
        try:
            backend.status = 503
            with gateway, load(gateway, acknowledged, refused):
                eventually(lambda: len(refused) > 20, 60)
                if not killed:
                    before, backend.status = len(acknowledged), 200
                    eventually(lambda: len(acknowledged) > 2 * before, 60)
                gateway.kill()
            assert_all_arrive_and_no_plaintext_is_stored(gateway, backend, acknowledged)
        finally:
            subprocess.run(["umount", gateway.outbox], check=True)

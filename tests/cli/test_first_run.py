"""What a newcomer starts with: the demo, and a gateway with no exporter."""

import os
import pty
import re
import signal
import subprocess
import threading
from contextlib import suppress

import urllib3

from support.backend import eventually
from support.commands import BIN, tracekeep
from support.core import CANARY, CHAT, root
from support.gateway import Gateway


class Visitor:
    def __init__(self, log):
        link = eventually(lambda: re.search(r"http://\S+/login\S+", log.read_text()), 90)[0]
        self._site = link.partition("/login")[0]
        self._cookie = ""
        self.open(link.removeprefix(self._site))

    def open(self, path, form=None):
        answer = urllib3.request(
            "POST" if form else "GET",
            self._site + path,
            fields=form,
            headers={"Cookie": self._cookie, "Origin": self._site},
            redirect=False,
            timeout=30,
        )
        assert answer.status < 400, answer.data
        self._cookie = answer.headers.get("set-cookie", self._cookie).partition(";")[0]
        return answer.data.decode()


def copy_output(terminal, log):
    with suppress(OSError), log.open("ab", buffering=0) as file:
        while chunk := os.read(terminal, 4096):
            file.write(chunk)


def test_at_a_terminal_the_demo_ends_in_the_console_and_an_approval_resumes_the_agent(tmp_path):
    log, (ours, theirs) = tmp_path / "demo.log", pty.openpty()
    log.touch()
    threading.Thread(target=copy_output, args=(ours, log), daemon=True).start()
    command = [BIN / "tracekeep", "demo", "--runs", "20"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as demo:
        try:
            visitor = Visitor(log)
            assert "diagnose_account" in visitor.open("/")
            tickets = re.findall(r'class="name" href="([^"]+)"', visitor.open("/handoffs"))
            [ticket] = [path for path in tickets if "raises a live budget" in visitor.open(path)]
            token = re.search(r'name="form_token" value="([^"]+)"', visitor.open(ticket))[1]
            visitor.open(ticket, {"form_token": token, "action": "approve"})
            eventually(lambda: "resumed: write confirmed" in log.read_text(), 30)
            assert "update_budget" in visitor.open("/audit")
        finally:
            demo.send_signal(signal.SIGINT)
    os.close(theirs)
    assert demo.returncode == 0


def test_with_no_terminal_the_demo_ends_and_names_the_console():
    done = tracekeep("demo", "--runs", "5", stdin="")
    assert done.returncode == 0
    assert "demo --console" in done.stdout


def test_a_gateway_with_no_exporter_stores_runs_and_serves_the_console(tmp_path):
    failed = root(CHAT | {"gen_ai.input.messages": CANARY}, status=2)
    with Gateway(tmp_path, console={"listen": "127.0.0.1:0"}) as gateway:
        visitor = Visitor(gateway.log)
        gateway.send(failed)
        eventually(lambda: failed.trace_id.hex() in visitor.open("/"), 30)
        assert CANARY not in visitor.open(f"/runs/{failed.trace_id.hex()}")
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in gateway.log.read_text())
    assert "next start" not in gateway.log.read_text()

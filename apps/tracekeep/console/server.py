"""Serves the console in the background."""

import logging
import socket
import threading
from typing import Any, Final

from waitress import wasyncore
from waitress.server import create_server

from tracekeep.console.address import Address
from tracekeep.console.app import MAX_FORM_BYTES, create_app
from tracekeep.console.logins import login_link
from tracekeep.processors.classify.facts import Usage
from tracekeep.processors.config import ConfigSource, load_config
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import warn
from tracekeep.processors.prices import estimate_cost
from tracekeep.store import Store
from tracekeep.store.errors import StoreError
from tracekeep.store.traces import TraceStore
from tracekeep.store.values import system_user

_TIDY_SECONDS: Final = 10
_STOP_SECONDS: Final = 5


class RunningConsole:
    """`login_url` works once, for the system's user. Behind a proxy it is just `url`."""

    def __init__(self, store: Store, address: Address, listener: socket.socket) -> None:
        self.url = address.url
        self._store = store
        self._stopping = threading.Event()
        self._channels: dict[int, Any] = {}
        # A page's few requests at once are no news.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server: Any = create_server(
            create_app(store, address),
            self._channels,
            sockets=[listener],
            ident=None,
            max_request_body_size=MAX_FORM_BYTES,
            max_request_header_size=2**16,
            # Beyond this, waitress would put a page in a temporary file, in clear.
            outbuf_overflow=2**28,
            asyncore_use_poll=True,
        )
        estimate_cost("-", None, Usage(1, 1))  # loads the price list, which no page should wait for
        self.login_url = self.link(system_user())
        self._threads = [
            threading.Thread(target=work, name="tracekeep-console", daemon=True)
            for work in (self._server.run, self._tidy)
        ]
        for thread in self._threads:
            thread.start()

    def link(self, name: str, *, can_decide: bool = True) -> str:
        """Another one-time link."""
        if self._store.database.config.console.proxy:
            return self.url
        return login_link(self._store.keyring.current, self.url, name, can_decide=can_decide)

    def stop(self) -> None:
        """Lets requests in progress finish. It can be called twice."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        self._server.task_dispatcher.shutdown(timeout=_STOP_SECONDS)
        # Its sockets belong to the serving thread, which ends once they are closed.
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
        for thread in self._threads:
            thread.join(_STOP_SECONDS)
        self._store.close()

    def _tidy(self) -> None:
        traces, pause = TraceStore(self._store.database), 0.0
        while not self._stopping.wait(pause):
            try:
                is_done = traces.tidy(_TIDY_SECONDS, pages=1)
            except StoreError as error:
                warn("%s; expired traces stay for now", str(error))
                is_done = True
            pause = _TIDY_SECONDS if is_done else 0.05


def start(config: ConfigSource = None) -> RunningConsole:
    """Returns once the console is listening."""
    settings = load_config(config)
    address = Address.of(settings.console)
    family = socket.AF_INET6 if address.host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((address.host.strip("[]"), address.port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise TracekeepError(
            f"the console cannot listen on {settings.console.listen}: {cause}; "
            "choose another console.listen"
        ) from None
    try:
        bound = address._replace(port=listener.getsockname()[1])
        return RunningConsole(Store(settings), bound, listener)
    except BaseException:
        listener.close()
        raise

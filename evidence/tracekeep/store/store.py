"""The store's parts, opened together."""

from typing import Self

from tracekeep.processors.config import ConfigSource
from tracekeep.processors.errors import TracekeepError
from tracekeep.store.audit import Audit
from tracekeep.store.database import Database
from tracekeep.store.erasure import Erased, erase
from tracekeep.store.handoffs import Handoffs
from tracekeep.store.keyring import Keyring
from tracekeep.store.vault import Vault
from tracekeep.store.writes import Writes


class Store:
    """Open one for a process and share it: it is safe between threads and after a fork."""

    def __init__(self, config: ConfigSource = None) -> None:
        self.database = Database(config)
        self.keyring = Keyring(self.database.config)
        self.audit = Audit(self.database, self.keyring)
        self.writes = Writes(self.database, self.keyring, self.audit)
        self.handoffs = Handoffs(self.database, self.keyring, self.audit, self.writes)
        self.vault = Vault(self.database, self.keyring, self.audit)

    def erase(
        self,
        *,
        trace: str | None = None,
        session: str | None = None,
        user: str | None = None,
        by: str,
        reason: str,
    ) -> Erased:
        """Removes their originals, and the content of their tickets and writes.

        A session or a user is given by id or by digest. Their open tickets are closed.
        """
        named = {"trace": trace, "session": session, "user": user}
        given = [(kind, value) for kind, value in named.items() if value is not None]
        if len(given) != 1:
            raise TracekeepError("name exactly one trace, session or user to erase")
        return erase(self.database, self.keyring, self.audit, *given[0], by, reason)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

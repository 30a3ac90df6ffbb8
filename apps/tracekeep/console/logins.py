"""Who is at the console: someone with a one-time link, or someone whom the proxy names."""

import hashlib
import hmac
import secrets
import threading
import time
from typing import Final, NamedTuple

from itsdangerous import BadData, URLSafeSerializer
from werkzeug.datastructures import Headers

from tracekeep.processors.config.analysis import Proxy
from tracekeep.processors.config.fields import glob_matcher
from tracekeep.processors.keys import Key
from tracekeep.store.values import MAX_NAME_LENGTH, required_text

LINK_SECONDS: Final = 3600
PROXY_SECRET_HEADER: Final = "X-Tracekeep-Proxy-Secret"

_MAX_SESSIONS: Final = 1000


class User(NamedTuple):
    name: str
    can_decide: bool
    # Forms must send it back. Another site can neither read nor work it out.
    form_token: str


def _signer(key: Key, url: str) -> URLSafeSerializer:
    return URLSafeSerializer(
        key.derive("console links 1"), salt=url, signer_kwargs={"digest_method": hashlib.sha256}
    )


def login_link(key: Key, url: str, name: str, *, can_decide: bool) -> str:
    """Signed, so that any holder of the key can make one for a console that is running."""
    name = required_text(name, "the name", MAX_NAME_LENGTH)
    token = _signer(key, url).dumps([name, can_decide, time.time(), secrets.token_urlsafe(9)])
    return f"{url}/login?token={token}"


def same_text(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


class LinkLogins:
    """Sessions and used links are in memory, so a link from before the start is refused."""

    def __init__(self, key: Key, url: str, session_seconds: float) -> None:
        self._signer = _signer(key, url)
        self._session_seconds = session_seconds
        self._started = time.time()
        self._lock = threading.Lock()
        self._used: dict[str, float] = {}
        self._sessions: dict[str, tuple[User, float]] = {}

    def redeem(self, token: str) -> str | None:
        """Returns the id of a new session."""
        try:
            name, can_decide, made_at, nonce = self._signer.loads(token)
        except (BadData, UnicodeError):
            return None
        now, session = time.time(), secrets.token_urlsafe(32)
        with self._lock:
            if nonce in self._used or made_at < max(self._started, now - LINK_SECONDS):
                return None
            self._used = {n: at for n, at in self._used.items() if at >= now - 2 * LINK_SECONDS}
            self._used[nonce] = made_at
            if len(self._sessions) >= _MAX_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
            user = User(name, can_decide, secrets.token_urlsafe(32))
            self._sessions[session] = (user, now + self._session_seconds)
        return session

    def user(self, session: str) -> User | None:
        user, ends_at = self._sessions.get(session, (None, 0))
        return user if time.time() < ends_at else None

    def end(self, session: str) -> None:
        with self._lock:
            self._sessions.pop(session, None)


class ProxyLogins:
    def __init__(self, key: Key, settings: Proxy) -> None:
        self._settings = settings
        self._form_key = key.derive("console forms 1")
        self._is_decider = glob_matcher(settings.deciders, ignore_case=True)

    def user(self, headers: Headers) -> User | None:
        settings = self._settings
        if not same_text(headers.get(PROXY_SECRET_HEADER, ""), settings.secret.get_secret_value()):
            return None
        name = _utf8(headers.get(settings.user_header, "")).strip()
        # A comma is what joins the proxy's header to one that the browser slipped in.
        if not name or "," in name or len(name) > MAX_NAME_LENGTH:
            return None
        groups = {
            each.strip() for each in _utf8(headers.get(settings.groups_header, "")).split(",")
        }
        can_decide = self._is_decider(name) or not groups.isdisjoint(settings.decider_groups)
        return User(name, can_decide, hmac.digest(self._form_key, name.encode(), "sha256").hex())


def _utf8(header: str) -> str:
    """WSGI hands over a header's bytes as Latin-1."""
    return header.encode("latin-1", errors="replace").decode(errors="replace")

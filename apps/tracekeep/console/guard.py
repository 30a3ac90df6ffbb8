"""What every request passes: the host check, the login, and the checks against other sites."""

from typing import Final

from flask import Flask, abort, g, redirect, request, url_for
from werkzeug import Response

from tracekeep.console.address import Address
from tracekeep.console.logins import LinkLogins, ProxyLogins, User, same_text
from tracekeep.store import Store

_OPEN_ENDPOINTS: Final = ("login", "static")
_HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


class Guard:
    def __init__(self, store: Store, address: Address) -> None:
        settings, key = store.database.config.console, store.keyring.current
        self._address = address
        self._proxy = ProxyLogins(key, settings.proxy) if settings.proxy else None
        self._links = LinkLogins(key, address.url, settings.session)
        # Browsers share cookies between a host's ports.
        self._cookie = f"tracekeep-{address.port}"

    def install(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_with_headers)
        app.add_url_rule("/login", "login", self._login)
        app.add_url_rule("/logout", "logout", self._logout, methods=["POST"])

    def _check(self) -> None:
        if request.host.lower() not in self._address.hosts or "Host" not in request.headers:
            abort(421, "The console does not answer under this host name. Set console.url to it.")
        if request.endpoint in _OPEN_ENDPOINTS:
            return
        user = g.user = self._user()
        if user is None:
            abort(401)
        if request.method not in ("GET", "HEAD"):
            origin, site = request.origin, request.headers.get("Sec-Fetch-Site", "same-origin")
            is_ours = site == "same-origin" and (origin is None or origin in self._address.origins)
            if not is_ours or not same_text(request.form.get("form_token", ""), user.form_token):
                abort(403, "This form did not come from the console. Reload the page and retry.")

    def _user(self) -> User | None:
        if self._proxy:
            return self._proxy.user(request.headers)
        return self._links.user(request.cookies.get(self._cookie, ""))

    def _login(self) -> Response:
        response = redirect(url_for("runs.listing"), 303)
        # A link checker's HEAD must not use the link up.
        is_offered = self._proxy is None and request.method == "GET"
        session = self._links.redeem(request.args.get("token", "")) if is_offered else None
        if session:
            is_https = self._address.url.startswith("https:")
            response.set_cookie(
                self._cookie, session, secure=is_https, httponly=True, samesite="Lax"
            )
        elif self._user() is None:
            abort(401)
        return response

    def _logout(self) -> Response:
        self._links.end(request.cookies.get(self._cookie, ""))
        response = redirect(url_for("runs.listing"), 303)
        response.delete_cookie(self._cookie)
        return response


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response

import re
from types import SimpleNamespace

import pytest

from console.scenes import CONFIG, diagnose, tracing
from tracekeep.console.address import Address
from tracekeep.console.app import create_app
from tracekeep.console.logins import login_link
from tracekeep.store import Store


class Visitor:
    """A browser at a console that runs in this process."""

    def __init__(self, store):
        self.store = store
        self.address = Address.of(store.database.config.console)._replace(port=4319)
        self.client = create_app(store, self.address).test_client()

    def get(self, path, **options):
        return self.client.get(path, base_url=self.address.url, **options)

    def link(self, name="operator", can_decide=True):
        url = self.address.url
        return login_link(
            self.store.keyring.current, url, name, can_decide=can_decide
        ).removeprefix(url)

    def log_in(self, *who):
        assert self.get(self.link(*who)).status_code == 303
        return self

    def post(self, path, headers=None, **form):
        if "form_token" not in form:
            form["form_token"] = re.search(
                'form_token" value="(.*?)"', self.get(path, headers=headers).text
            )[1]
        return self.client.post(path, base_url=self.address.url, headers=headers, data=form)


@pytest.fixture
def visit():
    stores = []

    def visit(**console):
        stores.append(Store({"console": CONFIG["console"] | console}))
        return Visitor(stores[-1])

    yield visit
    for store in stores:
        store.close()


@pytest.fixture
def scene():
    with tracing() as provider:
        normal, _ = diagnose(provider, is_refused=False)
        failed, ticket = diagnose(provider, is_refused=True)
    return SimpleNamespace(
        normal=normal, failed=failed, ticket=ticket, page=f"/handoffs/{ticket.id}"
    )

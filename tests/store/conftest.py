import json

import pytest

from support.postgres import postgres, store_settings  # noqa: F401
from tracekeep.processors import notices
from tracekeep.store import Store


@pytest.fixture(autouse=True)
def _warnings_are_said_again():
    notices._last_said.clear()


@pytest.fixture
def configure(store_settings, tmp_path, monkeypatch):  # noqa: F811
    """Sets TRACEKEEP_CONFIG to these sections, on each database in turn."""

    def write(**sections):
        file = tmp_path / "tracekeep.yaml"
        file.write_text(json.dumps({"store": store_settings, **sections}))
        monkeypatch.setenv("TRACEKEEP_CONFIG", str(file))

    write()
    return write


@pytest.fixture
def store(configure):
    with Store() as opened:
        yield opened

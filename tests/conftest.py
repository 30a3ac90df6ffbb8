import os

import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("OTEL_", "TRACEKEEP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TRACEKEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TRACEKEEP_KEY", "a-key-for-tests-0123456789abcdefghij")

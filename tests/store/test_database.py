import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from support.commands import python
from support.core import CANARY
from tracekeep.processors import ConfigError
from tracekeep.store import Store, migrations, tables
from tracekeep.store.errors import StoreError


def test_the_migrations_make_the_tables_that_the_code_expects(store):
    options = {
        "version_table": migrations.VERSION_TABLE,
        "include_name": lambda name, kind, _: kind != "table" or name in tables.metadata.tables,
    }
    with store.database.reading() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []


def test_a_current_database_opens_without_alembic(store):
    source = (
        "import sys; from tracekeep.store import Store; Store(); print('alembic' in sys.modules)"
    )
    assert python(source).stdout == "False\n"


def test_a_newer_schema_is_refused(store):
    with store.database.writing() as connection:
        connection.execute(text("UPDATE tracekeep_version SET version_num = '9999'"))
    with pytest.raises(StoreError, match=r"has schema '9999'.*upgrade tracekeep"):
        Store()


def test_a_fault_quotes_no_value(store):
    twice = text("INSERT INTO tracekeep_erasures VALUES (:owner, 1), (:owner, 2)")
    with pytest.raises(StoreError) as raised, store.database.writing() as connection:
        connection.execute(twice, {"owner": "private"})
    assert "private" not in str(raised.value)
    assert raised.value.__suppress_context__


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes").write_text("not a database " * 100)
    with pytest.raises(StoreError, match="notes: file is not a database"):
        Store({"store": {"url": f"sqlite:///{tmp_path}/notes"}})


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"store": {"url": f"mysql://u:{CANARY}@h/d"}}, "write the URL as"),
        ({"store": {"url": f"postgresql://u:{CANARY}@h:port/d"}}, "not a valid database URL"),
        ({"store": {"url": "sqlite:///:memory:"}}, "write the URL as"),
        ({"store": {"url": "postgresql://127.0.0.1/d"}}, "a key that all hosts share"),
        ({"vault": {"public_key": f"tkv1-reading-{CANARY}"}}, "vault init"),
        ({"handoffs": {"webhook": f"file:///{CANARY}"}}, "write the webhook as"),
    ],
)
def test_config_mistakes_are_refused_without_quoting_secrets(monkeypatch, config, cause):
    monkeypatch.delenv("TRACEKEEP_KEY")
    with pytest.raises(ConfigError, match=cause) as raised:
        Store(config)
    assert CANARY not in str(raised.value)

"""Schema changes, run by Alembic. Each file in `versions` is named for its four-digit revision."""

import re
import threading
from pathlib import Path
from typing import Final

from sqlalchemy import Connection, column, inspect, select, table

VERSION_TABLE: Final = "tracekeep_version"

_FOLDER: Final = Path(__file__).parent
_alembic_is_global: Final = threading.Lock()


def known_revisions() -> list[str]:
    """Oldest first. Read from file names, since Alembic is slow to import."""
    names = (re.search("[0-9]{4}", file.name) for file in (_FOLDER / "versions").glob("*.py"))
    return sorted(name[0] for name in names if name)


def current_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(
        select(column("version_num")).select_from(table(VERSION_TABLE))
    )
    return revision


def upgrade(connection: Connection) -> None:
    """Runs in the caller's transaction, so a killed process leaves no half-made schema."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    with _alembic_is_global:
        command.upgrade(config, "head")

"""Brings a database up to this release's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from storage.database import StorageError
from storage.tables import metadata

MIGRATIONS = Path(__file__).with_name("migrations")


def _revisions() -> list[str]:
    # Each file starts with its revision, so the usual start needs no import of Alembic.
    return sorted(file.name.partition("_")[0] for file in MIGRATIONS.glob("versions/*.py"))


def is_current(db: Connection) -> bool:
    known = _revisions()
    found = inspect(db).has_table("alembic_version") and db.scalar(text("SELECT version_num FROM alembic_version"))
    if found and found not in known:
        raise StorageError(f"the database has schema {found}, from a newer release of Hubbub: upgrade Hubbub")
    return bool(found == known[-1])


def migrate(db: Connection) -> None:
    """Apply what is missing, inside the caller's transaction."""
    if is_current(db):
        return
    if not inspect(db).has_table("alembic_version"):
        # A test keeps this equal to running every migration, which would cost a new service 11 MB for life.
        metadata.create_all(db)
        db.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
        db.execute(text("INSERT INTO alembic_version VALUES (:newest)"), {"newest": _revisions()[-1]})
        return
    from alembic import command, config

    settings = config.Config(attributes={"connection": db})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")

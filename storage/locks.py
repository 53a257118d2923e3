"""For changes that look before they write, where no row exists yet that could be locked."""

from sqlalchemy import Connection, func, select


def hold(db: Connection, name: str) -> None:
    """Until the transaction ends. SQLite has only one writer anyway."""
    if db.dialect.name == "postgresql":
        db.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(name, 0))))

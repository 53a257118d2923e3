"""Heartbeats and leases. These run only on PostgreSQL, each statement as its own transaction."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Double, bindparam, cast, column, delete, exists, func, select, table, update
from sqlalchemy.dialects.postgresql import insert

from storage.tables.cluster import leases, processes
from storage.tables.core import UNSENT, outbox

END_MILLISECONDS = 2000


class Process(NamedTuple):
    name: str
    home: str
    works: bool
    gone: bool
    channels: dict[str, Any]
    silent_for: float
    connected: bool


_P = processes.c
_NOW = cast(func.extract("epoch", func.clock_timestamp()), Double)
_SESSIONS = table("pg_stat_activity", column("pid"), column("application_name"))
_CONNECTED = exists().where(_SESSIONS.c.application_name == _P.name)
_ALL = select(_P.name, _P.home, _P.works, _P.gone, _P.channels, _NOW - _P.beat_at, _CONNECTED)
_BEAT = update(processes).where(_P.name == bindparam("me"), ~_P.gone).values(beat_at=_NOW)
_HELD = select(leases.c.name, leases.c.process)


def join(db: Connection, name: str, home: str, *, works: bool) -> None:
    db.execute(insert(processes).values(name=name, home=home, works=works, beat_at=_NOW, channels={}))


def beat(db: Connection, name: str, channels: dict[str, Any]) -> bool:
    """False once the others have taken over from it."""
    return bool(db.execute(_BEAT, {"me": name, "channels": channels}).rowcount)


def everyone(db: Connection) -> list[Process]:
    return [Process._make(row) for row in db.execute(_ALL)]


def holders(db: Connection) -> dict[str, str]:
    return {row.name: row.process for row in db.execute(_HELD)}


def take(db: Connection, lease: str, name: str) -> bool:
    db.execute(insert(leases).values(name=lease, process=name).on_conflict_do_nothing())
    return bool(db.scalar(select(leases.c.process).filter_by(name=lease)) == name)


def release(db: Connection, lease: str, name: str) -> None:
    db.execute(delete(leases).filter_by(name=lease, process=name))


def mark_gone(db: Connection, name: str, silent_for: float = 0) -> bool:
    """From now on it can open no session. False if it has been heard from meanwhile."""
    silent = _P.gone | (_P.beat_at <= _NOW - silent_for)
    return bool(db.execute(update(processes).filter_by(name=name).where(silent).values(gone=True)).rowcount)


def doubt_sends(db: Connection, name: str) -> None:
    """A frozen process may yet finish a send, even after the platform has said that it is not there."""
    seat = func.concat("account ", outbox.c.account_id)
    theirs = seat.in_(select(leases.c.name).filter_by(process=name))
    db.execute(update(outbox).where(UNSENT, outbox.c.state == "sending", theirs).values(maybe_doubled=True))


def end_sessions(db: Connection, name: str) -> bool:
    """With them go its locks and its open transactions. True if none is left."""
    theirs = _SESSIONS.c.application_name == name
    db.execute(select(func.pg_terminate_backend(_SESSIONS.c.pid, END_MILLISECONDS)).where(theirs))
    return not db.scalar(select(exists().where(theirs)))


def forget(db: Connection, name: str) -> None:
    db.execute(delete(leases).filter_by(process=name))
    db.execute(delete(processes).filter_by(name=name))

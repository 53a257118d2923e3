"""What goes into a support bundle: numbers, and words of Hubbub's own. Nothing is copied and then cleaned."""

import asyncio
import json
import os
import platform
import shutil
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Mapping
from importlib.metadata import distributions, version
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from sqlalchemy import Connection

from hub import logs
from hub.cli.checks import channel_states
from hub.config.live import Config
from hub.config.schema import Settings
from hub.home import Home, StartError
from storage import activity, watching
from storage.database import StorageError, Unavailable, open_database
from storage.migrate import is_current

PROGRAMS = ("bwrap", "git", "chromium", "docker")
PATIENCE_SECONDS = 10
MOST_FAILURES = 20


def describe(home: Home) -> str:
    logs.configure("error", "text")
    bundle: dict[str, object] = {
        "hubbub": version("hubbub"),
        "made_at": int(time.time()),
        "machine": {
            "system": platform.platform(),
            "python": platform.python_version(),
            "sqlite": sqlite3.sqlite_version,
            "cores": os.cpu_count(),
            "root": os.geteuid() == 0,
            "free_mb": shutil.disk_usage(home.root).free >> 20 if home.root.exists() else None,
            "programs": [name for name in PROGRAMS if shutil.which(name)],
        },
    }
    try:
        settings = Config(home).settings
    except StartError as error:
        bundle["settings"] = _left_out("invalid", error)
    else:
        bundle |= {"settings": _outline(settings), "channels": asyncio.run(_channels(home, settings))}
        bundle["database"] = asyncio.run(_database(home, settings))
    bundle["packages"] = sorted({f"{each.name} {each.version}" for each in distributions()})
    return json.dumps(bundle, indent=2) + "\n"


def _left_out(finding: str, error: Exception) -> str:
    print(f"hubbub: the bundle says only {finding!r} of this: {logs.reason(error)}", file=sys.stderr)
    return finding


def _outline(value: object, kind: object = None) -> object:
    """The settings that were given, with switches, numbers and fixed choices, but no text or name of the operator's."""
    if isinstance(value, BaseModel):
        given = {name: field for name, field in type(value).model_fields.items() if name in value.model_fields_set}
        return {name: _outline(getattr(value, name), field.annotation) for name, field in given.items()}
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [_outline(item) for item in items if isinstance(item, BaseModel)] or f"{len(items)} entries"
    if isinstance(value, bool | int | float | None) or (get_origin(kind) is Literal and value in get_args(kind)):
        return value
    return "set"


async def _channels(home: Home, settings: Settings) -> list[dict[str, str]]:
    states = None
    if service := home.connect():
        service.close()
        try:
            states = await asyncio.wait_for(channel_states(settings), PATIENCE_SECONDS)
        except TimeoutError:
            states = dict.fromkeys(settings.channels, "no answer")
    return [
        {"platform": channel.platform, "state": (states or {}).get(name, "not running")}
        for name, channel in settings.channels.items()
    ]


async def _database(home: Home, settings: Settings) -> object:
    if not (settings.database.url or home.database.exists()):
        return "not made yet"
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            db = await open_database(settings.database.url, home.database, only_read=True)
            try:
                return await db.read(_figures)
            finally:
                await db.close()
    except (StorageError, Unavailable, OSError) as error:
        return _left_out("cannot be read", error)


def _figures(db: Connection) -> dict[str, Any]:
    server = {"kind": db.dialect.name, "version": ".".join(map(str, db.dialect.server_version_info or ()))}
    if not is_current(db):
        return server | {"schema": "behind"}
    failures = activity.failures(db, None, MOST_FAILURES)  # without their errors, in which providers quote messages
    return server | {
        "queues": {name: backlog._asdict() for name, backlog in watching.backlogs(db).items()},
        "recent_turns": Counter(row.state for row in watching.ended_turns(db, 0)),
        "recent_deliveries": Counter(row.state for row in watching.ended_deliveries(db, 0)),
        "recent_failures": [{"reference": row.reference, "ending": row.state, "at": int(row.at)} for row in failures],
    }

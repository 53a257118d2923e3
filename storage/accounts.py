"""Workspaces, bot accounts, and what adapters keep between runs."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from storage import locks
from storage.tables.core import account_state, accounts, workspaces

DEFAULT_WORKSPACE = "default"
TERMINAL = "terminal"  # the platform of `hubbub chat`
DIRECT = "web"  # that of the console and the API


class Account(NamedTuple):
    id: int
    workspace_id: int
    platform: str
    team: str
    name: str
    command_prefix: str

    @property
    def realm(self) -> str:
        """Where this account's user ids mean something."""
        return f"{self.platform}:{self.team}" if self.team else self.platform


COLUMNS = [accounts.c[name] for name in Account._fields]


def get(db: Connection, account_id: int) -> Account:
    return Account(*db.execute(select(*COLUMNS).where(accounts.c.id == account_id)).one())


def named(db: Connection, name: str) -> Account | None:
    row = db.execute(select(*COLUMNS).filter_by(name=name).order_by(accounts.c.id.desc())).first()
    return Account(*row) if row else None


def workspace_name(db: Connection, workspace_id: int) -> str:
    return str(db.scalar(select(workspaces.c.name).where(workspaces.c.id == workspace_id)))


def direct_workspaces(db: Connection) -> list[int]:
    return list(db.scalars(select(accounts.c.workspace_id).where(accounts.c.platform == DIRECT)))


def register(
    db: Connection, *, platform: str, bot_id: str, team: str, name: str, workspace: str, command_prefix: str
) -> Account:
    """Find or make the account. Unless one is named, each further team of a platform gets its own workspace."""
    locks.hold(db, "accounts")
    siblings = db.execute(select(accounts).where(accounts.c.platform == platform).order_by(accounts.c.id)).all()
    known = next((row for row in siblings if row.bot_id == bot_id), None)
    teammate = known or next((row for row in siblings if team and row.team == team), None)
    if teammate and not workspace:
        workspace_id = teammate.workspace_id
    else:
        workspace_id = _workspace(db, workspace or (f"{platform}-{team}" if team and siblings else DEFAULT_WORKSPACE))
    values = {"workspace_id": workspace_id, "name": name, "command_prefix": command_prefix, "team": team}
    if known:
        change = update(accounts).where(accounts.c.id == known.id).values(values)
        return Account(*db.execute(change.returning(*COLUMNS)).one())
    add = insert(accounts).values(platform=platform, bot_id=bot_id, **values)
    return Account(*db.execute(add.returning(*COLUMNS)).one())


def _workspace(db: Connection, name: str) -> int:
    found: int | None = db.scalar(select(workspaces.c.id).where(workspaces.c.name == name))
    return found or int(db.execute(insert(workspaces).values(name=name).returning(workspaces.c.id)).scalar_one())


def in_workspace(db: Connection, workspace_id: int) -> list[Account]:
    return [Account(*row) for row in db.execute(select(*COLUMNS).filter_by(workspace_id=workspace_id))]


def names_in_team(db: Connection, platform: str, team: str) -> list[str]:
    return list(db.scalars(select(accounts.c.name).filter_by(platform=platform, team=team)))


def default_workspace(db: Connection) -> int | None:
    found: int | None = db.scalar(select(workspaces.c.id).filter_by(name=DEFAULT_WORKSPACE))
    return found


def try_writing(db: Connection) -> None:
    """Changes nothing, but fails where nothing can be changed."""
    db.execute(update(workspaces).filter_by(name=DEFAULT_WORKSPACE).values(name=DEFAULT_WORKSPACE))


def workspaces_by_name(db: Connection) -> dict[str, int]:
    """The workspace in which each channel last was."""
    return {row.name: row.workspace_id for row in db.execute(select(accounts).order_by(accounts.c.id))}


def state(db: Connection, account_id: int) -> dict[str, str]:
    query = select(account_state.c.key, account_state.c.value).where(account_state.c.account_id == account_id)
    return {key: value for key, value in db.execute(query)}  # noqa: C416 - a result has keys(), which misleads dict()


_KEY = (account_state.c.account_id == bindparam("account")) & (account_state.c.key == bindparam("name"))
_VALUE = select(account_state.c.value).where(_KEY)
_CHANGE = update(account_state).where(_KEY)


def state_value(db: Connection, account_id: int, key: str) -> str | None:
    return db.execute(_VALUE, {"account": account_id, "name": key}).scalar()


def save_state(db: Connection, account_id: int, values: Mapping[str, str]) -> None:
    for key, value in values.items():
        if not db.execute(_CHANGE, {"account": account_id, "name": key, "value": value}).rowcount:
            db.execute(insert(account_state), {"account_id": account_id, "key": key, "value": value})
